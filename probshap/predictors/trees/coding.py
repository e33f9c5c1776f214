"""From encoded samples to the numbers that a tree model splits on."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from probshap.predictors.calls import Times
from probshap.predictors.inputs import Inputs
from probshap.predictors.pipelines import Steps
from probshap.predictors.trees.ensemble import LARGEST, Ensemble, before_rounding
from probshap.predictors.trees.reading import Reading, read_trees
from probshap.tables import Column, Schema

_WIDEST_SPARSE = 1024
_TRANSFORMING = threading.Lock()  # scikit-learn's checks change the warning filters for a moment.


class Direct:
    """For a model that takes the columns themselves, though it may code categories its own way.

    `reading.ensemble` splits on encoded columns, and thresholds allow for rounding.
    """

    def __init__(self, model: Any, inputs: Inputs, schema: Schema, times: Times | None) -> None:
        columns = [schema.columns[j] for j in inputs.columns]
        if any(column.kind == "date" for column in columns):
            raise NotImplementedError("the model turns dates into numbers itself")
        reading = read_trees(model, inputs.categorical(schema), times)
        if schema.container.kind == "sparse" and np.isnan(reading.unstored):
            if reading.blank and not reading.blank[0] <= 0 <= reading.blank[1]:
                raise NotImplementedError("both absent cells and a number stand for missing")
            reading = replace(reading, blank=reading.blank or (0.0, 0.0))
        single = [getattr(c.dtype, "numpy_dtype", c.dtype) == np.float32 for c in columns]
        ensemble = _round(reading.ensemble, np.array(single) | reading.single_precision)
        whole = np.array([column.kind == "integer" for column in columns])[ensemble.column]
        threshold = np.where(whole, np.floor(ensemble.threshold) + 0.5, ensemble.threshold)
        positions = np.array(inputs.columns, dtype=np.int32)
        moved = replace(ensemble, column=positions[ensemble.column], threshold=threshold)
        self.reading = replace(reading, ensemble=moved)
        self.width = len(schema)
        self.tables: dict[int, np.ndarray] = {}
        self.codes: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        listed = set(ensemble.column[list(ensemble.categories)]) if reading.truncates else set()
        self.truncated = [inputs.columns[i] for i in listed if columns[i].kind == "continuous"]
        for i in np.unique(ensemble.column[ensemble.splits]):
            self._plan(inputs.columns[i], columns[i], reading.levels.get(i))

    def _plan(self, j: int, column: Column, levels: list[Any] | None) -> None:
        if column.has_levels:
            numbers = column.level_numbers
            if levels is not None:
                code_of = {level: code for code, level in enumerate(levels)}
                numbers = np.array([code_of.get(level, np.nan) for level in column.levels])
            if numbers is not None and not np.array_equal(numbers, np.arange(len(numbers))):
                self.tables[j] = np.append(numbers, np.nan)
        elif levels is not None:
            self.codes[j] = np.sort(levels).astype(np.float64), np.argsort(levels)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Translate `samples`, whose second axis is that of columns."""
        if not (self.tables or self.codes or self.truncated or self.reading.blank):
            return samples
        samples = samples.copy()
        for j, table in self.tables.items():
            samples[:, j] = table[np.fmin(samples[:, j], len(table) - 1).astype(np.intp)]
        for j, (levels, codes) in self.codes.items():
            found = np.searchsorted(levels, samples[:, j]).clip(max=len(levels) - 1)
            samples[:, j] = np.where(levels[found] == samples[:, j], codes[found], np.nan)
        samples[:, self.truncated] = np.trunc(samples[:, self.truncated])
        return _blanked(samples, self.reading)


class Transformed:
    """For a model at the end of a Pipeline, whose `steps` run before the kernel."""

    def __init__(self, steps: Steps, schema: Schema, times: Times | None) -> None:
        import sklearn

        self.steps, self.schema, model = steps, schema, steps.last
        self.config = sklearn.get_config()  # Other threads would start from the defaults.
        reading, self.width = read_trees(model, [], times), model.n_features_in_
        if reading.levels or reading.ensemble.categories:
            raise NotImplementedError("the model codes categories that the steps pass on")
        rounded = np.full(self.width, reading.single_precision)
        self.reading = replace(reading, ensemble=_round(reading.ensemble, rounded))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(rows, columns, samples) -> (1, the model's inputs, rows * samples)."""
        import sklearn

        flat = samples.transpose(1, 0, 2).reshape(samples.shape[1], -1)
        with _TRANSFORMING, sklearn.config_context(**self.config):
            table = self.steps(self.schema, flat)
        if hasattr(table, "toarray"):
            table = self._dense(table)
        elif hasattr(table, "to_numpy"):
            table = table.to_numpy()
        cells = np.array(table.T, dtype=np.float64, order="C")
        if self.steps.filled_in and self.reading.unstored != 0:
            cells[cells == 0] = self.reading.unstored
        return _blanked(cells[None], self.reading)

    def _dense(self, matrix: Any) -> np.ndarray:
        if self.width > _WIDEST_SPARSE:
            raise NotImplementedError("the steps make a sparse table that is too wide to fill in")
        cells = matrix.tocoo()
        dense = np.full(matrix.shape[::-1], self.reading.unstored)
        dense[cells.col, cells.row] = cells.data
        return dense.T


def _round(ensemble: Ensemble, rounded: np.ndarray) -> Ensemble:
    """The ensemble for float64 inputs, of which the model first rounds some to float32."""
    moved = before_rounding(ensemble.threshold).clip(-LARGEST, LARGEST)
    threshold = np.where(rounded[ensemble.column], moved, ensemble.threshold)
    return replace(ensemble, threshold=threshold)


def _blanked(cells: np.ndarray, reading: Reading) -> np.ndarray:
    if reading.blank:
        cells[(cells >= reading.blank[0]) & (cells <= reading.blank[1])] = np.nan
    return cells
