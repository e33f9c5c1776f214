"""A table as the mixture sees it: normal coordinates and categorical factors, in flat arrays."""

from typing import NamedTuple

import numpy as np

from probshap.families.mixture.margins import Margin, Rounding, read_margin
from probshap.families.mixture.ties import tied_groups
from probshap.tables import Training

# Numeric columns with up to this many values are checked for exact relations with other columns.
_MOST_TIED_VALUES = 64


class Layout(NamedTuple):
    """What the kernels need to know of the columns.

    A column that has a scale owns one *coordinate* of the normal part. A column with several
    states belongs to a *factor*: a categorical variable whose *levels* are the combinations of
    its members' states that training held. A `_start` array cuts the array that follows it.
    """

    coordinate: np.ndarray
    factor: np.ndarray
    atom_start: np.ndarray
    atoms: np.ndarray
    knot_start: np.ndarray
    knots: np.ndarray  # See `Margin.knots`.
    rounding: np.ndarray
    limits: np.ndarray
    noise: np.ndarray  # By coordinate.
    level_start: np.ndarray  # By factor.
    tied: np.ndarray  # Whether a factor has several columns.
    state_start: np.ndarray
    states: np.ndarray  # Each column's state in each level of its factor.
    size: float  # The effective number of training rows.


class Encoded(NamedTuple):
    """Training rows: scores (NaN for atoms), each factor's level, and weights that count rows.

    For the `rounded` coordinates, `stretches` holds the bounds on each cell's true score.
    """

    scores: np.ndarray
    levels: np.ndarray
    weights: np.ndarray
    stretches: np.ndarray
    rounded: np.ndarray

    def take(self, rows: np.ndarray) -> "Encoded":
        """Some rows, with those that lack the same scores side by side, which saves work."""
        rows = rows[np.lexsort([rows, *np.packbits(np.isnan(self.scores[rows]), axis=1).T])]
        scores, levels, weights, stretches = (np.ascontiguousarray(part[rows]) for part in self[:4])
        return Encoded(scores, levels, weights, stretches, self.rounded)


def encode(training: Training) -> tuple[Layout, Encoded]:
    cells = training.matrix.T
    margins = [read_margin(*pair) for pair in zip(training.schema.columns, cells, strict=True)]
    margins = _tied_as_categorical(margins, cells)
    states = np.stack([m.states(x) for m, x in zip(margins, cells, strict=True)], axis=1)
    flags = np.array([len(m.atoms) == 2 and m.atoms[0] == 0 and not m.has_scale for m in margins])
    groups = [group for group in tied_groups(states, flags) if states[:, group].any()]

    factor = np.full(len(margins), -1)
    levels = np.zeros((len(training), len(groups)), np.int64)
    level_states = [np.zeros(0, np.int64)] * len(margins)
    for f, group in enumerate(groups):
        for j in group:
            combined = levels[:, f] * (len(margins[j].atoms) + 1) + states[:, j]
            _, examples, levels[:, f] = np.unique(combined, return_index=True, return_inverse=True)
        for j in group:
            factor[j], level_states[j] = f, states[examples, j]

    layout = _flatten(
        margins, factor, levels.max(axis=0) + 1, level_states, training.effective_size
    )
    scaled = [(m, x) for m, x in zip(margins, cells, strict=True) if m.has_scale]
    scores = [m.score(x) for m, x in scaled]
    stretches = [m.stretch(x) for m, x in scaled if m.rounding == Rounding.TO_KNOT]
    return layout, Encoded(
        scores=np.reshape(scores, (-1, len(training))).T,
        levels=levels + layout.level_start[:-1],
        weights=training.weights * training.effective_size / len(training),
        stretches=np.reshape(stretches, (-1, len(training), 2)).swapaxes(0, 1),
        rounded=np.flatnonzero([m.rounding == Rounding.TO_KNOT for m, _ in scaled]),
    )


def _tied_as_categorical(margins: list[Margin], cells: np.ndarray) -> list[Margin]:
    """Make categories of the numeric columns that another column fixes, or that fix another."""
    few = [
        j
        for j, m in enumerate(margins)
        if not m.has_scale
        or (m.rounding == Rounding.TO_KNOT and len(m.values) <= _MOST_TIED_VALUES)
    ]
    if not any(margins[j].has_scale for j in few):
        return margins
    discrete = {j: Margin(np.unique(cells[j])) for j in few}
    states = np.stack([discrete[j].states(cells[j]) for j in few], axis=1)
    margins = list(margins)
    for group in tied_groups(states, np.zeros(len(few), bool)):
        if len(group) > 1:
            for j in np.take(few, group):
                margins[j] = discrete[j]
    return margins


def _flatten(
    margins: list[Margin],
    factor: np.ndarray,
    sizes: np.ndarray,
    states: list[np.ndarray],
    size: float,
) -> Layout:
    def starts(lengths: list[int] | np.ndarray) -> np.ndarray:
        return np.cumulative_sum(np.asarray(lengths, np.int64), include_initial=True)

    scaled = np.array([m.has_scale for m in margins])
    return Layout(
        coordinate=np.where(scaled, np.cumsum(scaled) - 1, -1),
        factor=factor,
        atom_start=starts([len(m.atoms) for m in margins]),
        atoms=np.concatenate([m.atoms for m in margins]),
        knot_start=starts([len(m.values) for m in margins]),
        knots=np.concatenate([m.knots for m in margins], axis=1),
        rounding=np.array([m.rounding for m in margins], np.int64),
        limits=np.array([m.limits for m in margins]),
        noise=np.array([m.noise for m in margins if m.has_scale]),
        level_start=starts(sizes),
        tied=np.bincount(factor[factor >= 0]) > 1,
        state_start=starts([len(s) for s in states]),
        states=np.concatenate(states),
        size=size,
    )
