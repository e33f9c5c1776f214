"""Choose how many earlier steps a transition depends on."""

import numpy as np

from probshap.tables import Schema

MOST_LAGS = 4
_MOST_COLUMNS = 48
_MOST_WINDOWS = 20_000
_MOST_LEVELS = 12
_WINDOWS_PER_COLUMN = 5
# Further lags must explain this share of what is left of some feature, as well as pass BIC.
_LEAST_GAIN = 0.01


def choose_lags(schema: Schema, matrix: np.ndarray, position: np.ndarray) -> int:
    """The fewest lags, at least one, beyond which a linear autoregression gains nothing.

    `matrix` holds the encoded steps of all sequences, and `position` each one's place in its own.
    """
    if not position.any():
        return 0
    z = _regressors(schema, matrix)
    width, most = z.shape[1], min(MOST_LAGS, _MOST_COLUMNS // len(schema) - 1)
    while most > 1 and (position >= most).sum() < _WINDOWS_PER_COLUMN * (most + 1) * width:
        most -= 1
    if most <= 1 or not width:
        return 1
    ends = np.flatnonzero(position >= most)
    ends = ends[:: -(-len(ends) // _MOST_WINDOWS)]
    design = np.hstack([np.ones((len(ends), 1)), *(z[ends - lag] for lag in range(1, most + 1))])
    left = np.log([_left_over(design[:, : 1 + k * width], z[ends]) for k in range(1, most + 1)])
    # BIC's price for a lag, and for one more number, since any feature may ask for it.
    price = (width + 1) * np.log(len(ends)) / len(ends)
    scores = left + max(price, _LEAST_GAIN) * np.arange(most)[:, None]
    return int(scores.argmin(axis=0).max()) + 1


def _regressors(schema: Schema, matrix: np.ndarray) -> np.ndarray:
    """Standardised numbers, and indicators of the commonest levels, without constants."""
    parts = []
    for column, cells in zip(schema.columns, matrix.T, strict=True):
        if column.has_levels:
            codes, counts = np.unique(cells, return_counts=True)
            parts.append(cells[:, None] == codes[np.argsort(-counts)[1:_MOST_LEVELS]])
        else:
            parts.append(np.nan_to_num(cells, nan=np.nanmean(cells))[:, None])
    z = np.hstack(parts, dtype=float)
    z = z[:, np.ptp(z, axis=0) > 0]
    return (z - z.mean(axis=0)) / z.std(axis=0)


def _left_over(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    slopes = np.linalg.lstsq(design, targets, rcond=1e-8)[0]
    return np.square(targets - design @ slopes).mean(axis=0) + 1e-8
