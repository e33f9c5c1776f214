"""Which posterior draws share their random numbers, and how two replicates of them are combined.

If all draws shared one set of numbers, its error would never average out of their spread. So the
draws stand in a square: in the first replicate each column has numbers of its own, and in the
second each line. A set of numbers moves all of its draws alike, and the other replicate shows by
how much. What is left of the replicates' difference measures the noise.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

_MOST_GROUPS = 10


def groups_of(draws: int, half: int, first_draws: int) -> np.ndarray:
    """Each draw's set of random numbers in one replicate. More draws keep the first ones'."""
    side = min(isqrt(first_draws), _MOST_GROUPS) if first_draws >= 16 else 1
    return np.arange(draws) // side**half % side


@dataclass(frozen=True)
class Pairing:
    """Combines arrays (rows, outputs, draws, ...) of two replicates with these groups."""

    members: np.ndarray
    fit: np.ndarray
    split: int

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> "Pairing":
        one, other = (np.eye(groups.max() + 1)[groups] for groups in (first, second))
        fit = np.linalg.pinv(np.hstack([one, -other]), rcond=1e-8)
        return cls(np.hstack([one, other]), fit, one.shape[1])

    def align(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each replicate's departures from its mean, without its groups' offsets."""
        first, second = (a - a.mean(axis=2, keepdims=True) for a in (first, second))
        offsets, members = self.fit @ (first - second), self.members - self.members.mean(axis=0)
        return (
            first - members[:, : self.split] @ offsets[:, :, : self.split],
            second - members[:, self.split :] @ offsets[:, :, self.split :],
        )

    def combine(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The draws' departures, and the sd of the noise in one of them."""
        first, second = self.align(first, second)
        draws, groups = self.members.shape
        centred = self.members - self.members.mean(axis=0)
        # The offsets are estimates, whose own error adds to the noise.
        added = np.sum(centred.T @ centred * (self.fit @ self.fit.T)) / max(draws - 1, 1)
        variance = np.square(first - second).sum(axis=2) / max(draws - groups + 1, 1) / 4
        return (first + second) / 2, np.sqrt(variance * (1 + added))
