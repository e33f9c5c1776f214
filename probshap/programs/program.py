"""A user's numpyro model as a feature distribution."""

import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from probshap.common.checks import listing, require_choice, warn_of
from probshap.common.posteriors import judge_posterior, read_posterior
from probshap.common.precision import with_own_arrays
from probshap.common.thinning import thin
from probshap.families import FeatureModel, Query, Step, Stream
from probshap.families.base import Params
from probshap.programs.conditionals import Conditional, cautions
from probshap.programs.handlers import TRACING
from probshap.programs.introspect import read_model
from probshap.programs.row_model import Site
from probshap.tables import Column, Schema


class Program(FeatureModel):
    """Your own numpyro model of the features, for `kind="do"` and every other kind.

    A sample is a new row as numpyro's `Predictive` gives it, which is checked here. Parameters
    that all rows share come from the posterior. Whatever belongs to one row, such as a hidden
    cause inside the plate of rows, is drawn anew for every sample.

    Parameters
    ----------
    model
        The model as it was fitted. JAX must be able to trace it.
    posterior
        A numpyro `MCMC`, a dict of draws or an arviz tree. Without one, every site is drawn anew.
        Chains that have not converged give a warning; `convergence` holds arviz's figures.
    features
        The sites that are columns. A vector site `x` has the columns `x[0]`, `x[1]` and so on;
        to name them yourself, pass a mapping from each site to its columns.
    kwargs
        The arguments of a call without observations.
    confounding
        For each vector site, what setting some of its elements does under `kind="do"`. True: they
        share a hidden cause, so the others stay as they were. False: they interact. A mapping, a
        list in the order of `features`, or one flag for all.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probshap as ps
    >>> def model():
    ...     rain = numpyro.sample("rain", dist.Normal())
    ...     numpyro.sample("mud", dist.Normal(rain / 2))
    >>> program = ps.Program(model, features=["rain", "mud"])
    >>> explainer = ps.Explainer(lambda X: 2 * X["mud"], program, kind="do")
    >>> explainer({"rain": 1.0, "mud": 3.0}).values.round(1)
    array([[0.5, 5.5]])
    """

    name = "program"

    def __init__(
        self,
        model: Callable[..., Any],
        posterior: Any = None,
        *,
        features: Iterable[str] | Mapping[str, Any],
        kwargs: Mapping[str, Any] | None = None,
        confounding: bool | Sequence[bool] | Mapping[str, bool] | None = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"`model` must be a numpyro model, which is a function, not {model!r}.")
        kwargs = _read_kwargs(model, {} if kwargs is None else kwargs)
        named = _read_features(features)
        flagged = confounding if isinstance(confounding, Mapping) else ()
        widths: dict[str, int | None] = {site: None for site in named if site in flagged}
        widths |= {site: len(names) for site, names in named.items() if names and len(names) > 1}
        draws = None if posterior is None else read_posterior(posterior)
        with TRACING:
            self.model, self.posterior = read_model(
                with_own_arrays(model), kwargs, named, widths, draws
            )
        self.inference = "MCMC" if self.posterior else None
        self.sites = [self.model.sites[name] for name in named]
        self.conditions = all(site.form != "deterministic" and site.box for site in self.sites)
        self.confounding = _read_flags(confounding, [s.name for s in self.sites if s.size > 1])
        self._set_columns([c for site in self.sites for c in _columns(site, named[site.name])])
        self._fit_cautions: list[str] = []
        if self.posterior:
            self.convergence, caution = judge_posterior(posterior, self.posterior)
            self._fit_cautions = [caution] if caution else []
            warn_of(self._fit_cautions)

    @staticmethod
    def from_pgmpy(network: Any) -> "Program":
        """A pgmpy `DiscreteBayesianNetwork` or `LinearGaussianBayesianNetwork`, with its CPDs.

        Discrete columns are categories with the network's state names. Its latent nodes are
        hidden variables.
        """
        from probshap.programs.pgmpy_networks import translate

        model, columns = translate(network)
        program = Program(model, features=[str(column.name) for column in columns])
        program._set_columns(columns)
        return program

    def _set_columns(self, columns: list[Column]) -> None:
        if twice := [name for name, n in Counter(c.name for c in columns).items() if n > 1]:
            raise ValueError(f"`features` gives several columns the name {listing(twice)}; rename.")
        self.schema = Schema.of(columns)
        order = np.argsort(self.schema.table_order)
        self.site_of: list[Site] = [
            [site for site in self.sites for _ in range(site.size)][i] for i in order
        ]
        self.element_of = np.r_[tuple(site.span for site in self.sites)][order]

    @cached_property
    def site_index(self) -> np.ndarray:
        """For each column, the position of its site among all the model's sites."""
        names = list(self.model.sites)
        return np.array([names.index(site.name) for site in self.site_of])

    @cached_property
    def is_hidden(self) -> np.ndarray:
        """A mask of the model's sites that are not features."""
        return ~np.isin(np.arange(len(self.model.sites)), self.site_index)

    @cached_property
    def reads(self) -> np.ndarray:
        """A mask whose entry (i, j) says that site i reads site j, directly or via hidden sites."""
        reads = self.model.parents.copy()
        for i, parents in enumerate(self.model.parents):
            reads[i] |= (parents & self.is_hidden) @ reads
        return reads

    def draws(self, count: int, seed: int) -> Params:
        return {name: d[thin(np.arange(count), len(d))] for name, d in self.posterior.items()}

    def typical_rows(self, count: int, seed: int = 0) -> np.ndarray:
        with TRACING:
            return super().typical_rows(count, seed)

    def plug_in(self) -> Params:
        """No parameters, so that each sample takes a random posterior draw.

        The mean of the parameters would be wrong where signs or labels switch between draws.
        """
        return {}

    def resolve(self, params: Params, u: jax.Array) -> Params:
        """`params`, or for the plug-in distribution the stored draw that `u` picks."""
        if params:
            return params
        return {
            name: jnp.asarray(d)[(u * len(d)).astype(int)] for name, d in self.posterior.items()
        }

    def uniforms(self, step: Step) -> int:
        return 1 + self.model.uniforms

    def mask(self, columns: Iterable[int]) -> np.ndarray:
        """Some columns as a mask over the model's elements."""
        return np.isin(np.arange(self.model.elements.shape[1]), self.element_of[list(columns)])

    def spread(self, row: Any) -> Any:
        """An array over columns (the last axis) as one over the model's elements."""
        xp, source = row.__array_namespace__(), np.zeros(self.model.elements.shape[1], dtype=int)
        source[self.element_of] = np.arange(len(self.schema))
        return xp.where(self.mask(range(len(self.schema))), row[..., source], row.dtype.type(0))

    def conditional(self, step: Step) -> Conditional:
        """The sampler of a step's columns. It refuses what cannot be conditioned on."""
        informing = () if step.confounded or len(step.columns) == 1 else step.columns
        sites = (self.site_of[j] for j in (*step.parents, *informing))
        if computed := sorted({site.name for site in sites if site.form == "deterministic"}):
            raise ValueError(
                f"These values must condition on {listing(computed)}, but a deterministic site has "
                "no density. Use kind='do', or give the site a distribution."
            )
        return Conditional(self.model, *map(self.mask, (step.parents, informing, step.columns)))

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        params = self.resolve(params, jax.random.uniform(stream.key))
        x, on, wanted = map(self.spread, (query.x, query.given, query.wanted))
        sample = self.conditional(query.step).draw(params, x, on, wanted, stream)
        return sample[self.element_of[list(query.step.columns)]]

    def unseen(self, matrix: np.ndarray) -> np.ndarray:
        """The missing cells. A value that a discrete site cannot take is refused."""
        missing = np.isnan(matrix)
        for j, site in enumerate(self.site_of):
            cells, column = matrix[~missing[:, j], j], self.schema.columns[j]
            wrong = cells[cells != np.clip(np.rint(cells), *site.bounds)]
            if site.discrete and len(wrong):
                allowed = "whole numbers from {:g} to {:g}".format(*site.bounds)
                raise ValueError(
                    f"Column {column.name!r} holds "
                    f"{'a new category' if column.has_levels else format(wrong[0], 'g')}, but the "
                    f"site {site.name!r} takes only {listing(column.levels) or allowed}."
                )
        return missing

    def cautions(self, diagnostics: dict[str, np.ndarray]) -> list[str]:
        return self._fit_cautions + cautions(diagnostics)


def _read_kwargs(model: Callable[..., Any], kwargs: Any) -> dict[str, Any]:
    """The checked arguments. Arrays are copied, since later calls trace the model again."""
    if not isinstance(kwargs, Mapping):
        raise TypeError(f"`kwargs` must map the model's arguments to values, not {kwargs!r}.")
    try:
        inspect.signature(model, follow_wrapped=False).bind(**kwargs)
    except TypeError as error:
        raise TypeError(
            f"`model` cannot be called with `kwargs`: {error}. Pass the arguments that it was "
            "fitted with, but for the observations, as in `kwargs={'school': school}`."
        ) from None
    mutable = np.ndarray | pd.Series | pd.DataFrame
    return {name: v.copy() if isinstance(v, mutable) else v for name, v in kwargs.items()}


def _read_features(features: Any) -> dict[str, list[Hashable] | None]:
    if isinstance(features, str | set) or not isinstance(features, Iterable):
        raise TypeError(f"`features` must be a list of site names, not {features!r}.")
    sites = list(features)
    if not sites or len(set(sites)) < len(sites):
        raise ValueError(f"`features` must name at least one site, and each once, not {sites}.")
    if not isinstance(features, Mapping):
        return dict.fromkeys(sites)
    return {
        site: None if names is None else [names] if isinstance(names, str) else list(names)
        for site, names in features.items()
    }


def _columns(site: Site, names: list[Hashable] | None) -> list[Column]:
    if names is None:
        places = np.ndindex(*(size for size in site.shape if size > 1))
        names = [site.name + (str(list(place)) if place else "") for place in places]
    if len(names) != site.size:
        raise ValueError(
            f"`features` gives {site.name!r} {len(names)} columns, but it has {site.size} in a row."
        )
    if site.discrete:
        return [Column(name, "integer", np.dtype(np.int64)) for name in names]
    return list(map(Column, names))


def _read_flags(confounding: Any, vectors: list[str]) -> dict[str, bool]:
    if confounding is None:
        return {}
    if not isinstance(confounding, Mapping):
        flags = list(confounding) if np.ndim(confounding) else [confounding] * len(vectors)
        if len(flags) != len(vectors):
            raise ValueError(
                f"`confounding` has {len(flags)} flags, but the vector sites are "
                f"{listing(vectors) or 'none'}; give one for each."
            )
        confounding = dict(zip(vectors, flags, strict=True))
    for name, flag in confounding.items():
        if name not in vectors:
            raise ValueError(
                f"`confounding` names {name!r}, but the vector sites among the features are "
                f"{listing(vectors) or 'none'}."
            )
        require_choice(f"confounding[{name!r}]", flag, [True, False])
    return {name: bool(flag) for name, flag in confounding.items()}
