"""The causal effect of moving one feature on the prediction."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import listing, warn_of
from probshap.engine import Case, Effort
from probshap.engine.denoise import posterior_variance
from probshap.engine.estimate import linked
from probshap.games import Game, Meter, Request, SampledGame, Schedule
from probshap.graphs import ChainGraph
from probshap.programs import Intervention, Program, causal_graph
from probshap.programs.conditionals import LEAST_BLOCK
from probshap.questions import Question
from probshap.results.tables import interval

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

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each effect's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`."""
        sd = lower = upper = np.full(len(self.index), np.nan)
        if self.draws is not None:
            draws = self.draws.reshape(len(self.draws), -1)
            sd, (lower, upper) = draws.std(axis=0, ddof=1), interval(draws, prob)
        columns = {"mean": self.values.ravel(), "sd": sd, "lower": lower, "upper": upper}
        return pd.DataFrame(columns | {"mc_error": self.mc_error.ravel()}, self.index)

    def __repr__(self) -> str:
        held = f", given {listing(self.held)}" if self.held else ""
        covers = f"Intervals cover: {', '.join(self.covers)}." if self.covers else "No intervals."
        return (
            f"Effect of moving {self.feature!r} from {self.low!r} to {self.high!r}{held}. "
            f"{covers}\n{self.summary()}"
        )


def find_effect(
    question: Question,
    feature: Hashable,
    low: Any,
    high: Any,
    X: Any,
    posterior: bool,
    effort: Effort,
) -> Effect:
    """See `Explainer.effect`."""
    if question.kind not in ("causal", "do"):
        raise ValueError(
            f"An effect needs causal assumptions, but this explainer has kind={question.kind!r}. "
            "Build one with kind='causal' and a graph, or with kind='do' and a `Program`."
        )
    study = _Study(question, feature, {"low": low, "high": high}, X, effort)
    values, error, spread = study.run()
    warn_of(question.features.cautions(study.diagnostics) if study.diagnostics else [])

    outputs, schema = study.job.predictor.outputs, question.features.schema
    index = pd.Index(["average"]) if X is None else study.table.index
    shape: tuple[int, ...] = () if X is None else (len(index),)
    if len(outputs) > 1:
        index = pd.MultiIndex.from_product(
            [index.to_flat_index(), outputs], names=["row", "output"]
        )
        shape += (len(outputs),)
    return Effect(
        feature,
        low,
        high,
        values.reshape(shape),
        error.reshape(shape),
        np.moveaxis(spread, -1, 0).reshape(-1, *shape) if posterior else None,
        index,
        [schema.names[j] for j in schema.table_order if study.held[:, j].all()],
        question.covers if posterior else [],
    )


class _Study:
    """Differences between pairs of rows, which share their random numbers."""

    def __init__(
        self,
        question: Question,
        feature: Hashable,
        ends: dict[str, Any],
        X: Any,
        effort: Effort,
    ) -> None:
        schema = question.features.schema
        self.question, self.effort = question, effort
        self.column = schema.locate(feature, "feature")
        self.table = schema.frame(question.probe[:1].T) if X is None else schema.read(X).frame
        pairs = pd.concat([_with_value(self.table, feature, *end) for end in ends.items()])
        _, self.job, self.rows = question.prepare(pairs)
        held = [_unaffected(question, graph, self.column) for graph in _graphs(question)]
        self.held = np.array(held) & (X is not None)
        self.draws = effort.draws if question.covers else None
        usual = _SAMPLES["average" if X is None else "rows"]
        self.samples = effort.samples or usual // (self.draws or 1)
        self.diagnostics: dict[str, np.ndarray] = {}

    def run(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Means and errors (rows, outputs), and draws along a further axis."""
        dealt = zip(self.job.cases, self.held, self.job.deal(self.draws), strict=True)
        cases: list[Any] = [
            (case, held, own) for case, held, own in dealt if own is None or len(own)
        ]
        gaps, noises = zip(*(self._evaluate(*case) for case in cases), strict=True)
        if self.draws is None:
            shares = [case.probability for case, _, _ in cases]
            mean, error = (np.average(a, axis=0, weights=shares) for a in (gaps, np.sqrt(noises)))
            return mean[..., 0], error[..., 0], mean.repeat(self.effort.draws or 1, axis=-1)
        draws = np.dstack(gaps)[..., np.argsort(np.hstack([own for _, _, own in cases]))]
        mean, raw = draws.mean(axis=-1), draws.var(axis=-1, ddof=1)
        noise = np.dstack(noises).mean(axis=-1)
        kept = np.sqrt(posterior_variance(raw, noise, self.draws) / np.where(raw > 0, raw, 1))
        draws = mean[..., None] + (draws - mean[..., None]) * kept[..., None]
        return mean, np.sqrt(np.maximum(raw, noise) / self.draws), draws

    def _evaluate(self, case: Case, held: np.ndarray, draws: Any) -> tuple[np.ndarray, np.ndarray]:
        """One case's differences and their Monte Carlo variances: (rows, outputs, draws)."""
        job, rows, half = self.job, self.rows, len(self.table)
        replicates = 16 if draws is None else 2
        count = 1 << int(max(self.samples / replicates, LEAST_BLOCK) - 1).bit_length()
        schedule, stop = Schedule(replicates, min(count, 256), count), np.array([count])
        frozen = self.effort.frozen
        present = (held | (np.arange(len(held)) == self.column))[None]
        mean = np.zeros((len(rows), len(job.predictor.outputs), 1 if draws is None else len(draws)))
        noise = np.zeros((*mean.shape, replicates))
        for pattern, index in rows.by_pattern():
            unseen = np.array(pattern.unseen)
            request = Request(present, present, unseen, 0 * stop, stop, draws, schedule, frozen)
            game = self._game(case, held & ~unseen)
            values = game.evaluate(job.predictor, rows.matrix[index], request, Meter())
            mean[index], noise[index] = (a[..., 0] for a in linked(job.link, values, False))
            for name, worst in values.diagnostics.items():
                own = self.diagnostics.setdefault(name, np.zeros(half))
                np.maximum.at(own, index % half, worst[:, 0])
        return mean[half:] - mean[:half], np.square(noise[half:] - noise[:half]).sum(axis=-1)

    def _game(self, case: Case, held: np.ndarray) -> Game:
        """In a program, held columns can tell of hidden causes, so they are seen and not set."""
        program = self.question.features
        if self.question.kind != "do" or not isinstance(program, Program):
            return case.game
        observed = np.flatnonzero(held).tolist()
        rest = [j for j in range(len(held)) if not held[j] and j != self.column]
        source = Intervention(program, [observed, [self.column], rest], observed)
        return SampledGame(source, self.question.seed)


def _with_value(table: pd.DataFrame, feature: Hashable, argument: str, value: Any) -> pd.DataFrame:
    if np.ndim(value):
        raise TypeError(f"`{argument}` must be one value of {feature!r}, not {value!r}.")
    table = table.copy()
    table[feature] = value
    return table


def _graphs(question: Question) -> list[ChainGraph]:
    """The graph of each of the question's cases."""
    if question.kind == "do" and isinstance(question.features, Program):
        return [causal_graph(question.features)] * len(question.cases)
    assert question.graph is not None
    return [graph for _, graph in question.graph.alternatives()]


def _unaffected(question: Question, graph: ChainGraph, column: int) -> np.ndarray:
    """A mask of the columns that setting `column` cannot move."""
    moved = {column}
    for members, confounded, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        own, causes = (set(question.players.expand(names)) for names in (members, parents))
        if column in own and len(own) > 1 and confounded is None:
            raise ValueError(
                f"The effect of one of {listing(members)} needs `confounding` for them: True if a "
                "hidden cause links them, False if they interact."
            )
        if moved & causes or (column in own and not confounded):
            moved |= own
    return ~np.isin(np.arange(len(question.features.schema)), list(moved))
