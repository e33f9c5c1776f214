"""Decide whether a tolerance is met, and what to add if it is not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probshap.engine.estimate import Estimate
from probshap.engine.plan import Effort

MOST_ROUNDS = 11
"""Each round doubles the work, so a run stops at about 1,000 times its first round."""


class Shortfall:
    """How far one round's rows are from the tolerance, and how much each source of error adds.

    The tolerance applies to the players' values, and to any parts and interactions.
    """

    def __init__(self, tolerance: float, players: int) -> None:
        self.tolerance, self.players = tolerance, players
        self.worst = 0.0
        self.variance_from: Counter[str] = Counter()

    @property
    def met(self) -> bool:
        return self.worst <= self.tolerance

    def add(self, batch: Estimate) -> None:
        values = batch.draws[..., : self.players].mean(axis=2)
        spread = np.ptp(values, axis=-1) if self.players > 1 else np.abs(values[..., 0])
        scale = np.maximum(spread, 1e-9 * np.abs(batch.predictions) + 1e-100)[..., None] ** 2
        checked = np.arange(batch.draws.shape[-1]) != self.players  # All but the base value.
        parts = {name: v[..., checked] / scale for name, v in batch.variances.items()}
        total = np.sum(list(parts.values()), axis=0)
        self.worst = max(self.worst, float(np.sqrt(total.max())))
        failing = total > self.tolerance**2
        for name, part in parts.items():
            self.variance_from[name] += part[failing].sum()

    def steps(self, effort: Effort, reweights: bool, cap: int | None) -> Iterator[Effort]:
        """Ways to double the work, the most useful first. `effort` has no defaults left."""
        assert effort.samples is not None
        assert effort.coalitions is not None
        # More coalitions or draws also average away noise, but more Sobol samples do so faster.
        noise_gain = 0 if reweights else 0.5 * self.variance_from["samples"]
        options = [
            (0.6 * self.variance_from["samples"], replace(effort, samples=2 * effort.samples))
        ]
        if self.variance_from["coalitions"] and effort.coalitions != cap:
            more = replace(effort, coalitions=min(2 * effort.coalitions, cap or 2**62))
            options.append((0.55 * self.variance_from["coalitions"] + noise_gain, more))
        if effort.draws is not None:
            more = replace(effort, draws=2 * effort.draws)
            options.append((0.5 * self.variance_from["draws"] + noise_gain, more))
        # A step that leaves nearly all the error in place is not worth its cost.
        worthwhile = 0.05 * self.variance_from.total()
        ranked = sorted(options, key=lambda option: -option[0])
        return (option for gain, option in ranked if gain > worthwhile)
