"""The predictor for tree models: a compiled kernel, once it is checked against the model."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from pandas.errors import PerformanceWarning

from probshap.predictors.base import Predictor, block_means
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.calls import BOOSTERS, library_of
from probshap.predictors.consistency import checked_rows
from probshap.predictors.outputs import from_margins
from probshap.predictors.pipelines import Steps, take_apart
from probshap.predictors.trees.agreement import agree, hard_samples, with_missing
from probshap.predictors.trees.bitsets import Bitsets, suits_bitsets
from probshap.predictors.trees.coalition_means import mean_margins
from probshap.predictors.trees.leaf_sum import LeafSum
from probshap.predictors.trees.model_inputs import DirectInputs, PipelineInputs
from probshap.predictors.trees.traversal import Traversal
from probshap.tables import Schema

type Rewrap = Callable[[Schema, np.ndarray], Predictor]

_BATCH_CELLS = 2**21
_PROBE_ROWS = 32
_SMALLEST_SINGLE = np.finfo(np.float32).tiny
_CERTAIN = 1e-11  # A probability this close to 0 or 1 differs from it by rounding alone.


def accelerate(box: BlackBox, rewrap: Rewrap) -> Predictor:
    """The kernel for the tree model in `box`; or `box`, whose path then says why not.

    A reason other than the kernel's known limits is also a warning.
    """
    try:
        found = take_apart(box.call.estimator)
        if found is None:
            raise NotImplementedError("it runs code from outside its library")
        trees = Trees(box, *found, rewrap)
        if trees.passes_checks():
            return trees
        reason, expected = "the trees that were read disagree with the model", False
    except NotImplementedError as error:
        reason, expected = str(error), True
    except Exception as error:  # Each library has its own errors for what it cannot export.
        reason, expected = f"reading its trees raised {type(error).__name__}: {error}", False
    box.path += f" (no tree kernel, since {reason.splitlines()[0]})"
    if not expected:
        message = f"{box.name} is explained by {box.path}, which can be many times slower."
        warnings.warn(message, PerformanceWarning, stacklevel=2)
    return box


class Trees(Predictor):
    """`predict` is the model's own; means and backgrounds go through a kernel.

    Whatever the model would refuse is handed to it, so that the user gets the same error.
    """

    threadsafe = True

    def __init__(self, box: BlackBox, model: Any, steps: list[Any], rewrap: Rewrap) -> None:
        self.box, self.rewrap = box, rewrap
        self.describe_as(box)
        self.path, self.used, self.offset = "the tree kernel", box.used, box.call.offset
        self.inputs: PipelineInputs | DirectInputs = (
            PipelineInputs(Steps.of(model, steps, box, box.probe.T), box.schema, box.call.times)
            if steps
            else DirectInputs(model, box.call.inputs, box.schema, box.call.times)
        )
        self.ensemble, self.link = self.inputs.imported.ensemble, self.inputs.imported.link
        self.kernel = (
            Bitsets(self.ensemble) if suits_bitsets(self.ensemble) else Traversal(self.ensemble)
        )
        self.linear = box.choice.keeps_margins(self.link)
        # XGBoost's `base_margin` takes the place of its base score.
        self.replaced = self.ensemble.base[0] if library_of(model) == "xgboost" else 0.0
        self.takes_missing = library_of(model) in BOOSTERS or (
            model.__sklearn_tags__().input_tags.allow_nan and box.schema.container.kind != "sparse"
        )
        self.batch = 2 ** int(np.log2(np.clip(_BATCH_CELLS / self.inputs.width, 2**10, 2**16)))
        if not steps:
            split_on = self.ensemble.column[self.ensemble.splits]
            self.used = np.isin(np.arange(len(self.schema)), [*split_on, *self.offset_columns])

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        return self.box.predict(samples)

    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        step = max(self.batch // 2 ** (len(samples) - 1).bit_length(), size)
        if isinstance(self.inputs, PipelineInputs) and samples.shape[2] > step:
            parts = np.split(samples, range(step, samples.shape[2], step), axis=2)
            return np.concatenate([self.means(part, size) for part in parts], axis=1)
        coded = self.inputs(samples)
        if self._accepts(coded):
            outputs = self._outputs(self._margins(coded, samples, size if self.linear else 1))
            if outputs is not None:
                return np.moveaxis(outputs if self.linear else block_means(outputs, size), 0, -1)
        return self.box.means(samples, size)

    def background_batch(self, average: bool) -> int:
        return 2**22 if average and self._can_count else 4 * self.batch

    def over_background(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        background: np.ndarray,
        average: bool,
        draw: int = 0,
    ) -> np.ndarray:
        if average and self._can_count and isinstance(self.kernel, Bitsets):
            explained, others = self.inputs(rows.T[None])[0], self.inputs(background[None])[0]
            if self._accepts(explained) and self._accepts(others):
                margins = mean_margins(self.ensemble, self.kernel, explained, present, others)
                outputs = self._outputs(margins)
                if outputs is not None:
                    return np.moveaxis(outputs, 0, -1)[:, :, None]
        return self._over_mixtures(rows, present, background, average)

    def leaf_sum(self, background: np.ndarray) -> LeafSum | None:
        """The explained outputs as a constant, any offset, and a sum of leaf values, if they are.

        `background` is (columns, samples). Each of the model's inputs must come from one
        column, and the model must accept the background.
        """
        slopes = self._slopes()
        if slopes is None or not len(self.ensemble.splits) or not self.inputs.is_columnwise:
            return None
        if not (self.takes_missing or self._accepts(self.inputs(background[None]))):
            return None
        sources = self.inputs.source_columns(np.hstack([background, self.box.probe.T]))
        return LeafSum.of(self.ensemble, slopes, sources)

    def for_rows(self, rows: np.ndarray, schema: Schema) -> Predictor:
        rows = checked_rows(rows)
        self.box.require_same_without_zeros(schema)
        if schema == self.schema and self._agrees(
            np.vstack([rows, self.box.probe[:_PROBE_ROWS]]).T
        ):
            return self
        return self.rewrap(schema, np.vstack([rows, self.box.probe]))

    def passes_checks(self) -> bool:
        """Compare with the model on the probe, beside thresholds, and with missing cells."""
        direct = isinstance(self.inputs, DirectInputs)
        ensemble = self.ensemble if direct else None
        samples = hard_samples(self.box.probe, self.schema, ensemble, self.offset_columns)
        may_be_missing = np.isnan(self.box.probe).any(axis=0)
        if direct and self.takes_missing:
            may_be_missing = np.array([column.holds_missing for column in self.schema.columns])
        may_be_missing[list(self.offset_columns)] = False
        return self._agrees(np.hstack([samples, with_missing(samples, may_be_missing)]))

    def _slopes(self) -> np.ndarray | None:
        """The outputs' slopes (outputs, margins), if they are linear in the margins."""
        choice, count = self.box.choice, len(self.ensemble.base)
        two_classes = self.link == "sigmoid" or (self.link == "softmax" and count == 2)
        if not (self.linear or (self.scale == "log_odds" and two_classes)):
            return None
        at_zero = choice.of_margins(np.zeros((count, 1)), self.link)
        return choice.of_margins(np.eye(count), self.link) - at_zero

    @property
    def _can_count(self) -> bool:
        """Whether means over a background can come from counting its rows in each leaf."""
        direct = isinstance(self.inputs, DirectInputs) and self.offset is None
        return self.linear and direct and isinstance(self.kernel, Bitsets)

    @property
    def offset_columns(self) -> tuple[int, ...]:
        return self.offset.columns if self.offset else ()

    def _margins(self, coded: np.ndarray, samples: np.ndarray, size: int) -> np.ndarray:
        """Mean margins (margins, rows, blocks) of `samples` (rows, columns, samples)."""
        margins = self.kernel.means(coded, size)
        margins = margins.reshape(len(margins), len(samples), -1)
        if self.offset is None:
            return margins
        offsets = self.offset(self.schema, samples.transpose(1, 0, 2))
        return margins + (block_means(offsets, size) - self.replaced)

    def _over_mixtures(
        self, rows: np.ndarray, present: np.ndarray, background: np.ndarray, average: bool
    ) -> np.ndarray:
        """Write out the samples of a few pairs of row and coalition at a time."""
        columns, count = background.shape
        row_of, coalition_of = np.divmod(np.arange(len(rows) * len(present)), len(present))
        outputs = np.empty((len(row_of), 1 if average else count, len(self.outputs)))
        step = max(self.batch // count, 1)
        for pairs in (slice(first, first + step) for first in range(0, len(row_of), step)):
            shown = present[coalition_of[pairs]]
            samples = np.repeat(background[:, None], len(shown), axis=1)
            samples[shown.T] = rows[row_of[pairs]].T[shown.T][:, None]
            found = self.means(samples.reshape(1, columns, -1), 1).reshape(len(shown), count, -1)
            outputs[pairs] = found.mean(axis=1, keepdims=True) if average else found
        return outputs.reshape(len(rows), len(present), *outputs.shape[1:])

    def _agrees(self, samples: np.ndarray) -> bool:
        expected = self.box.values(samples)
        margins = self._margins(self.inputs(samples[None]), samples[None], 1)[:, 0]
        if self.scale == "log" and self.linear and expected.min() > _SMALLEST_SINGLE:
            return agree(margins, np.log(expected), self.ensemble.bits)
        found = self.box.choice.complete(from_margins(margins, self.link))
        return agree(found, expected, self.ensemble.bits)

    def _accepts(self, coded: np.ndarray) -> bool:
        return self.takes_missing or not np.isnan(coded.sum())

    def _outputs(self, margins: np.ndarray) -> np.ndarray | None:
        """The explained outputs, or None if the model itself must say what is wrong."""
        choice = self.box.choice
        if self.scale == "prediction" and self.link == "identity":
            return margins if len(choice.picked) == len(margins) else choice.of_values(margins)
        if self.link == "identity" and choice.needs_probabilities:
            if not choice.classes and np.abs(margins - 0.5).max() > 0.5 + _CERTAIN:
                return None
            margins = np.where(margins < _CERTAIN, 0, np.where(margins > 1 - _CERTAIN, 1, margins))
        outputs = choice.of_margins(margins, self.link)
        return outputs if np.isfinite(outputs).all() else None
