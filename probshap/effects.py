"""The causal effect of changing one or more features on the prediction."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from probshap.common.checks import listing, shown, warn_of
from probshap.engine import Effort, Execution, RowSet, solve
from probshap.estimands import Problem
from probshap.estimands.difference import Difference
from probshap.estimands.explained_rows import far_outside
from probshap.graphs import ChainGraph
from probshap.programs import Program, causal_graph
from probshap.results.intervals import interval
from probshap.tables import Rows, Training

_SAMPLES = {"average": 2**17, "rows": 2**14}  # For each row, over all draws.


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """The mean prediction with a feature set to `high`, less that with it set to `low`.

    Arrays have an entry for each row, or none for the average effect. With several outputs they
    have a last axis for those.

    Attributes
    ----------
    feature, low, high
        The column and its two values, or a list of each if several were set at once.
    values, mc_error
        The posterior mean (or the plug-in estimate), and its numerical standard error.
    draws
        Posterior draws, along a first axis. None for a plug-in estimate.
    held
        The columns that keep each row's own values: those that the feature cannot affect.
    covers
        The sources of uncertainty that the draws include.
    cautions
        Reasons to check the result, such as a value far outside the training data.
    """

    feature: Hashable | list[Hashable]
    low: object
    high: object
    values: np.ndarray
    mc_error: np.ndarray
    draws: np.ndarray | None
    index: pd.Index
    held: list[Hashable]
    covers: list[str]
    cautions: list[str] = field(default_factory=list)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each effect's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`.

        The bounds allow for `mc_error`, and `sd` does not include it.
        """
        sd = lower = upper = np.full(len(self.index), np.nan)
        if self.draws is not None:
            draws = self.draws.reshape(len(self.draws), -1)
            sd = draws.std(axis=0, ddof=1)
            lower, upper = interval(draws, prob, self.mc_error.ravel())
        columns = {"mean": self.values.ravel(), "sd": sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"mc_error": self.mc_error.ravel()}, self.index)

    def __repr__(self) -> str:
        held = f", given {listing(self.held)}" if self.held else ""
        covers = f"Intervals cover: {', '.join(self.covers)}." if self.covers else "No intervals."
        return (
            f"Effect of moving {self.feature!r} from {self.low!r} to {self.high!r}{held}. "
            f"{' '.join([covers, *self.cautions])}\n{self.summary()}"
        )


def find_effect(
    problem: Problem,
    feature: Hashable | list[Hashable],
    low: object,
    high: object,
    X: Any,
    posterior: bool,
    effort: Effort,
) -> Effect:
    """See `Explainer.effect`."""
    if problem.kind not in ("causal", "do"):
        raise ValueError(
            f"An effect needs causal assumptions, but this explainer has kind={problem.kind!r}. "
            "Build one with kind='causal' and a graph, or with kind='do' and a `Program`."
        )
    features, schema = problem.features, problem.features.schema
    names, lows, highs = _read_changes(feature, low, high)
    columns = [schema.locate(name, "feature") for name in names]
    table = schema.frame(problem.probe[:1].T) if X is None else schema.read(X).frame
    changed = pd.concat([_with_values(table, names, values) for values in (lows, highs)])
    read, job, both = problem.prepare(changed)
    held = np.array([_unaffected(problem, g, columns) for g in _graphs(problem)]) & (X is not None)
    difference = Difference(
        columns,
        both.matrix[:: len(table), columns],
        both.unseen[:: len(table), columns],
        dict(zip(job.cases, held, strict=True)),
        _SAMPLES["average" if X is None else "rows"],
        features if problem.kind == "do" and isinstance(features, Program) else None,
    )
    unseen = (both.unseen & held.any(axis=0))[: len(table)]
    rows = RowSet(both.matrix[: len(table)], np.ones((len(table), 1), bool), unseen)
    used = effort if problem.covers else replace(effort, draws=None)
    outcome = solve(replace(job, estimand=difference), rows, used, Execution(label="Effect"))

    cautions = features.cautions(outcome.diagnostics)
    warn_of(cautions if outcome.diagnostics else [])  # A fit gives its own warnings.
    read_columns = held.any(axis=0) | np.isin(np.arange(len(schema)), columns)
    cautions = [*cautions, *job.predictor.cautions]
    cautions += _far_outside(read, read_columns, features.training, X is None)

    outputs = job.predictor.outputs
    index = pd.Index(["average"]) if X is None else table.index
    shape: tuple[int, ...] = () if X is None else (len(index),)
    if len(outputs) > 1:
        index = pd.MultiIndex.from_product(
            [index.to_flat_index(), outputs], names=["row", "output"]
        )
        shape += (len(outputs),)
    draws = outcome.draws
    if draws is None:
        draws = outcome.values[:, :, None].repeat(effort.draws or 1, axis=2)
    if _is_list(feature):
        feature, low, high = list(names), lows, highs
    return Effect(
        feature,
        low,
        high,
        outcome.values.reshape(shape),
        outcome.mc_error.reshape(shape),
        np.moveaxis(np.array(draws), 2, 0).reshape(-1, *shape) if posterior else None,
        index,
        [schema.names[j] for j in schema.table_order if held[:, j].all()],
        problem.covers if posterior else [],
        cautions,
    )


def _far_outside(
    changed: Rows, columns: np.ndarray, training: Training | None, average: bool
) -> list[str]:
    """Cautions about values far outside the training data, in the columns that an effect reads."""
    frame = changed.frame.set_axis(["low", "high"]) if average else changed.frame
    matrix = np.where(columns, changed.matrix, np.nan)
    return far_outside(replace(changed, matrix=matrix, frame=frame), training)


def _is_list(feature: object) -> bool:
    """A tuple does not count as a list, since it can be the name of a column."""
    return isinstance(feature, list | np.ndarray | pd.Index)


def _read_changes(
    feature: Any, low: object, high: object
) -> tuple[list[Hashable], list[object], list[object]]:
    """The features to set, with the low and the high value of each."""
    if not _is_list(feature):
        for argument, value in ("low", low), ("high", high):
            if pd.api.types.is_list_like(value):
                raise TypeError(
                    f"`{argument}` must be one value of {shown(feature)}, not {shown(value)}. To "
                    "set several features, pass `feature` as a list."
                )
        return [feature], [low], [high]
    names = feature if isinstance(feature, list) else feature.tolist()
    if not (names and all(map(pd.api.types.is_hashable, names))) or len(set(names)) < len(names):
        raise ValueError(f"`feature` must list one or more columns, each once, not {shown(names)}.")
    return names, _one_for_each(names, "low", low), _one_for_each(names, "high", high)


def _one_for_each(names: list[Hashable], argument: str, values: Any) -> list[object]:
    """A mapping or Series is matched by name, and a single value serves all features."""
    if isinstance(values, Mapping | pd.Series):
        if missing := [name for name in names if name not in values]:
            raise ValueError(f"`{argument}` has no value for {listing(missing)}; add one.")
        values = [values[name] for name in names]
    elif not pd.api.types.is_list_like(values):
        values = [values] * len(names)
    elif not isinstance(values, Sequence | np.ndarray | pd.Index | ExtensionArray):
        raise TypeError(  # A set, for one, has no order.
            f"`{argument}` must be a list, a mapping or one value, not a {type(values).__name__}."
        )
    if len(values) != len(names) or any(map(pd.api.types.is_list_like, values)):
        raise ValueError(
            f"`{argument}` must list one value for each of {listing(names)}, not {shown(values)}."
        )
    return list(values)


def _with_values(table: pd.DataFrame, names: list[Hashable], values: list[object]) -> pd.DataFrame:
    table = table.copy()
    for name, value in zip(names, values, strict=True):
        table[name] = value
    return table


def _graphs(problem: Problem) -> list[ChainGraph]:
    """The graph of each of the problem's cases."""
    if problem.kind == "do" and isinstance(problem.features, Program):
        return [causal_graph(problem.features)] * len(problem.cases)
    assert problem.graph is not None
    return [graph for _, graph in problem.graph.alternatives()]


def _unaffected(problem: Problem, graph: ChainGraph, columns: list[int]) -> np.ndarray:
    """A mask of the other columns that setting these cannot move."""
    changed, moved = set(columns), set(columns)
    for names, confounded, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        members, causes = set(problem.players.expand(names)), set(problem.players.expand(parents))
        partly_set = bool(members & changed and members - changed)
        if partly_set and confounded is None:
            raise ValueError(
                f"The effect of some of {listing(names)} needs `confounding` for them: True if a "
                "hidden cause links them, False if they interact."
            )
        if moved & causes or (partly_set and not confounded):
            moved |= members
    return ~np.isin(np.arange(len(problem.features.schema)), list(moved))
