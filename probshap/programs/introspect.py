"""Read a user's model: its rows, its parameters, its sites and what each depends on."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from numpyro.ops.provenance import eval_provenance

from probshap.common.checks import listing, suggestion
from probshap.common.precision import float64
from probshap.programs.covariate_trials import CovariateTrials
from probshap.programs.row_model import ROW, ModelCall, RowModel, isolated
from probshap.programs.row_model_builder import checked_row_model, graph_of
from probshap.programs.site_recorder import Recorder, SiteRecord


def read_model(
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
        seen, graph, given_by, takes_keys = _inspect(function, kwargs, features)
        _require_sites(features, seen, kwargs)
        rows, plates = _find_rows(seen, features, widths)
        axes = _row_axes(seen, graph, features, rows, plates)
        params = _parameters(seen, axes, posterior)
        graph.remove_nodes_from(params)
        fixed = _fix_given_sites(seen, graph, given_by, features, axes, rows)
        needed = _needed(seen, graph, features, fixed)
        has_rows = bool(plates) or rows > 1
        _require_fitted(seen, [n for n in needed if n not in axes], bool(params) and has_rows)

        call = ModelCall(function, kwargs, {name: axes.get(name) for name in needed}, rows, plates)
        first = {name: jnp.asarray(draws[0]) for name, draws in params.items()}
        trials = CovariateTrials(call, seen, first)
        trials.require_site_inputs(features)
        model = checked_row_model(call, first, takes_keys)
        if ROW in model.sites:
            model = replace(model, call=replace(model.call, order=trials.stratified_order(fixed)))
    return model, params


def _inspect(
    function: Callable[..., Any], kwargs: Mapping[str, Any], features: Collection[str]
) -> tuple[dict[str, SiteRecord], nx.DiGraph, dict[str, frozenset[str]], bool]:
    """The sites, their graph, what each given value depends on, and whether keys are taken."""
    runs = []

    def run(**inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        recorder = Recorder(features, inputs)
        with isolated(), recorder:
            function(**kwargs)
        runs.append((recorder.seen, recorder.takes_keys))  # No tracer may outlive the trace.
        return recorder.reads(), recorder.given

    try:
        jax.eval_shape(run)
        seen = runs[0][0]
        traced = {n: site for n, site in seen.items() if site.kind != "param" or site.given is None}
        reads, given_by = eval_provenance(run, **{n: site.value for n, site in traced.items()})
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "JAX cannot trace `model`. Use `jax.numpy` on the values of sites, `jnp.where` for "
            "branches, and JAX arrays for tables that a site indexes."
        ) from error
    except (TypeError, ValueError) as error:
        if "None" not in str(error):
            raise
        raise TypeError(
            f"`model` uses an argument that is None when it is called with `kwargs`: {error}. Pass "
            "covariates in `kwargs`. For an observed site, use the value that it returns, as in "
            "`a = numpyro.sample('a', ..., obs=a)`."
        ) from error
    return seen, graph_of(reads), given_by, runs[-1][1]


def _require_sites(
    features: Collection[str], seen: Mapping[str, SiteRecord], kwargs: Mapping[str, Any]
) -> None:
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


def _find_rows(
    seen: Mapping[str, SiteRecord], features: Collection[str], widths: Mapping[str, int | None]
) -> tuple[int, frozenset[str]]:
    """The number of rows and their plates. It is the leftmost size that all features share."""
    records = [seen[name] for name in features]

    def fits(size: int) -> bool:
        left = {name: prod(seen[name].shape) // max(size, 1) for name in widths}
        exact = {name for name, width in widths.items() if width in seen[name].shape}
        stated = all(n == widths[name] if name in exact else n > 1 for name, n in left.items())
        return stated and all(size in site.shape[: site.batch] for site in records)

    # Without a plate of their own, only several features or a matrix can be a table.
    table = len(records) > 1 or len(records[0].shape) > 1
    for sites in (records, seen.values() if table or records[0].kind == "deterministic" else ()):
        sized = [[(s.shape[axis], plate) for plate, axis in s.plates.items()] for s in sites]
        if size := next((size for each in sized for size, _ in each if fits(size)), 0):
            first = (next((plate for n, plate in each if n == size), None) for each in sized)
            return size, frozenset(filter(None, first))
    leading = {site.shape[0] if site.batch else 0 for site in records}
    if table and len(leading) == 1 and fits(min(leading)):
        return min(leading), frozenset()
    return 1, frozenset()


def _row_axes(
    seen: Mapping[str, SiteRecord],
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
        if found := [axis for plate, axis in site.plates.items() if plate in plates]:
            axes[name] = found[0]
        elif name in features or any(parent in axes for parent in graph.predecessors(name)):
            axes[name] = batch.index(rows) if rows in batch else None
        elif not plates and rows > 1 and batch[:1] == (rows,):
            axes[name] = 0
    return axes


def _parameters(
    seen: Mapping[str, SiteRecord],
    axes: Collection[str],
    posterior: Mapping[str, np.ndarray] | None,
) -> dict[str, np.ndarray]:
    params = {}
    shared = [n for n, site in seen.items() if site.kind in ("sample", "param") and n not in axes]
    for name, draws in (posterior or {}).items():
        if name not in shared:
            continue
        site, shape = seen[name], draws.shape[1:]
        if shape == site.shape or (site.kind == "param" and site.value is None):
            params[name] = draws.astype(site.dtype)
        # In a call with one row, a leading axis of one may be that of the rows.
        elif site.kind == "param" or site.shape[:1] != (1,) or shape[1:] != site.shape[1:]:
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


def _fix_given_sites(
    seen: Mapping[str, SiteRecord],
    graph: nx.DiGraph,
    given_by: Mapping[str, frozenset[str]],
    features: Collection[str],
    axes: Collection[str],
    rows: int,
) -> set[str]:
    """The sites that keep the value that `obs=` or a handler gives them, as in `Predictive`.

    Their edges in `graph` become those of that value. The exceptions are the features, and the
    data of sites below a site that is drawn for each row, which would not respond to it.
    """
    fixed: set[str] = set()
    for name, site in seen.items():
        if site.given is None or site.kind == "factor" or name in features or name not in graph:
            continue
        below = any(cause in axes and cause not in fixed for cause in nx.ancestors(graph, name))
        if not (below and site.observed and rows in site.given):
            fixed.add(name)
            graph.remove_edges_from(list(graph.in_edges(name)))
            graph.add_edges_from((n, name) for n in given_by.get(name, ()) if n in graph)
    return fixed


def _needed(
    seen: Mapping[str, SiteRecord], graph: nx.DiGraph, features: Collection[str], fixed: set[str]
) -> list[str]:
    """The features and their ancestors that are not fixed, in the model's order."""
    needed = set(features).union(*(nx.ancestors(graph, name) for name in features)) - fixed
    for name, site in seen.items():
        reweighted = needed & nx.ancestors(graph, name) if site.kind == "factor" else set()
        if reweighted:
            raise ValueError(
                f"The factor {name!r} reweights {listing(sorted(reweighted))}, so `model` does "
                "not say how a row is generated. Write it as a `sample` site, or leave it out of a "
                "call without observations."
            )
    return [name for name in seen if name in needed]


def _require_fitted(seen: Mapping[str, SiteRecord], shared: list[str], has_posterior: bool) -> None:
    """Refuse sites that all rows share, and that would keep their initial values or priors."""
    if initial := [name for name in shared if seen[name].kind == "param"]:
        raise ValueError(
            f"`model` has the param {listing(initial)}, which `posterior` lacks, so it would keep "
            "its initial value. Fix it at its fitted value, as in "
            "`numpyro.handlers.substitute(model, svi_result.params)`. MCMC fits no param, so after "
            "MCMC substitute the value that it ran with."
        )
    if shared and has_posterior:
        raise ValueError(
            f"`posterior` lacks {listing(shared)}, which all rows of `model` share. Pass draws for "
            "every such parameter."
        )
