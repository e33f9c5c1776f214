"""Refit an estimator on bootstrap samples of its training table."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from probshap.common.progress import progress_bar
from probshap.common.types import Model, TableLike
from probshap.predictors.libraries.wrappers import is_pipeline
from probshap.tables.containers import as_frame

_START_SECONDS = 3.0  # About what it takes to start worker processes.


@dataclass(frozen=True)
class Bootstrap:
    """An estimator and its data. `units` numbers each row's cluster, from zero."""

    estimator: Model
    X: TableLike
    y: ArrayLike | None
    weights: np.ndarray | None
    units: np.ndarray

    @classmethod
    def read(
        cls,
        estimator: Model,
        X: Any,
        y: ArrayLike | None,
        weights: ArrayLike | None,
        clusters: ArrayLike | None,
    ) -> "Bootstrap":
        if isinstance(estimator, type) or not (
            hasattr(estimator, "get_params")
            or (callable(estimator) and not hasattr(estimator, "fit"))
        ):
            raise TypeError(
                "`estimator` must be an instance with scikit-learn's interface, or a function "
                f"`fit(X, y)` that returns a fitted model, not {estimator!r:.60}."
            )
        X = X.tocsr() if hasattr(X, "tocsr") else X
        count = np.shape(X)[0]
        for name, given in {"y": y, "weights": weights, "clusters": clusters}.items():
            if given is not None and np.shape(given)[:1] != (count,):
                raise ValueError(
                    f"`{name}` has shape {np.shape(given)}; pass one entry for each of the "
                    f"{count} rows of `X`."
                )
        units = np.arange(count) if clusters is None else pd.factorize(np.asarray(clusters))[0]
        if count < 2 or units.min() < 0 or units.max() < 1:
            raise ValueError("The bootstrap needs two or more rows or `clusters`, none missing.")
        return cls(estimator, X, y, None if weights is None else np.asarray(weights), units)

    def refits(self, n: int, seed: int, n_jobs: int, progress: bool | None) -> list[Model]:
        """Fit `n` models, in parallel if slow. The first runs here, so that errors show at once."""
        seeds = np.random.SeedSequence(seed).spawn(n)
        with progress_bar("Refitting", "models", progress, total=n) as bar:
            started, models = time.perf_counter(), [self.refit(seeds[0])]
            quick = (time.perf_counter() - started) * n < 2 * _START_SECONDS
            bar.update()
            run = Parallel(1 if quick and n_jobs == -1 else n_jobs, return_as="generator")
            for model in run(delayed(self.refit)(child) for child in seeds[1:]):
                models.append(model)
                bar.update()
        return models

    def refit(self, seed: np.random.SeedSequence) -> Model:
        """Fit one resample, with rows added so that the model knows every class and category."""
        rng = np.random.default_rng(seed)
        count = self.units.max() + 1
        repeats = np.bincount(rng.integers(count, size=count), minlength=count)[self.units]
        if self._classifies:
            repeats[_absent(pd.DataFrame(np.asarray(self.y)), repeats, rng)] = 1
        model = self._fit(repeats, rng)
        if hasattr(self.X, "columns") and hasattr(self.estimator, "predict"):
            frame = as_frame(self.X, "X").select_dtypes(
                exclude=["floating", "datetime", "datetimetz"]
            )
            rows = _absent(frame, repeats, rng)
            refused = self._refused(model, rows) if len(rows) else rows
            if len(refused):
                repeats[refused] = 1
                model = self._fit(repeats, rng)
        return model

    @property
    def _classifies(self) -> bool:
        return hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator)

    def _refused(self, model: Model, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that the model cannot predict for, as with an unknown category."""
        try:
            model.predict(_safe_indexing(self.X, rows))
        except (ValueError, KeyError):
            if len(rows) == 1:
                return rows
            return np.concatenate([self._refused(model, half) for half in np.array_split(rows, 2)])
        return rows[:0]

    def _fit(self, repeats: np.ndarray, rng: np.random.Generator) -> Model:
        rows = np.repeat(np.arange(len(repeats)), repeats)
        X, y = (_take(table, rows) for table in (self.X, self.y))
        if not hasattr(self.estimator, "get_params"):
            return self.estimator(X, y, *(() if self.weights is None else (self.weights[rows],)))
        model = clone(self.estimator)
        params = model.get_params()
        unset = [n for n in params if n.rpartition("__")[2] == "random_state" and params[n] is None]
        model.set_params(**{name: int(rng.integers(2**31)) for name in unset})
        options = {} if self.weights is None else {_weight_name(model): self.weights[rows]}
        model.fit(X, y, **options)
        return model


def _take(table: TableLike | None, rows: np.ndarray) -> TableLike | None:
    if table is None:
        return None
    taken = _safe_indexing(table, rows)
    return taken.reset_index(drop=True) if hasattr(taken, "reset_index") else taken


def _absent(frame: pd.DataFrame, repeats: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random row for each value of each column that the resample lacks."""
    left_out, rows = rng.permutation(np.flatnonzero(repeats == 0)), set[int]()
    for _, cells in frame.items():
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        lacking = left_out[~np.isin(codes[left_out], codes[repeats > 0])]
        rows.update(lacking[np.unique(codes[lacking], return_index=True)[1]].tolist())
    return np.array(sorted(rows), dtype=np.intp)


def _weight_name(model: Model) -> str:
    if is_pipeline(model):
        name, last = model.steps[-1]
        return f"{name}__{_weight_name(last)}"
    if not (has_fit_parameter(model, "sample_weight") or hasattr(model, "estimator")):
        raise ValueError(f"`weights` cannot be used: {type(model).__name__}.fit takes none.")
    return "sample_weight"
