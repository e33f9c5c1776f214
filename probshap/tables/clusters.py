"""Find the rows of a table that are not independent, from labels, the index or the row order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from probshap.common.checks import listing, suggestion

MIN_CLUSTERS = 5
_SIGNIFICANCE_LEVEL = 1e-3
_MAX_ROWS = 5000
_MIN_AUTOCORRELATION = 0.15

type Labels = Sequence[str] | Sequence[float] | np.ndarray | pd.Series | pd.Index
"""A label for each row."""


def read_clusters(clusters: str | Labels, frame: pd.DataFrame) -> np.ndarray:
    """A code for each row's cluster, from labels or the name of a column or index level."""
    labels = _labels_named(clusters, frame) if isinstance(clusters, str) else clusters
    if np.ndim(labels) != 1 or len(labels) != len(frame):
        raise ValueError(
            f"`clusters` must hold one label for each of the {len(frame)} rows, such as "
            f"`table['patient']`; it has shape {np.shape(labels)}."
        )
    codes = _codes(labels)
    if (codes < 0).any():
        raise ValueError(f"`clusters` lacks a label in row {listing(frame.index[codes < 0], 3)}.")
    if codes.max() + 1 < MIN_CLUSTERS:
        raise ValueError(
            f"`clusters` has only {codes.max() + 1} labels, too few to show how clusters vary. "
            f"Pass at least {MIN_CLUSTERS}, or make them a column of the table."
        )
    return codes


def _labels_named(name: str, frame: pd.DataFrame) -> pd.Series | pd.Index:
    if name in frame.columns:
        return frame[name]
    if name in frame.index.names:
        return frame.index.get_level_values(name)
    known = [*frame.columns, *(level for level in frame.index.names if level is not None)]
    raise ValueError(
        f"`clusters` names {name!r}, which is not a column or a level of the index. "
        f"{suggestion(name, known)}"
    )


def clusters_in_index(index: pd.Index, matrix: np.ndarray) -> int | None:
    """The level of the index that marks clusters, or None.

    A level qualifies if a one-way analysis of variance on some column's ranks is significant, with
    a Bonferroni correction. Among those, the one with the largest sum of intraclass correlations is
    chosen.
    """
    best, found = 0.0, None
    for level in range(index.nlevels):
        labels = index.get_level_values(level)
        if labels.is_unique or labels.hasnans or labels.nunique() < MIN_CLUSTERS:
            continue
        codes, scores = _codes(labels), _ranks(matrix)
        rows, sizes = len(codes), np.bincount(codes)
        between = np.array([np.bincount(codes, column) ** 2 @ (1 / sizes) for column in scores.T])
        within = np.maximum(np.square(scores).sum(axis=0) - between, 1e-9)
        f_ratio = between / (len(sizes) - 1) / (within / (rows - len(sizes)))
        p_values = special.fdtrc(len(sizes) - 1, rows - len(sizes), f_ratio)
        correlation = float(((f_ratio - 1) / (f_ratio - 1 + sizes.mean())).clip(0).sum())
        if p_values.min() * len(p_values) < _SIGNIFICANCE_LEVEL and correlation > best:
            best, found = correlation, level
    return found


def autocorrelated_columns(matrix: np.ndarray) -> list[int]:
    """The columns in which neighbouring rows are correlated, other than through sorting.

    A column that mostly rises or mostly falls is taken for a sort key. Smooth functions of the sort
    keys and of the row number are regressed out before the lag-1 autocorrelation is tested.
    """
    scores = _ranks(matrix[:_MAX_ROWS])
    rows = len(scores)
    if rows < 50:
        return []
    steps = np.sign(np.diff(scores, axis=0))
    ups, downs = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    is_sort_key = (np.minimum(ups, downs) <= 0.2 * (ups + downs)) | (ups + downs <= 12)
    sort_keys = np.flatnonzero(is_sort_key & (ups + downs > 0))[:12]
    key_terms = np.cos(np.pi * (scores[:, sort_keys, None] + 0.5) * np.arange(1, 9))
    trend = np.cos(np.pi * np.linspace(0, 1, rows)[:, None] * np.arange(4))
    design = np.c_[trend, key_terms.reshape(rows, -1)][:, : min(rows // 5, 100)]
    residuals = scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0]
    lagged_products = (residuals[1:] * residuals[:-1]).sum(axis=0)
    correlation = lagged_products / (np.square(residuals).sum(axis=0) + 1e-9)
    threshold = max(
        _MIN_AUTOCORRELATION, -special.ndtri(_SIGNIFICANCE_LEVEL / len(is_sort_key)) / np.sqrt(rows)
    )
    return np.flatnonzero(~is_sort_key & (correlation > threshold)).tolist()


def _codes(labels: Labels) -> np.ndarray:
    """Number the labels in the order of their text, with -1 for a missing label."""
    labels = labels if isinstance(labels, pd.Series | pd.Index) else pd.Series(list(labels))
    codes, distinct = pd.factorize(labels)
    rank = np.argsort(np.argsort([str(label) for label in distinct], kind="stable"))
    return np.append(rank, -1)[codes]


def _ranks(matrix: np.ndarray) -> np.ndarray:
    """Each column's ranks, from -0.5 to 0.5, with zero for a missing cell."""
    ranks = pd.DataFrame(matrix).rank(pct=True)
    return (ranks - ranks.mean()).fillna(0).to_numpy()
