"""List the causal assumptions to compare."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from probshap.common.checks import listing, require_choice, warn_of
from probshap.engine import Cost, Effort, estimate_cost
from probshap.engine.cost import checked_batches, count_cost
from probshap.estimands.cases import make_cases
from probshap.estimands.problem import Details, Problem
from probshap.families import FeatureModel
from probshap.families.fitting import fit_training
from probshap.families.regression import Regressions
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph, Players

MOST_PATTERNS = 64
VARIED = ("kinds", "flags", "orderings")

type Assumptions = tuple[str, ChainGraph | None, bool]


def variants(
    problem: Problem, orderings: Iterable[Any] | Mapping[str, Any], vary: Any
) -> dict[str, Problem]:
    """Each labelled set of assumptions, the explainer's own first.

    One that the user did not name is left out, with a warning, if it cannot be computed.
    """
    varied = _read_vary(vary)
    usual = _usual(problem, varied)
    named = _named(orderings, problem, usual)
    if named and "orderings" not in varied:
        raise ValueError(f"`orderings` were given, but `vary` has only {listing(varied)}; add it.")
    if len(usual) + len(named) < 2:
        raise ValueError(
            f"`vary` has only {listing(varied)}, which leaves nothing to compare. 'orderings' "
            "needs some in `orderings`, and 'flags' a graph with a component of several features."
        )
    features, players, seed = problem.features, problem.players, problem.seed
    fitted = features
    if isinstance(features, TableRows):
        fitted = fit_training(features.training, "auto", seed)

    def variant(kind: str, graph: ChainGraph | None, asymmetric: bool) -> Problem:
        model = features if kind == "marginal" else fitted
        if kind == "conditional" and asymmetric and graph and _corollary_holds(model, graph):
            # These are the asymmetric causal values without confounding (Heskes' corollary).
            cases = make_cases(model, "causal", graph.with_confounding(False), players, True, seed)
        else:
            cases = make_cases(model, kind, graph, players, asymmetric, seed, problem.reference)
        return replace(
            problem, features=model, kind=kind, graph=graph, asymmetric=asymmetric, cases=cases
        )

    found, refused = {}, {}
    for label, assumed in (usual | named).items():
        try:
            found[label] = variant(*assumed)
        except ValueError as error:
            if label in named:
                raise
            refused[label] = error
    if refused:
        reason = f"`sensitivity` cannot compute {listing(refused)}. {next(iter(refused.values()))}"
        if len(found) < 2:
            raise ValueError(reason)
        warn_of([f"{reason} It goes on without."])
    return found


def total_cost(problems: Iterable[Problem], X: Any, effort: Effort) -> Cost:
    """The cost of all cases. The speed of each kind is timed once."""
    costs, speeds = [], {}
    for problem in problems:
        _, job, rows = problem.prepare(X)
        used = problem.effective(job, rows, effort)
        job = problem.extended(job, used, Details())
        if problem.kind not in speeds:
            timed = estimate_cost(job, rows, used)
            speeds[problem.kind] = timed.seconds / max(timed.predictions, 1)
        cost = count_cost(job, checked_batches(job, rows, used, small=False), (used,))
        costs.append(replace(cost, seconds=cost.predictions * speeds[problem.kind]))
    # All cases' results are kept, while one case at a time needs its working arrays.
    cells = 8 * len(rows) * len(job.predictor.outputs) * job.estimand.quantities
    kept = cells * (3 + (0 if cost.disk else used.draws or 0))
    return Cost(
        sum(cost.predictions for cost in costs),
        max(cost.memory for cost in costs) + kept * (len(costs) - 1),
        sum(cost.disk for cost in costs),
        sum(cost.seconds for cost in costs),
    )


def _read_vary(vary: Any) -> list[str]:
    if vary is None:
        return list(VARIED)
    varied = list(vary) if isinstance(vary, Iterable) and not isinstance(vary, str) else [vary]
    for name in varied or [vary]:
        require_choice("vary", name, VARIED)
    return varied


def _corollary_holds(features: FeatureModel, graph: ChainGraph) -> bool:
    """Whether Heskes' corollary applies: to one plain ordering, and a family with samples."""
    one = len(graph.with_confounding(None).alternatives()) == 1
    return one and not graph.is_sparse and not isinstance(features, Regressions)


def _usual(problem: Problem, varied: Container[str]) -> dict[str, Assumptions]:
    """The explainer's own, Heskes' five frameworks, and the other patterns of confounding."""

    def name(kind: str, asymmetric: bool) -> str:
        return f"asymmetric {kind}" if asymmetric else kind

    graph, players, is_asymmetric = problem.graph, problem.players, problem.asymmetric
    frameworks, patterns = [(problem.kind, is_asymmetric)], {}
    definite = graph is not None and not _lacks_flags(graph, players)
    if "kinds" in varied:
        frameworks += [("marginal", False), ("conditional", False)] + [("causal", False)] * definite
        frameworks += [("conditional", True)] * (graph is not None) + [("causal", True)] * definite
    if "flags" in varied and graph is not None:
        frameworks += [("causal", is_asymmetric)] * definite
        patterns = dict(_patterns(name("causal", is_asymmetric), graph, players))
    if problem.reference is not None:  # The conditional kind has no counterfactuals.
        frameworks = [framework for framework in frameworks if framework[0] != "conditional"]
    found = {name(kind, asymmetric): (kind, graph, asymmetric) for kind, asymmetric in frameworks}
    return found | {label: ("causal", other, is_asymmetric) for label, other in patterns.items()}


def _named(orderings: Any, problem: Problem, taken: Container[str]) -> dict[str, Assumptions]:
    """The user's other graphs. One without flags stands for all its patterns."""
    if not isinstance(orderings, Mapping):
        listed = [orderings] if isinstance(orderings, ChainGraph) else orderings
        orderings = {f"ordering {i}": ordering for i, ordering in enumerate(listed, start=1)}
    players = problem.players
    graphs: dict[str, ChainGraph] = {}
    for label, ordering in zip(map(str, orderings), orderings.values(), strict=True):
        if label in taken:
            raise ValueError(f"`orderings` uses the label {label!r} of a framework; rename it.")
        graph = ordering if isinstance(ordering, ChainGraph) else ChainGraph(ordering)
        players.check(graph)
        open_flags = _lacks_flags(graph, players)
        graphs |= dict(_patterns(label, graph, players)) if open_flags else {label: graph}
    return {label: ("causal", graph, problem.asymmetric) for label, graph in graphs.items()}


def _lacks_flags(graph: ChainGraph, players: Players) -> bool:
    """Whether a flag that matters is unset. Edges of unknown direction need none."""
    each = (definite for _, definite in graph.alternatives())
    return any(g.confounding[i] is None for g in each for i in _flagged(g, players))


def _flagged(graph: ChainGraph, players: Players) -> list[int]:
    """The components whose flag can matter: those that a coalition can set in part."""
    owners = (players.membership[:, players.expand(members)] for members in graph.components)
    return [i for i, owned in enumerate(owners) if owned.any(axis=1).sum() > 1]


def _patterns(label: str, graph: ChainGraph, players: Players) -> Iterator[tuple[str, ChainGraph]]:
    """Every pattern of flags but the graph's own."""
    flagged = _flagged(graph, players)
    if 2 ** len(flagged) > MOST_PATTERNS:
        raise ValueError(
            f"The graph has {2 ** len(flagged)} patterns of confounding, and the limit is "
            f"{MOST_PATTERNS}. Pass the few that you doubt as `orderings`, with `vary='orderings'`."
        )
    for choice in product([False, True], repeat=len(flagged)):
        if choice != tuple(graph.confounding[i] for i in flagged):
            chosen = dict(zip(flagged, choice, strict=True))
            flags = [chosen.get(i, False) for i in range(len(graph.components))]
            words = ",".join("yes" if flag else "no" for flag in flags)
            yield f"{label}, confounding {words}", graph.with_confounding(flags)
