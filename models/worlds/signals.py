"""Random functions of columns, standardised on a pilot sample so that none swamps the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from models.worlds.forms import Forms
from models.worlds.mechanisms import Array, Cells, Signal, level_index
from models.worlds.world import Column

PILOT_ROWS = 4000


@dataclass
class Signals:
    """Makes functions of the `columns` so far, whose cells in the pilot sample are `pilot`."""

    rng: np.random.Generator
    forms: Forms
    linear: bool = False
    columns: list[Column] = field(default_factory=list)
    pilot: dict[int, Array] = field(default_factory=dict)

    def extend(self, columns: Sequence[Column], equation: Any) -> None:
        """Add the columns that `equation` draws."""
        z = self.rng.standard_normal((equation.noises, PILOT_ROWS))
        cells = equation.draw(z, self.pilot, np.zeros((len(columns), PILOT_ROWS), bool))
        self.pilot.update(zip(equation.members, cells, strict=True))
        self.columns.extend(columns)

    def pick(self, options: Sequence[Any]) -> Any:
        return options[self.rng.integers(len(options))]

    def mean(self, parents: Sequence[int]) -> Signal:
        """A curve of each parent and perhaps an interaction, with mean 0 and variance 1."""
        terms = [self.curve(j) for j in parents]
        if len(parents) > 1 and not self.linear and self.rng.random() < 0.5:
            terms.append(self.pair(*self.rng.choice(parents, 2, replace=False)))
        return self._total(terms) if terms else lambda x: 0.0

    def model(self, inputs: Sequence[int]) -> Signal:
        """A function to explain: curves, two pairs, an interaction of three, and a step."""
        order = [*self.rng.permutation(inputs)] * 2
        a, b, c, d = map(self.score, order[-4:])
        terms = [self.curve(j) for j in inputs] + [self.pair(*order[:2]), self.pair(*order[2:4])]
        terms += [lambda x: np.tanh(a(x) * b(x)) * c(x), lambda x: 1.0 * (d(x) > 0.25)]
        return self._total(terms)

    def score(self, j: int) -> Signal:
        """A column as one standardised number, kept within 4 unless the world is linear.

        An unordered level and a missing cell each get a random number. Children see only the
        observed cell, so the graph holds for the table with its missing cells.
        """
        column, cells = self.columns[j], self.pilot[j]
        if column.kind.startswith("category"):
            effects = self.rng.normal(size=column.levels + 1)
            return self.standard(lambda x: effects[level_index(x[j], column.levels)])
        centre, sd, if_missing = np.nanmean(cells), np.nanstd(cells) or 1.0, self.rng.normal(0, 0.7)
        if self.linear:
            return lambda x: (x[j] - centre) / sd
        if "missing" not in column.kind:
            return lambda x: 4 * np.tanh((x[j] - centre) / (4 * sd))
        return lambda x: np.where(
            np.isnan(x[j]), if_missing, 4 * np.tanh((x[j] - centre) / (4 * sd))
        )

    def curve(self, j: int) -> Signal:
        score = self.score(j)
        if self.linear or self.columns[j].kind.startswith(("category", "flag")):
            return score
        form, a = self.pick(self.forms.curves), self.rng.uniform(-1, 1)
        return lambda x: form(score(x), a)

    def pair(self, j: int, k: int) -> Signal:
        form, first, second = self.pick(self.forms.pairs), self.score(j), self.score(k)
        return lambda x: form(first(x), second(x))

    def standard(self, signal: Signal) -> Signal:
        values = signal(self.pilot)
        centre, sd = values.mean(), max(values.std(), 0.05)
        return lambda x: (signal(x) - centre) / sd

    def _total(self, terms: list[Signal]) -> Signal:
        weights = self.rng.uniform(0.4, 1, len(terms)) * self.rng.choice([-1, 1], len(terms))
        weights /= [max(term(self.pilot).std(), 0.2) for term in terms]

        def total(x: Cells) -> Array:
            return sum(weight * term(x) for weight, term in zip(weights, terms, strict=True))

        return self.standard(total)
