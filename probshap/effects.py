"""The causal effect of moving one feature on the prediction."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import listing, warn_of
from probshap.engine import Effort, Execution, RowSet, solve
from probshap.estimands import Problem
from probshap.estimands.difference import Difference
from probshap.estimands.rowsets import far_outside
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
    values, mc_error
        The posterior mean (or the plug-in estimate), and its numerical standard error.
    draws
        Posterior draws, along a first axis. None for a plug-in estimate.
    held
        The columns that keep each row's own values: those that the feature cannot affect.
    covers
        Which uncertainties the draws hold.
    cautions
        Reasons for a second look, such as a value far outside the training data.
    """

    feature: Hashable
    low: Any
    high: Any
    values: np.ndarray
    mc_error: np.ndarray
    draws: np.ndarray | None
    index: pd.Index
    held: list[Hashable]
    covers: list[str]
    cautions: list[str] = field(default_factory=list)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each effect's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`.

        The bounds allow for `mc_error`, and `sd` is the posterior's own.
        """
        sd = lower = upper = np.full(len(self.index), np.nan)
        if self.draws is not None:
            draws = self.draws.reshape(len(self.draws), -1)
            sd, (lower, upper) = (
                draws.std(axis=0, ddof=1),
                interval(draws, prob, self.mc_error.ravel()),
            )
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
    feature: Hashable,
    low: Any,
    high: Any,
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
    column = schema.locate(feature, "feature")
    table = schema.frame(problem.probe[:1].T) if X is None else schema.read(X).frame
    ends = {"low": low, "high": high}
    pairs = pd.concat([_with_value(table, feature, *end) for end in ends.items()])
    read, job, both = problem.prepare(pairs)
    held = np.array([_unaffected(problem, g, column) for g in _graphs(problem)]) & (X is not None)
    difference = Difference(
        column,
        both.matrix[:: len(table), column],
        both.unseen[:: len(table), column],
        dict(zip(job.cases, held, strict=True)),
        _SAMPLES["average" if X is None else "rows"],
        features if problem.kind == "do" and isinstance(features, Program) else None,
    )
    unseen = (both.unseen & held.any(axis=0))[: len(table)]
    rows = RowSet(both.matrix[: len(table)], np.ones((len(table), 1), bool), unseen)
    used = effort if problem.covers else replace(effort, draws=None)
    outcome = solve(replace(job, estimand=difference), rows, used, Execution(label="Effect"))

    cautions = features.cautions(outcome.diagnostics)
    warn_of(cautions if outcome.diagnostics else [])  # Those of a fit came with the fit.
    read_columns = held.any(axis=0) | (np.arange(len(schema)) == column)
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
    pairs: Rows, columns: np.ndarray, training: Training | None, average: bool
) -> list[str]:
    """The cautions of Shapley values, for the columns that an effect reads."""
    frame = pairs.frame.set_axis(["low", "high"]) if average else pairs.frame
    matrix = np.where(columns, pairs.matrix, np.nan)
    return far_outside(replace(pairs, matrix=matrix, frame=frame), training)


def _with_value(table: pd.DataFrame, feature: Hashable, argument: str, value: Any) -> pd.DataFrame:
    if np.ndim(value):
        raise TypeError(f"`{argument}` must be one value of {feature!r}, not {value!r}.")
    table = table.copy()
    table[feature] = value
    return table


def _graphs(problem: Problem) -> list[ChainGraph]:
    """The graph of each of the problem's cases."""
    if problem.kind == "do" and isinstance(problem.features, Program):
        return [causal_graph(problem.features)] * len(problem.cases)
    assert problem.graph is not None
    return [graph for _, graph in problem.graph.alternatives()]


def _unaffected(problem: Problem, graph: ChainGraph, column: int) -> np.ndarray:
    """A mask of the columns that setting `column` cannot move."""
    moved = {column}
    for members, confounded, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        own, causes = (set(problem.players.expand(names)) for names in (members, parents))
        if column in own and len(own) > 1 and confounded is None:
            raise ValueError(
                f"The effect of one of {listing(members)} needs `confounding` for them: True if a "
                "hidden cause links them, False if they interact."
            )
        if moved & causes or (column in own and not confounded):
            moved |= own
    return ~np.isin(np.arange(len(problem.features.schema)), list(moved))
