"""Choose how many earlier steps a transition depends on."""

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.tables import Schema

MAX_LAGS = 4
_MAX_COLUMNS = 48
_MAX_WINDOWS = 20_000
_MAX_LEVELS = 12
_WINDOWS_PER_COLUMN = 5
# A further lag must lower the BIC, and explain this share of some feature's residual variance.
_MIN_GAIN = 0.01


def choose_lags(schema: Schema, matrix: np.ndarray, position: np.ndarray) -> int:
    """The fewest lags, at least one, beyond which a linear autoregression gains nothing.

    `matrix` holds the encoded steps of all sequences, and `position` their step numbers.
    """
    if not position.any():
        return 0
    z = _regressors(schema, matrix)
    width, max_lags = z.shape[1], min(MAX_LAGS, _MAX_COLUMNS // len(schema) - 1)
    while (
        max_lags > 1 and (position >= max_lags).sum() < _WINDOWS_PER_COLUMN * (max_lags + 1) * width
    ):
        max_lags -= 1
    if max_lags <= 1 or not width:
        return 1
    ends = np.flatnonzero(position >= max_lags)
    ends = ends[:: ceil_div(len(ends), _MAX_WINDOWS)]
    design = np.hstack(
        [np.ones((len(ends), 1)), *(z[ends - lag] for lag in range(1, max_lags + 1))]
    )
    log_variance = np.log(
        [_residual_variance(design[:, : 1 + k * width], z[ends]) for k in range(1, max_lags + 1)]
    )
    # BIC's penalty for a lag's coefficients, plus one because the maximum is taken over features.
    penalty = (width + 1) * np.log(len(ends)) / len(ends)
    scores = log_variance + max(penalty, _MIN_GAIN) * np.arange(max_lags)[:, None]
    return int(scores.argmin(axis=0).max()) + 1


def _regressors(schema: Schema, matrix: np.ndarray) -> np.ndarray:
    """Standardised numbers, and indicators of the most frequent levels, without constants."""
    parts = []
    for column, cells in zip(schema.columns, matrix.T, strict=True):
        if column.has_levels:
            codes, counts = np.unique(cells, return_counts=True)
            parts.append(cells[:, None] == codes[np.argsort(-counts)[1:_MAX_LEVELS]])
        else:
            parts.append(np.nan_to_num(cells, nan=np.nanmean(cells))[:, None])
    z = np.hstack(parts, dtype=float)
    z = z[:, np.ptp(z, axis=0) > 0]
    return (z - z.mean(axis=0)) / z.std(axis=0)


def _residual_variance(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    slopes = np.linalg.lstsq(design, targets, rcond=1e-8)[0]
    return np.square(targets - design @ slopes).mean(axis=0) + 1e-8
