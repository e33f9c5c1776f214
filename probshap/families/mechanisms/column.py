"""Choose and fit the form of one column's mechanism, for any set of inputs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from probshap.families.mechanisms import choices as ch
from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.choices import Choice, ChoiceStage
from probshap.families.mechanisms.inputs import Input, point_masses
from probshap.families.mechanisms.likelihoods import Ordinal
from probshap.families.mechanisms.numeric import DERIVED, Numeric, fit_numeric
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.transforms import Support
from probshap.tables import Column

MOST_OUTCOMES = 32
"""An ordinal regression has at most this many outcomes."""

DRAWN = np.inf
"""The value of a final state in which a continuous number is drawn next."""

# A richer form is tried if inputs predict the residuals' ranks with this log Bayes factor.
_MISFIT = 6.0
# It must then raise the held-out log score by this much.
_CLEAR_GAIN = 4.0


@dataclass(frozen=True, eq=False)
class Form:
    """The stages of choices, and each final state's value."""

    name: str
    stages: list[ChoiceStage]
    values: np.ndarray
    state: np.ndarray

    @cached_property
    def drawn(self) -> np.ndarray:
        """A mask of the training rows whose value is a drawn number."""
        return self.values[self.state] == DRAWN

    @cached_property
    def chosen(self) -> Input:
        return ch.choices_input(self.state, self.drawn, len(self.values))


@dataclass(eq=False)
class Mechanism:
    """A column given its inputs: some choices, and then perhaps a number.

    Attributes
    ----------
    innovation
        For each training row, an estimate of the standard normal noise behind the last choice or
        the drawn number. It is scaled to have that noise's covariances with other columns.
    starts
        Warm starts for a fit on similar inputs, by stage of choices or by name of form.
    """

    column: int
    inputs: tuple[Input, ...]
    form: Form
    choices: list[Choice]
    numeric: Numeric | None
    innovation: np.ndarray | None = None
    starts: dict[ChoiceStage | str, Any] = field(default_factory=dict)

    @property
    def score(self) -> float:
        """An estimate of the log score on held-out rows."""
        return sum(part.score for part in (*self.choices, self.numeric) if part is not None)

    @property
    def parts(self) -> dict[str, Posterior]:
        parts = {f"choice {i + 1}": choice.posterior for i, choice in enumerate(self.choices)}
        if self.numeric is not None:
            parts |= {"mean": self.numeric.mean, "spread": self.numeric.log_scale}
        return parts

    @cached_property
    def registers(self) -> set[int]:
        """The sampler's registers of the inputs that its terms read."""
        terms = [term for posterior in self.parts.values() for term in posterior.priors]
        ruling = (each for choice in self.choices for pair in choice.rules for each in pair)
        return {each.register for each in (*(b.input for term in terms for b in term), *ruling)}

    @cached_property
    def strengths(self) -> dict[int, float]:
        """The chi-squared statistic of all terms of each input column, the strongest first."""
        found: defaultdict[int, float] = defaultdict(float)
        for posterior in self.parts.values():
            for term, prior in posterior.priors.items():
                for basis in term:
                    found[basis.input.column] += max(prior.chi_squared - 2 * prior.dof, 0)
        for choice in self.choices:
            for _, regressor in choice.rules:
                found[regressor.column] += len(self.form.state) / 4
        return {j: found[j] for j in sorted(found, key=lambda j: -found[j]) if j >= 0}


class ColumnModel:
    """Fits one column's mechanisms. The `related` inputs decide which of its levels are alike."""

    def __init__(
        self, j: int, column: Column, cells: np.ndarray, sample: Sample, related: Sequence[Input]
    ) -> None:
        self.j, self.column, self.cells, self.sample = j, column, cells, sample
        self.related, self.known = related, ~np.isnan(cells)
        self.values = np.unique(cells[self.known])
        count, rows = len(self.values), self.known.sum()
        few = count <= MOST_OUTCOMES and (count <= 6 or rows >= 5 * count or column.has_levels)
        self.nominal = column.kind == "categorical" or count <= 2
        self.ordinal = few and not self.nominal
        self.limits = (0, len(column.levels) - 1) if column.has_levels else column.limits
        self._forms: dict[str, Form] = {}

    def fit(self, inputs: Sequence[Input], earlier: Mechanism | None = None) -> Mechanism:
        """The simplest form that fits, or a richer one if its residuals show a dependence."""
        starts = dict(earlier.starts) if earlier else {}
        if self.nominal:
            flat = not inputs and len(self.values) <= MOST_OUTCOMES
            return self._fit("ordinal" if flat else "nominal", inputs, starts)[0]
        if not self.column.has_levels and self._is_linear_in(inputs):
            return self._fit("derived", inputs, starts)[0]
        simple, rows, ranks = self._fit("ordinal" if self.ordinal else "numeric", inputs, starts)
        exact = simple.numeric is not None and simple.numeric.unexplained < DERIVED
        if exact or len(ranks) < 100 or not self._misfits(inputs, rows, ranks):
            return simple
        richer = self._fit("nested" if self.ordinal else "segments", inputs, starts, simple)[0]
        margin = _CLEAR_GAIN + (0 if self.ordinal else 0.02 * len(ranks))
        return richer if richer.score > simple.score + margin else simple

    def fit_missingness(self, inputs: Sequence[Input]) -> Mechanism:
        """Only the choice of whether a cell is missing, for a mechanism that the user states."""
        return self._fit("declared", inputs, {})[0]

    def _fit(
        self,
        name: str,
        inputs: Sequence[Input],
        starts: dict[ChoiceStage | str, Any],
        simpler: "Mechanism | None" = None,
    ) -> tuple[Mechanism, np.ndarray, np.ndarray]:
        """The mechanism, the rows of its last part, and their probability integral transforms."""
        if name not in self._forms:
            self._forms[name] = self._form(name)
        form, choices, last = self._forms[name], [], None
        for stage in form.stages:
            # Forms of one column share the stage for missing cells.
            found = (
                next((c for c in simpler.choices if c.stage is stage), None) if simpler else None
            )
            if found is None:
                found, last = ch.fit_choice(stage, inputs, self.sample, starts.get(stage))
                starts[stage] = last and last.as_start()
            choices.append(found)
        mechanism = Mechanism(self.j, tuple(inputs), form, choices, None, None, starts)
        rows, ranks = np.zeros(0, int), np.zeros(0)
        if form.drawn.any() and name != "declared":
            rows, cells = np.flatnonzero(form.drawn), self.cells[form.drawn]
            masses = form.values[np.isfinite(form.values)]
            support = Support.of(cells, masses, self.limits)
            regressors = [*inputs, form.chosen] if form.chosen.bases else inputs
            sample = self.sample.where(form.drawn)
            mechanism.numeric, starts[name], ranks = fit_numeric(
                cells, support, self.limits, regressors, sample, starts.get(name)
            )
            scores = special.ndtri(ranks) if name != "segments" else None
        elif last is not None and (name == "ordinal" or len(self.values) == 2):
            assert isinstance(last.likelihood, Ordinal)
            rows = np.arange(len(self.cells))[last.sample.rows]
            low, high = last.likelihood.rank_range(last.offsets, last.predictor)
            ranks = np.random.default_rng(0).uniform(low, np.maximum(low, high))
            scores = _expected_scores(low, high)
        else:
            scores = None
        if scores is not None:
            mechanism.innovation = np.zeros(len(self.cells), np.float32)
            mechanism.innovation[rows] = scores * len(self.cells) / len(rows)
        return mechanism, rows, ranks

    def _misfits(self, inputs: Sequence[Input], rows: np.ndarray, ranks: np.ndarray) -> bool:
        """Whether inputs predict the first four cosines of the ranks, as in Neyman's test."""
        weights = self.sample.weights[rows]
        waves = (np.sqrt(2) * np.cos(k * np.pi * ranks) * weights for k in range(1, 5))
        found = sum(max(tm.strongest_evidence(inputs, rows, w, weights), default=0) for w in waves)
        return found > _MISFIT + (0 if self.ordinal else 0.015 * len(rows))

    def _is_linear_in(self, inputs: Sequence[Input]) -> bool:
        """Whether the column is exactly a weighted sum of its inputs, as a total of counts is."""
        rows = np.flatnonzero(self.known)
        rows = rows[:: len(rows) // 1000 + 1]
        names = ("linear", "levels")
        bases = (i.bases[name] for i in inputs for name in names if name in i.bases)
        lines = [(basis,) for basis in bases if basis.width == 1]
        if not lines or len(rows) < 2 * len(lines) + 8 or not np.ptp(self.cells[rows]):
            return False
        design = np.c_[tm.design(lines, rows, len(rows)).T, np.ones(len(rows))]
        target = (self.cells[rows] - self.cells[rows].mean()) / self.cells[rows].std()
        solution = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-12)[0]
        return bool(np.abs(design @ solution - target).max() < 1e-5)

    @cached_property
    def _missing_stage(self) -> list[ChoiceStage]:
        return ch.grow((~self.known).astype(int), [np.arange(2)], ch.halves)[0]

    def _form(self, name: str) -> Form:
        values, classes = self._classes(name)
        split: ch.Split = ch.halves
        if name == "ordinal":
            split = ch.singletons
        elif name == "nominal" and len(values) > 2:
            split = ch.by_similarity(classes, self.related)
        states, first = [np.arange(len(values))], []
        if not self.known.all():
            states, first = [*states, np.array([len(values)])], self._missing_stage
        stages, states = ch.grow(classes, states, split)
        final = np.r_[values, np.nan][[members[0] for members in states]]
        return Form(name, [*first, *stages], final, ch.state_of(classes, states))

    def _classes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Each class's value, and each row's class. Missing cells come after all the others."""
        cells = self.cells
        if name in ("nominal", "ordinal", "nested"):
            return self.values, np.searchsorted(self.values, cells)
        masses = point_masses(cells[self.known]) if name in ("numeric", "segments") else np.zeros(0)
        rest = cells[self.known & ~np.isin(cells, masses)]
        edges = _segment_edges(rest) if name == "segments" else np.zeros(0)
        classes = np.where(
            np.isin(cells, masses),
            np.searchsorted(masses, cells),
            len(masses) + np.searchsorted(edges, cells),
        )
        values = np.r_[masses, np.full(len(edges) + 1, DRAWN)]
        return values, np.where(self.known, classes, len(values))


def _segment_edges(cells: np.ndarray) -> np.ndarray:
    """Three cuts near the quartiles, each moved into a trough between two modes if one is near."""
    ordered = np.sort(cells)
    reach = max(len(ordered) // 100, 2)
    gaps = ordered[2 * reach :] - ordered[: -2 * reach]
    edges: list[float] = []
    # In a trough, values lie further apart than on both sides of it.
    lowest = np.maximum(np.minimum.accumulate(gaps), np.minimum.accumulate(gaps[::-1])[::-1])
    depth = gaps / np.maximum(lowest, np.median(gaps) / 2 + 1e-12 * np.ptp(ordered) + 1e-200)
    for low, high in ((0.04, 0.375), (0.375, 0.625), (0.625, 0.96)):
        start, stop = (int(share * len(gaps)) for share in (low, high))
        place = (len(edges) + 1) * len(ordered) // 4
        if stop > start and depth[start:stop].max() > 4:
            place = start + int(depth[start:stop].argmax())
            place += int(np.diff(ordered[place : place + 2 * reach + 1]).argmax())
        edges.append(ordered[place])
    return np.unique([edge for edge in edges if edge < ordered[-1]])


def _expected_scores(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The mean of a standard normal between two quantiles, over the variance of such means."""
    low, high = np.clip(low, 0, 1 - 1e-9), np.clip(np.maximum(high, low + 1e-9), 1e-9, 1)
    lower, upper = (np.exp(-np.square(special.ndtri(p)) / 2) for p in (low, high))
    scores = (lower - upper) / np.sqrt(2 * np.pi) / (high - low)
    return scores / max(np.square(scores).mean(), 0.02)
