"""Choose the game and the order of players that a kind of Shapley value calls for."""

from collections.abc import Sequence
from itertools import cycle

from probshap.engine import Case
from probshap.engine.games import BackgroundGame, Game, SampledGame
from probshap.engine.games.reference import ReferenceGame, ReferenceTableGame
from probshap.estimands.reference import Reference
from probshap.estimands.structural_equations import make_equations
from probshap.families import FeatureModel
from probshap.families.gaussian import Normal
from probshap.families.regression import Regressions
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph, Players
from probshap.programs import (
    ConditionedProgram,
    FamilyProgram,
    Intervention,
    InterventionSampler,
    NormalProgram,
    Program,
    causal_graph,
    steps_of,
)
from probshap.programs.structural import ReferenceProgram


def definite_graphs(graph: ChainGraph, kind: str) -> Sequence[tuple[float, ChainGraph]]:
    """The graphs that `graph` stands for and that differ under `kind`, with their probabilities."""
    return (graph if kind == "causal" else graph.with_confounding(None)).alternatives()


def make_sampler(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players
) -> InterventionSampler:
    """The program that draws the absent columns."""
    if isinstance(features, Program):
        if kind == "do":
            return Intervention(features, players.columns)
        return ConditionedProgram(features, steps_of(kind, graph, players))
    steps = steps_of(kind, graph, players)
    if isinstance(features, Normal):
        return (FamilyProgram if features.rounds else NormalProgram)(features, steps)
    # These load the default family, which marginal values do not need.
    from probshap.families.mechanisms import Mechanisms
    from probshap.programs.mechanisms import MechanismProgram

    return (MechanismProgram if isinstance(features, Mechanisms) else FamilyProgram)(
        features, steps
    )


def make_game(
    features: FeatureModel, kind: str, graph: ChainGraph | None, players: Players, seed: int
) -> Game:
    if isinstance(features, TableRows):
        return BackgroundGame(features.training, seed)
    if isinstance(features, Regressions):
        from probshap.engine.games.regression import RegressionGame

        return RegressionGame(features, kind, seed)
    return SampledGame(make_sampler(features, kind, graph, players), seed)


def make_cases(
    features: FeatureModel,
    kind: str,
    graph: ChainGraph | None,
    players: Players,
    asymmetric: bool,
    seed: int,
    reference: Reference | None = None,
) -> tuple[Case, ...]:
    """One case for each definite graph that makes a difference."""
    if graph is None and asymmetric and isinstance(features, Program):
        graph = causal_graph(features)
    alternatives: Sequence[tuple[float, ChainGraph | None]] = [(1.0, graph)]
    if graph is not None and (kind == "causal" or asymmetric):
        alternatives = definite_graphs(graph, kind)
    # Only causal values have a game for each graph. Other kinds use a graph for its order alone.
    graphs = [definite for _, definite in alternatives] if kind == "causal" else [graph]
    if reference is None:
        games = [make_game(features, kind, definite, players, seed) for definite in graphs]
    elif kind == "marginal":
        games = [ReferenceTableGame(reference.training, seed)]
    else:
        each = make_equations(features, kind, graphs, players)
        games = [ReferenceGame(ReferenceProgram(e, reference.rows.matrix), seed) for e in each]
    return tuple(
        Case(
            game=game,
            before=players.order(definite) if asymmetric and definite else None,
            probability=probability,
            all_direct=kind == "marginal",
        )
        for (probability, definite), game in zip(alternatives, cycle(games))
    )
