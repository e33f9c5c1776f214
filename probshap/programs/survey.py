"""Read a user's model: its rows, its parameters, its sites and what each depends on."""

from collections.abc import Callable, Collection, Mapping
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

from probshap.common.checks import listing, suggestion
from probshap.common.precision import float64
from probshap.programs.law import Law, one_row
from probshap.programs.model import ROW, Call, RowModel, Site
from probshap.programs.recording import Recorder, Seen
from probshap.programs.rows import RowTrials


def survey(
    function: Callable[..., Any],
    kwargs: Mapping[str, Any],
    features: Collection[str],
    widths: Mapping[str, int | None],
    posterior: Mapping[str, np.ndarray] | None,
) -> tuple[RowModel, dict[str, np.ndarray]]:
    """The model of one row, and the draws of the parameters that all rows share.

    `widths` holds the features that the user has said have several columns, and how many if known.
    """
    with float64():
        seen, graph, takes_keys = _inspect(function, kwargs, features)
        rows, plates = _find_rows(seen, features, widths)
        axes = _row_axes(seen, graph, features, rows, plates)
        params = _parameters(seen, axes, posterior)
        kept = {name for name, site in seen.items() if site.observed and name not in axes}
        graph.remove_nodes_from({*params, *kept} - {n for n in seen if seen[n].kind == "factor"})
        drawn = _drawn(seen, graph, features)
        if posterior is not None and plates and (absent := [n for n in drawn if n not in axes]):
            raise ValueError(
                f"`posterior` lacks {listing(absent)}, which `model` draws outside its plate of "
                "rows. Pass draws for every such parameter."
            )
        call = Call(function, kwargs, {name: axes.get(name) for name in drawn}, rows, plates)
        first = {name: draws[0] for name, draws in params.items()}
        trials = RowTrials(call, seen, first)
        if rows > 1 and any(graph.in_degree(name) for name in drawn):
            trials.require_separate()
        model = _describe(call, first)
        if ROW in model.sites:
            model = replace(model, call=replace(model.call, order=trials.like_with_like()))
    return replace(model, takes_keys=takes_keys), params


def _inspect(
    function: Callable[..., Any], kwargs: Mapping[str, Any], features: Collection[str]
) -> tuple[dict[str, Seen], nx.DiGraph, bool]:
    recorders = []

    def run(**inputs: Any) -> dict[str, Any]:
        recorders.append(recorder := Recorder(features, inputs))
        with handlers.block(), handlers.seed(rng_seed=0), recorder:
            function(**kwargs)
        return recorder.natural

    try:
        jax.eval_shape(run)
        seen = recorders[0].seen
        inputs = {name: jax.ShapeDtypeStruct(s.shape, s.dtype) for name, s in seen.items()}
        graph = _graph(eval_provenance(run, **inputs))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "JAX cannot trace `model`. Use `jax.numpy` on the values of sites, `jnp.where` for "
            "branches, and JAX arrays for tables that a site indexes."
        ) from error
    known = [name for name, site in seen.items() if site.kind not in ("param", "factor")]
    if given := [name for name in features if name not in known and name in kwargs]:
        raise ValueError(
            f"`features` names {listing(given)}, which is an argument of `model` and no site. To "
            "make a group a feature, draw it at a `Categorical` site with `obs=`."
        )
    if unknown := [name for name in features if name not in known]:
        raise ValueError(
            f"`features` names {listing(unknown)}, but `model` has no such site. "
            f"{suggestion(unknown[0], known)}"
        )
    return seen, graph, recorders[0].takes_keys


def _graph(provenance: Mapping[str, Any]) -> nx.DiGraph:
    graph = nx.empty_graph(provenance, nx.DiGraph)
    for name, sources in provenance.items():
        graph.add_edges_from((parent, name) for own in jax.tree.leaves(sources) for parent in own)
    return graph


def _find_rows(
    seen: Mapping[str, Seen], features: Collection[str], widths: Mapping[str, int | None]
) -> tuple[int, frozenset[str]]:
    """The number of rows, and their plates: the leftmost size that every feature has as an axis."""
    own = [seen[name] for name in features]

    def fits(size: int) -> bool:
        left = {name: prod(seen[name].shape) // max(size, 1) for name in widths}
        exact = {name for name, width in widths.items() if width in seen[name].shape}
        stated = all(n == widths[name] if name in exact else n > 1 for name, n in left.items())
        return stated and all(size in site.shape[: site.batch] for site in own)

    # Without a plate of their own, only several features or a matrix can be a table.
    table = len(own) > 1 or len(own[0].shape) > 1
    for sites in (own, seen.values() if table or own[0].kind == "deterministic" else ()):
        sized = [[(s.shape[axis], plate) for plate, axis in s.plates.items()] for s in sites]
        if size := next((size for each in sized for size, _ in each if fits(size)), 0):
            first = (next((plate for n, plate in each if n == size), None) for each in sized)
            return size, frozenset(filter(None, first))
    leading = {site.shape[0] if site.batch else 0 for site in own}
    if table and len(leading) == 1 and fits(size := leading.pop()):
        return size, frozenset()
    return 1, frozenset()


def _row_axes(
    seen: Mapping[str, Seen],
    graph: nx.DiGraph,
    features: Collection[str],
    rows: int,
    plates: frozenset[str],
) -> dict[str, int | None]:
    """The sites that belong to a row whatever the posterior holds, with their axes of rows."""
    axes: dict[str, int | None] = {}
    for name in filter(graph.has_node, seen):
        site = seen[name]
        batch = site.shape[: site.batch]
        if own := [axis for plate, axis in site.plates.items() if plate in plates]:
            axes[name] = own[0]
        elif name in features or any(parent in axes for parent in graph.predecessors(name)):
            axes[name] = batch.index(rows) if rows in batch else None
        elif not plates and rows > 1 and batch[:1] == (rows,):
            axes[name] = 0
    return axes


def _parameters(
    seen: Mapping[str, Seen], axes: Collection[str], posterior: Mapping[str, np.ndarray] | None
) -> dict[str, np.ndarray]:
    params = {}
    shared = [n for n, site in seen.items() if site.kind in ("sample", "param") and n not in axes]
    for name, draws in (posterior or {}).items():
        if name not in shared:
            continue
        site, shape = seen[name], draws.shape[1:]
        if site.kind == "param" or shape == site.shape:
            params[name] = draws.astype(site.dtype)
        elif site.shape[:1] != (1,) or shape[1:] != site.shape[1:]:  # Else it has an axis of rows.
            raise ValueError(
                f"`posterior` holds draws of shape {shape} for {name!r}, but `model` gives that "
                f"site the shape {site.shape}. Check `kwargs`; put draws on the first axis."
            )
    if posterior is not None and not params:
        raise ValueError(
            f"`posterior` holds {listing(posterior)}, and none is a parameter that the rows of "
            f"`model` share. Those are: {listing(shared) or 'none'}."
        )
    return params


def _drawn(seen: Mapping[str, Seen], graph: nx.DiGraph, features: Collection[str]) -> list[str]:
    """The features and their ancestors, in the model's order."""
    drawn = set(features).union(*(nx.ancestors(graph, name) for name in features))
    for name, site in seen.items():
        if site.kind == "factor" and (tilted := drawn & nx.ancestors(graph, name)):
            raise ValueError(
                f"The factor {name!r} reweights {listing(sorted(tilted))}, so `model` does not say "
                "how a row is generated. Write it as a `sample` site, or leave it out of a call "
                "without observations."
            )
    return [name for name in seen if name in drawn]


def _describe(call: Call, params: Mapping[str, Any]) -> RowModel:
    if call.rows > 1:
        call = replace(call, axes={ROW: None, **call.axes})
    try:
        sites, widths, graph = _trace_row(call := replace(call, narrow=bool(call.plates)), params)
    except (TypeError, ValueError):  # The model joins sites to arrays that have all its rows.
        sites, widths, graph = _trace_row(call := replace(call, narrow=False), params)
    if ROW in graph and not graph.out_degree(ROW):
        call = replace(call, axes={name: a for name, a in call.axes.items() if name != ROW})
    placed, start, used = {}, 0, 0
    for name in call.axes:
        site = sites[name]
        span, uniforms = slice(start, start + site.size), slice(used, used + site.uniforms.stop)
        placed[name] = replace(site, span=span, uniforms=uniforms)
        start, used = span.stop, uniforms.stop
    parents = nx.to_numpy_array(graph, list(placed), dtype=bool).T
    return RowModel(call, placed, parents, max(widths), False)


def _trace_row(call: Call, params: Any) -> tuple[dict[str, Site], list[int], nx.DiGraph]:
    sites: dict[str, Site] = {}
    widths = [1]

    def note(name: str, law: Any) -> jax.Array:
        if isinstance(law, Law):
            sites[name] = _site(name, law)
            widths.append(prod(law.whole.shape()) // prod(law.shape))
        else:
            discrete = not jnp.issubdtype(law.dtype, jnp.floating)
            sites[name] = Site(name, law.shape, slice(0), slice(0), "deterministic", discrete)
        return jnp.zeros(sites[name].size)

    def run(**inputs: Any) -> dict[str, Any]:
        natural = {}

        def visit(name: str, law: Any) -> jax.Array:
            blank = jnp.zeros(sites[name].size, int if sites[name].discrete else float)
            natural[name] = law.reads(blank) if isinstance(law, Law) else law
            return inputs[name]

        call.run(jax.tree.map(jnp.asarray, params), visit)
        return natural

    def record(params: Any) -> None:
        call.run(params, note, outer=(tracer := handlers.trace()))
        for name, site in sites.items():
            shape = one_row(jnp.shape(tracer.trace[name]["value"]), call.axes[name])
            sites[name] = replace(site, shape=shape)

    jax.eval_shape(record, params)
    inputs = {name: jax.ShapeDtypeStruct((site.size,), float) for name, site in sites.items()}
    return sites, widths, _graph(eval_provenance(run, **inputs))


def _site(name: str, law: Law) -> Site:
    size, discrete = prod(law.shape), law.support.is_discrete
    return Site(
        name,
        law.shape,
        span=slice(size),
        uniforms=slice(size if law.has_quantile() else 0),
        form=law.form,
        discrete=discrete,
        free_size=0 if discrete else prod(law.free_shape),
        box=not law.support.event_dim,
        bounds=_bounds(law.support) if discrete else (-np.inf, np.inf),
        clamps=hasattr(law.core, "clamp") and size == prod(law.core.event_shape),
    )


def _bounds(support: Any) -> tuple[float, float]:
    if isinstance(support, type(constraints.boolean)):
        return 0, 1

    def known(name: str, extreme: Callable[[Any], Any], default: float) -> float:
        bound = getattr(support, name, default)
        return default if isinstance(bound, jax.core.Tracer) else float(extreme(bound))

    return known("lower_bound", np.min, -np.inf), known("upper_bound", np.max, np.inf)
