"""Build the model of one row from a call that has many, and check that the two agree."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.ops.provenance import eval_provenance

from probshap.common.checks import listing
from probshap.programs.predictive_check import compare_with_predictive
from probshap.programs.row_model import ROW, ModelCall, RowModel, Site
from probshap.programs.site_distribution import SiteDistribution, one_row


def checked_row_model(call: ModelCall, params: Mapping[str, Any], takes_keys: bool) -> RowModel:
    """The model of one row, if it samples what `Predictive` does.

    Cutting the plates to one row is much cheaper. It fails if the model joins sites to arrays
    that have all its rows, and is wrong if the model reads the length of a site.
    """
    if call.rows > 1:
        call = replace(call, axes={ROW: None, **call.axes})
    if call.plates:
        with suppress(TypeError, ValueError):
            return _checked(replace(call, narrow=True), params, takes_keys)
    return _checked(call, params, takes_keys)


def _checked(call: ModelCall, params: Mapping[str, Any], takes_keys: bool) -> RowModel:
    model = _row_model(call, params, takes_keys)
    distributions, quantiles = compare_with_predictive(model, params)
    if distributions and call.rows > 1:
        raise ValueError(
            f"In `model`, a row's {listing(distributions)} depends on other rows, as through "
            "`x - x.mean()`, or changes from call to call, so one row drawn alone differs from "
            "what `Predictive` gives. Compute such statistics from the training data, and pass "
            "them in `kwargs`."
        )
    if distributions:
        raise ValueError(
            f"In `model`, {listing(distributions)} changes from call to call, so it differs from "
            "what `Predictive` gives. Draw all random numbers at `sample` sites."
        )
    if quantiles:
        raise ValueError(
            f"The distribution of {listing(quantiles)} has a `sample` method that disagrees with "
            "its `icdf`, or with the `log_prob` of its levels. Make them describe one distribution."
        )
    return model


def graph_of(provenance: Mapping[str, Any]) -> nx.DiGraph:
    """An edge into each site from every site that its arrays were computed from."""
    graph = nx.empty_graph(provenance, nx.DiGraph)
    for name, sources in provenance.items():
        graph.add_edges_from((n, name) for names in jax.tree.leaves(sources) for n in names)
    return graph


def _row_model(call: ModelCall, params: Mapping[str, Any], takes_keys: bool) -> RowModel:
    sites, widths, graph = _trace_row(call, params)
    if ROW in graph and not graph.out_degree(ROW):
        call = replace(call, axes={name: a for name, a in call.axes.items() if name != ROW})
    placed, start, used = {}, 0, 0
    for name in call.axes:
        site = sites[name]
        span, uniforms = slice(start, start + site.size), slice(used, used + site.uniforms.stop)
        placed[name] = replace(site, span=span, uniforms=uniforms)
        start, used = span.stop, uniforms.stop
    parents = nx.to_numpy_array(graph, list(placed), dtype=bool).T
    return RowModel(call, placed, parents, max(widths), takes_keys)


def _trace_row(call: ModelCall, params: Any) -> tuple[dict[str, Site], list[int], nx.DiGraph]:
    sites: dict[str, Site] = {}
    widths = [1]

    def note(name: str, distribution: Any) -> jax.Array:
        if isinstance(distribution, SiteDistribution):
            sites[name] = _site(name, distribution)
            widths.append(prod(distribution.whole.shape()) // distribution.size)
        else:
            discrete = not jnp.issubdtype(distribution.dtype, jnp.floating)
            sites[name] = Site(
                name, distribution.shape, slice(0), slice(0), "deterministic", discrete
            )
        return jnp.zeros(sites[name].size)

    def run(**inputs: Any) -> dict[str, Any]:
        natural = {}

        def visit(name: str, distribution: Any) -> jax.Array:
            zeros = jnp.zeros(sites[name].size, int if sites[name].discrete else float)
            natural[name] = (
                distribution.reads(zeros)
                if isinstance(distribution, SiteDistribution)
                else distribution
            )
            return inputs[name]

        call.run(params, visit)
        return natural

    def record(params: Any) -> None:
        tracer = handlers.trace()
        call.run(params, note, outer=tracer)
        for name, site in sites.items():
            shape = one_row(jnp.shape(tracer.trace[name]["value"]), call.axes[name])
            sites[name] = replace(site, shape=shape)

    jax.eval_shape(record, params)
    inputs = {name: jax.ShapeDtypeStruct((site.size,), float) for name, site in sites.items()}
    return sites, widths, graph_of(eval_provenance(run, **inputs))


def _site(name: str, distribution: SiteDistribution) -> Site:
    size, discrete = distribution.size, distribution.support.is_discrete
    return Site(
        name,
        distribution.shape,
        span=slice(size),
        uniforms=slice(size if distribution.has_quantile() else 0),
        form=distribution.form,
        discrete=discrete,
        free_size=0 if discrete else prod(distribution.free_shape),
        box=not distribution.support.event_dim,
        bounds=_bounds(distribution.support) if discrete else (-np.inf, np.inf),
        has_atoms=bool(getattr(distribution.core, "has_atoms", False)),
        clamps=hasattr(distribution.core, "clamp") and size == prod(distribution.core.event_shape),
    )


def _bounds(support: Any) -> tuple[float, float]:
    if isinstance(support, type(constraints.boolean)):
        return 0, 1

    def known(name: str, extreme: Callable[[Any], Any], default: float) -> float:
        bound = getattr(support, name, default)
        return default if isinstance(bound, jax.core.Tracer) else float(extreme(np.asarray(bound)))

    return known("lower_bound", np.min, -np.inf), known("upper_bound", np.max, np.inf)
