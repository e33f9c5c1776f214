"""Check the options of an explainer and of its calls."""

from dataclasses import replace

from scipy import special

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_choice, require_count, require_flag, require_positive
from probshap.common.thinning import MAX_UNTHINNED_DRAWS
from probshap.engine import Effort
from probshap.engine.estimate import Link
from probshap.estimands.cases import definite_graphs
from probshap.graphs import ChainGraph, Players
from probshap.programs import Program, steps_of

DEFAULT_DRAWS = 100
KINDS = {
    "marginal": "ignores the known features when it draws the others, as shap does",
    "conditional": "draws the others given the known ones, whatever causes what",
    "causal": "draws the others as if the known ones had been set, which needs a graph",
    "do": "sets the known ones in your own numpyro program",
}


def check_kind(kind: str, data: object, graph: ChainGraph | None, asymmetric: bool) -> None:
    """Refuse a kind that lacks the graph or the program that it needs."""
    require_choice("kind", kind, KINDS)
    if kind == "do" and not isinstance(data, Program):
        raise ValueError(
            "`kind='do'` intervenes in your own numpyro model, so `data` must be a `ps.Program`. "
            "For a table, use `kind='causal'` with a graph."
        )
    if kind == "causal" and graph is None:
        kinds = "\n".join(f"  kind={name!r} {meaning}." for name, meaning in KINDS.items())
        raise ValueError(
            "Causal values need `graph`, such as ps.ChainGraph([['age'], ['bmi']]). Pass one, or "
            f"choose another kind:\n{kinds}"
        )
    if asymmetric and graph is None and kind != "do":
        raise ValueError("`asymmetric=True` needs `graph`, which says what comes first.")


def read_link(link: str | Link | None) -> tuple[Link | None, str | None]:
    """The link function and its name."""
    if link is None:
        return None, None
    if callable(link):
        return link, getattr(link, "__name__", "link").replace("<lambda>", "link")
    require_choice("link", link, ["logit"])
    return special.logit, link


def require_graph(graph: object) -> None:
    if graph is not None and not isinstance(graph, ChainGraph):
        raise TypeError(
            f"`graph` must be a ps.ChainGraph, not {graph!r}. Pass an ordering to "
            "`ps.ChainGraph`, or a networkx or pgmpy graph to `ps.ChainGraph.from_graph`."
        )


def check_graph(graph: ChainGraph | None, players: Players, kind: str, asymmetric: bool) -> None:
    """Refuse a graph that misses columns, flags that the kind needs, or an order of the players."""
    if graph is None:
        return
    players.check(graph)
    for _, definite in definite_graphs(graph, kind):
        steps_of(kind, definite, players)
        if asymmetric:
            players.order(definite)


def read_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None:
        require_positive("tolerance", tolerance)
    return None if tolerance is None else float(tolerance)


def read_effort(
    posterior: bool,
    draws: int | None,
    samples: int | None,
    max_coalitions: int | None,
    predictor_draws: int | None,
) -> Effort:
    """Check a call's effort. A plug-in estimate still averages over a predictor's draws."""
    posterior = require_flag("posterior", posterior)
    effort = Effort(
        draws=None if draws is None else require_count("draws", draws, least=2),
        samples=None if samples is None else require_count("samples", samples, least=2),
        coalitions=None
        if max_coalitions is None
        else require_count("max_coalitions", max_coalitions),
    )
    if not posterior and predictor_draws is None:
        return replace(effort, draws=None)
    # Each member of a short list of predictors gets the same number of draws.
    cycle = predictor_draws if predictor_draws and predictor_draws <= MAX_UNTHINNED_DRAWS else 1
    usual = ceil_div(DEFAULT_DRAWS, cycle) * cycle
    return replace(effort, draws=effort.draws or usual, frozen=not posterior)
