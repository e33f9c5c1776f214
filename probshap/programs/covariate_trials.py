"""Find by trial runs which covariates and observed data each site of a model reads."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd

from probshap.common.checks import listing
from probshap.programs.quantiles import unwrap
from probshap.programs.row_model import ModelCall, isolated
from probshap.programs.site_recorder import Recorder, SiteRecord

_MOST_KEYS = 16
_USE_THE_SITE = (
    "Use the value that the site returns, as in `a = numpyro.sample('a', ..., obs=a)`, and call "
    "the model without observations."
)


class _Trial(NamedTuple):
    """For each site, its parameters that vary by row as (parameters, rows), and its data."""

    parameters: dict[str, np.ndarray]
    data: dict[str, np.ndarray]


@dataclass(frozen=True)
class CovariateTrials:
    """Runs `call` with all its rows under one draw, with site values that all rows share.

    Whatever then differs from row to row was read from an argument or a closed-over array.
    """

    call: ModelCall
    seen: Mapping[str, SiteRecord]
    params: Mapping[str, Any]

    def stratified_order(self, fixed: Collection[str]) -> np.ndarray:
        """The rows, sorted by the values that their covariates give the sites' parameters.

        Evenly spread uniform numbers then pick a stratified sample of groups. Parameters with few
        values sort first.
        """
        parameters = self._run(self.call.kwargs, fixed).parameters
        keys = [key for site in parameters.values() for key in site[:_MOST_KEYS]]
        keys.sort(key=lambda key: len(np.unique(key)))
        return np.lexsort([np.arange(self.call.rows), *keys[::-1]])

    def require_site_inputs(self, features: Collection[str]) -> None:
        """Refuse a model in which a site reads another's observations, and not that site.

        Each column of each argument is shifted by a row. That leaves its mean and other summaries
        as they were, so that only a site that reads it row by row is changed.
        """
        kwargs, rows = self.call.kwargs, self.call.rows
        observed = [name for name in self.call.axes if self.seen[name].observed]
        if not observed and not any(name in kwargs for name in features):
            return
        before, from_arguments = self._run(kwargs), set()
        for argument, value in kwargs.items():
            for shifted in _each_column_shifted(value, rows):
                try:
                    after = self._run({**kwargs, argument: shifted})
                except (IndexError, ValueError):  # A constant index was moved out of range.
                    continue
                sites = [n for n in observed if _differ(before.data[n], after.data[n])]
                from_arguments.update(sites)
                for site in sites or {argument} & set(features):
                    if readers := [n for n in self._changed(before, after) if n != site]:
                        raise ValueError(
                            f"In `model`, {listing(readers)} reads the data of {site!r} from the "
                            f"argument {argument!r}, so setting that site would not reach it. "
                            + _USE_THE_SITE
                        )
        if closed_over := [name for name in observed if name not in from_arguments]:
            self._require_unread(closed_over, before)

    def _require_unread(self, observed: list[str], before: _Trial) -> None:
        """Refuse sites that may read data which is not an argument, and so cannot be shifted.

        The parameters of such a site do not shift with the arguments, and they distinguish all the
        rows that the data distinguish.
        """
        rows = self.call.rows
        after = self._run(jax.tree.map(partial(_rolled, rows=rows), dict(self.call.kwargs)))
        along = {name: np.roll(keys, 1, axis=1) for name, keys in before.parameters.items()}
        for reader in self._changed(_Trial(along, {}), after):
            keys = before.parameters[reader]
            for site in observed:
                data = _by_row(before.data[site], rows)
                matches = _distinct(data) > 1 and _distinct(keys) == _distinct(np.r_[keys, data])
                if site != reader and matches:
                    raise ValueError(
                        f"`model` holds the data of {site!r}, and {reader!r} reads an array that "
                        "may be that data, which setting the site would not change. Pass "
                        f"covariates in `kwargs`. {_USE_THE_SITE}"
                    )

    def _changed(self, before: _Trial, after: _Trial) -> list[str]:
        def moved(old: np.ndarray, new: np.ndarray) -> bool:
            if self.call.rows == 1 or old.shape != new.shape:
                return _differ(old, new)
            # A summary of shifted data differs by rounding, and does so for all rows alike.
            spread = np.ptp(old, axis=1) + np.ptp(new, axis=1)
            return bool((np.ptp(new - old, axis=1) > 1e-4 * spread).any())

        return [n for n, old in before.parameters.items() if moved(old, after.parameters[n])]

    def _run(self, kwargs: Mapping[str, Any], fixed: Collection[str] = ()) -> _Trial:
        recorder = Recorder(self.call.axes, self._inputs() | dict(self.params), fixed)
        with numpyro.validation_enabled(False), isolated(), recorder:
            self.call.function(**kwargs)
        rows, parameters = self.call.rows, {}
        for name in self.call.axes:
            leaves = jax.tree.leaves(unwrap(recorder.natural[name]))
            keys = np.vstack([np.zeros((0, rows)), *(_by_row(leaf, rows) for leaf in leaves)])
            parameters[name] = np.nan_to_num(keys, posinf=0, neginf=0)
        return _Trial(parameters, jax.tree.map(np.asarray, recorder.given))

    def _inputs(self) -> dict[str, jax.Array]:
        """Values for the sites that lie inside most supports."""
        rng, inputs = np.random.default_rng(0), {}
        for name, site in self.seen.items():
            if site.kind in ("sample", "deterministic"):
                shape = [1 if size == self.call.rows else size for size in site.shape]
                values = rng.uniform(0.1, 0.9, shape) if site.dtype.kind == "f" else 1
                inputs[name] = jax.numpy.full(site.shape, values, site.dtype)
        return inputs


def _by_row(array: Any, rows: int) -> np.ndarray:
    """An array as (keys, rows), with no keys if it has no axis of rows."""
    array = np.asarray(array, dtype=float)
    if rows not in array.shape:
        return np.zeros((0, rows))
    return np.moveaxis(array, array.shape.index(rows), -1).reshape(-1, rows)


def _distinct(keys: np.ndarray) -> int:
    return np.unique(np.nan_to_num(keys), axis=1).shape[1] if len(keys) else 1


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    return not np.array_equal(first, second, equal_nan=True)


def _has_rows(value: Any, rows: int) -> bool:
    return tuple(getattr(value, "shape", ()))[:1] == (rows,)


def _rolled(value: Any, rows: int) -> Any:
    if not _has_rows(value, rows):
        return value
    order = np.roll(np.arange(rows), 1)
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.iloc[order].set_axis(value.index)
    return value[order]


def _each_column_shifted(value: Any, rows: int) -> Iterator[Any]:
    """Copies of an argument, each with one column shifted by a row, or altered if constant."""
    if isinstance(value, Mapping | pd.DataFrame):
        for name, column in value.items():
            for shifted in _each_column_shifted(column, rows):
                copy = value.copy() if isinstance(value, pd.DataFrame) else dict(value)
                copy[name] = shifted
                yield copy
    elif _has_rows(value, rows) and value.ndim > 1:
        for j in range(value.shape[1]):
            copy = np.array(value)
            copy[:, j] = _shifted(copy[:, j])
            yield jax.numpy.asarray(copy) if isinstance(value, jax.Array) else copy
    elif _has_rows(value, rows):
        yield _shifted(value)


def _shifted(column: Any) -> Any:
    rolled, cells = _rolled(column, len(column)), np.asarray(column)
    if cells.dtype.kind not in "biuf" or _differ(cells, np.asarray(rolled)):
        return rolled
    first = (np.arange(len(cells)) == 0).reshape(-1, *[1] * (cells.ndim - 1))
    return column ^ first if cells.dtype.kind == "b" else column + first
