"""`Explainer`, which takes a model, its data and a graph, and returns explanations."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_count, require_flag, require_share
from probshap.common.precision import with_own_arrays
from probshap.common.types import Model, TableLike
from probshap.effects import Effect, find_effect
from probshap.engine import Cost, Execution
from probshap.engine.games import SampledGame
from probshap.engine.workers import Executor
from probshap.estimands import Problem
from probshap.estimands.cases import make_cases, make_sampler
from probshap.estimands.counterfactual import find_counterfactual
from probshap.estimands.loss_importance import LossOptions, loss_importance
from probshap.estimands.mediation import read_mediators
from probshap.estimands.options import (
    check_graph,
    check_kind,
    read_effort,
    read_link,
    read_tolerance,
    require_graph,
)
from probshap.estimands.problem import Details
from probshap.estimands.reference import Reference
from probshap.estimands.sensitivity import total_cost, variants
from probshap.families import FeatureModel
from probshap.families.fitting import fit_training
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph, Players
from probshap.predictors import wrap
from probshap.programs import InterventionSampler
from probshap.results import Counterfactual, Explanation, Sensitivity
from probshap.results.sampling import PerRow
from probshap.tables import Training

_PROBE_ROWS = 256


def _from_problem(name: str) -> Any:
    """A read-only attribute. Other assumptions need another explainer."""
    return property(attrgetter(f"_problem.{name}"))


class Explainer:
    """Explains a model's predictions with Shapley values, and says how sure it is.

    Parameters
    ----------
    model
        A fitted estimator, Pipeline, booster, statsmodels result, survival model or torch module,
        a `PredictorDraws`, or any function from a table to predictions. It receives tables like
        the training table. A function under `jax.jit` receives an array, and runs inside the
        compiled program.
    data
        A `FeatureModel`, or a table to fit one to. Marginal values use a table's rows as they are.
    graph
        The causal assumptions. It is used by the causal kind and by asymmetric values.
    kind
        How absent features are drawn: "marginal", "conditional", "causal" or "do".
    asymmetric
        Whether to average only over the orders that respect the graph.
    groups
        Maps a name to columns that are explained together. Other columns stand alone.
    reference
        One row or a table of rows. The values then explain the difference from these rows, and
        the base value is their mean prediction. An absent feature takes what it would be in a
        reference row, had the present ones been set. For marginal values it is the background.
    output
        The class or output to explain. By default the second of two classes, or else all.
    scale
        For a classifier, "probability" (the default) or "log_odds". For any positive output,
        "log". It is applied before averaging.
    link
        "logit" or a function, applied to each coalition's value after averaging.
    label
        The name of the explained quantity in tables, plots and reports, such as "log hazard".
    exposure, offset
        The column that a count model takes beside its features, or a float to hold it fixed. The
        offset and the log of the exposure are added to the model's margin.
    times
        For a survival model, a time or a list of times at which to explain the probability of
        survival, in place of its hazard ratio or risk score.
    seed
        Fixes the fit and all samples.

    Attributes
    ----------
    features
        The feature model, which other explainers can take as `data`. The default family is fitted
        along the graph, or along the likeliest one of a mixture.

    Examples
    --------
    >>> import probshap as ps
    >>> features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
    >>> explainer = ps.Explainer(lambda X: 2 * X[:, 1], features, ps.ChainGraph([[0], [1]]))
    >>> explainer([[1, 3]], posterior=False).values.round(1)
    array([[0.5, 5.5]])
    """

    def __init__(
        self,
        model: Model,
        data: FeatureModel | TableLike,
        graph: ChainGraph | None = None,
        *,
        kind: str = "causal",
        asymmetric: bool = False,
        groups: Mapping[Any, Iterable[Hashable]] | None = None,
        reference: TableLike | None = None,
        output: Hashable | None = None,
        scale: str | None = None,
        link: str | Callable[[np.ndarray], np.ndarray] | None = None,
        label: str | None = None,
        exposure: Hashable | None = None,
        offset: Hashable | None = None,
        times: float | Iterable[float] | None = None,
        seed: int = 0,
    ) -> None:
        require_graph(graph)
        asymmetric, seed = require_flag("asymmetric", asymmetric), require_count("seed", seed, 0)
        check_kind(kind, data, graph, asymmetric)
        function, name = read_link(link)
        if isinstance(data, FeatureModel):
            features = data
        else:
            features = TableRows(Training.read(data, argument="data"))
        players, probe = Players.of(features.schema, groups), _probe(features)
        # All arguments are checked before the fit, which can take long.
        check_graph(graph, players, kind, asymmetric)
        predictor = wrap(
            model,
            features.schema,
            probe,
            output=output,
            scale=scale,
            label=label,
            exposure=exposure,
            offset=offset,
            times=times,
        )
        if isinstance(features, TableRows) and kind != "marginal":
            features = fit_training(features.training, "auto", seed)
        compared = None if reference is None else Reference.read(reference, features, predictor)
        cases = make_cases(features, kind, graph, players, asymmetric, seed, compared)
        game = max(cases, key=lambda case: case.probability).game
        if isinstance(game, SampledGame):
            features = game.sampler.features  # The default family is now fitted along the graph.
        self._problem = Problem(
            features,
            kind,
            graph,
            asymmetric,
            cases,
            players,
            predictor,
            probe,
            function,
            name,
            seed,
            compared,
        )

    features = _from_problem("features")
    players = _from_problem("players")
    predictor = _from_problem("predictor")
    kind = _from_problem("kind")
    graph = _from_problem("graph")
    asymmetric = _from_problem("asymmetric")
    seed = _from_problem("seed")

    def __call__(
        self,
        X: TableLike,
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        tolerance: float | None = None,
        decompose: bool = False,
        through: Any = None,
        interactions: bool = False,
        executor: Executor | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> Explanation:
        """Explain the rows of `X`.

        Parameters
        ----------
        X
            A table with the training table's columns, or one row.
        posterior
            False gives one plug-in estimate, without intervals.
        draws
            The number of posterior draws: 100 by default.
        samples
            The mean number of Monte Carlo samples per coalition and draw. A posterior shares them
            between its mean and its draws. For marginal values on a table, the number of its rows
            to use.
        max_coalitions
            The most coalitions to evaluate. By default up to 4,096 are enumerated, and beyond
            that they are sampled.
        tolerance
            Keep adding work until every `mc_error` is under this share of the range of its
            row's values.
        decompose
            Whether to split each value into its direct and indirect parts.
        through
            Mediators, for the part of each value that passes through each: a list of columns and
            groups, or a mapping from names to lists of columns. See `Explanation.through`.
        interactions
            Whether to find the interaction value of each pair too. See `Explanation.interactions`.
        executor
            A Dask `Client` or a `concurrent.futures` executor to share the rows out to.
        checkpoint
            A folder that keeps finished rows, so that the same call carries on from them.
        progress
            Whether to show a progress bar. By default it appears after two seconds.
        """
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        execution = Execution(read_tolerance(tolerance), executor, checkpoint, progress)
        details = self._details(decompose, through, interactions)
        return self._problem.answer(X, posterior, effort, details, execution)

    def _details(self, decompose: bool, through: Any, interactions: bool) -> Details:
        return Details(
            require_flag("decompose", decompose),
            require_flag("interactions", interactions),
            read_mediators(through, self.players),
        )

    def cost(
        self,
        X: TableLike,
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        decompose: bool = False,
        through: Any = None,
        interactions: bool = False,
    ) -> Cost:
        """The predictions, time and memory that a call with these arguments would take."""
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        return self._problem.cost(X, effort, self._details(decompose, through, interactions))

    def sensitivity(
        self,
        X: TableLike,
        *,
        orderings: Iterable[Any] | Mapping[str, Any] = (),
        vary: str | Iterable[str] | None = None,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        progress: bool | None = None,
    ) -> Sensitivity:
        """The values under other causal assumptions, on one fit and the same draws.

        The cases are this explainer's own, the five frameworks of Heskes et al. (2020), every
        pattern of `confounding`, and `orderings`: other `ChainGraph`s or plain orderings, as a
        list or by name. One without flags is tried under all its patterns. `vary` limits the
        other cases to one or more of "kinds", "flags" and "orderings". The other arguments are
        those of a call.
        """
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        problems, results = variants(self._problem, orderings, vary), {}
        for i, (label, problem) in enumerate(problems.items(), start=1):
            execution = Execution(progress=progress, label=f"Case {i} of {len(problems)}")
            results[label] = problem.answer(X, posterior, effort, Details(), execution)
        return Sensitivity(results)

    def sensitivity_cost(
        self,
        X: TableLike,
        *,
        orderings: Iterable[Any] | Mapping[str, Any] = (),
        vary: str | Iterable[str] | None = None,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
    ) -> Cost:
        """The predictions, time and memory that `sensitivity` would take, apart from fits."""
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        return total_cost(variants(self._problem, orderings, vary).values(), X, effort)

    def loss_importance(
        self,
        X: TableLike,
        y: Any,
        loss: str | Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
        *,
        prob: float = 0.95,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        orders: int | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """How much each feature lowers the model's mean loss (SAGE), largest first.

        The table is like that of `Explanation.importance`. Within their numerical error, the means
        add up to the loss of the base value less that of the model.

        Parameters
        ----------
        X, y
            Rows that the model was not trained on, and their outcomes. A Series or DataFrame is
            matched to the rows by label.
        loss
            "squared_error", or "log_loss", which is the default for a classifier. Or a function
            of outcomes and predictions on the explained `scale`, with one loss for each row.
        prob, weights, clusters, population
            As in `Explanation.importance`.
        samples, orders
            The Monte Carlo samples for each coalition, and the fewest orders of the features for
            each row. More orders lower `mc_error`.
        posterior, draws, progress
            As for a call.

        Examples
        --------
        >>> import probshap as ps
        >>> X = [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]]
        >>> explainer = ps.Explainer(lambda X: X[:, 0] + 2 * X[:, 1], X, kind="marginal")
        >>> explainer.loss_importance(X, [-3, 1, -1, 3])["mean"].round(2).to_dict()
        {1: 4.0, 0: 1.0}
        """
        effort = read_effort(posterior, draws, samples, None, self.predictor.draws)
        if self._problem.reference is not None:
            raise ValueError(
                "`loss_importance` compares the model with knowing nothing, and not with "
                "`reference`. Build an explainer without one."
            )
        asked = LossOptions(X, y, loss, weights, clusters, population, require_share("prob", prob))
        return loss_importance(self._problem, asked, effort, orders, progress)

    def effect(
        self,
        feature: Hashable | list[Hashable],
        low: Any,
        high: Any,
        X: TableLike | None = None,
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
    ) -> Effect:
        """The causal effect on the prediction of setting `feature` to `high` rather than `low`.

        Unlike a Shapley value, it does not depend on the value that a row happens to have. It
        needs the kind "causal" or "do".

        Parameters
        ----------
        feature, low, high
            A column, and the two values to set it to. Or three lists, to set several at once.
        X
            Without it, the effect is the average over the population. With it, each row gets the
            effect given its own values of the columns that `feature` cannot affect.
        posterior, draws, samples
            As for a call. `samples` counts for each draw.

        Examples
        --------
        >>> import probshap as ps
        >>> features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
        >>> explainer = ps.Explainer(lambda X: 2 * X[:, 1], features, ps.ChainGraph([[0], [1]]))
        >>> float(explainer.effect(0, low=0, high=1).values.round(2))
        1.0
        """
        effort = read_effort(posterior, draws, samples, None, self.predictor.draws)
        return find_effect(self._problem.population, feature, low, high, X, posterior, effort)

    def counterfactual(
        self,
        X: TableLike,
        changes: Mapping[Hashable, Any],
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        progress: bool | None = None,
    ) -> Counterfactual:
        """What each row's prediction and features would have been, had some features been set.

        Each row keeps its own noise, and whatever the changes cannot reach keeps its value. Where
        a row does not fix its noise, as with a category, the prediction is the mean given the row.
        It needs the kind "causal" or "do", and the default family, a Gaussian one or a `Program`.

        Parameters
        ----------
        X
            The factual rows.
        changes
            Maps each column to set to its new value, or to one value for each row. A Series is
            matched to the rows by label.
        posterior, draws, samples, progress
            As for a call. `samples` counts for each draw.

        Examples
        --------
        >>> import probshap as ps
        >>> features = ps.Gaussian([0, 0], [[1, 0.5], [0.5, 1]])
        >>> explainer = ps.Explainer(lambda X: 2 * X[:, 1], features, ps.ChainGraph([[0], [1]]))
        >>> result = explainer.counterfactual([[1.0, 3.0]], {0: 0.0})
        >>> result.table.to_numpy(), result.values
        (array([[0. , 2.5]]), array([5.]))
        """
        effort = read_effort(posterior, draws, samples, None, self.predictor.draws)
        return find_counterfactual(
            self._problem.population, X, changes, posterior, effort, progress
        )

    @cached_property
    def program(self) -> InterventionSampler:
        """The chain graph as an ordinary numpyro model."""
        from probshap.families.mechanisms import Mechanisms

        if len(self._problem.cases) > 1 and self.kind == "causal":
            raise ValueError("`graph` mixes several graphs, so there is no one program for it.")
        # Mechanisms copy their arrays whenever they are traced.
        features = self.features
        if not isinstance(features, Mechanisms):
            features = with_own_arrays(features)
        return make_sampler(features, self.kind, self.graph, self.players)

    def __repr__(self) -> str:
        order = "asymmetric " if self.asymmetric else ""
        return (
            f"<Explainer of {order}{self.kind} values for {len(self.players)} features; "
            f"predictor: {self.predictor.name}; feature distribution: {self.features.name}>"
        )


def _probe(features: FeatureModel) -> np.ndarray:
    """Typical rows to try the predictor on."""
    if (training := features.training) is None:
        return features.typical_rows(_PROBE_ROWS)
    return training.matrix[:: ceil_div(len(training), _PROBE_ROWS)]
