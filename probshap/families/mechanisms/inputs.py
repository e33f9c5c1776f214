"""A column as the input of a regression: its knots, and the basis functions tabulated at them.

Every basis function is linear between knots, so a fitted term is a short table that the sampler
interpolates. A category has one knot for each level, and a missing cell has an entry of its own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

MOST_KNOTS = 64
FEW_VALUES = 8
"""An input with at most this many values counts as discrete."""

_MOST_LEVELS = 600
_SPLINE_BLOCKS = {"curve": slice(0, 3), "fine curve": slice(3, 10), "detail": slice(10, None)}
_LENGTH_SCALE = 3.0
_MOST_CACHED = 2**19


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one input whose coefficients share a prior variance.

    `table` is entries by functions. A spline's variances over the training rows add up to 1.
    """

    input: "Input"
    name: str
    table: np.ndarray

    @cached_property
    def width(self) -> int:
        return self.table.shape[1]

    @property
    def is_indicator(self) -> bool:
        """Whether one function at most is not zero in each row."""
        return self.name == "cells" or (self.name == "levels" and self.width > 1)

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        """The functions at some training rows: (functions, rows)."""
        if self.width * len(self.input.index) <= _MOST_CACHED:
            whole = self._at_all_rows
            return whole[:, rows] if isinstance(rows, slice) else whole.take(rows, axis=1)
        return self.interpolate(self.input.index[rows], self.input.fraction[rows])

    def interpolate(self, index: np.ndarray, fraction: np.ndarray) -> np.ndarray:
        table = np.ascontiguousarray(self.table.T)
        if self.name == "cells" or self.input.knots is None:
            return table.take(index + (fraction > 0.5), axis=1)
        return table.take(index, axis=1) + np.diff(table).take(index, axis=1) * fraction

    @cached_property
    def _at_all_rows(self) -> np.ndarray:
        return self.interpolate(self.input.index, self.input.fraction)


class Input:
    """A column, a calendar cycle of a date, or the choices made so far for the column being drawn.

    Attributes
    ----------
    register
        Its position among the sampler's inputs.
    column, period
        The column that it reads (-1 for the choices), modulo `period` if that is not zero.
    knots
        None for a category.
    size
        The number of entries: one for each knot or level, then one for missing cells if any occur.
    index, fraction
        Each training row's entry, and how far it lies towards the next.
    """

    def __init__(
        self,
        register: int,
        column: int,
        cells: np.ndarray,
        levels: int = 0,
        period: float = 0.0,
    ) -> None:
        self.register, self.column, self.period = register, column, period
        cells = cells % period if period else cells
        missing = np.isnan(cells)
        self.has_missing, self._known = bool(missing.any()), cells[~missing]
        self.masses = np.zeros(0) if levels else point_masses(self._known)
        self.knots: np.ndarray | None
        self.knots, self.continuous = (None, False) if levels else _knots(self._known, self.masses)
        self.centre, self.spread = float(np.median(self._known)), float(self._known.std()) or 1.0
        self.missing_entry = levels if self.knots is None else len(self.knots)
        self.size = self.missing_entry + self.has_missing
        self.index, self.fraction = self.locate(cells)

    def locate(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        missing = np.isnan(cells)
        if self.knots is None:
            index, fraction = np.nan_to_num(cells).astype(np.intp), np.zeros(len(cells))
        else:
            index = np.searchsorted(self.knots[1:-1], cells, side="right")
            fraction = (cells - self.knots[index]) / np.diff(self.knots)[index]
        return np.where(missing, self.missing_entry, index), np.where(missing, 0, fraction)

    @cached_property
    def entry(self) -> np.ndarray:
        """Each training row's nearest entry."""
        return self.index + (self.fraction > 0.5)

    @property
    def is_discrete(self) -> bool:
        return self.knots is None or len(self.knots) <= FEW_VALUES

    @cached_property
    def mass_entries(self) -> np.ndarray:
        """The entries that hold exactly one value: levels, point masses and missing cells."""
        if self.knots is None or not self.continuous:
            return np.arange(self.size)
        masses = np.searchsorted(self.knots, self.masses)
        return np.r_[masses, np.arange(self.missing_entry, self.size)].astype(int)

    @cached_property
    def bases(self) -> dict[str, Basis]:
        """The bases of this input's main effect, by name."""
        share = np.bincount(self.index, 1 - self.fraction, self.size + 1)
        share += np.bincount(self.index + 1, self.fraction, self.size + 1)
        share /= share.sum()
        if self.knots is None:
            tables = {"levels": _level_contrasts(share)}
        else:
            tables = self._spline(share[: self.missing_entry])
            indicators = np.eye(self.size + 1)
            if self.continuous and len(self.masses):
                tables["point masses"] = indicators[:, self.mass_entries[: len(self.masses)]]
            if self.has_missing:
                tables["missing"] = indicators[:, [self.missing_entry]]
        centred = {name: table - share @ table for name, table in tables.items()}
        spreads = {name: np.sqrt(share @ np.square(t).sum(axis=1)) for name, t in centred.items()}
        # An indicator's effect is as likely to be large when it is rare as when it is common.
        spreads |= {name: 0.5 for name in ("point masses", "missing") if name in tables}
        if self.missing_entry == 2 and self.knots is not None:
            spreads["linear"] = np.ptp(centred["linear"][:2]) / 2
        if "levels" in tables:
            spreads["levels"] = 1.0
            if tables["levels"].shape[1] > 1:  # They stay indicators, so that designs are sparse.
                centred["levels"] = tables["levels"]
        return {
            name: Basis(self, name, table / spreads[name])
            for name, table in centred.items()
            if table.size and spreads[name] > 1e-9
        }

    @cached_property
    def all_functions(self) -> tuple[np.ndarray, np.ndarray]:
        """The tables of all bases side by side, and the position at which each starts."""
        starts = np.cumsum([0, *(basis.width for basis in self.bases.values())])[:-1]
        return np.hstack([basis.table for basis in self.bases.values()]), starts

    @cached_property
    def line(self) -> Basis | None:
        """The linear function or binary contrast, which the sampler computes once per sample."""
        basis = self.bases.get("linear") or self.bases.get("levels")
        small = self.column >= 0 and self.size < MOST_KNOTS - 1
        return basis if basis and basis.width == 1 and small else None

    @cached_property
    def cells(self) -> Basis:
        """An indicator of each entry."""
        return Basis(self, "cells", np.eye(self.size + 1)[:, : self.size])

    @cached_property
    def score(self) -> Basis:
        """The input as one standardised, roughly normal score. A missing cell scores zero."""
        table = np.zeros(self.size + 1)
        if self.knots is not None:
            inner = self.knots[1:-1] if self.continuous else self.knots
            place = _spline_scale(inner, self._known)
            if self.continuous:
                place = self._continued(place[:, None], sloping=True)[:, 0]
            table[: len(place)] = place
        elif len(np.unique(self._known)) == 2:
            table[int(self._known.max())] = 1
        values = Basis(self, "score", table[:, None]).at(slice(None))[0]
        known = values[self.index != self.missing_entry]
        table[: self.missing_entry] -= known.mean()
        table[: self.missing_entry] /= known.std() or 1
        return Basis(self, "score", table[:, None])

    def _spline(self, share: np.ndarray) -> dict[str, np.ndarray]:
        """A line, and the principal components of a Matérn process with lines projected out."""
        assert self.knots is not None
        share = share / share.sum()
        line = (self.knots - share @ self.knots) / (self._known.std() or 1)
        inner = slice(1, -1) if self.continuous else slice(None)
        place, weight = _spline_scale(self.knots[inner], self._known), share[inner] + 1e-6
        distance = np.sqrt(5) * np.abs(place[:, None] - place) / _LENGTH_SCALE
        kernel = (1 + distance + distance**2 / 3) * np.exp(-distance)
        lines = np.c_[np.ones(len(place)), line[inner]]
        root = np.sqrt(weight)
        project = np.eye(len(place)) - lines @ np.linalg.pinv(lines * root[:, None]) * root
        kernel = project @ kernel @ project.T
        variances, vectors = np.linalg.eigh(kernel * root * root[:, None])
        kept = np.flatnonzero(variances > 1e-13)[::-1][: len(place) - 2]
        functions = vectors[:, kept] / root[:, None]
        # LAPACK's signs are arbitrary, and a posterior draw must not depend on them.
        functions *= np.where(np.sqrt(np.arange(len(place)) + 1) @ functions < 0, -1, 1)
        functions /= np.arange(1, len(kept) + 1) ** 1.5
        tables = {"linear": line[:, None]}
        for name, block in _SPLINE_BLOCKS.items():
            table = functions[:, block]
            tables[name] = self._continued(table, name == "curve") if self.continuous else table
        return {
            name: np.pad(t, [(0, self.size + 1 - len(t)), (0, 0)]) for name, t in tables.items()
        }

    def _continued(self, table: np.ndarray, sloping: bool) -> np.ndarray:
        """Add the two knots beyond the data, where only the smoothest functions keep a slope."""
        assert self.knots is not None
        gaps, reach = np.diff(self.knots), max(len(table) // 8, 1)
        low = (table[0] - table[reach]) * gaps[0] / gaps[1 : reach + 1].sum()
        high = (table[-1] - table[-1 - reach]) * gaps[-1] / gaps[-1 - reach : -1].sum()
        return np.vstack([table[0] + sloping * low, table, table[-1] + sloping * high])


def point_masses(cells: np.ndarray) -> np.ndarray:
    """Values far more common than any near them, such as the zeros of an amount, or a cap.

    Readings heaped at round numbers do not count, since each heap has others near it.
    """
    values, counts = np.unique(cells, return_counts=True)
    below, found = np.cumsum(counts) / len(cells), []
    for i in np.flatnonzero(counts >= max(4, 0.01 * len(cells))):
        near = (below > below[i] - counts[i] / len(cells) - 0.15) & (
            below - counts / len(cells) < below[i] + 0.15
        )
        near[i] = False
        if counts[i] > (2 if i in (0, len(values) - 1) else 4) * counts[near].max(initial=1):
            found.append(i)
    return np.sort(values[sorted(found, key=lambda i: -counts[i])[:4]])


def _knots(cells: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, bool]:
    """The knots, and whether values can lie between them."""
    values = np.unique(cells)
    count = int(np.clip(6 * len(cells) ** 0.2, 12, MOST_KNOTS - 18))
    if len(values) <= count:
        return (values if len(values) > 1 else np.r_[values, values + 1]), False
    place = _spline_scale(values, cells)
    picked = np.searchsorted(place, np.linspace(place[0], place[-1], count)[:-1] - 1e-9)
    beside = np.searchsorted(values, masses)[:, None] + np.arange(-1, 2)
    picked = np.unique(np.clip(np.r_[picked, beside.ravel(), len(values)], 0, len(values) - 1))
    # The sampler searches in single precision, where knots must still differ.
    scaled = values[picked] - np.median(cells)
    close = np.diff(scaled) < 1e-6 * np.abs(scaled[1:])
    crowded = np.r_[False, close] | np.r_[close & np.isin(values[picked[1:]], masses), False]
    picked = picked[~crowded | np.isin(values[picked], masses)]
    width = values[-1] - values[0]
    return np.r_[values[0] - width, values[picked], values[-1] + width], True


def _spline_scale(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The scale of a spline's kernel: the mean of normal scores and softly clipped z-scores."""
    ordered = np.sort(cells)
    rank = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    scores = ndtri((rank / 2 + 0.5) / (len(cells) + 1))
    standard = (values - cells.mean()) / (cells.std() or 1)
    return (scores + 3 * np.arcsinh(standard / 3)) / 2


def _level_contrasts(share: np.ndarray) -> np.ndarray:
    """An indicator of each level that occurs. Beyond 600 levels, the rarest share one."""
    seen = np.argsort(-share, kind="stable")[: np.count_nonzero(share)]
    if len(seen) == 2:
        return np.sqrt(2) * (np.arange(len(share)) == seen.max())[:, None]
    if len(seen) < 2:
        return np.zeros((len(share), 0))
    table = np.zeros((len(share), min(len(seen), _MOST_LEVELS)))
    table[seen, np.minimum(np.arange(len(seen)), _MOST_LEVELS - 1)] = 1
    return table


def calendar_periods(days: np.ndarray) -> list[float]:
    """The cycles, in days, that a date column covers at least twice and resolves."""
    values = np.unique(days[~np.isnan(days)])
    if len(values) < 2:
        return []
    step, span = np.diff(values).min(), np.ptp(values)
    return [period for period in (1.0, 7.0, 365.2425) if 2 * step < period <= span / 2 + step]
