"""The front door: a model, its data and a graph in, explanations out."""

import os
import time
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap import provenance
from probshap.cases import KINDS, check_kind, make_cases, make_source
from probshap.checks import ReliabilityWarning, require_choice, require_count
from probshap.effects import Effect, effect
from probshap.engine import (
    Case,
    Cost,
    Effort,
    Execution,
    Job,
    Outcome,
    RowSet,
    estimate_cost,
    solve,
)
from probshap.engine.uncertainty import pooled, predictor_share
from probshap.families import FeatureModel
from probshap.families.fitting import fit_training
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph, Players
from probshap.options import (
    check_graph,
    read_effort,
    read_link,
    read_tolerance,
    require_flag,
    require_graph,
)
from probshap.predictors import Predictor, wrap
from probshap.programs import Program, Source, causal_graph
from probshap.results import Explanation, build_explanation
from probshap.rowsets import row_set
from probshap.tables import Rows, Training

if TYPE_CHECKING:
    from probshap.results.sensitivity import Sensitivity

_PROBE_ROWS = 256


class Explainer:
    """Explains a model's predictions with Shapley values, and says how sure it is.

    Parameters
    ----------
    model
        A fitted estimator, Pipeline or booster, a `PredictorDraws`, or any function from a table
        to predictions. It receives tables like the training table. A function under `jax.jit`
        receives an array, and runs inside the compiled program.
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
    output
        The class or output to explain. By default the second of two classes, or else all.
    scale
        For a classifier, "probability" (the default) or "log_odds", applied before averaging.
    link
        "logit" or a function, applied to each coalition's value after averaging.
    seed
        Fixes the fit and all samples.

    Attributes
    ----------
    features
        The feature model, which other explainers can take as `data`.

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
        model: Any,
        data: Any,
        graph: ChainGraph | None = None,
        *,
        kind: str = "causal",
        asymmetric: bool = False,
        groups: Mapping[Any, Iterable[Hashable]] | None = None,
        output: Hashable | None = None,
        scale: str | None = None,
        link: str | Callable[[np.ndarray], np.ndarray] | None = None,
        seed: int = 0,
    ) -> None:
        require_choice("kind", kind, KINDS)
        require_graph(graph)
        self.kind, self.graph = kind, graph
        self.asymmetric = require_flag("asymmetric", asymmetric)
        self.seed = require_count("seed", seed, least=0)
        self._link, self._link_name = read_link(link)
        check_kind(kind, graph, self.asymmetric)

        fitted = isinstance(data, FeatureModel)
        if kind == "do" and not fitted:
            raise ValueError(
                "`kind='do'` intervenes in your own numpyro model, so `data` must be a "
                "`ps.Program`. For a table, use `kind='causal'` with a graph."
            )
        self.features = data if fitted else TableRows(Training.read(data, argument="data"))
        self.players = Players.of(self.features.schema, groups)
        # Whatever can be refused is refused before the fit.
        check_graph(graph, self.players, kind, self.asymmetric)
        self.predictor = wrap(model, self.features.schema, self._probe, output=output, scale=scale)
        if isinstance(rows := self.features, TableRows) and kind in ("conditional", "causal"):
            self.features = fit_training(rows.training, "auto", self.seed)
        self._cases = make_cases(
            self.features, kind, graph, self.players, self.asymmetric, self.seed
        )

    def __call__(
        self,
        X: Any,
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        tolerance: float | None = None,
        decompose: bool = False,
        executor: Any = None,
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
            The mean number of Monte Carlo samples per coalition and draw. For marginal values on
            a table, the number of its rows to use.
        max_coalitions
            The most coalitions to evaluate. By default up to 4,096 are enumerated, and beyond
            that they are sampled.
        tolerance
            Keep adding work until every `mc_error` is under this share of the range of its
            row's values.
        decompose
            Whether to split each value into its direct and indirect parts.
        executor
            A Dask `Client` or a `concurrent.futures` executor to share the rows out to.
        checkpoint
            A folder that keeps finished rows, so that the same call carries on from them.
        progress
            Whether to show a progress bar. By default it appears after two seconds.
        """
        started = time.perf_counter()
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        table, job, rows = self._prepare(X, decompose)
        identity = {} if checkpoint is None else self._identity(job.predictor)
        execution = Execution(read_tolerance(tolerance), executor, checkpoint, progress, identity)
        outcome = solve(job, rows, effort if self._covers else pooled(job, effort), execution)
        extras: dict[str, Any] = {}
        if not posterior:
            outcome.draws = None
        elif not self._covers:
            shape = (*outcome.values.shape[:2], effort.draws or 1, job.quantities)
            outcome.draws = np.broadcast_to(outcome.values[:, :, None], shape)
        elif "predictor" in self._covers:
            alone = len(self._covers) == 1
            extras["predictor_share"] = predictor_share(
                job, rows, effort, outcome, execution, alone
            )
        if self.kind == "causal" and self.features.training is not None:
            plug_in = Effort(coalitions=effort.coalitions)
            extras["find_extrapolation"] = partial(self._extrapolation, job, rows, plug_in)
        settings = self._settings | {
            "covers": self._covers if posterior else [],
            "draws": None if outcome.draws is None else outcome.draws.shape[2],
            "cautions": self._cautions(outcome),
            "seconds": time.perf_counter() - started,
        }
        players, outputs = self.players.describe(), job.predictor.outputs
        return build_explanation(outcome, table.frame, players, outputs, settings, **extras)

    def cost(
        self,
        X: Any,
        *,
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        decompose: bool = False,
    ) -> Cost:
        """The predictions, time and memory that a call with these arguments would take."""
        effort = read_effort(posterior, draws, samples, max_coalitions, self.predictor.draws)
        _, job, rows = self._prepare(X, decompose)
        return estimate_cost(job, rows, effort if self._covers else pooled(job, effort))

    def sensitivity(
        self,
        X: Any,
        *,
        orderings: Iterable[Any] | Mapping[str, Any] = (),
        posterior: bool = True,
        draws: int | None = None,
        samples: int | None = None,
        max_coalitions: int | None = None,
        progress: bool | None = None,
    ) -> "Sensitivity":
        """The values under other causal assumptions, on one fit and the same draws.

        The cases are this explainer's own, the five frameworks of Heskes et al. (2020), every
        pattern of `confounding`, and `orderings`: other `ChainGraph`s or plain orderings, as a
        list or by name. One without flags is tried under all its patterns. The other arguments
        are those of a call.
        """
        from probshap.results.sensitivity import Sensitivity
        from probshap.sensitivity import variants

        effort = {"draws": draws, "samples": samples, "max_coalitions": max_coalitions}
        return Sensitivity(
            {
                label: self._assuming(*variant)(X, posterior=posterior, progress=progress, **effort)  # type: ignore[arg-type]
                for label, variant in variants(self, orderings).items()
            }
        )

    def effect(
        self,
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

        Without `X` it is the average over the population. With `X`, each row gets the effect
        given its own values of the columns that `feature` cannot affect. The other arguments are
        those of a call.
        """
        return effect(
            self, feature, low, high, X, posterior=posterior, draws=draws, samples=samples
        )

    @cached_property
    def program(self) -> Source:
        """The chain graph as an ordinary numpyro model."""
        if len(self._cases) > 1 and self.kind == "causal":
            raise ValueError("`graph` mixes several graphs, so there is no one program for it.")
        return make_source(self.features, self.kind, self.graph, self.players)

    def __repr__(self) -> str:
        order = "asymmetric " if self.asymmetric else ""
        return (
            f"<Explainer of {order}{self.kind} values for {len(self.players)} features; "
            f"predictor: {self.predictor.name}; feature distribution: {self.features.name}>"
        )

    @cached_property
    def _probe(self) -> np.ndarray:
        """Typical rows to try the predictor on."""
        if (training := self.features.training) is None:
            return self.features.typical_rows(_PROBE_ROWS)
        return training.matrix[:: -(-len(training) // _PROBE_ROWS)]

    @cached_property
    def _covers(self) -> list[str]:
        return provenance.covers(self.features, self.predictor, len(self._cases))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        features, training = self.features, self.features.training
        graph = self.graph if self.kind == "causal" or self.asymmetric else None
        if self.asymmetric and graph is None and isinstance(features, Program):
            graph = causal_graph(features)
        source = self._probe if training is None else np.c_[training.matrix, training.weights]
        return {
            "kind": self.kind,
            "asymmetric": self.asymmetric,
            **provenance.describe(features, source, self.predictor, graph),
            "link": self._link_name,
            "seed": self.seed,
        }

    def _assuming(
        self,
        features: FeatureModel,
        kind: str,
        graph: ChainGraph | None,
        asymmetric: bool,
        cases: tuple[Case, ...],
    ) -> "Explainer":
        """This explainer under other assumptions."""
        other = copy(self)
        other.features, other.kind, other.graph = features, kind, graph
        other.asymmetric, other._cases = asymmetric, cases
        for derived in ("program", "_covers", "_settings"):
            vars(other).pop(derived, None)
        return other

    def _prepare(self, X: Any, decompose: bool) -> tuple[Rows, Job, RowSet]:
        rows = self.features.schema.read(X)
        predictor = self.predictor.for_rows(rows.matrix, rows.schema)
        membership = self.players.membership
        job = Job(
            self._cases,
            predictor,
            membership,
            self.players.table_order,
            np.zeros(membership.shape[1], dtype=bool),
            self._link,
            require_flag("decompose", decompose),
            self.seed,
        )
        marginal = self.kind == "marginal"
        return rows, job, row_set(rows, self.features, predictor, membership, marginal)

    def _cautions(self, outcome: Outcome) -> list[str]:
        """What the feature model has to say against its own fit or samples."""
        cautions = self.features.cautions(outcome.diagnostics)
        for caution in cautions if outcome.diagnostics else []:
            warnings.warn(caution, ReliabilityWarning, stacklevel=3)
        return cautions

    def _extrapolation(self, job: Job, rows: RowSet, effort: Effort) -> pd.Series:
        from probshap.extrapolation import extrapolation

        assert self.features.training is not None
        shares = extrapolation(job, rows, effort, self.features.training)
        return pd.Series(shares, list(self.players.describe()), name="extrapolation")

    def _identity(self, predictor: Predictor) -> dict[str, np.ndarray]:
        """What a checkpoint must have been made with."""
        outputs = predictor.predict(np.ascontiguousarray(self._probe.T))
        players = list(self.players.describe().items())
        identity = provenance.identity(self._settings | {"players": players})
        identity["predictions on the training data"] = outputs
        if self._link is not None:
            identity["links"] = np.asarray(self._link(outputs.mean(axis=0)), dtype=float)
        return identity
