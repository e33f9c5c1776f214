"""One tree ensemble and its background table, with the choice of kernel for its leaves' games."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Self, cast

import numpy as np

from probshap.engine.games import Runner
from probshap.predictors import Predictor
from probshap.predictors.trees.by_pairs import add_by_pairs
from probshap.predictors.trees.by_patterns import add_by_patterns
from probshap.predictors.trees.leaf_games import DIVIDENDS, FROM_BACKGROUND, LeafGames, Targets
from probshap.predictors.trees.leaf_sum import LeafSum, Profile
from probshap.predictors.trees.model_inputs import inputs_differ
from probshap.predictors.trees.predictor import Trees

_PROFILED_ROWS = 64
_WEIGHTINGS_PER_THREAD = 16  # With fewer, a thread mostly repeats the others' search for patterns.


class Progress:
    """Reports a batch's `total` predictions to a runner, as its `passes` over the trees advance."""

    def __init__(self, runner: Runner, total: int, passes: int) -> None:
        self.runner, self.total, self.passes = runner, total, passes
        self._reported: list[int] = []

    def advance(self, share: float, steps: int) -> None:
        """Report steps, each of which is this `share` of a pass."""
        count = int(self.total * share * steps / self.passes)
        self._reported.append(count)
        self.runner.tick(count)

    def finish(self) -> None:
        self.runner.tick(self.total - sum(self._reported))


@dataclass(frozen=True, eq=False)
class TreeModel:
    """`table` is the background (columns, rows), and `players` has each column's player."""

    predictor: Trees
    leaves: LeafSum
    table: np.ndarray
    players: np.ndarray

    @classmethod
    def of(cls, predictor: Predictor, table: np.ndarray, players: np.ndarray) -> Self | None:
        """None unless the outputs are a sum of leaf values and of at most one player's offset."""
        trees = cast(Trees, predictor)
        leaves = trees.leaf_sum(table)
        if leaves is None or not leaves.splits or len(set(players[list(trees.offset_columns)])) > 1:
            return None
        return cls(trees, leaves, table, players)

    @property
    def offset_player(self) -> int | None:
        columns = self.predictor.offset_columns
        return int(self.players[columns[0]]) if columns else None

    @cached_property
    def profile(self) -> Profile:
        return self.leaves.profile(self.players, self.inputs(self.table[:, :_PROFILED_ROWS]))

    def can_matter(self, rows: np.ndarray) -> np.ndarray:
        """A mask of the used cells (columns, rows) that the background can change."""
        first = self.table[:, :1]
        differs = ~_equal(rows, first) | ~_equal(self.table, first).all(axis=1, keepdims=True)
        return differs if self.predictor.used is None else differs & self.predictor.used[:, None]

    def inputs(self, samples: np.ndarray) -> np.ndarray:
        """What the trees split on: (columns, samples) -> (inputs, samples)."""
        return np.array(self.predictor.inputs(samples[None])[0], order="C")

    def leaves_for(self, rows: np.ndarray, inputs: np.ndarray) -> LeafSum:
        """The leaves, with the source of any input that varies only among these explained rows.

        A Pipeline has such an input for a rare category that is not in the background.
        """
        unknown, first = self.leaves.sources < 0, self.table[:, :1]
        if not (unknown.any() and inputs_differ(inputs, self.inputs(first))[unknown].any()):
            return self.leaves
        found = self.predictor.inputs.source_columns(np.hstack([first, rows]))
        return replace(self.leaves, sources=np.where(unknown, found, self.leaves.sources))

    def base(self, weights: np.ndarray) -> np.ndarray:
        """The weighted outputs of the background: (rows, weightings) -> (outputs, weightings)."""
        return self.predictor.means(self.table[None, :, : len(weights)], 1)[0].T @ weights

    def steps(self, kind: int, samples: int, weightings: int) -> tuple[float, float]:
        """The work for one explained row, by patterns and by pairs."""
        sizes = kind, samples, weightings
        return self.profile.steps_by_patterns(*sizes), self.profile.steps_by_pairs(*sizes)

    def steps_per_batch(self, kind: int, samples: int, weightings: int) -> float:
        """The work that a batch takes however few its rows are."""
        by_patterns, by_pairs = self.steps(kind, samples, weightings)
        if by_pairs < by_patterns:
            return 0
        return self.profile.steps_for_background(samples, weightings)

    def coalition_values(
        self,
        leaves: LeafSum,
        used: np.ndarray,
        rows: np.ndarray,
        predictions: np.ndarray,
        weights: np.ndarray,
        progress: Progress,
    ) -> np.ndarray:
        """(outputs, coalitions, rows), where a coalition has a bit for each of the `used` players.

        `predictions` is (outputs, rows), and `weights` has one weighting. A coalition's value is
        the sum of the dividends of its subsets.
        """
        count, bit = int(used.sum()), np.where(used, np.cumsum(used) - 1, FROM_BACKGROUND)
        games = leaves.games(bit[self.players], Targets.of(DIVIDENDS, 1 << np.arange(count)))
        dividends = np.zeros((len(predictions), 2**count, rows.shape[1], 1))
        self.add(games, rows, weights, dividends, 0, progress)
        values = dividends[..., 0]
        values[:, 0] = self.base(weights)
        if self.offset_player is not None:
            values[:, 1 << bit[self.offset_player]] += predictions - values.sum(axis=1)
        for k in range(count):
            halves = values.reshape(len(values), -1, 2, 2**k * values.shape[2])
            halves[:, :, 1] += halves[:, :, 0]
        return values

    def add(
        self,
        games: LeafGames,
        rows: np.ndarray,
        weights: np.ndarray,
        out: np.ndarray,
        first: int,
        progress: Progress,
    ) -> None:
        """Solve the games by the cheaper kernel. The arguments are those of `add_by_patterns`."""
        (samples, weightings), runner = weights.shape, progress.runner
        background = self.inputs(self.table[:, :samples])
        roots, depth = self.leaves.roots, self.leaves.depth

        def by_patterns(span: tuple[int, int]) -> None:
            some = np.ascontiguousarray(weights[:, slice(*span)])
            share = some.shape[1] / weightings / self.leaves.splits
            report = partial(progress.advance, share)
            add_by_patterns(
                games, roots, depth, rows, background, some, out, first + span[0], report
            )

        def by_pairs(row: int) -> None:
            share, results = 1 / samples / rows.shape[1], out[:, :, row, first : first + weightings]
            cells, report = rows[:, row].copy(), partial(progress.advance, share)
            add_by_pairs(games, roots, depth, cells, background, weights, results, report)

        steps_by_patterns, steps_by_pairs = self.steps(games.targets.kind, samples, weightings)
        if steps_by_pairs < steps_by_patterns:
            runner.run(by_pairs, range(rows.shape[1]), parallel=True)
        else:
            threads = int(np.clip(weightings // _WEIGHTINGS_PER_THREAD, 1, runner.threads))
            edges = np.linspace(0, weightings, threads + 1).astype(int).tolist()
            runner.run(by_patterns, pairwise(edges), parallel=True)


def _equal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first == second) | (np.isnan(first) & np.isnan(second))
