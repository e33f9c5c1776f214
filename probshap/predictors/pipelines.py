"""Take a scikit-learn Pipeline apart, and run its steps on samples quickly.

Most of a Pipeline's time goes on coding text, although samples repeat few combinations of
categories. Each part of a leading `ColumnTransformer` is therefore shown its distinct rows only.
"""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.types import Model, ModelFunction, Table
from probshap.predictors.blackbox import BATCH_CELLS, BlackBox
from probshap.predictors.calls import extends, library_of
from probshap.predictors.consistency import checked_rows
from probshap.predictors.inputs import Inputs
from probshap.predictors.libraries.wrappers import searched
from probshap.tables import Schema

_WIDEST = 512  # A wider table is better left sparse.
_FEW_SAMPLES = 1024


def take_apart(model: Model) -> tuple[Model, list[Model]] | None:
    """The estimator that predicts, and the steps before it. None if any is a user's own code."""
    steps: list[Model] = []
    while _is_unchanged(model):
        if (inner := searched(model)) is not model:
            model = inner
        elif type(model).__module__ == "sklearn.pipeline":
            *before, model = (step for _, step in model.steps)
            steps += [step for step in before if step not in (None, "passthrough")]
        else:
            return (model, steps) if all(map(_runs_no_user_code, steps)) else None
    return None


@dataclass(frozen=True)
class Steps:
    """A Pipeline's steps before its `last`, as a function of encoded samples.

    `parts` lists the first step's transformers and their columns, if it can be run in parts.
    """

    last: Model
    steps: list[Model]
    inputs: Inputs
    parts: tuple[tuple[Model, Inputs], ...] = ()

    @classmethod
    def of(cls, last: Model, steps: list[Model], box: BlackBox, samples: np.ndarray) -> "Steps":
        """The steps, with the first run in parts if that reproduces its output for `samples`."""
        whole, first = cls(last, steps, box.call.inputs), steps[0]
        if type(first).__name__ != "ColumnTransformer" or (first.sparse_output_ and steps[1:]):
            return whole
        with suppress(TypeError, ValueError):  # It passes on something other than numbers.
            in_parts = replace(whole, parts=_parts(first, whole.inputs))
            expected = first.transform(whole.inputs.table(box.schema, samples))
            numbers = expected.shape[1] <= _WIDEST and not (
                isinstance(expected, pd.DataFrame)
                and len(expected.select_dtypes("category").columns)
            )
            if numbers and np.array_equal(
                in_parts._first(box.schema, samples), _dense(expected), True
            ):
                return in_parts
        return whole

    @property
    def filled_in(self) -> bool:
        """Whether the output holds zeros where the Pipeline itself would store nothing."""
        return bool(self.parts and self.steps[0].sparse_output_)

    def __call__(self, schema: Schema, samples: np.ndarray) -> Table:
        """The table that `last` takes."""
        table: Table = (
            self._first(schema, samples) if self.parts else self.inputs.table(schema, samples)
        )
        later = self.steps[bool(self.parts) :]
        names = getattr([*later, self.last][0], "feature_names_in_", None)
        if self.parts and names is not None:
            table = pd.DataFrame(table, columns=names, copy=False)
        for step in later:
            table = step.transform(table)
        return table

    def _first(self, schema: Schema, samples: np.ndarray) -> np.ndarray:
        blocks = []
        for transformer, inputs in self.parts:
            distinct, which = _distinct(samples, inputs.columns, schema)
            blocks.append((_dense(transformer.transform(inputs.table(schema, distinct))).T, which))
        dtype = np.result_type(*(block for block, _ in blocks))
        outputs = [(output, which) for block, which in blocks for output in block.astype(dtype)]
        table = np.empty((len(outputs), samples.shape[1]), dtype)
        for column, (output, which) in zip(table, outputs, strict=True):
            column[:] = output if which is None else output.take(which)
        return table.T


class Piped(BlackBox):
    """A Pipeline that does not end in trees. Small tables go through the whole Pipeline."""

    steps: Steps | None = None

    def for_rows(self, rows: np.ndarray, schema: Schema) -> Self:
        """The Pipeline is taken apart again at each call, in case it has been refitted."""
        piped = copy(super().for_rows(rows, schema))
        piped.steps, piped.path = None, self.call.path
        found = take_apart(self.call.estimator)
        if found and found[1]:
            samples = np.vstack([checked_rows(rows), self.probe]).T
            steps = Steps.of(*found, piped, samples)
            if steps.parts and piped._agrees(steps, samples):
                width = max(output.stop for output in steps.steps[0].output_indices_.values())
                piped.steps, piped.batch = steps, min(self.batch, BATCH_CELLS // width)
                piped.path = "the Pipeline in parts"
        return piped

    def _returned(self, function: ModelFunction, samples: np.ndarray, draw: int) -> ArrayLike:
        if self.steps is None or samples.shape[1] <= _FEW_SAMPLES:
            return super()._returned(function, samples, draw)
        return getattr(self.steps.last, function.__name__)(self.steps(self.schema, samples))

    def _agrees(self, steps: Steps, samples: np.ndarray) -> bool:
        """Whether the parts give the Pipeline's outputs. To XGBoost, unstored cells are missing."""
        if steps.filled_in and "xgboost" in map(library_of, steps.last.get_params().values()):
            return False
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            ours = getattr(steps.last, self.call.function.__name__)(steps(self.schema, samples))
            expected = np.asarray(self._returned(self.call.function, samples, 0))
            return bool(np.abs(np.asarray(ours) - expected).max() <= 1e-9 * np.abs(expected).max())
        return False


def _parts(step: Model, inputs: Inputs) -> tuple[tuple[Model, Inputs], ...]:
    from sklearn.utils import _safe_indexing

    # Positions refer to the table of the fit, some of whose dropped columns `inputs` may lack.
    fitted = list(getattr(step, "feature_names_in_", inputs.names))
    place = {str(name): i for i, name in enumerate(inputs.names)}
    places, parts = pd.DataFrame([[place.get(str(n)) for n in fitted]], columns=fitted), []
    for name, transformer, chosen in step.transformers_:
        output = step.output_indices_[name]
        if output.stop > output.start:
            positions = np.ravel(_safe_indexing(places, chosen, axis=1))
            columns, names = (
                tuple(each[i] for i in positions) for each in (inputs.columns, inputs.names)
            )
            parts.append((transformer, replace(inputs, columns=columns, names=names, casts=())))
    return tuple(parts)


def _distinct(
    samples: np.ndarray, columns: tuple[int, ...], schema: Schema
) -> tuple[np.ndarray, np.ndarray | None]:
    """The distinct samples in these columns, and each sample's index among them (or None)."""
    if any(schema.columns[j].kind == "continuous" for j in columns):
        return samples, None
    cells = pd.DataFrame(samples[list(columns)].T, copy=False)
    which = cells.groupby(list(cells.columns), sort=False, dropna=False).ngroup().to_numpy()
    examples = np.empty(which.max() + 1, dtype=np.intp)
    examples[which] = np.arange(len(which))
    return samples[:, examples], which


def _dense(table: Table) -> np.ndarray:
    array = np.asarray(table.toarray() if hasattr(table, "toarray") else table)
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)


def _is_unchanged(model: object) -> bool:
    """Whether a library's own code makes the predictions, and no subclass's."""
    if extends(model, "FrozenEstimator"):
        return True
    methods = [getattr(model, name, None) for name in ("predict", "predict_proba")]
    library = library_of(model)
    return library is not None and all(
        str(getattr(method, "__module__", "")).partition(".")[0] == library
        for method in methods
        if method is not None
    )


def _runs_no_user_code(part: Model) -> bool:
    """Whether a Pipeline's step may be run from any thread, in batches of any size."""
    if isinstance(part, list | tuple):
        return all(map(_runs_no_user_code, part))
    if not (callable(part) or hasattr(part, "transform")):
        return True
    module = getattr(part, "__module__", None) or type(part).__module__
    if module.partition(".")[0] not in ("sklearn", "sksurv", "numpy", "builtins"):
        return False
    return not hasattr(part, "get_params") or _runs_no_user_code([*part.get_params(False).values()])
