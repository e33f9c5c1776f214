"""An explainer's checked arguments, and the steps from a table of rows to an `Explanation`."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.cache import LRUCache
from probshap.common.checks import warn_of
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
from probshap.engine.estimate import Link
from probshap.estimands import provenance
from probshap.estimands.cases import definite_graphs, make_cases
from probshap.estimands.exact_trees import exact_where_possible
from probshap.estimands.explained_rows import far_outside, predictor_for, row_set
from probshap.estimands.interactions import with_interactions
from probshap.estimands.mediation import with_mediators
from probshap.estimands.reference import Reference
from probshap.estimands.shapley import Shapley
from probshap.estimands.uncertainty import graph_share, pooled, predictor_share
from probshap.families import FeatureModel
from probshap.graphs import ChainGraph, Players
from probshap.predictors import Predictor
from probshap.programs import Program, causal_graph, steps_of
from probshap.results import Explanation, build_explanation
from probshap.tables import Rows

if TYPE_CHECKING:
    from probshap.estimands.extrapolation import Region

_KEPT_COUNTERFACTUALS = 4


@dataclass(frozen=True)
class Details:
    """What a call asks for beside the values. `mediators` maps names to positions of columns."""

    decompose: bool = False
    interactions: bool = False
    mediators: Mapping[Hashable, tuple[int, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Problem:
    """What an `Explainer` holds once its arguments are checked.

    Attributes
    ----------
    cases
        One for each definite graph that `graph` stands for.
    probe
        Typical encoded rows, to try the predictor on.
    reference
        The rows that differences are explained from, in place of the feature distribution.
    """

    features: FeatureModel
    kind: str
    graph: ChainGraph | None
    asymmetric: bool
    cases: tuple[Case, ...]
    players: Players
    predictor: Predictor
    probe: np.ndarray
    link: Link | None
    link_name: str | None
    seed: int
    reference: Reference | None = None

    @cached_property
    def population(self) -> "Problem":
        """The same problem without a reference."""
        if self.reference is None:
            return self
        arguments = self.features, self.kind, self.graph, self.players, self.asymmetric, self.seed
        return replace(self, cases=make_cases(*arguments), reference=None)

    @cached_property
    def counterfactual_cases(self) -> LRUCache:
        """A cache of recent counterfactuals' cases, by their changed columns."""
        return LRUCache(len, _KEPT_COUNTERFACTUALS * len(self.cases))

    @property
    def _has_fixed_background(self) -> bool:
        return self.reference is not None and self.kind == "marginal"

    @cached_property
    def covers(self) -> list[str]:
        """Which uncertainties a posterior holds."""
        covers = provenance.covers(self.features, self.predictor, len(self.cases))
        return [name for name in covers if not (name == "features" and self._has_fixed_background)]

    def prepare(
        self, X: Any, decompose: bool = False, growing: bool = False
    ) -> tuple[Rows, Job, RowSet]:
        """A user's table as it was read, the job, and the rows as the engine takes them.

        `growing` says that a tolerance may add rounds.
        """
        reference, membership = self.reference, self.players.membership
        table = (self.features.schema if reference is None else reference.rows.schema).read(X)
        unseen, others, matters = self.features.unseen(table.matrix), None, None
        if reference is not None:
            others = reference.rows.matrix
            matters = reference.matters(table.matrix, self.cases)
        predictor = predictor_for(self.predictor, table, unseen, others)
        context = np.zeros(membership.shape[1], dtype=bool)
        shapley = Shapley(membership, self.players.table_order, context, decompose, not growing)
        is_marginal = self.kind == "marginal"
        rows = row_set(table, unseen, self.features, predictor, membership, is_marginal, matters)
        return table, Job(shapley, self.cases, predictor, self.link, self.seed), rows

    def effective(self, job: Job, rows: RowSet, effort: Effort) -> Effort:
        """The effort that the engine is given."""
        if self._has_fixed_background:
            return replace(effort, draws=effort.draws if self.covers else None, frozen=True)
        return effort if self.covers else pooled(job, rows, effort)

    def extended(self, job: Job, effort: Effort, details: Details) -> Job:
        """The job with any interactions, and then any parts through mediators, as quantities."""
        if details.interactions:
            job = with_interactions(job)
        job = exact_where_possible(job, effort)
        if details.mediators:
            job = with_mediators(job, list(details.mediators.values()))
        return job

    def cost(self, X: Any, effort: Effort, details: Details) -> Cost:
        _, job, rows = self.prepare(X, details.decompose)
        effective = self.effective(job, rows, effort)
        return estimate_cost(self.extended(job, effective, details), rows, effective)

    def answer(
        self, X: Any, posterior: bool, effort: Effort, details: Details, execution: Execution
    ) -> Explanation:
        started = time.perf_counter()
        table, job, rows = self.prepare(X, details.decompose, execution.tolerance is not None)
        if execution.checkpoint is not None:
            execution = replace(execution, identity=self._identity(job.predictor, details))
        effective = self.effective(job, rows, effort)
        outcome = solve(self.extended(job, effective, details), rows, effective, execution)
        extras: dict[str, Any] = {}
        if posterior and "predictor" in self.covers:
            alone = len(self.covers) == 1
            share = predictor_share(job, rows, effective, outcome, execution, alone)
            extras["predictor_share"] = share
        if posterior and "graph" in self.covers:
            extras["graph_share"] = graph_share(job, outcome)
        if self.kind == "causal" and self.features.training is not None:
            extras["extrapolation"] = self._extrapolation(job, rows, effective)
        set_draws(outcome, posterior, self.covers, effort)
        far = []
        if self.kind != "marginal":
            tables = [table] if self.reference is None else [table, self.reference.rows]
            far = [caution for t in tables for caution in far_outside(t, self.features.training)]
        settings = self.settings(outcome, job.predictor, self.covers if posterior else [], far)
        settings["seconds"] = time.perf_counter() - started
        players, outputs = self.players.describe(), job.predictor.outputs
        extras |= {"decomposed": details.decompose, "interactions": details.interactions}
        extras["mediators"] = self._mediator_columns(details)
        return build_explanation(outcome, table.frame, players, outputs, settings, **extras)

    def settings(
        self, outcome: Outcome, predictor: Predictor, covers: list[str], cautions: list[str]
    ) -> dict[str, Any]:
        """What a result records. It warns of any trouble that the sampler reported."""
        from_features = self.features.cautions(outcome.diagnostics)
        warn_of(from_features if outcome.diagnostics else [])  # A fit gives its own warnings.
        return self._assumptions(predictor) | {
            "covers": covers,
            "draws": None if outcome.draws is None else outcome.draws.shape[2],
            "cautions": [*from_features, *predictor.cautions, *cautions],
            "convergence": {k: np.asarray(v).item() for k, v in self.features.convergence.items()},
        }

    def _mediator_columns(self, details: Details) -> dict[Hashable, list[Hashable]]:
        names = self.features.schema.names
        return {name: [names[j] for j in columns] for name, columns in details.mediators.items()}

    def _assumptions(self, predictor: Predictor) -> dict[str, Any]:
        features = self.features
        graph = self.graph if self.kind == "causal" or self.asymmetric else None
        if self.asymmetric and graph is None and isinstance(features, Program):
            graph = causal_graph(features)
        return {
            "kind": self.kind,
            "asymmetric": self.asymmetric,
            **provenance.describe(features, self._fingerprint, predictor, graph),
            **features.notes,
            "link": self.link_name,
            "seed": self.seed,
            **({} if self.reference is None else self.reference.settings),
            **({"inference": None} if self._has_fixed_background else {}),
        }

    @cached_property
    def _fingerprint(self) -> tuple[int, str]:
        if (training := self.features.training) is None:
            return provenance.fingerprint(self.probe)
        return provenance.fingerprint(np.c_[training.matrix, training.weights])

    def _extrapolation(self, job: Job, rows: RowSet, effort: Effort) -> pd.Series:
        from probshap.estimands.extrapolation import extrapolation

        assert self.graph is not None
        graphs = (graph for _, graph in definite_graphs(self.graph, self.kind))
        steps = [steps_of(self.kind, graph, self.players) for graph in graphs]
        shares = extrapolation(job, rows, effort, steps, self._region)
        return pd.Series(shares, list(self.players.describe()), name="extrapolation")

    @cached_property
    def _region(self) -> "Region":
        from probshap.estimands.extrapolation import Region

        assert self.features.training is not None
        return Region(self.features.training)

    def _identity(self, predictor: Predictor, details: Details) -> dict[str, np.ndarray]:
        """The settings and predictions that a checkpoint must match."""
        outputs = predictor.predict(np.ascontiguousarray(self.probe.T))
        settings = self._assumptions(predictor) | {"players": list(self.players.describe().items())}
        if details.interactions:
            settings["interactions"] = True
        if details.mediators:
            settings["mediators"] = list(self._mediator_columns(details).items())
        identity = provenance.identity(settings)
        identity["predictions on the training data"] = outputs
        if self.link is not None:
            identity["links"] = np.asarray(self.link(outputs.mean(axis=0)), dtype=float)
        return identity


def set_draws(outcome: Outcome, posterior: bool, covers: list[str], effort: Effort) -> None:
    """Drop the draws of a plug-in estimate. If nothing is uncertain, each draw is the estimate."""
    if not posterior:
        outcome.draws = None
    elif not covers:
        shape = (*outcome.values.shape[:2], effort.draws or 1, outcome.values.shape[2])
        outcome.draws = np.broadcast_to(outcome.values[:, :, None], shape)
