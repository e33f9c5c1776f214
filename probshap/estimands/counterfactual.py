"""What each row's features and prediction would have been, had some of its columns been set."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import listing, shown, suggestion
from probshap.engine import (
    Case,
    Effort,
    Estimand,
    Execution,
    Job,
    Plan,
    RowSet,
    Setting,
    WeightedSum,
    solve,
)
from probshap.engine.games import Request, Schedule
from probshap.engine.games.allocation import floor_power
from probshap.engine.games.counterfactual import CounterfactualGame, PairPredictor
from probshap.engine.plan import replicate_of
from probshap.estimands import provenance
from probshap.estimands.cases import definite_graphs
from probshap.estimands.counterfactual_table import typical_table
from probshap.estimands.explained_rows import far_outside, predictor_for
from probshap.estimands.problem import Problem, set_draws
from probshap.estimands.structural_equations import make_equations
from probshap.programs import Program
from probshap.programs.structural.base import differs
from probshap.results import Counterfactual, build_counterfactual
from probshap.tables import Rows

# A draw's samples are shared evenly between the centre and the two replicates of its departure.
_SAMPLES_PER_DRAW, _PARTS, _REPLICATES = 24, 3, 8
_PLUG_IN_SAMPLES, _PLUG_IN_REPLICATES = 1024, 32


@dataclass(frozen=True, eq=False)
class CounterfactualPrediction(Estimand):
    """The quantities are the counterfactual prediction, and the same less the factual one.

    A row's pattern has two flags: whether it changes at all, and whether its noise is random.
    """

    quantities = players = 2

    def plan(self, setting: Setting) -> Plan:
        game, draws, none = setting.case.game, setting.draws, np.zeros((0, 2), bool)
        changes, is_random = setting.pattern.live
        if not changes:
            factual = WeightedSum((), np.zeros((2, 0)), np.array([1.0, 0.0]))
            return Plan(game, factual, (), draws, 0, none)
        request = self._request(setting, is_random)
        centre = WeightedSum((request,), np.ones((2, 1)), np.array([0.0, -1.0]))
        if draws is None or not is_random:
            return Plan(game, centre, (), draws, request.schedule.per_row, none)
        samples = request.schedule.per_row // len(draws)
        halves = (replicate_of(request, setting, half, samples) for half in (0, 1))
        departures = tuple(replace(centre, requests=(half,)) for half in halves)
        return Plan(game, centre, departures, draws, _PARTS * samples, none)

    def _request(self, setting: Setting, is_random: bool) -> Request:
        """The samples of the estimate. If a row fixes its noise, each draw needs only one."""
        game, draws, effort = setting.case.game, setting.draws, setting.effort
        assert isinstance(game, CounterfactualGame)
        least, changed = game.equations.least_block, game.equations.always_set
        replicates, count = 1, 1
        if is_random and draws is None:
            replicates = _PLUG_IN_REPLICATES
            count = max(floor_power((effort.samples or _PLUG_IN_SAMPLES) / replicates), least)
        elif is_random and draws is not None:
            each = max(floor_power((effort.samples or _SAMPLES_PER_DRAW) / _PARTS), least)
            replicates, count = _REPLICATES, max(each // _REPLICATES, 1) * len(draws)
        schedule = Schedule(replicates, 1, replicates * count)
        request = Request.of(changed[None], np.zeros_like(changed), np.array([count]), schedule)
        pooled = is_random and draws is not None
        return replace(request, draws=draws, pooled=pooled, frozen=effort.frozen)


def find_counterfactual(
    problem: Problem,
    X: Any,
    changes: Mapping[Hashable, Any],
    posterior: bool,
    effort: Effort,
    progress: bool | None,
) -> Counterfactual:
    """See `Explainer.counterfactual`."""
    started, features = time.perf_counter(), problem.features
    factual = features.schema.read(X)
    changes = _read_changes(changes, factual)
    columns = tuple(sorted(features.schema.position[name] for name in changes))
    changed = _apply(changes, factual, problem)
    cases = problem.counterfactual_cases.get(columns, lambda: _make_cases(problem, columns))
    unseen = features.unseen(factual.matrix)
    factual = replace(factual, schema=changed.schema)
    predictor = predictor_for(problem.predictor, factual, unseen, changed.matrix)

    covers = provenance.covers(features, predictor, len(cases))
    used = effort
    if effort.draws is not None and not covers:  # All draws are alike, so they pool their samples.
        used = Effort(samples=2 * (effort.samples or _SAMPLES_PER_DRAW) * effort.draws)
    # A program's plug-in distribution ranges over its whole posterior.
    mixes_draws = isinstance(features, Program) and bool(features.posterior) and not posterior
    games = [case.game for case in cases if isinstance(case.game, CounterfactualGame)]
    is_random = np.any([game.equations.is_random(factual.matrix) for game in games], axis=0)
    can_move = any(game.equations.movable.any() for game in games)
    is_changed = differs(factual.matrix, changed.matrix).any(axis=1)
    flags = np.c_[is_changed, is_changed & can_move & (is_random | mixes_draws)]
    rows = RowSet(np.hstack([factual.matrix, changed.matrix]), flags, flags[:, :0])

    job = Job(
        CounterfactualPrediction(), cases, PairPredictor(predictor), problem.link, problem.seed
    )
    outcome = solve(job, rows, used, Execution(progress=progress, label="Counterfactuals"))
    outcome.values[~is_changed, :, 0] = outcome.predictions[~is_changed]
    table = typical_table(job, rows, used, factual, features.training)
    set_draws(outcome, posterior, covers, effort)
    far = far_outside(changed, features.training)
    settings = problem.settings(outcome, predictor, covers if posterior else [], far)
    settings |= {"asymmetric": False, "seconds": time.perf_counter() - started}
    return build_counterfactual(outcome, factual.frame, table, changes, predictor.outputs, settings)


def _make_cases(problem: Problem, columns: tuple[int, ...]) -> tuple[Case, ...]:
    graphs = [(1.0, problem.graph)]
    if problem.kind == "causal" and problem.graph is not None:
        graphs = list(definite_graphs(problem.graph, problem.kind))
    chances, definite = zip(*graphs, strict=True)
    each = make_equations(problem.features, problem.kind, definite, problem.players, columns)
    return tuple(
        Case(CounterfactualGame(equations, problem.seed), probability=chance)
        for equations, chance in zip(each, chances, strict=True)
    )


def _read_changes(changes: Any, rows: Rows) -> dict[Hashable, Any]:
    """Each column's one value, or an array with a value for each row."""
    if not isinstance(changes, Mapping):
        raise TypeError(
            f"`changes` must map columns to values, as in {{'smokes': 0}}, not {shown(changes)}."
        )
    found, index = {}, rows.frame.index
    for name, value in changes.items():
        column = rows.schema.columns[rows.schema.locate(name, "changes")]
        if callable(value) or isinstance(value, Mapping | set):
            raise TypeError(
                f"`changes[{name!r}]` must be one value, or one for each row, not {shown(value)}."
            )
        if isinstance(value, pd.Series) and not value.index.equals(index):
            if not (value.index.is_unique and index.isin(value.index).all()):
                raise ValueError(
                    f"`changes[{name!r}]` is a Series whose labels do not match the rows of `X`. "
                    "Give it their index, or pass an array to match by position."
                )
            value = value.reindex(index)
        is_level = isinstance(value, tuple) and value in column.levels
        if pd.api.types.is_list_like(value) and not is_level:
            if np.shape(value) != (len(index),):
                raise ValueError(
                    f"`changes[{name!r}]` has the shape {np.shape(value)}; pass one value, or one "
                    f"for each of the {len(index):,} rows."
                )
            value = pd.Series(value).set_axis(index)
        found[name] = value
    return found


def _apply(changes: Mapping[Hashable, Any], factual: Rows, problem: Problem) -> Rows:
    """The rows with the changes written in, and nothing else moved."""
    frame = factual.frame.copy()
    for name, value in changes.items():
        frame[name] = value.array if isinstance(value, pd.Series) else [value] * len(frame)
    changed = factual.schema.read(frame, "changes")
    changed = replace(changed, schema=replace(changed.schema, container=factual.schema.container))
    unseen = problem.features.unseen(changed.matrix)
    for name in changes:
        j = factual.schema.position[name]
        if (new := unseen[:, j] & differs(changed.matrix[:, j], factual.matrix[:, j])).any():
            values, levels = frame[name][new].unique(), problem.features.schema.columns[j].levels
            hint = suggestion(values[0], levels) if levels else "Pass a number."
            raise ValueError(
                f"`changes` sets {name!r} to {listing(values)}, which the feature model has never "
                f"seen, so it cannot say what would follow. {hint}"
            )
    return changed
