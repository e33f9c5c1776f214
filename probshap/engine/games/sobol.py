"""Randomised quasi-Monte Carlo: one Sobol sequence, digitally shifted anew for each stream.

A stream's numbers are a hash of the seed, its label and the replicate, so no result depends on how
the work is cut up.
"""

from functools import lru_cache

import numpy as np

from probshap.common.hashing import splitmix

_LONGEST = 16
"""After 2**16 points a stream starts the sequence again, under another shift."""


def mix(state: np.ndarray, item: np.ndarray | int) -> np.ndarray:
    """Hash `item` into a uint64 `state`, by the SplitMix64 finaliser."""
    return splitmix(state, np.atleast_1d(item))


def stream_states(streams: np.ndarray, seed: int) -> np.ndarray:
    """A hash of each line of bytes."""
    state = np.repeat(np.random.SeedSequence(seed).generate_state(1, np.uint64), len(streams))
    for byte in streams.T:
        state = mix(state, byte)
    return state


def replicate_states(states: np.ndarray, replicates: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The state behind the points of a stream's replicate at each offset."""
    return mix(mix(states, offsets >> _LONGEST), replicates)


def uniforms(
    states: np.ndarray, offsets: np.ndarray, count: int, dimensions: np.ndarray, seed: int
) -> np.ndarray:
    """`count` points from each offset on: (slots, count, uniforms).

    `dimensions` is (slots, uniforms), and says which of the sequence's each uniform takes.
    """
    width, places = dimensions.shape[1], offsets[:, None] % 2**_LONGEST + np.arange(count)
    points = _points(width, max(int(places.max()).bit_length(), 10), seed)
    shifts = (mix(states[:, None], np.arange(width)) >> np.uint64(32)).astype(np.uint32)
    picked = points.take(places[:, :, None] * width + dimensions[:, None])
    return ((picked ^ shifts[:, None]) + 0.5) / 2**32


@lru_cache(maxsize=8)
def _points(dimensions: int, power: int, seed: int) -> np.ndarray:
    from scipy.stats import qmc

    sequence = qmc.Sobol(max(dimensions, 1), bits=32, rng=np.random.default_rng(seed))
    return (sequence.random_base2(power)[:, :dimensions] * 2**32).astype(np.uint32)
