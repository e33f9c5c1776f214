"""Choose the game and the order of players that a kind of Shapley value calls for."""

from probshap.engine import Case
from probshap.families import FeatureModel
from probshap.families.rows import TableRows
from probshap.games import BackgroundGame, Game, SampledGame
from probshap.graphs import ChainGraph, Players
from probshap.programs import (
    ChainProgram,
    Formula,
    Intervention,
    Program,
    Source,
    causal_graph,
    steps_of,
)

KINDS = {
    "marginal": "ignores the known features when it draws the others, as shap does",
    "conditional": "draws the others given the known ones, whatever causes what",
    "causal": "draws the others as if the known ones had been set, which needs a graph",
    "do": "sets the known ones in your own numpyro program",
}


def check_kind(kind: str, graph: ChainGraph | None, asymmetric: bool) -> None:
    """Refuse a kind that lacks the graph it needs."""
    if kind == "causal" and graph is None:
        kinds = "\n".join(f"  kind={name!r} {meaning}." for name, meaning in KINDS.items())
        raise ValueError(
            "Causal values need `graph`, such as ps.ChainGraph([['age'], ['bmi']]). Pass one, or "
            f"choose another kind:\n{kinds}"
        )
    if asymmetric and graph is None and kind != "do":
        raise ValueError("`asymmetric=True` needs `graph`, which says what comes first.")


def make_source(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players
) -> Source:
    """The program that draws the absent columns."""
    if isinstance(features, Program):
        if kind == "do":
            return Intervention(features, players.columns)
        return Formula(features, steps_of(kind, graph, players))
    if kind == "do":
        raise ValueError(
            "`kind='do'` intervenes in your own numpyro model: pass a `ps.Program` as `data`, or "
            "use `kind='causal'` with a graph."
        )
    return ChainProgram(features, steps_of(kind, graph, players))


def make_game(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players, seed: int
) -> Game:
    if kind == "do":
        return SampledGame(make_source(features, kind, graph, players), seed)
    if isinstance(features, TableRows):
        return BackgroundGame(features.training, seed)
    if features.name == "regression":
        from probshap.games.regression import RegressionGame

        return RegressionGame(features, kind, seed)
    return SampledGame(make_source(features, kind, graph, players), seed)


def make_cases(
    features: FeatureModel,
    kind: str,
    graph: ChainGraph | None,
    players: Players,
    asymmetric: bool,
    seed: int,
) -> tuple[Case, ...]:
    """One case for each definite graph that makes a difference."""
    if graph is None and asymmetric and isinstance(features, Program):
        graph = causal_graph(features)
    alternatives: list[tuple[float, ChainGraph | None]] = [(1.0, graph)]
    if graph is not None and (kind == "causal" or asymmetric):
        alternatives = [
            *(graph if kind == "causal" else graph.with_confounding(None)).alternatives()
        ]
    common = None if kind == "causal" else make_game(features, kind, graph, players, seed)
    return tuple(
        Case(
            game=common or make_game(features, kind, definite, players, seed),
            before=players.order(definite) if asymmetric and definite else None,
            probability=probability,
            all_direct=kind == "marginal",
        )
        for probability, definite in alternatives
    )
