"""A tree model behind a compiled kernel that has been seen to agree with it."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from probshap.predictors.base import Predictor, block_means
from probshap.predictors.blackbox import BlackBox
from probshap.predictors.outputs import from_margins
from probshap.predictors.trees.background import mean_margins
from probshap.predictors.trees.bitsets import Bitsets, suits_bitsets
from probshap.predictors.trees.coding import Direct, Transformed
from probshap.predictors.trees.trials import agree, hard_samples, with_missing
from probshap.predictors.trees.walks import Walks
from probshap.tables import Schema

type Rewrap = Callable[[Schema, np.ndarray], Predictor]

_CHECKED_ROWS = 256
_PROBE_ROWS = 32
_CERTAIN = 1e-11
_logger = logging.getLogger(__name__)


def accelerate(
    box: BlackBox, model: Any, steps: list[Any], probe: np.ndarray, rewrap: Rewrap
) -> Predictor:
    """The kernel for `model`, which follows `steps`, or `box` if it does not match."""
    try:
        trees = Trees(box, model, steps, probe, rewrap)
        if trees.passes_trials():
            return trees
        _logger.info("The trees read from %s disagree with it; calling it instead.", box.name)
    except Exception as error:  # Each library has its own errors for what it cannot export.
        _logger.info("The trees of %s cannot be read (%r); calling it instead.", box.name, error)
    return box


class Trees(Predictor):
    """`predict` is the model's own; means and backgrounds go through a kernel."""

    def __init__(
        self, box: BlackBox, model: Any, steps: list[Any], probe: np.ndarray, rewrap: Rewrap
    ) -> None:
        self.box, self.probe, self.rewrap = box, probe, rewrap
        self.schema, self.name = box.schema, box.name
        self.outputs, self.scale = box.outputs, box.scale
        self.takes_missing = True
        self.coding: Direct | Transformed
        if steps:
            self.coding = Transformed(model, steps, box.call.inputs, box.schema)
            self.batch = int(np.clip(2**22 // self.coding.width, 2**12, box.batch))
            self.used = box.used
        else:
            self.coding = Direct(model, box.call.inputs, box.schema)
            self.batch, self.threadsafe = 2**15, True
        ensemble, self.link = self.coding.reading.ensemble, self.coding.reading.link
        self.bits = ensemble.bits
        if not steps:
            self.used = np.isin(np.arange(len(box.schema)), ensemble.column[ensemble.splits])
        self.kernel = Bitsets(ensemble) if suits_bitsets(ensemble) else Walks(ensemble)
        self.linear = self.link == "identity" and self.scale != "log_odds"

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        return self.box.predict(samples)

    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        self._refuse_missing(samples)
        margins = self.kernel.means(self.coding(samples), size if self.linear else 1)
        outputs = self._outputs(margins.reshape(len(margins), len(samples), -1))
        if outputs is None:
            return self.box.means(samples, size)
        return np.moveaxis(outputs if self.linear else block_means(outputs, size), 0, -1)

    def background_batch(self, average: bool) -> int:
        return 2**23 if self._counts_background(average) else self.batch * 8

    def over_background(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        background: np.ndarray,
        average: bool,
        draw: int = 0,
    ) -> np.ndarray:
        if not self._counts_background(average):
            return self._over_mixtures(rows, present, background, average)
        assert isinstance(self.kernel, Bitsets)
        self._refuse_missing(rows.T[None])
        self._refuse_missing(background[None])
        coded = self.coding(rows.T[None])[0], present, self.coding(background[None])[0]
        margins = mean_margins(self.coding.reading.ensemble, self.kernel, *coded)
        if (outputs := self._outputs(margins)) is None:
            return self._over_mixtures(rows, present, background, average)
        return np.moveaxis(outputs, 0, -1)[:, :, None]

    def _counts_background(self, average: bool) -> bool:
        return average and self.linear and self.threadsafe and isinstance(self.kernel, Bitsets)

    def _over_mixtures(
        self, rows: np.ndarray, present: np.ndarray, background: np.ndarray, average: bool
    ) -> np.ndarray:
        """Write out the samples of a few pairs of row and coalition at a time."""
        count = background.shape[1]
        row_of, coalition_of = np.divmod(np.arange(len(rows) * len(present)), len(present))
        outputs = np.empty((len(row_of), 1 if average else count, len(self.outputs)))
        step = max(self.batch // count, 1)
        for pairs in (slice(first, first + step) for first in range(0, len(row_of), step)):
            shown = present[coalition_of[pairs]]
            samples = np.repeat(background[:, None], len(shown), axis=1)
            samples[shown.T] = rows[row_of[pairs]].T[shown.T][:, None]
            found = self.means(samples.reshape(1, len(samples), -1), 1).reshape(
                len(shown), count, -1
            )
            outputs[pairs] = found.mean(axis=1, keepdims=True) if average else found
        return outputs.reshape(len(rows), len(present), *outputs.shape[1:])

    def for_rows(self, rows: np.ndarray, schema: Schema) -> Predictor:
        rows = rows[:: -(-len(rows) // _CHECKED_ROWS)]
        if schema == self.schema and self._agrees(np.vstack([rows, self.probe[:_PROBE_ROWS]]).T):
            return self
        return self.rewrap(schema, np.vstack([rows, self.probe]))

    def passes_trials(self) -> bool:
        """Compare with the model on the probe, at thresholds, and with missing cells."""
        direct = isinstance(self.coding, Direct)
        samples = hard_samples(
            self.probe, self.schema, self.coding.reading.ensemble if direct else None
        )
        try:
            return self._agrees(np.hstack([samples, with_missing(samples, self.schema)]))
        except (ValueError, TypeError):
            self.takes_missing = False
            return self._agrees(samples)

    def _agrees(self, samples: np.ndarray) -> bool:
        own = self.box.values(samples)
        margins = self.kernel.means(self.coding(samples[None]), 1)[:, 0]
        return agree(self.box.choice.complete(from_margins(margins, self.link)), own, self.bits)

    def _outputs(self, margins: np.ndarray) -> np.ndarray | None:
        """The explained outputs, or None if the model itself must say what is wrong."""
        choice = self.box.choice
        if self.scale == "prediction" and self.link == "identity":
            return margins if len(choice.picked) == len(margins) else choice.of_values(margins)
        if self.link == "identity":
            if not choice.classes and np.abs(margins - 0.5).max() > 0.5 + _CERTAIN:
                return None
            margins = np.where(margins < _CERTAIN, 0, np.where(margins > 1 - _CERTAIN, 1, margins))
        outputs = choice.of_margins(margins, self.link)
        return outputs if np.isfinite(outputs).all() else None

    def _refuse_missing(self, samples: np.ndarray) -> None:
        """Let a model that takes no missing cells raise its own error for them."""
        if not self.takes_missing and np.isnan(samples.sum()):
            flat = np.moveaxis(samples, 1, -1)
            self.box.predict(flat[np.isnan(flat).any(axis=-1)].T)
