"""The four views of a sequence model, each turned into jobs for the engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api import types

from probshap.engine import Case, Job, RowSet
from probshap.engine.estimate import Link
from probshap.engine.games import Game
from probshap.estimands import Shapley
from probshap.estimands.cases import definite_graphs
from probshap.estimands.explained_rows import varying
from probshap.families import Step
from probshap.graphs import ChainGraph, Players
from probshap.predictors import Predictor
from probshap.programs import steps_of
from probshap.sequences.data import Sequences
from probshap.sequences.games import pooled_game, rollout_game, step_game
from probshap.sequences.predictor import RunningLayout, SequenceModel, WholeLayout
from probshap.sequences.transitions import Transitions, cell_name, take_windows
from probshap.tables import Rows

type PlayerColumns = dict[Hashable, list[Hashable]]

LENGTH = "length"
"""The column of a result's table that holds each sequence's length, if players are steps."""

_MAX_MASK_CELLS = 2**27


@dataclass(frozen=True)
class Part:
    """A job for the result's rows at `index`. Its players are the first players of the result."""

    index: np.ndarray
    job: Job
    rows: RowSet


@dataclass(frozen=True)
class View(ABC):
    """One way to divide a sequence model's predictions into rows and players.

    Attributes
    ----------
    rows
        The steps of all `sequences`, encoded.
    players, graph
        The players of one step, and the causal assumptions within it.
    """

    transitions: Transitions
    sequences: Sequences
    rows: Rows
    players: Players
    graph: ChainGraph
    kind: str
    asymmetric: bool
    model: SequenceModel
    link: Link | None
    decompose: bool
    seed: int

    @abstractmethod
    def parts(self) -> Iterator[Part]:
        """The jobs, with the largest first, so that a refusal for size comes early."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The data behind the result, a line for each of its rows."""

    def check_size(self, max_coalitions: int | None) -> None:
        """Refuse a job whose list of coalitions would not fit in memory, before building it."""
        described = self.describe()
        players = len(described)
        cells = sum(map(len, described.values()))
        entries = min(max_coalitions or 20 * players, 2**players)
        if self.decompose and self.kind != "marginal":
            entries *= 1 + players // 2
        if not self.asymmetric and entries * cells > _MAX_MASK_CELLS:
            option = " with `decompose`" if self.decompose else ""
            raise ValueError(
                f"{players:,} players over {cells:,} cells are too many for symmetric values"
                f"{option}. Use `asymmetric=True`, which needs far "
                "fewer coalitions, a view with fewer players, or shorter sequences."
            )

    def describe(self) -> PlayerColumns:
        """The result's players, and their columns in `table`."""
        return self.players.describe()

    @cached_property
    def unseen(self) -> np.ndarray:
        """A mask of the categories and missing cells that never occur in the training steps."""
        return self.transitions.steps.unseen(self.rows.matrix)

    @cached_property
    def _matters(self) -> np.ndarray:
        return varying(self.rows.matrix, self.transitions.steps.constants)

    def _cases(
        self,
        game: Callable[[tuple[Step, ...]], Game],
        before: Callable[[np.ndarray], np.ndarray],
    ) -> tuple[Case, ...]:
        """A case for each definite graph. `before` spreads a step's order over all players."""
        return tuple(
            Case(
                game=game(steps_of(self.kind, definite, self.players)),
                before=before(self.players.order(definite)) if self.asymmetric else None,
                probability=probability,
                all_direct=self.kind == "marginal",
            )
            for probability, definite in definite_graphs(self.graph, self.kind)
        )


class RunningView(View):
    """A row is one step with its history held fixed, and the players are its features."""

    def parts(self) -> Iterator[Part]:
        position, lags = self.sequences.position, 0 if self._pooled else self.transitions.lags
        layout = RunningLayout.of(self.rows.schema, self.rows.matrix, position)
        predictor = self.model.for_layout(layout, (lags + 1) * len(self.players.schema) + 1)
        # In this order, neighbouring rows are prefixes of one length, and share the model's calls.
        ordered = np.argsort(position, kind="stable")
        for depth in range(min(lags, position.max()) + 1):
            index = ordered[np.minimum(position[ordered], lags) == depth]
            yield self._part(index, predictor, lags, depth)

    def table(self) -> pd.DataFrame:
        table, labels = self.rows.frame.set_axis(self.sequences.index), self.sequences.step_labels
        if labels is not None and not np.array_equal(labels, self.sequences.position):
            taken = labels.name in (None, *table.columns, *table.index.names)
            table["step label" if taken else labels.name] = labels.array
        return table

    @property
    def _pooled(self) -> bool:
        return self.kind == "marginal"

    def _part(self, index: np.ndarray, predictor: Predictor, lags: int, depth: int) -> Part:
        def game(components: tuple[Step, ...]) -> Game:
            if self._pooled:
                return pooled_game(self.transitions, self.seed)
            return step_game(self.transitions, components, depth, self.seed)

        def in_window(mask: np.ndarray) -> np.ndarray:
            return np.pad(mask, [(0, 0), (lags * mask.shape[1], 1)])

        matrix, matters = self.rows.matrix, self._matters[index]
        if depth:
            matters &= ~self.transitions.static | (matrix[index] != matrix[index - 1])
        membership = in_window(self.players.membership)
        context, order = ~membership.any(axis=0), self.players.table_order
        shapley = Shapley(membership, order, context, self.decompose)
        job = Job(shapley, self._cases(game, lambda order: order), predictor, self.link, self.seed)
        windows = take_windows(matrix, self.sequences.position, index, lags)
        unseen = in_window(self.unseen[index] & (not self._pooled))
        return Part(index, job, RowSet(windows, matters @ self.players.membership.T, unseen))


class _WholeView(View):
    """A row is a whole sequence. Each length has a separate job, with its own players."""

    @abstractmethod
    def _membership(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """A mask of players by cells, and the players in the result's order."""

    def _before(self, length: int, within: np.ndarray) -> np.ndarray:
        """Which players must precede which, given the order `within` a step."""
        return within

    def parts(self) -> Iterator[Part]:
        return map(self._part, np.unique(self.sequences.lengths)[::-1].tolist())

    def _part(self, length: int) -> Part:
        causal = self.kind == "causal"
        index = np.flatnonzero(self.sequences.lengths == length)
        indices = self.sequences.starts[index, None] + np.arange(length)
        matrix, matters, unseen = (
            cells[indices].reshape(len(index), -1)
            for cells in (self.rows.matrix, self._matters, self.unseen)
        )
        membership, order = self._membership(length)
        job = Job(
            Shapley(membership, order, np.zeros(matrix.shape[1], dtype=bool), self.decompose),
            self._cases(
                lambda components: rollout_game(
                    self.transitions, components, length, causal, self.seed
                ),
                lambda within: self._before(length, within),
            ),
            self.model.for_layout(WholeLayout(length), 2 * matrix.shape[1]),
            self.link,
            self.seed,
        )
        return Part(index, job, RowSet(matrix, matters @ membership.T, unseen & causal))


class FeatureView(_WholeView):
    """A player is one feature in all steps. The table holds its mean, or its mode."""

    def table(self) -> pd.DataFrame:
        def typical(cells: pd.Series) -> pd.Series:
            grouped = cells.groupby(self.sequences.owner)
            if types.is_numeric_dtype(cells):
                return grouped.mean()
            return grouped.agg(lambda group: group.mode(dropna=False).iloc[0])

        columns = {name: typical(cells) for name, cells in self.rows.frame.items()}
        return pd.DataFrame(columns).set_axis(self.sequences.labels)

    def _membership(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        return np.tile(self.players.membership, length), self.players.table_order


class StepView(_WholeView):
    """A player is one step. The table holds every cell, with NaN past a sequence's end."""

    def table(self) -> pd.DataFrame:
        frame, sequences = self.rows.frame, self.sequences
        index = pd.MultiIndex.from_arrays([sequences.owner, sequences.position])
        wide = frame.set_axis(index).set_axis(range(frame.shape[1]), axis=1).unstack()
        wide = wide.sort_index(axis=1, level=1)
        names = [cell_name(frame.columns[j], t) for j, t in wide.columns]
        wide = wide.set_axis(names, axis=1).set_axis(sequences.labels)
        return pd.concat([pd.Series(sequences.lengths, wide.index, name=LENGTH), wide], axis=1)

    def describe(self) -> PlayerColumns:
        return {
            f"step {t}": [cell_name(name, t) for name in self.rows.frame.columns]
            for t in range(self.sequences.lengths.max())
        }

    def _membership(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        width = len(self.players.schema)
        return np.eye(length, dtype=bool).repeat(width, axis=1), np.arange(length)

    def _before(self, length: int, within: np.ndarray) -> np.ndarray:
        return ~np.tri(length, dtype=bool)


class CellView(StepView):
    """A player is one feature in one step."""

    def describe(self) -> PlayerColumns:
        return {
            cell_name(player, t): [cell_name(name, t) for name in names]
            for t in range(self.sequences.lengths.max())
            for player, names in self.players.describe().items()
        }

    def _membership(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.add.outer(np.arange(length) * len(self.players), self.players.table_order)
        return np.kron(np.eye(length, dtype=bool), self.players.membership), order.ravel()

    def _before(self, length: int, within: np.ndarray) -> np.ndarray:
        in_time = np.kron(super()._before(length, within), np.ones_like(within))
        return in_time | np.kron(np.eye(length, dtype=bool), within)


VIEWS: dict[str, type[View]] = {
    "running": RunningView,
    "feature": FeatureView,
    "step": StepView,
    "cell": CellView,
}
