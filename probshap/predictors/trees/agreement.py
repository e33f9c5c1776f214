"""Check that imported trees agree with their model, on samples that would reveal a mistake."""

import numpy as np

from probshap.predictors.consistency import mixtures
from probshap.predictors.trees.ensemble import Ensemble
from probshap.tables import Column, Schema

_SAMPLES = 384


def hard_samples(
    probe: np.ndarray, schema: Schema, ensemble: Ensemble | None, kept: tuple[int, ...]
) -> np.ndarray:
    """The probe, then mixtures of its cells with cells beside thresholds: (columns, samples).

    The `kept` columns hold only cells of the probe.
    """
    rng = np.random.default_rng(0)
    mixed = mixtures(probe, _SAMPLES, rng)
    if ensemble is not None:
        splits = ensemble.numeric_splits
        splits = rng.choice(splits, min(len(splits), 2**14), replace=False)
        listed = set(ensemble.column[list(ensemble.categories)])
        for j, column in enumerate(schema.columns):
            if j in kept or column.kind == "date":
                continue
            thresholds = ensemble.threshold[splits[ensemble.column[splits] == j]]
            if schema.container.kind == "sparse":
                # LightGBM rounds 1e-35 to zero in dense rows only.
                thresholds = thresholds[np.abs(thresholds) > 1e-30]
            cells = _hard_cells(column, np.arange(-1, 8, 0.5) if j in listed else thresholds)
            chosen = rng.random(_SAMPLES) < 0.5
            mixed[j, chosen] = rng.choice(cells, chosen.sum())
    return np.hstack([probe.T, mixed])


def _hard_cells(column: Column, thresholds: np.ndarray) -> np.ndarray:
    """Every category; or the nearest numbers on either side of each threshold, and zero."""
    if column.has_levels:
        return np.arange(len(column.levels), dtype=np.float64)
    thresholds = thresholds[np.abs(thresholds) < 1e30]
    zeros = np.zeros(1 + len(thresholds) // 4)
    if column.kind == "integer":
        below = np.floor(thresholds)
        return np.concatenate([below, below + 1, zeros]).clip(*column.limits)
    return np.concatenate([thresholds, np.nextafter(thresholds, np.inf), zeros])


def with_missing(samples: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some of the samples, with a quarter of the cells made missing in the masked `columns`."""
    samples = samples[:, -_SAMPLES // 2 :]
    missing = np.random.default_rng(1).random(samples.shape) < 0.25
    return np.where(missing & columns[:, None], np.nan, samples)


def agree(found: np.ndarray, expected: np.ndarray, bits: int) -> bool:
    """Whether outputs differ only by the rounding of a library that computes with `bits`.

    That rounding must also be small beside the outputs' variation, which is what is explained.
    """
    if found.shape != expected.shape:
        return False
    size, variation = np.abs(expected).max(), np.ptp(expected, axis=1).max()
    allowed = min(size * (3e-5 if bits < 53 else 1e-10), variation * 1e-4 or np.inf)
    return bool(np.abs(found - expected).max() <= allowed)
