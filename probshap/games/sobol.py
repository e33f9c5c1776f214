"""Randomised quasi-Monte Carlo: one Sobol sequence, digitally shifted anew for each stream.

A stream is a seed, coalition, draw and replicate. Its numbers are a hash of those alone, so no
result depends on how the work is cut up.
"""

from functools import lru_cache

import numpy as np

from probshap.common.hashing import splitmix


def mix(state: np.ndarray, item: np.ndarray | int) -> np.ndarray:
    """Hash `item` into a uint64 `state`, by the SplitMix64 finaliser."""
    return splitmix(state, np.atleast_1d(item))


def coalition_states(present: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each mask."""
    state = np.repeat(np.random.SeedSequence(seed).generate_state(1, np.uint64), len(present))
    for byte in np.packbits(present, axis=1).T:
        state = mix(state, byte)
    return state


def points(dimensions: int, count: int, seed: int) -> np.ndarray:
    """At least the first `count` points of the sequence, as uint32: (points, dimensions)."""
    return _points(dimensions, max(int(count - 1).bit_length(), 10), seed)


@lru_cache(maxsize=4)
def _points(dimensions: int, power: int, seed: int) -> np.ndarray:
    from scipy.stats import qmc

    sequence = qmc.Sobol(max(dimensions, 1), bits=32, rng=np.random.default_rng(seed))
    return (sequence.random_base2(power)[:, :dimensions] * 2**32).astype(np.uint32)
