"""The counter-based hash that generates the package's random streams."""

import numpy as np

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def splitmix(state: np.ndarray | np.uint64, counters: np.ndarray) -> np.ndarray:
    """SplitMix64's outputs at these counters. `state` is uint64."""
    z = state + (counters.astype(np.uint64) + 1) * _GOLDEN_GAMMA
    z = (z ^ z >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> 27) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> 31
