"""Everything that defines a set of Shapley values, and the way from rows to an `Explanation`."""

import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import warn_of
from probshap.engine import Case, Effort, Execution, Job, RowSet, solve
from probshap.engine.estimate import Link
from probshap.engine.uncertainty import pooled, predictor_share
from probshap.families import FeatureModel
from probshap.graphs import ChainGraph, Players
from probshap.predictors import Predictor
from probshap.programs import Program, causal_graph
from probshap.questions import provenance
from probshap.questions.rowsets import far_outside, predictor_for, row_set
from probshap.results import Explanation, build_explanation
from probshap.tables import Rows


@dataclass(frozen=True, eq=False)
class Question:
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

    def prepare(self, X: Any, decompose: bool = False) -> tuple[Rows, Job, RowSet]:
        """A user's table as it was read, the job, and the rows as the engine takes them."""
        table, membership = self.features.schema.read(X), self.players.membership
        unseen = self.features.unseen(table.matrix)
        predictor = predictor_for(self.predictor, table, unseen)
        context = np.zeros(membership.shape[1], dtype=bool)
        order = self.players.table_order
        job = Job(
            self.cases, predictor, membership, order, context, self.link, decompose, self.seed
        )
        return table, job, row_set(table, unseen, self.features, job, self.kind == "marginal")

    def spent(self, job: Job, effort: Effort) -> Effort:
        """How the engine meets `effort`."""
        return effort if self.covers else pooled(job, effort)

    def answer(
        self, X: Any, posterior: bool, effort: Effort, decompose: bool, execution: Execution
    ) -> Explanation:
        started = time.perf_counter()
        table, job, rows = self.prepare(X, decompose)
        if execution.checkpoint is not None:
            execution = replace(execution, identity=self._identity(job.predictor))
        outcome = solve(job, rows, spent := self.spent(job, effort), execution)
        extras: dict[str, Any] = {}
        if not posterior:
            outcome.draws = None
        elif not self.covers:
            shape = (*outcome.values.shape[:2], effort.draws or 1, job.quantities)
            outcome.draws = np.broadcast_to(outcome.values[:, :, None], shape)
        elif "predictor" in self.covers:
            alone = len(self.covers) == 1
            share = predictor_share(job, rows, effort, outcome, execution, alone)
            extras["predictor_share"] = share
        if self.kind == "causal" and self.features.training is not None:
            extras["find_extrapolation"] = partial(self._extrapolation, job, rows, spent)
        cautions = self.features.cautions(outcome.diagnostics)
        warn_of(cautions if outcome.diagnostics else [])  # Those of a fit came with the fit.
        if self.kind != "marginal":
            cautions = cautions + far_outside(table, self.features.training)
        settings = self._settings | {
            "covers": self.covers if posterior else [],
            "draws": None if outcome.draws is None else outcome.draws.shape[2],
            "cautions": cautions,
            "seconds": time.perf_counter() - started,
        }
        players, outputs = self.players.describe(), job.predictor.outputs
        return build_explanation(outcome, table.frame, players, outputs, settings, **extras)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        features, training = self.features, self.features.training
        graph = self.graph if self.kind == "causal" or self.asymmetric else None
        if self.asymmetric and graph is None and isinstance(features, Program):
            graph = causal_graph(features)
        source = self.probe if training is None else np.c_[training.matrix, training.weights]
        return {
            "kind": self.kind,
            "asymmetric": self.asymmetric,
            **provenance.describe(features, source, self.predictor, graph),
            "link": self.link_name,
            "seed": self.seed,
        }

    def _extrapolation(self, job: Job, rows: RowSet, effort: Effort) -> pd.Series:
        from probshap.questions.extrapolation import extrapolation

        assert self.features.training is not None
        shares = extrapolation(job, rows, effort, self.features.training)
        return pd.Series(shares, list(self.players.describe()), name="extrapolation")

    def _identity(self, predictor: Predictor) -> dict[str, np.ndarray]:
        """What a checkpoint must have been made with."""
        outputs = predictor.predict(np.ascontiguousarray(self.probe.T))
        players = list(self.players.describe().items())
        identity = provenance.identity(self._settings | {"players": players})
        identity["predictions on the training data"] = outputs
        if self.link is not None:
            identity["links"] = np.asarray(self.link(outputs.mean(axis=0)), dtype=float)
        return identity
