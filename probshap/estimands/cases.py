"""Choose the game and the order of players that a kind of Shapley value calls for."""

from collections.abc import Sequence

from probshap.engine import Case
from probshap.engine.games import BackgroundGame, Game, SampledGame
from probshap.families import FeatureModel
from probshap.families.gaussian import Normal
from probshap.families.regression import Regressions
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph, Players
from probshap.programs import (
    FamilyProgram,
    Formula,
    Intervention,
    NormalProgram,
    Program,
    Source,
    causal_graph,
    steps_of,
)


def definite_graphs(graph: ChainGraph, kind: str) -> Sequence[tuple[float, ChainGraph]]:
    """The graphs that `graph` stands for and that differ under `kind`, with their probabilities."""
    return (graph if kind == "causal" else graph.with_confounding(None)).alternatives()


def make_source(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players
) -> Source:
    """The program that draws the absent columns."""
    if isinstance(features, Program):
        if kind == "do":
            return Intervention(features, players.columns)
        return Formula(features, steps_of(kind, graph, players))
    if features.name == "mechanisms":
        from probshap.programs.mechanisms import MechanismProgram

        return MechanismProgram(features, steps_of(kind, graph, players))
    linear = isinstance(features, Normal) and not features.rounds
    return (NormalProgram if linear else FamilyProgram)(features, steps_of(kind, graph, players))


def make_game(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players, seed: int
) -> Game:
    if isinstance(features, TableRows):
        return BackgroundGame(features.training, seed)
    if isinstance(features, Regressions):
        from probshap.engine.games.regression import RegressionGame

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
    alternatives: Sequence[tuple[float, ChainGraph | None]] = [(1.0, graph)]
    if graph is not None and (kind == "causal" or asymmetric):
        alternatives = definite_graphs(graph, kind)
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
