"""Translate encoded samples into the numbers that a tree model splits on."""

import threading
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from probshap.predictors.calls import Times, extends
from probshap.predictors.inputs import Inputs
from probshap.predictors.pipelines import Steps
from probshap.predictors.trees.ensemble import LARGEST, Ensemble, before_rounding
from probshap.predictors.trees.importing import ImportedTrees, read_trees
from probshap.tables import Column, Schema

_WIDEST_SPARSE = 1024
_TRANSFORMED_CELLS = 2**22
_COLUMNWISE = (
    *("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "Binarizer"),
    *("PowerTransformer", "QuantileTransformer", "KBinsDiscretizer", "SplineTransformer"),
    *("OneHotEncoder", "OrdinalEncoder", "TargetEncoder"),
    *("SimpleImputer", "MissingIndicator", "SelectorMixin"),
)
_TRANSFORMING = threading.Lock()  # scikit-learn's checks change the warning filters for a moment.


class DirectInputs:
    """For a model that takes the columns themselves, though it may code categories its own way.

    `imported.ensemble` splits on encoded columns, and thresholds allow for rounding.
    """

    is_columnwise = True

    def __init__(self, model: Any, inputs: Inputs, schema: Schema, times: Times | None) -> None:
        columns = [schema.columns[j] for j in inputs.columns]
        if any(column.kind == "date" for column in columns):
            raise NotImplementedError("the model turns dates into numbers itself")
        imported = read_trees(model, inputs.categorical(schema), times)
        if schema.container.kind == "sparse" and np.isnan(imported.unstored):
            if (
                imported.missing_range
                and not imported.missing_range[0] <= 0 <= imported.missing_range[1]
            ):
                raise NotImplementedError("both absent cells and a number stand for missing")
            imported = replace(imported, missing_range=imported.missing_range or (0.0, 0.0))
        single = [getattr(c.dtype, "numpy_dtype", c.dtype) == np.float32 for c in columns]
        ensemble = _round(imported.ensemble, np.array(single) | imported.single_precision)
        whole = np.array([column.kind == "integer" for column in columns])[ensemble.column]
        threshold = np.where(whole, np.floor(ensemble.threshold) + 0.5, ensemble.threshold)
        positions = np.array(inputs.columns, dtype=np.int32)
        moved = replace(ensemble, column=positions[ensemble.column], threshold=threshold)
        self.imported = replace(imported, ensemble=moved)
        self.width = len(schema)
        self.tables: dict[int, np.ndarray] = {}
        self.codes: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        listed = set(ensemble.column[list(ensemble.categories)]) if imported.truncates else set()
        self.truncated = [inputs.columns[i] for i in listed if columns[i].kind == "continuous"]
        for i in np.unique(ensemble.column[ensemble.splits]):
            self._record_coding(inputs.columns[i], columns[i], imported.levels.get(i))

    def _record_coding(self, j: int, column: Column, levels: list[Hashable] | None) -> None:
        if column.has_levels:
            numbers = column.level_numbers
            if levels is not None:
                code_of = {level: code for code, level in enumerate(levels)}
                numbers = np.array([code_of.get(level, np.nan) for level in column.levels])
            if numbers is not None and not np.array_equal(numbers, np.arange(len(numbers))):
                self.tables[j] = np.append(numbers, np.nan)
        elif levels is not None:
            numeric = np.array(levels, dtype=np.float64)
            self.codes[j] = np.sort(numeric), np.argsort(numeric)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Translate `samples`, whose second axis is that of columns."""
        if not (self.tables or self.codes or self.truncated or self.imported.missing_range):
            return samples
        samples = samples.copy()
        for j, table in self.tables.items():
            samples[:, j] = table[np.fmin(samples[:, j], len(table) - 1).astype(np.intp)]
        for j, (levels, codes) in self.codes.items():
            found = np.searchsorted(levels, samples[:, j]).clip(max=len(levels) - 1)
            samples[:, j] = np.where(levels[found] == samples[:, j], codes[found], np.nan)
        samples[:, self.truncated] = np.trunc(samples[:, self.truncated])
        return _mark_missing(samples, self.imported)

    def source_columns(self, table: np.ndarray) -> np.ndarray:
        """The encoded column that each input comes from."""
        return np.arange(self.width)


class PipelineInputs:
    """For a model at the end of a Pipeline, whose `steps` run before the kernel."""

    def __init__(self, steps: Steps, schema: Schema, times: Times | None) -> None:
        import sklearn

        self.steps, self.schema, model = steps, schema, steps.last
        self.config = sklearn.get_config()  # Other threads would start from the defaults.
        imported, self.width = read_trees(model, [], times), model.n_features_in_
        if imported.levels or imported.ensemble.categories:
            raise NotImplementedError("the model codes categories that the steps pass on")
        rounded = np.full(self.width, imported.single_precision)
        self.imported = replace(imported, ensemble=_round(imported.ensemble, rounded))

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
        if self.steps.filled_in and self.imported.unstored != 0:
            cells[cells == 0] = self.imported.unstored
        return _mark_missing(cells[None], self.imported)

    @property
    def is_columnwise(self) -> bool:
        """Whether each input depends on one column at most."""
        return _is_columnwise(self.steps.steps)

    def source_columns(self, table: np.ndarray) -> np.ndarray:
        """The encoded column that each input comes from, or -1 if it is constant in `table`.

        `table` is (columns, samples), and the steps must be columnwise. For each input, a sample
        is found in which it differs from the first sample's. Each column in turn then takes its
        cells from those samples, while the others stay as in the first.
        """
        first, differing = self(table[None, :, :1])[0], np.zeros(self.width, dtype=int)
        step = max(_TRANSFORMED_CELLS // self.width, 1)
        for start in range(0, table.shape[1], step):
            differs = inputs_differ(self(table[None, :, start : start + step])[0], first)
            differing = np.where(differs.any(axis=1), start + differs.argmax(axis=1), differing)
        sources, chosen = np.full(self.width, -1), np.unique(differing)
        for j in self.steps.inputs.columns:
            samples = np.repeat(table[:, :1], len(chosen), axis=1)
            samples[j] = table[j, chosen]
            sources[inputs_differ(self(samples[None])[0], first).any(axis=1)] = j
        return sources

    def _dense(self, matrix: Any) -> np.ndarray:
        if self.width > _WIDEST_SPARSE:
            raise NotImplementedError("the steps make a sparse table that is too wide to fill in")
        cells = matrix.tocoo()
        dense = np.full(matrix.shape[::-1], self.imported.unstored)
        dense[cells.col, cells.row] = cells.data
        return dense.T


def inputs_differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where inputs differ by more than a step's rounding, which can vary with the batch."""
    return ~np.isclose(first, second, rtol=1e-12, atol=0, equal_nan=True)


def _is_columnwise(step: Any) -> bool:
    """Whether each output of a step, or of a list of steps, depends on one column at most."""
    if isinstance(step, list):
        return all(map(_is_columnwise, step))
    if step is None or isinstance(step, str):  # "drop" or "passthrough"
        return True
    for attribute in ("transformers_", "transformer_list", "steps"):
        if hasattr(step, attribute):
            return _is_columnwise([named[1] for named in getattr(step, attribute)])
    if extends(step, "FunctionTransformer"):
        return step.func is None or isinstance(step.func, np.ufunc)
    return extends(step, *_COLUMNWISE)


def _round(ensemble: Ensemble, rounded: np.ndarray) -> Ensemble:
    """The ensemble for float64 inputs, of which the model first rounds some to float32."""
    moved = before_rounding(ensemble.threshold).clip(-LARGEST, LARGEST)
    threshold = np.where(rounded[ensemble.column], moved, ensemble.threshold)
    return replace(ensemble, threshold=threshold)


def _mark_missing(cells: np.ndarray, imported: ImportedTrees) -> np.ndarray:
    if imported.missing_range:
        cells[(cells >= imported.missing_range[0]) & (cells <= imported.missing_range[1])] = np.nan
    return cells
