"""Models that carry a state from step to step, so that each history is processed only once."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike

from probshap.common.types import PyTree


@dataclass(frozen=True)
class Recurrent:
    """A sequence model given one step at a time.

    The running view then reads each history once, so that a sample costs one step of the model
    however long its history is.

    Parameters
    ----------
    step
        `step(state, features) -> (state, prediction)`, where `features` is an array of sequences
        by features. Each array in the state, and the prediction, have sequences on the first axis.
    start
        The state of one sequence before its first step: an array, or a tuple or dict of arrays.

    Examples
    --------
    >>> import numpy as np
    >>> total = Recurrent(lambda state, x: (state + x[:, 0], state + x[:, 0]), start=0.0)
    >>> total(np.ones((2, 3, 1)))
    array([3., 3.])
    """

    step: Callable[[PyTree, np.ndarray], tuple[PyTree, ArrayLike]]
    start: PyTree

    def __post_init__(self) -> None:
        if not callable(self.step):
            raise TypeError(
                f"`step` must be a function `step(state, features)`, not {self.step!r}."
            )

    def __call__(self, batch: np.ndarray) -> ArrayLike | None:
        """The last prediction for each of an array of sequences by steps by features."""
        state, prediction = self._initial_states(len(batch)), None
        for features in np.ascontiguousarray(np.swapaxes(batch, 0, 1)):
            state, prediction = self.step(state, features)
        return prediction

    def states(self, steps: np.ndarray, position: np.ndarray, size: int) -> PyTree:
        """The state before each of the concatenated `steps`, for `size` sequences at a time."""
        starts = np.flatnonzero(position == 0)
        lengths, indices, states = np.diff(starts, append=len(position)), [], []
        longest_first = np.argsort(-lengths, kind="stable")
        for group in np.split(longest_first, range(size, len(starts), size)):
            state, batch = self._initial_states(size), np.resize(group, size)
            for t in range(lengths[group[0]]):
                active = (lengths[group] > t).sum()
                indices.append(starts[group[:active]] + t)
                states.append(jax.tree.map(lambda a, n=active: np.array(a)[:n].copy(), state))
                # A sequence that has ended repeats its last step, and its states are not stored.
                state, _ = self.step(
                    state, steps[starts[batch] + np.minimum(t, lengths[batch] - 1)]
                )
        order = np.argsort(np.concatenate(indices))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *states)

    def _initial_states(self, count: int) -> PyTree:
        return jax.tree.map(lambda a: np.repeat(np.asarray(a)[None], count, axis=0), self.start)
