"""Test Heskes' formula against true intervention in the same program."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special

from probshap.common.checks import require_count, require_share, warn_of
from probshap.engine import Effort
from probshap.engine.games import Game, Request, Runner, SampledGame, Schedule
from probshap.engine.games.base import Diagnostics, worst
from probshap.estimands import Problem
from probshap.explainer import Explainer
from probshap.graphs import ChainGraph
from probshap.predictors import Predictor, PredictorDraws
from probshap.programs import Intervention, Program

_REPLICATES = 32
_BLOCK = 128
_PILOT = _REPLICATES * _BLOCK
_POWER = 0.95
_OBVIOUS = 2.0  # A gap this many times past the critical one needs no further samples.


@dataclass(frozen=True, eq=False, repr=False)
class FormulaCheck:
    """Whether Heskes' formula gives what intervention gives.

    Attributes
    ----------
    verdict
        "differs" if some gap is too large to be noise. "agrees" if none is, and every error is
        small enough that a gap of `tolerance` would have shown. Otherwise "inconclusive".
    coalitions, features
        For each row and coalition, or row and feature: the value by `formula` and by `do`, their
        `gap`, its `mc_error`, and whether it `differs`.
    tolerance, resolution
        The gap that was to be found, and the smallest that every comparison would have found 19
        times in 20. Both are shares of `scale`, the standard deviation of the prediction.
    alpha
        The chance of "differs" when the formula is right, over all comparisons together.
    cautions
        Warnings about the Markov chains that drew the conditionals.
    """

    verdict: Literal["agrees", "differs", "inconclusive"]
    coalitions: pd.DataFrame
    features: pd.DataFrame
    scale: float
    tolerance: float
    resolution: float
    alpha: float
    cautions: list[str]

    def __repr__(self) -> str:
        table = self.coalitions
        label = (table["gap"].abs() / table["mc_error"]).argmax()
        cell, (row, members) = table.iloc[label], table.index[label]
        detail = {
            "agrees": f"A gap of {self.resolution:.1%} of the prediction's sd would have shown.",
            "differs": f"{table['differs'].sum()} of {len(table)} coalition values differ.",
            "inconclusive": " ".join(self.cautions)
            or f"Only a gap of {self.resolution:.1%} of the prediction's sd would have shown; "
            "raise `max_samples` or `tolerance`.",
        }
        advice = {
            "agrees": " Chance explains that.",
            "differs": " Explain with `kind='do'`, or correct the graph.",
        }
        return (
            f"Heskes' formula against intervention: {self.verdict}. {detail[self.verdict]}\n"
            f"The clearest gap is {cell['gap']:.3g} ± {cell['mc_error']:.2g}, in row {row!r} "
            f"with {members} set.{advice.get(self.verdict, '')}"
        )


def check_formula(
    program: Program,
    graph: ChainGraph,
    predictor: Any,
    X: Any,
    *,
    tolerance: float = 0.05,
    alpha: float = 0.01,
    max_samples: int = 2**17,
    max_coalitions: int = 256,
    groups: Mapping[Hashable, Iterable[Hashable]] | None = None,
    output: Hashable | None = None,
    scale: str | None = None,
    seed: int = 0,
) -> FormulaCheck:
    """Compare Heskes' formula on `graph` with true intervention in `program`.

    The formula sees only the program's observational conditionals, as it would see those of data.
    Where the two differ, causal values on this graph are wrong however much data there is.

    Parameters
    ----------
    program, graph
        The true model, and the assumptions to test.
    predictor, X
        A model with one output, and the rows to compare at. A few rows are usually enough.
    tolerance
        The smallest gap that must be found, as a share of the prediction's standard deviation.
    alpha
        The chance of a false "differs", over all comparisons together.
    max_samples
        The most samples for one row and coalition. Each gets only as many as it needs.
    max_coalitions
        Beyond this many, coalitions are sampled, and the verdict covers only those.
    groups, output, scale, seed
        As for `Explainer`.

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist, probshap as ps
    >>> def model():
    ...     rain = numpyro.sample("rain", dist.Normal())
    ...     numpyro.sample("mud", dist.Normal(rain))
    >>> program = ps.Program(model, features=["rain", "mud"])
    >>> graph = ps.ChainGraph([["rain", "mud"]], confounding=True)
    >>> check_formula(program, graph, lambda X: X["mud"], {"rain": 1.0, "mud": 1.0}).verdict
    'differs'
    """
    if not isinstance(program, Program):
        raise TypeError(f"`program` must be a ps.Program, which can intervene, not {program!r}.")
    if isinstance(predictor, PredictorDraws):
        raise TypeError("`predictor` must be one model, not `PredictorDraws`; pass one of them.")
    require_share("tolerance", tolerance)
    require_share("alpha", alpha)
    most = require_count("max_samples", max_samples, least=_PILOT) // _PILOT
    require_count("max_coalitions", max_coalitions)
    problem = Explainer(
        predictor, program, graph, groups=groups, output=output, scale=scale, seed=seed
    )._problem
    if len(problem.cases) > 1:
        raise ValueError("`graph` mixes several graphs; check each of `graph.alternatives()`.")
    if len(problem.predictor.outputs) > 1:
        raise ValueError("`predictor` has several outputs; choose one with `output`.")
    truth = SampledGame(Intervention(program, problem.players.columns), seed + 1)
    return _TwoStageTest(problem, truth, X, max_coalitions).run(tolerance, alpha, most)


class _TwoStageTest:
    """Stein's two-stage test: a pilot fixes each cell's variance, and so its number of samples.

    The pilot's variance also serves in the final statistic, which is therefore Student's t
    although the number of samples was chosen from the data. The engine gives every row the same
    samples, so the test sends its requests to the two games itself.
    """

    def __init__(self, problem: Problem, truth: Game, X: Any, coalitions: int) -> None:
        self.problem, self.games = problem, (problem.cases[0].game, truth)
        self.rows, job, self.row_set = problem.prepare(X)
        self.predictor: Predictor = job.predictor
        pattern, _ = next(self.row_set.by_pattern())
        plan = job.plans(pattern, (Effort(coalitions=coalitions),))[0]
        self.coalitions, self.sum = plan.coalitions[:-1], plan.centre
        self.shown = self.coalitions @ problem.players.membership[problem.players.table_order]
        self.diagnostics: Diagnostics = {}
        self.scale = float(self.predictor.predict(np.ascontiguousarray(problem.probe.T)).std())

    def run(self, tolerance: float, alpha: float, most: int) -> FormulaCheck:
        cells = len(self.row_set) * (sum(self.coalitions.shape) + 1)
        critical = special.stdtrit(_REPLICATES - 1, 1 - alpha / (2 * cells))
        detectable = critical + special.stdtrit(_REPLICATES - 1, _POWER)
        blocks = np.ones((len(self.row_set), len(self.shown)), dtype=int)
        means, error = self._evaluate(0 * blocks, blocks)
        # Replicates of a rare event can all come out alike, which is no proof of precision.
        error = np.maximum(error, max(self.scale, 1e-12 * np.abs(means).max(), 1e-300) / _PILOT)
        if (np.abs(means[0] - means[1]) <= _OBVIOUS * critical * error).all() and self.scale:
            needed = np.square(detectable * error / (tolerance * self.scale))
            blocks = np.minimum(np.ceil(needed), most).astype(int)
            more, _ = self._evaluate(np.ones_like(blocks), blocks)
            means, error = (means + more * (blocks - 1)) / blocks, error / np.sqrt(blocks)

        coalitions, features = self._tables(means, error, critical)
        resolution = detectable * error.max() / self.scale if self.scale else np.inf
        cautions = self.problem.features.cautions(self.diagnostics)
        warn_of(cautions)
        differs = coalitions["differs"].any() or features["differs"].any()
        verdict: Any = "differs" if differs else "agrees"
        if cautions or (not differs and resolution > tolerance):
            verdict = "inconclusive"
        return FormulaCheck(
            verdict, coalitions, features, self.scale, tolerance, resolution, alpha, cautions
        )

    def _evaluate(self, start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both games' means (2, rows, coalitions) over some blocks, and the error of their gap."""
        means, error = np.zeros((2, *start.shape)), np.zeros(start.shape)
        schedule, rows = Schedule(_REPLICATES, _BLOCK, _PILOT), self.row_set
        for i in np.flatnonzero((stop > start).any(axis=1)):
            request = Request.of(self.shown, rows.unseen[i], stop[i] * _BLOCK, schedule)
            wanted = stop[i] > start[i]
            request = replace(request, start=start[i] * _BLOCK).take(wanted)
            both = [
                g.evaluate(self.predictor, rows.matrix[[i]], request, Runner()) for g in self.games
            ]
            means[:, i, wanted] = [values.mean[0, 0, 0] for values in both]
            error[i, wanted] = np.linalg.norm((both[0].noise - both[1].noise)[0, 0], axis=0)
            found, here = worst(values.diagnostics for values in both), np.arange(len(rows)) == i
            self.diagnostics = worst([self.diagnostics, {n: a * here for n, a in found.items()}])
        return means, error

    def _tables(
        self, means: np.ndarray, error: np.ndarray, critical: float
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        players, labels = self.problem.players, self.rows.frame.index.to_flat_index()

        def table(
            level: str, names: list[Any], means: np.ndarray, error: np.ndarray
        ) -> pd.DataFrame:
            inner = pd.Index(names, tupleize_cols=False)
            index = pd.MultiIndex.from_product([labels, inner], names=["row", level])
            formula, do, error = means[0].ravel(), means[1].ravel(), error.ravel()
            columns = {"formula": formula, "do": do, "gap": formula - do, "mc_error": error}
            return pd.DataFrame(
                columns | {"differs": np.abs(formula - do) > critical * error}, index
            )

        names = list(players.describe())
        members = ["{" + ", ".join(map(str, compress(names, c))) + "}" for c in self.coalitions]
        predictions = self.predictor.predict(np.ascontiguousarray(self.row_set.matrix.T))
        values = (self.sum.apply(means) + predictions * self.sum.on_prediction)[..., :-1]
        spread = np.sqrt(self.sum.variance(error[:, None]))[:, :-1]
        return table("coalition", members, means, error), table("feature", names, values, spread)
