"""Everything that defines a set of Shapley values, and the way from rows to an `Explanation`."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.common.checks import warn_of
from probshap.engine import Case, Cost, Effort, Execution, Job, RowSet, estimate_cost, solve
from probshap.engine.estimate import Link
from probshap.estimands import provenance
from probshap.estimands.cases import definite_graphs
from probshap.estimands.exact_trees import exact_where_possible
from probshap.estimands.interactions import with_interactions
from probshap.estimands.mediation import with_mediators
from probshap.estimands.rowsets import far_outside, predictor_for, row_set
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

    @cached_property
    def covers(self) -> list[str]:
        """Which uncertainties a posterior holds."""
        return provenance.covers(self.features, self.predictor, len(self.cases))

    def prepare(
        self, X: Any, decompose: bool = False, growing: bool = False
    ) -> tuple[Rows, Job, RowSet]:
        """A user's table as it was read, the job, and the rows as the engine takes them.

        `growing` says that a tolerance may add rounds.
        """
        table, membership = self.features.schema.read(X), self.players.membership
        unseen = self.features.unseen(table.matrix)
        predictor = predictor_for(self.predictor, table, unseen)
        context = np.zeros(membership.shape[1], dtype=bool)
        shapley = Shapley(membership, self.players.table_order, context, decompose, not growing)
        rows = row_set(table, unseen, self.features, predictor, membership, self.kind == "marginal")
        return table, Job(shapley, self.cases, predictor, self.link, self.seed), rows

    def effective(self, job: Job, rows: RowSet, effort: Effort) -> Effort:
        """The effort that the engine is given."""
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
        if not posterior:
            outcome.draws = None
        elif not self.covers:
            shape = (*outcome.values.shape[:2], effort.draws or 1, outcome.values.shape[2])
            outcome.draws = np.broadcast_to(outcome.values[:, :, None], shape)
        elif "predictor" in self.covers:
            alone = len(self.covers) == 1
            share = predictor_share(job, rows, effort, outcome, execution, alone)
            extras["predictor_share"] = share
        if posterior and "graph" in self.covers:
            extras["graph_share"] = graph_share(job, outcome)
        if self.kind == "causal" and self.features.training is not None:
            extras["extrapolation"] = self._extrapolation(job, rows, effective)
        cautions = self.features.cautions(outcome.diagnostics)
        warn_of(cautions if outcome.diagnostics else [])  # Those of a fit came with the fit.
        cautions = [*cautions, *job.predictor.cautions]
        if self.kind != "marginal":
            cautions = cautions + far_outside(table, self.features.training)
        settings = self._settings(job.predictor) | {
            "covers": self.covers if posterior else [],
            "draws": None if outcome.draws is None else outcome.draws.shape[2],
            "cautions": cautions,
            "convergence": {k: np.asarray(v).item() for k, v in self.features.convergence.items()},
            "seconds": time.perf_counter() - started,
        }
        players, outputs = self.players.describe(), job.predictor.outputs
        extras |= {"decomposed": details.decompose, "interactions": details.interactions}
        extras["mediators"] = self._mediator_columns(details)
        return build_explanation(outcome, table.frame, players, outputs, settings, **extras)

    def _mediator_columns(self, details: Details) -> dict[Hashable, list[Hashable]]:
        names = self.features.schema.names
        return {name: [names[j] for j in own] for name, own in details.mediators.items()}

    def _settings(self, predictor: Predictor) -> dict[str, Any]:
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
        """What a checkpoint must have been made with."""
        outputs = predictor.predict(np.ascontiguousarray(self.probe.T))
        settings = self._settings(predictor) | {"players": list(self.players.describe().items())}
        if details.interactions:
            settings["interactions"] = True
        if details.mediators:
            settings["mediators"] = list(self._mediator_columns(details).items())
        identity = provenance.identity(settings)
        identity["predictions on the training data"] = outputs
        if self.link is not None:
            identity["links"] = np.asarray(self.link(outputs.mean(axis=0)), dtype=float)
        return identity
