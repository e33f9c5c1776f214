"""What a game needs of a program: samples under an intervention."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import jax
import numpy as np

from probshap.families import FeatureModel, Stream
from probshap.families.base import Params

type Notes = dict[str, jax.Array]


class Source(ABC):
    """A program that can be run with some columns set.

    Attributes
    ----------
    features
        Supplies the schema and the parameters.
    uniforms
        How many uniform numbers one sample takes.
    chunk
        How many samples one compiled call should make, at most. Lower it if samples are dear.
    least_block
        The fewest samples that may share a block, and so a key.
    additive
        Whether a sample is linear in the row and the uniforms' normal quantiles together. Rows
        then share their samples' deviations from the mean.
    """

    features: FeatureModel
    uniforms: int
    chunk: int = 2**14
    least_block: int = 1
    additive: bool = False

    @abstractmethod
    def intervene(
        self, params: Params, row: jax.Array, present: jax.Array, stream: Stream
    ) -> tuple[Sequence[jax.Array] | jax.Array, Notes]:
        """One sample of each column with the `present` ones set to `row`, and notes for `review`.

        It is traced once, with all arguments as data.
        """

    def in_use(self, present: np.ndarray) -> np.ndarray:
        """For masks (coalitions, columns), which uniforms matter: (coalitions, uniforms)."""
        return np.ones((len(present), self.uniforms), dtype=bool)

    def review(self, notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Diagnostics, of which larger is worse and the worst is kept.

        Each note is (rows, blocks, draws, 2 replicates, samples, ...), and each diagnostic is
        (rows, blocks).
        """
        return {}
