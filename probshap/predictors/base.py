"""The interface between a user's model and the games that call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

import jax
import numpy as np

from probshap.tables import Schema


class Predictor(ABC):
    """A model that maps encoded samples to outputs on the explained scale.

    Attributes
    ----------
    outputs
        A label for each output; a single output may have the label None. With one output,
        results have no axis for outputs.
    scale
        "prediction", "probability", "log_odds" or "log".
    label
        The name of the explained quantity on that scale, such as "log hazard ratio".
    output_noun
        What each of `outputs` is: a "class", "label", "time" or "output".
    classes
        All of a classifier's labels, explained or not. It is empty for other models.
    path
        How samples are predicted, and why if a faster way could not be used.
    cautions
        Cautions for the result, such as that a posterior has not converged.
    draws
        How many versions of an uncertain predictor there are, or None if it is certain.
        Methods then take `draw`, a number below it.
    origin
        What those versions are, such as "fitted models".
    threadsafe
        Whether several threads may call it at once. If so, each call uses one core.
    batch
        How many samples make a call efficient.
    used
        A mask of the columns that can affect the output, or None if any may.
    traced
        For a model written in JAX: `traced(samples, draw)`, which is `predict` as JAX can trace
        it. Samples then stay inside the compiled program.
    """

    schema: Schema
    name: str
    outputs: tuple[Hashable, ...]
    scale: str = "prediction"
    label: str = "prediction"
    output_noun: str = "output"
    classes: tuple[Hashable, ...] = ()
    path: str = "the model's own predictions"
    cautions: tuple[str, ...] = ()
    draws: int | None = None
    origin: str = "draws from its posterior"
    threadsafe: bool = False
    batch: int = 2**17
    used: np.ndarray | None = None
    traced: Callable[[jax.Array, jax.Array], jax.Array] | None = None

    def describe_as(self, other: "Predictor") -> None:
        """Take over the description of a predictor that this one stands in for."""
        self.schema, self.name, self.outputs = other.schema, other.name, other.outputs
        self.scale, self.label, self.output_noun = other.scale, other.label, other.output_noun
        self.path, self.cautions, self.classes = other.path, other.cautions, other.classes

    @abstractmethod
    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        """The model's own finite outputs: (columns, samples) -> (samples, outputs)."""

    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        """The mean output over each block of `size` consecutive samples, a power of two.

        (rows, columns, samples) -> (rows, samples / size, outputs). Neighbouring samples of an
        explained row mostly share the values of its present columns.
        """
        rows, columns, count = samples.shape
        outputs = self.predict(samples.transpose(1, 0, 2).reshape(columns, -1), draw)
        return np.moveaxis(block_means(outputs.T.reshape(-1, rows, count), size), 0, -1)

    def over_background(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        background: np.ndarray,
        average: bool,
        draw: int = 0,
    ) -> np.ndarray:
        """The outputs for each background row, with its present columns set to each row's.

        `rows` is (rows, columns), `present` (coalitions, columns), `background` (columns,
        samples). Returns (rows, coalitions, samples, outputs), with one sample if `average`.
        """
        samples = np.where(
            present.T[:, None, :, None], rows.T[:, :, None, None], background[:, None, None, :]
        )
        outputs = self.predict(samples.reshape(len(samples), -1), draw)
        outputs = outputs.reshape(*samples.shape[1:], -1)
        return outputs.mean(axis=2, keepdims=True) if average else outputs

    def background_batch(self, average: bool) -> int:
        """How many samples (rows x coalitions x background) make `over_background` efficient."""
        return self.batch

    def for_rows(self, rows: np.ndarray, schema: Schema) -> "Predictor":
        """The predictor to use for `rows` (rows, columns). Every call of an explainer calls this.

        `schema` is the training schema, widened where the rows hold something new.
        """
        return self


def block_means(values: np.ndarray, size: int) -> np.ndarray:
    """The mean of each `size` consecutive entries of the last axis."""
    if size == 1:
        return values
    # On short axes einsum is several times faster than `mean`.
    return np.einsum("...s->...", values.reshape(*values.shape[:-1], -1, size)) / size
