"""List the causal assumptions to compare, and give them games that share their work."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

from probshap.cases import make_cases
from probshap.engine import Case
from probshap.families import FeatureModel
from probshap.families.fitting import fit_training
from probshap.families.rows import TableRows
from probshap.games import SampledGame
from probshap.games.sharing import SharedWork
from probshap.graphs import ChainGraph, Players
from probshap.programs import ChainProgram

if TYPE_CHECKING:
    from probshap.explainer import Explainer

MOST_PATTERNS = 64

type Assumptions = tuple[str, ChainGraph | None, bool]


class Variant(NamedTuple):
    features: FeatureModel
    kind: str
    graph: ChainGraph | None
    asymmetric: bool
    cases: tuple[Case, ...]


def variants(
    explainer: "Explainer", orderings: Iterable[Any] | Mapping[str, Any]
) -> dict[str, Variant]:
    """Each labelled set of assumptions, the explainer's own first."""
    assumptions = _assumptions(explainer, orderings)
    features, players, seed = explainer.features, explainer.players, explainer.seed
    fitted = features
    if isinstance(features, TableRows):
        fitted = fit_training(features.training, "auto", seed)
    work = SharedWork(fitted, seed)

    def shared(case: Case) -> Case:
        if isinstance(case.game, SampledGame) and type(case.game.source) is ChainProgram:
            return replace(case, game=work.game(case.game.source.steps))
        return case

    def variant(kind: str, graph: ChainGraph | None, asymmetric: bool) -> Variant:
        own = features if kind == "marginal" else fitted
        if kind == "conditional" and asymmetric and graph and not graph.is_sparse:
            # These are the asymmetric causal values without confounding (Heskes' corollary).
            cases = make_cases(own, "causal", graph.with_confounding(False), players, True, seed)
        else:
            cases = make_cases(own, kind, graph, players, asymmetric, seed)
        return Variant(own, kind, graph, asymmetric, tuple(map(shared, cases)))

    return {label: variant(*assumed) for label, assumed in assumptions.items()}


def _assumptions(
    explainer: "Explainer", orderings: Iterable[Any] | Mapping[str, Any]
) -> dict[str, Assumptions]:
    def name(kind: str, asymmetric: bool) -> str:
        return f"asymmetric {kind}" if asymmetric else kind

    graph, players, own_order = explainer.graph, explainer.players, explainer.asymmetric
    found = {name(explainer.kind, own_order): (explainer.kind, graph, own_order)}
    frameworks = [("marginal", False), ("conditional", False)]
    if graph is not None:
        definite = all(graph.confounding[i] is not None for i in _flagged(graph, players))
        frameworks += [("causal", False)] * definite
        if _has_order(graph, players):
            frameworks += [("conditional", True)] + [("causal", True)] * definite
    for kind, asymmetric in frameworks:
        found.setdefault(name(kind, asymmetric), (kind, graph, asymmetric))
    others = dict(_patterns(name("causal", own_order), graph, players)) if graph else {}
    for label, other in _read_orderings(orderings, players).items():
        if label in found:
            raise ValueError(f"`orderings` uses the label {label!r} of a framework; rename it.")
        open_flags = any(other.confounding[i] is None for i in _flagged(other, players))
        others |= dict(_patterns(label, other, players)) if open_flags else {label: other}
    return found | {label: ("causal", other, own_order) for label, other in others.items()}


def _read_orderings(orderings: Any, players: Players) -> dict[str, ChainGraph]:
    if not isinstance(orderings, Mapping):
        listed = [orderings] if isinstance(orderings, ChainGraph) else orderings
        orderings = {f"ordering {i}": ordering for i, ordering in enumerate(listed, start=1)}
    graphs = {}
    for label, ordering in orderings.items():
        graph = ordering if isinstance(ordering, ChainGraph) else ChainGraph(ordering)
        players.check(graph)
        graphs[str(label)] = graph
    return graphs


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
            f"{MOST_PATTERNS}. Explain under the few that you doubt, and pass them to `ps.compare`."
        )
    for choice in product([False, True], repeat=len(flagged)):
        if choice != tuple(graph.confounding[i] for i in flagged):
            chosen = dict(zip(flagged, choice, strict=True))
            flags = [chosen.get(i, False) for i in range(len(graph.components))]
            words = ",".join("yes" if flag else "no" for flag in flags)
            yield f"{label}, confounding {words}", graph.with_confounding(flags)


def _has_order(graph: ChainGraph, players: Players) -> bool:
    try:
        for _, definite in graph.with_confounding(None).alternatives():
            players.order(definite)
    except ValueError:  # Groups make the order cyclic.
        return False
    return True
