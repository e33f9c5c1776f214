"""Call a sequence model on batches of equal-length sequences."""

import reprlib
from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from probshap.common.arithmetic import ceil_div
from probshap.common.types import Model, PyTree
from probshap.predictors import Predictor, PredictorDraws
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.draws import Members
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries import Call, find_call, function_name
from probshap.predictors.traced import is_jitted
from probshap.sequences.recurrent import Recurrent
from probshap.tables import Schema
from probshap.tables.containers import Container

_CELLS_PER_CALL = 2**20
_MAX_BATCH = 4096
_MAX_QUEUED_CELLS = 2**22


@dataclass(frozen=True)
class WholeLayout:
    """Samples whose columns are the cells of `length` steps, one step after another."""

    length: int

    def lengths(self, samples: np.ndarray) -> np.ndarray:
        return np.full(samples.shape[1], self.length)

    def table(self, schema: Schema, samples: np.ndarray) -> np.ndarray:
        cells = samples[: self.length * len(schema)].reshape(self.length, len(schema), -1)
        steps = schema.decode(cells.transpose(1, 2, 0).reshape(len(schema), -1))
        return np.asarray(steps).reshape(-1, self.length, len(schema))


@dataclass(frozen=True)
class RunningLayout:
    """Samples that are windows. Each ends with the current step, and then its index in `steps`."""

    steps: np.ndarray
    position: np.ndarray

    @classmethod
    def of(cls, schema: Schema, matrix: np.ndarray, position: np.ndarray) -> "RunningLayout":
        return cls(np.asarray(_as_array(schema).decode(matrix.T)), position)

    def lengths(self, samples: np.ndarray) -> np.ndarray:
        return self.position[samples[-1].astype(np.intp)] + 1

    def last_steps(self, schema: Schema, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The current steps' indices, and their features."""
        features = schema.decode(samples[-len(schema) - 1 : -1])
        return samples[-1].astype(np.intp), np.asarray(features)

    def table(self, schema: Schema, samples: np.ndarray) -> np.ndarray:
        ends, last = self.last_steps(schema, samples)
        batch = self.steps.take(ends[:, None] + np.arange(-self.position[ends[0]], 1), axis=0)
        batch = batch.astype(np.result_type(batch, last), copy=False)
        batch[:, -1] = last
        return batch


class SequenceModel:
    """A user's model, checked once on an encoded sequence (steps, features) for all layouts."""

    def __init__(
        self,
        model: Model,
        schema: Schema,
        example: np.ndarray,
        output: Hashable | None,
        scale: str | None,
    ) -> None:
        schema, posterior, self.is_ensemble = _as_array(schema), None, False
        if not isinstance(model, PredictorDraws):
            calls = [find_call(model, schema)]
        elif model.posterior is None:
            calls, self.is_ensemble = [find_call(each, schema) for each in model.models], True
        else:
            calls = [Call(function_name(model.function), model.function, Inputs.whole(schema))]
            posterior = model.posterior
        self.boxes = [
            _SequenceBlackBox(call, schema, example, output, scale, posterior) for call in calls
        ]
        self.draws = len(calls) if self.is_ensemble else self.boxes[0].draws

    def check_length(self, example: np.ndarray) -> None:
        """Raise an error before the fit if the model cannot take a sequence of this length."""
        try:
            self.for_layout(WholeLayout(len(example)), example.size).predict(example.reshape(-1, 1))
        except Exception as error:
            error.add_note(
                f"This came from trying `model` on sequences of length {len(example)}. It must "
                "take every length that is explained, and predict for the last step alone."
            )
            raise

    def for_layout(self, layout: WholeLayout | RunningLayout, columns: int) -> Predictor:
        """A predictor for samples that have this layout and number of columns."""
        boxes = [box.for_layout(layout, columns) for box in self.boxes]
        return Members(boxes) if self.is_ensemble else boxes[0]


class _SequenceBlackBox(BlackBox):
    """Calls the model with only a few batch sizes, since many models recompile for each size."""

    def __init__(self, call: Call, schema: Schema, example: np.ndarray, *choices: Any) -> None:
        self.layout: WholeLayout | RunningLayout = WholeLayout(len(example))
        self.states: PyTree = None
        function = call.function
        self.compiles = is_jitted(function.step if isinstance(function, Recurrent) else function)
        call = replace(call, inputs=Inputs.whole(schema))
        super().__init__(call, schema, example.reshape(1, -1), *choices)

    def for_layout(self, layout: WholeLayout | RunningLayout, columns: int) -> "_SequenceBlackBox":
        other = copy(self)
        other.layout, other.batch = layout, max(min(_MAX_QUEUED_CELLS // columns, self.batch), 1)
        model = self.call.function
        if isinstance(model, Recurrent) and isinstance(layout, RunningLayout):
            size = self._batch_size((layout.position == 0).sum(), _MAX_BATCH)
            other.states = model.states(layout.steps, layout.position, size)
        return other

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        lengths, parts = self.layout.lengths(samples), []
        if self.states is not None:
            lengths = np.ones_like(lengths)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(lengths)) + 1), len(lengths)]):
            limit = min(_CELLS_PER_CALL // (lengths[start] * len(self.schema)), _MAX_BATCH)
            size = _next_power_of_four(max(limit // 2, 1))
            for first in range(start, stop, size):
                piece = samples[:, first : min(first + size, stop)]
                count = piece.shape[1]
                full = self._batch_size(count, size)
                if count < full:
                    piece = piece[:, np.arange(full) % count]
                parts.append(super().predict(piece, draw)[:count])
        return np.concatenate(parts)

    def _batch_size(self, count: int, size: int) -> int:
        """The padded batch size for `count` sequences, when a full batch has `size`."""
        return size if self.compiles else min(_next_power_of_four(max(count, 2)), size)

    def _returned(self, function: Model, samples: np.ndarray, draw: int) -> ArrayLike:
        if self.states is not None:
            assert isinstance(self.layout, RunningLayout)
            ends, last = self.layout.last_steps(self.schema, samples)
            return function.step(jax.tree.map(lambda a: a.take(ends, 0), self.states), last)[1]
        batch = self.layout.table(self.schema, samples)
        if self.posterior is None:
            return function(batch)
        return function({name: draws[draw].copy() for name, draws in self.posterior.items()}, batch)

    def _show(self, samples: np.ndarray, sample: int | np.integer) -> str:
        steps = self.layout.table(self.schema, samples[:, [int(sample)]])[0]
        shown = reprlib.Repr(maxlist=12).repr(steps.tolist())
        return f"the sequence of length {len(steps)} {shown}"


def _as_array(schema: Schema) -> Schema:
    return replace(schema, container=Container("array"))


def _next_power_of_four(minimum: int) -> int:
    return 4 ** ceil_div(int(minimum - 1).bit_length(), 2)
