"""Find out which rows of a table are not independent: from labels, the index or the rows' order."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probshap.common.checks import listing

FEWEST_CLUSTERS = 5
_LEVEL = 1e-3
_MOST_ROWS = 5000
_LEAST_AUTOCORRELATION = 0.15


def read_clusters(clusters: Any, frame: pd.DataFrame) -> np.ndarray:
    """A code for each row's cluster."""
    if np.ndim(clusters) != 1 or len(clusters) != len(frame):
        raise ValueError(
            f"`clusters` must hold one label for each of the {len(frame)} rows, such as "
            f"`table['patient']`; it has shape {np.shape(clusters)}."
        )
    codes = _codes(clusters)
    if (codes < 0).any():
        raise ValueError(f"`clusters` lacks a label in row {listing(frame.index[codes < 0], 3)}.")
    if codes.max() + 1 < FEWEST_CLUSTERS:
        raise ValueError(
            f"`clusters` has only {codes.max() + 1} labels, too few to show how clusters vary. "
            f"Pass at least {FEWEST_CLUSTERS}, or make them a column of the table."
        )
    return codes


def clusters_in_index(index: pd.Index, matrix: np.ndarray) -> int | None:
    """The level of the index whose repeated labels mark the most similar rows, if any do."""
    best, found = 0.0, None
    for level in range(index.nlevels):
        labels = index.get_level_values(level)
        if labels.is_unique or labels.hasnans or labels.nunique() < FEWEST_CLUSTERS:
            continue
        codes, scores = _codes(labels), _ranks(matrix)
        rows, sizes = len(codes), np.bincount(codes)
        between = np.array([np.bincount(codes, own) ** 2 @ (1 / sizes) for own in scores.T])
        within = np.maximum(np.square(scores).sum(axis=0) - between, 1e-9)
        ratio = between / (len(sizes) - 1) / (within / (rows - len(sizes)))
        chance = special.fdtrc(len(sizes) - 1, rows - len(sizes), ratio)
        correlation = float(((ratio - 1) / (ratio - 1 + sizes.mean())).clip(0).sum())
        if chance.min() * len(chance) < _LEVEL and correlation > best:
            best, found = correlation, level
    return found


def alike_in_order(matrix: np.ndarray) -> list[int]:
    """The columns in which neighbouring rows are alike, for another reason than sorting."""
    scores = _ranks(matrix[:_MOST_ROWS])
    if (rows := len(scores)) < 50:
        return []
    steps = np.sign(np.diff(scores, axis=0))
    ups, downs = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    keys = (np.minimum(ups, downs) <= 0.2 * (ups + downs)) | (ups + downs <= 12)
    sorting = np.flatnonzero(keys & (ups + downs > 0))[:12]
    waves = np.cos(np.pi * (scores[:, sorting, None] + 0.5) * np.arange(1, 9)).reshape(rows, -1)
    trend = np.cos(np.pi * np.linspace(0, 1, rows)[:, None] * np.arange(4))
    design = np.c_[trend, waves][:, : min(rows // 5, 100)]
    left = scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0]
    correlation = (left[1:] * left[:-1]).sum(axis=0) / (np.square(left).sum(axis=0) + 1e-9)
    least = max(_LEAST_AUTOCORRELATION, -special.ndtri(_LEVEL / len(keys)) / np.sqrt(rows))
    return np.flatnonzero(~keys & (correlation > least)).tolist()


def _codes(labels: Any) -> np.ndarray:
    labels = labels if isinstance(labels, pd.Series | pd.Index) else pd.Series(list(labels))
    codes, distinct = pd.factorize(labels)
    rank = np.argsort(np.argsort([str(label) for label in distinct], kind="stable"))
    return np.append(rank, -1)[codes]


def _ranks(matrix: np.ndarray) -> np.ndarray:
    """Each column's ranks, from -0.5 to 0.5, with zero for a missing cell."""
    ranks = pd.DataFrame(matrix).rank(pct=True)
    return (ranks - ranks.mean()).fillna(0).to_numpy()
