"""Encode a table as the mixture's variables: normal coordinates and categorical factors."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.margins import Margin, Rounding, read_margin
from probshap.families.mixture.one_hot_groups import one_hot_groups
from probshap.tables import Training

# Numeric columns with up to this many values are checked for exact relations with other columns.
_MAX_GROUPED_VALUES = 64


class Factors(NamedTuple):
    """The categorical variables, in flat arrays that compiled loops can read.

    A column with several states belongs to a *factor*, whose *levels* are the combinations of its
    members' states that occur in the training rows.

    Attributes
    ----------
    of_column
        Each column's factor, or -1.
    level_start
        Where each factor begins among the levels of all factors, and then their number.
    state_start, states
        From each column's start, its state in each level of its factor.
    """

    of_column: np.ndarray
    level_start: np.ndarray
    state_start: np.ndarray
    states: np.ndarray


class MixtureLayout(NamedTuple):
    """How the columns map to the variables of a component.

    Attributes
    ----------
    coordinate
        Each column's position in the normal part, or -1 if it has no numeric scale.
    noise
        Each coordinate's `Margin.noise`.
    size
        The effective number of training rows.
    """

    margins: list[Margin]
    coordinate: np.ndarray
    noise: np.ndarray
    factors: Factors
    size: float


class EncodedRows(NamedTuple):
    """Training rows: scores (NaN for atoms), each factor's level, and frequency weights.

    For the `rounded` coordinates, `intervals` holds the bounds on each cell's latent score.
    """

    scores: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    intervals: np.ndarray
    rounded: np.ndarray

    def take(self, rows: np.ndarray) -> "EncodedRows":
        """A subset of the rows, sorted by pattern of missing scores to save factorisations."""
        rows = rows[np.lexsort([rows, *np.packbits(np.isnan(self.scores[rows]), axis=1).T])]
        scores, levels, weights, intervals = (np.ascontiguousarray(part[rows]) for part in self[:4])
        return EncodedRows(scores, levels, weights, intervals, self.rounded)


def encode(training: Training) -> tuple[MixtureLayout, EncodedRows]:
    cells = training.matrix.T
    margins = [read_margin(*pair) for pair in zip(training.schema.columns, cells, strict=True)]
    margins = _grouped_as_categorical(margins, cells)
    factors, levels = _find_factors(margins, cells)
    has_scale = np.array([m.has_scale for m in margins])
    scaled = [(m, x) for m, x in zip(margins, cells, strict=True) if m.has_scale]
    layout = MixtureLayout(
        margins=margins,
        coordinate=np.where(has_scale, np.cumsum(has_scale) - 1, -1),
        noise=np.array([m.noise for m, _ in scaled]),
        factors=factors,
        size=training.effective_size,
    )
    intervals = [m.interval(x) for m, x in scaled if m.rounding == Rounding.TO_KNOT]
    return layout, EncodedRows(
        scores=np.reshape([m.score(x) for m, x in scaled], (-1, len(training))).T,
        levels=levels + factors.level_start[:-1],
        weights=training.weights * training.effective_size / len(training),
        intervals=np.reshape(intervals, (-1, len(training), 2)).swapaxes(0, 1),
        rounded=np.flatnonzero([m.rounding == Rounding.TO_KNOT for m, _ in scaled]),
    )


def _grouped_as_categorical(margins: list[Margin], cells: np.ndarray) -> list[Margin]:
    """Treat as categorical the numeric columns that have an exact relation with another column."""
    candidates = [
        j
        for j, m in enumerate(margins)
        if not m.has_scale
        or (m.rounding == Rounding.TO_KNOT and len(m.values) <= _MAX_GROUPED_VALUES)
    ]
    if not any(margins[j].has_scale for j in candidates):
        return margins
    discrete = {j: Margin(np.unique(cells[j])) for j in candidates}
    states = np.stack([discrete[j].states(cells[j]) for j in candidates], axis=1)
    margins = list(margins)
    for group in one_hot_groups(states, np.zeros(len(candidates), bool)):
        if len(group) > 1:
            for j in np.take(candidates, group):
                margins[j] = discrete[j]
    return margins


def _find_factors(margins: list[Margin], cells: np.ndarray) -> tuple[Factors, np.ndarray]:
    """The factors, and each row's level in each."""
    states = np.stack([m.states(x) for m, x in zip(margins, cells, strict=True)], axis=1)
    binary = np.array([len(m.atoms) == 2 and m.atoms[0] == 0 and not m.has_scale for m in margins])
    groups = [group for group in one_hot_groups(states, binary) if states[:, group].any()]

    factor = np.full(len(margins), -1)
    levels = np.zeros((len(states), len(groups)), np.int64)
    level_states = [np.zeros(0, np.int64)] * len(margins)
    for f, group in enumerate(groups):
        for j in group:
            combined = levels[:, f] * (len(margins[j].atoms) + 1) + states[:, j]
            _, examples, levels[:, f] = np.unique(combined, return_index=True, return_inverse=True)
        for j in group:
            factor[j], level_states[j] = f, states[examples, j]
    level_start, state_start = (
        np.cumulative_sum(np.asarray(lengths, np.int64), include_initial=True)
        for lengths in (
            levels.max(axis=0) + 1,
            [len(column_states) for column_states in level_states],
        )
    )
    return Factors(factor, level_start, state_start, np.concatenate(level_states)), levels
