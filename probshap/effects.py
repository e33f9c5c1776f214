"""The causal effect of moving one feature on the prediction."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.checks import ReliabilityWarning, listing
from probshap.engine import Case, Job, RowSet
from probshap.engine.denoise import posterior_variance
from probshap.engine.estimate import apply_link
from probshap.games import Game, Meter, Request, SampledGame, Schedule
from probshap.graphs import ChainGraph, Players
from probshap.options import read_effort
from probshap.programs import Intervention, Program, causal_graph
from probshap.results.tables import interval

if TYPE_CHECKING:
    from probshap.explainer import Explainer

_SAMPLES = {"average": 2**17, "rows": 2**14}  # For each row, over all draws.
_BLOCK = 64
_STEP = 1e-4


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


def effect(
    explainer: "Explainer",
    feature: Hashable,
    low: Any,
    high: Any,
    X: Any = None,
    *,
    posterior: bool = True,
    draws: int | None = None,
    samples: int | None = None,
) -> Effect:
    """The causal effect on the prediction of setting `feature` to `high` rather than `low`.

    Unlike a Shapley value, it does not depend on the value that a row happens to have.

    Parameters
    ----------
    explainer
        One of the kind "causal" or "do".
    feature, low, high
        A column, and the two values to set it to.
    X
        Without it, the effect is the average over the population. With it, each row gets the
        effect given its own values of the columns that `feature` cannot affect.
    posterior, draws, samples
        As for an explainer's call. `samples` counts for each draw.

    Examples
    --------
    >>> import probshap as ps
    >>> features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    >>> explainer = ps.Explainer(lambda X: 2 * X[:, 1], features, ps.ChainGraph([[0], [1]]))
    >>> float(effect(explainer, 0, low=0, high=1).values.round(2))
    1.0
    """
    if explainer.kind not in ("causal", "do"):
        raise ValueError(
            f"An effect needs causal assumptions, but this explainer has kind={explainer.kind!r}. "
            "Build one with kind='causal' and a graph, or with kind='do' and a `Program`."
        )
    schema = explainer.features.schema
    column = schema.locate(feature, "feature")
    effort = read_effort(posterior, draws, samples, None, explainer.predictor.draws)
    table = schema.frame(explainer._probe[:1].T) if X is None else schema.read(X).frame
    pairs = pd.concat(
        [_with_value(table, feature, "low", low), _with_value(table, feature, "high", high)]
    )
    _, job, rows = explainer._prepare(pairs, decompose=False)
    rows_of = np.arange(len(pairs)).reshape(2, -1)

    count = effort.draws if explainer._covers else None
    each = effort.samples or _SAMPLES["average" if X is None else "rows"] // (count or 1)
    study = _Study(job, each, effort.frozen, len(table))
    graphs = _graphs(explainer)
    everywhere = np.ones(len(schema), dtype=bool)
    for case, graph, own in zip(job.cases, graphs, job._deal(count), strict=True):
        held = _unaffected(explainer, graph, column) & (X is not None)
        everywhere &= held
        game = _observing(explainer, case, held)
        present = held | (np.arange(len(schema)) == column)
        study.add(game, case.probability, own, present, rows.matrix[rows_of], rows.unseen[rows_of])
    cautions = explainer.features.cautions(study.diagnostics) if study.diagnostics else []
    for caution in cautions:
        warnings.warn(caution, ReliabilityWarning, stacklevel=3)

    values, error, spread = study.finish(effort.draws if posterior else None)
    outputs = job.predictor.outputs
    labels = pd.Index(["average"]) if X is None else table.index
    shape = (len(table),) * (X is not None) + (len(outputs),) * (len(outputs) > 1)
    if len(outputs) > 1:
        labels = pd.MultiIndex.from_product(
            [labels.to_flat_index(), outputs], names=["row", "output"]
        )
    return Effect(
        feature,
        low,
        high,
        values.reshape(shape),
        error.reshape(shape),
        None if spread is None else np.moveaxis(spread, -1, 0).reshape(-1, *shape),
        labels,
        [schema.names[j] for j in schema.table_order if everywhere[j]],
        explainer._covers if posterior else [],
    )


def _with_value(table: pd.DataFrame, feature: Hashable, argument: str, value: Any) -> pd.DataFrame:
    if np.ndim(value):
        raise TypeError(f"`{argument}` must be one value of {feature!r}, not {value!r}.")
    table = table.copy()
    table[feature] = value
    return table


def _graphs(explainer: "Explainer") -> list[ChainGraph]:
    """The graph of each of the explainer's cases."""
    if explainer.kind == "do" and isinstance(explainer.features, Program):
        return [causal_graph(explainer.features)] * len(explainer._cases)
    assert explainer.graph is not None
    return [graph for _, graph in explainer.graph.alternatives()]


def _unaffected(explainer: "Explainer", graph: ChainGraph, column: int) -> np.ndarray:
    """A mask of the columns that setting `column` cannot move."""
    moved = {column}
    for members, confounded, parents in zip(
        graph.components, graph.confounding, graph.parents, strict=True
    ):
        own, causes = (set(explainer.players.expand(names)) for names in (members, parents))
        if column in own and len(own) > 1 and confounded is None:
            raise ValueError(
                f"The effect of one of {listing(members)} needs `confounding` for them: True if a "
                "hidden cause links them, False if they interact."
            )
        if moved & causes or (column in own and not confounded):
            moved |= own
    return ~np.isin(np.arange(len(explainer.features.schema)), list(moved))


def _observing(explainer: "Explainer", case: Case, held: np.ndarray) -> Game:
    """In a program, the held columns can tell of hidden causes, so they are seen and not set."""
    if explainer.kind != "do" or not isinstance(program := explainer.features, Program):
        return case.game
    source = Intervention(program, Players.of(program.schema), np.flatnonzero(held).tolist())
    return SampledGame(source, explainer.seed)


class _Study:
    """Differences between pairs of rows, which share their random numbers."""

    def __init__(self, job: Job, samples: int, frozen: bool, rows: int) -> None:
        self.job, self.samples, self.frozen, self.rows = job, samples, frozen, rows
        self.parts: list[tuple[float, np.ndarray | None, np.ndarray, np.ndarray]] = []
        self.diagnostics: dict[str, np.ndarray] = {}

    def add(
        self,
        game: Game,
        probability: float,
        draws: np.ndarray | None,
        present: np.ndarray,
        pairs: np.ndarray,
        unseen: np.ndarray,
    ) -> None:
        """Evaluate one case. `pairs` and `unseen` are (2, rows, columns)."""
        if draws is not None and not len(draws):
            return
        replicates = 16 if draws is None else 2
        count = 1 << int(max(self.samples / replicates, _BLOCK) - 1).bit_length()
        schedule, span = Schedule(replicates, min(count, 256), count), np.array([[0], [count]])
        shape = (2 * self.rows, len(self.job.predictor.outputs), 1 if draws is None else len(draws))
        mean, noise = np.zeros(shape), np.zeros((*shape, replicates))
        rows = RowSet(
            np.concatenate(pairs), np.ones((2 * self.rows, 1), bool), np.concatenate(unseen)
        )
        for pattern, index in rows.by_pattern():
            mask = present[None]
            request = Request(
                mask, mask, np.array(pattern.unseen), *span, draws, schedule, self.frozen
            )
            values = game.evaluate(self.job.predictor, rows.matrix[index], request, Meter())
            centre = values.mean[..., 0]
            mean[index] = apply_link(self.job.link, centre)
            nudged = apply_link(self.job.link, centre[..., None] + _STEP * values.noise[..., 0])
            noise[index] = (nudged - mean[index][..., None]) / _STEP
            for name, worst in values.diagnostics.items():
                own = self.diagnostics.setdefault(name, np.zeros(self.rows))
                np.maximum.at(own, index % self.rows, worst[:, 0])
        gap, error = (array[self.rows :] - array[: self.rows] for array in (mean, noise))
        self.parts.append((probability, draws, gap, np.square(error).sum(axis=-1)))

    def finish(self, wanted: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Means and errors (rows, outputs), and `wanted` draws along a last axis."""
        shares, numbers, gaps, noises = zip(*self.parts, strict=True)
        if numbers[0] is None:
            mean = np.average(gaps, axis=0, weights=shares)
            error = np.average(np.sqrt(noises), axis=0, weights=shares)
            return mean[..., 0], error[..., 0], None if wanted is None else mean.repeat(wanted, -1)
        draws = np.dstack(gaps)[..., np.argsort(np.concatenate(numbers))]
        mean, raw, count = draws.mean(axis=-1), draws.var(axis=-1, ddof=1), draws.shape[-1]
        noise = np.dstack(noises).mean(axis=-1)
        kept = np.sqrt(posterior_variance(raw, noise, count) / np.where(raw > 0, raw, 1))
        draws = mean[..., None] + (draws - mean[..., None]) * kept[..., None]
        return mean, np.sqrt(np.maximum(raw, noise) / count), None if wanted is None else draws
