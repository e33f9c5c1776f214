"""The part of each Shapley value that passes through a mediator."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probshap.common.checks import listing, suggestion
from probshap.engine import Estimand, Job, Plan, Setting
from probshap.engine.denoise import denoise
from probshap.engine.games import BackgroundGame, SampledGame
from probshap.estimands.budget import MOST_WALKING
from probshap.estimands.mediation_plans import plan_parts
from probshap.estimands.shapley import Shapley
from probshap.graphs import Players
from probshap.programs.mediators import divided_components


def read_mediators(through: Any, players: Players) -> dict[Hashable, tuple[int, ...]]:
    """Each mediator's name, with the positions of its columns."""
    if through is None:
        return {}
    known = [*players.names, *players.schema.names]

    def names_in(item: Any) -> list[Hashable]:
        one = isinstance(item, str) or not isinstance(item, Iterable)
        names = [item] if one or (isinstance(item, tuple) and item in known) else list(item)
        for name in names:
            if not isinstance(name, Hashable):
                raise TypeError(
                    f"`through` holds {name!r}. For a mediator of several columns, pass a mapping, "
                    "as in `through={'blood': ['sugar', 'iron']}`."
                )
            if name not in known:
                raise ValueError(
                    f"`through` names {name!r}, which is not a column or a group. "
                    f"{suggestion(name, known)}"
                )
        return names

    if not isinstance(through, Mapping):
        through = {name: [name] for name in names_in(through)}
    mediators = {name: set(players.expand(names_in(item))) for name, item in through.items()}
    if empty := [name for name, columns in mediators.items() if not columns]:
        raise ValueError(f"`through` gives {listing(empty)} no columns; fill it or remove it.")
    return {name: tuple(sorted(columns)) for name, columns in mediators.items()}


def with_mediators(job: Job, mediators: list[tuple[int, ...]]) -> Job:
    """The job with each mediator's part of every value as further quantities."""
    shapley = getattr(job.estimand, "shapley", job.estimand)
    assert isinstance(shapley, Shapley)
    masks = np.array([np.isin(np.arange(len(shapley.context)), columns) for columns in mediators])
    if shapley.players > MOST_WALKING:
        raise ValueError(
            f"`through` takes at most {MOST_WALKING} features, not {shapley.players:,}. "
            "Use `groups`."
        )
    for case in job.cases:
        if isinstance(case.game, SampledGame):
            _require_coupling(case.game, masks)
        elif not (case.all_direct or isinstance(case.game, BackgroundGame)):
            raise ValueError(
                "`through` holds a mediator in each sample, and the regression family draws no "
                "samples. Use another family, such as the default."
            )
    return replace(job, estimand=WithMediators(job.estimand, shapley, masks))


def _require_coupling(game: SampledGame, mediators: np.ndarray) -> None:
    sampler = game.sampler
    for columns in mediators:
        if sampler.least_block > 1 and (divided := divided_components(sampler, columns)):
            names = listing(sampler.features.schema.names[j] for j in divided[0])
            raise ValueError(
                f"A mediator in `through` holds some of {names}, which interact and are drawn by "
                "Markov chains, so that they have no noise to keep. Let it hold all of them."
            )


@dataclass(frozen=True, eq=False)
class WithMediators(Estimand):
    """The quantities of `inner`, and then the parts through `mediators`, a mask by columns."""

    inner: Estimand
    shapley: Shapley
    mediators: np.ndarray

    @property
    def players(self) -> int:  # type: ignore[override]
        return self.inner.players

    @property
    def quantities(self) -> int:  # type: ignore[override]
        return self.inner.quantities + len(self.mediators) * self.shapley.players

    def plan(self, setting: Setting) -> Plan:
        values = self.inner.plan(setting)
        return replace(values, further=plan_parts(self.shapley, self.mediators, setting, values))

    def denoise(self, draws: np.ndarray, noise: np.ndarray) -> np.ndarray:
        first, rest = np.s_[..., : self.inner.quantities], np.s_[..., self.inner.quantities :]
        both = self.inner.denoise(draws[first], noise[first]), denoise(draws[rest], noise[rest])
        return np.concatenate(both, axis=-1)
