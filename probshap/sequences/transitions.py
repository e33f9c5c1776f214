"""The feature model of sequences: how a step follows from the steps before it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_choice, require_count
from probshap.families import Family, FeatureModel
from probshap.families.base import Params
from probshap.families.fitting import FAMILIES, fit_training
from probshap.families.rows import TableRows
from probshap.sequences.data import Sequences, read_sequences
from probshap.sequences.lags import choose_lags
from probshap.tables import Column, Schema, Training

# An opening step gets a separate model if the sequences outnumber its columns by this much.
_SPARE_SEQUENCES = 10
_MIN_BLOCKS = 32
_FEW_VALUES = 16


@dataclass(frozen=True)
class StepModel:
    """How to draw one step.

    Attributes
    ----------
    features
        A model of windows. A window holds `lags` steps, the oldest first, then the current step,
        and last a constant column in which an explained row stores its index.
    depth
        How many of the earlier steps exist.
    carried, always_missing
        Masks of the features that are copied from the step before, and that are always missing.
    """

    features: FeatureModel
    depth: int
    carried: np.ndarray
    always_missing: np.ndarray


class Transitions:
    """A posterior over how each step follows from those before it. `fit_sequences` makes one.

    Attributes
    ----------
    lags
        How many earlier steps a step depends on.
    schema
        The features of one step.
    steps
        All training steps, pooled.
    """

    def __init__(self, train: Sequences, family: str | Family, lags: int | str, seed: int) -> None:
        if isinstance(family, str):
            require_choice("family", family, [name for name in FAMILIES if name != "regression"])
        self.family, self.seed = family, seed
        self.steps = Training.read(train.cells, argument="train")
        self.schema = self.steps.schema
        self.matrix, self.position = _in_canonical_order(
            self.schema.read(train.cells).matrix, train
        )
        self.count = len(train)
        if isinstance(lags, str):
            require_choice("lags", lags, ["auto"])
            self.lags = choose_lags(self.schema, self.matrix, self.position)
        else:
            self.lags = require_count("lags", lags, least=0)
        self.lags_unknown = lags == "auto" and not self.lags
        self.games: dict[Hashable, Any] = {}

    @cached_property
    def static(self) -> np.ndarray:
        """A mask of the features that differ between sequences, but never within one."""
        later = np.flatnonzero(self.position)
        now, before = self.matrix[later], self.matrix[later - 1]
        same = (now == before) | (np.isnan(now) & np.isnan(before))
        return same.all(axis=0) & (self.lags > 0)

    @cached_property
    def models(self) -> tuple[StepModel, ...]:
        """One model for each of the first `lags` steps, and one that all later steps share."""
        later, needed = self.position >= self.lags, (self.lags + 1) * len(self.schema) + 3
        if later.sum() < needed:
            raise ValueError(
                f"`train` has {later.sum()} steps with {self.lags} before them, and the transition "
                f"model needs at least {needed}. Pass more or longer sequences, or lower `lags`."
            )
        shared = self._fit(later, self.lags)
        opening = [
            self._fit(self.position == depth, depth)
            if self._has_separate_model(depth)
            else replace(shared, depth=depth, carried=self.static & (depth > 0))
            for depth in range(self.lags)
        ]
        return (*opening, shared)

    @cached_property
    def pooled(self) -> "PooledSteps":
        """All training steps as they are, in windows without lags."""
        longest = ceil_div(len(self.matrix), _MIN_BLOCKS)
        blocks = np.cumsum(self.position % longest == 0) - 1
        windows = take_windows(self.matrix, self.position, np.arange(len(blocks)), 0)
        windows[:, -1] = 0
        return PooledSteps(window_schema(self.schema, 0), windows, blocks)

    def cautions(self) -> list[str]:
        notes = [note for model in self.models for note in model.features.cautions({})]
        if not all(map(self._has_separate_model, range(self.lags))):
            notes.append(
                "Too few training sequences show how one begins, so its opening steps are drawn "
                "as if from the middle of a sequence."
            )
        return list(dict.fromkeys(notes))

    def _has_separate_model(self, depth: int) -> bool:
        return (self.position == depth).sum() >= (depth + 1) * len(self.schema) + _SPARE_SEQUENCES

    def _fit(self, which: np.ndarray, depth: int) -> StepModel:
        """Fit some steps' windows. Uninformative columns are set to zero, so families skip them."""
        windows = take_windows(self.matrix, self.position, np.flatnonzero(which), self.lags)
        width, always_missing = len(self.schema), np.isnan(windows).all(axis=0)
        redundant = np.r_[np.tile(self.static, self.lags), np.zeros(width, bool), True]
        windows[:, always_missing | redundant] = 0
        windows = windows[np.lexsort(windows.T[::-1])]
        training = Training(window_schema(self.schema, self.lags), windows, np.ones(len(windows)))
        features = fit_training(training, self.family, self.seed + depth)
        return StepModel(
            features, depth, self.static & (depth > 0), always_missing[-width - 1 : -1]
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"games": {}}

    def __repr__(self) -> str:
        return (
            f"<Transitions {self.models[-1].features.name!r} over {len(self.schema)} features, "
            f"lags={self.lags}, from {self.count:,} sequences>"
        )


def fit_sequences(
    train: Any,
    family: str | Family = "auto",
    *,
    lags: int | str = "auto",
    identifier: Hashable | None = None,
    step: Hashable | None = None,
    feature_names: Sequence[Hashable] | None = None,
    seed: int = 0,
) -> Transitions:
    """Learn a posterior over how each step of a sequence follows from those before it.

    Pass the result to `explain_sequences` as `train`, to fit and compile once for many calls.

    Parameters
    ----------
    train
        A list of arrays of steps by features, a pair `(padded, lengths)`, or a long table.
    family
        The family of the transition model, as for `fit`.
    lags
        How many earlier steps a step depends on. "auto" chooses from 1 to 4.
    identifier, step
        The columns of a long table that name each row's sequence, and order its steps.
    feature_names
        Names for the features of arrays.
    seed
        Fixes whatever is random in the fit.

    Examples
    --------
    >>> import numpy as np
    >>> walks = np.random.default_rng(0).normal(size=(50, 6, 2)).cumsum(axis=1)
    >>> fit_sequences(walks, "gaussian")
    <Transitions 'gaussian' over 2 features, lags=1, from 50 sequences>
    """
    sequences = read_sequences(train, "train", identifier, step).named(feature_names)
    transitions = Transitions(sequences, family, lags, require_count("seed", seed, least=0))
    _ = transitions.models  # Fit now; the property is cached.
    return transitions


class PooledSteps(TableRows):
    """Training steps as a distribution. The steps of a block are bootstrapped together."""

    name = "the training steps"

    def __init__(self, schema: Schema, windows: np.ndarray, blocks: np.ndarray) -> None:
        order = _stratified_order(windows)
        super().__init__(Training(schema, windows[order], np.ones(len(order))))
        self.blocks = blocks[order]

    def draws(self, count: int, seed: int) -> Params:
        gamma = np.random.default_rng(seed).exponential(size=(count, self.blocks.max() + 1))
        return np.cumsum(gamma[:, self.blocks], axis=1)


def _stratified_order(rows: np.ndarray) -> np.ndarray:
    """An order in which evenly spaced rows are a stratified sample.

    Columns of few values sort first, and a k-d tree of the others breaks their ties.
    """
    from scipy import spatial, stats

    counts = np.array([len(np.unique(cells)) for cells in rows.T])
    few, keys = counts <= _FEW_VALUES, []
    if not few.all():
        scores = stats.zscore(rows[:, ~few], nan_policy="omit").round(9)
        keys.append(spatial.KDTree(np.nan_to_num(scores, nan=-4), leafsize=1).indices.argsort())
    keys += [rows[:, j] for j in np.argsort(-counts, kind="stable") if few[j]]
    return np.lexsort(keys)


def window_schema(schema: Schema, lags: int) -> Schema:
    """The schema of windows. Its columns are in the order of time, and not sorted by name."""
    times = [*(f"t-{lag}" for lag in range(lags, 0, -1)), "t"]
    columns = (*unrolled_columns(schema, times), Column("row"))
    return Schema(columns, tuple(column.name for column in columns))


def unrolled_columns(schema: Schema, times: Sequence[object]) -> tuple[Column, ...]:
    return tuple(replace(c, name=cell_name(c.name, t)) for t in times for c in schema.columns)


def cell_name(feature: Hashable, time: object) -> str:
    return f"{feature}[{time}]"


def take_windows(
    matrix: np.ndarray, position: np.ndarray, ends: np.ndarray, lags: int
) -> np.ndarray:
    """The windows that end at some steps. Steps before a sequence's start are zeros."""
    back = np.arange(lags, -1, -1)
    exists = position[ends, None] >= back
    cells = np.where(exists[..., None], matrix[np.maximum(ends[:, None] - back, 0)], 0)
    return np.column_stack([cells.reshape(len(ends), -1), ends])


def _in_canonical_order(matrix: np.ndarray, train: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """Steps and their positions, with sequences sorted so that no fit depends on their order."""
    first = matrix[train.starts]
    totals = np.add.reduceat(np.nan_to_num(matrix) * (train.position + 1)[:, None], train.starts)
    rank = np.lexsort([*totals.T, *first.T, train.lengths]).argsort()
    order = np.argsort(rank[train.owner], kind="stable")
    return matrix[order], train.position[order]
