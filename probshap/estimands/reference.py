"""The rows that a difference is explained from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from probshap.engine import Case
from probshap.engine.games.reference import ReferenceGame
from probshap.estimands import provenance
from probshap.estimands.explained_rows import predictor_for
from probshap.families import FeatureModel
from probshap.predictors import Predictor
from probshap.programs.structural.base import differs
from probshap.tables import Rows, Training

_MOST_COLUMNS_FOR_PATTERNS = 12


@dataclass(frozen=True, eq=False)
class Reference:
    """Reference rows, sorted by their predictions.

    Evenly spread uniform numbers then pick a stratified sample of them, and no result depends on
    the order in which the user keeps them.
    """

    rows: Rows

    @classmethod
    def read(cls, table: Any, features: FeatureModel, predictor: Predictor) -> "Reference":
        rows = features.schema.read(table, "reference")
        predictor = predictor_for(predictor, rows, features.unseen(rows.matrix))
        by_cells = np.lexsort(rows.matrix.T[::-1])
        predictions = predictor.predict(np.ascontiguousarray(rows.matrix[by_cells].T))
        order = by_cells[np.argsort(predictions[:, 0], kind="stable")]
        return cls(replace(rows, matrix=rows.matrix[order], frame=rows.frame.iloc[order]))

    @property
    def training(self) -> Training:
        """The rows as a background table."""
        return Training(self.rows.schema, self.rows.matrix, np.ones(len(self.rows.matrix)))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What a result and a checkpoint record of it."""
        matrix = self.rows.matrix
        count, digest = provenance.fingerprint(matrix[np.lexsort(matrix.T[::-1])])
        return {"reference_rows": count, "reference_hash": digest}

    def matters(self, matrix: np.ndarray, cases: Sequence[Case]) -> np.ndarray:
        """A mask of the cells of encoded rows that can differ from a sample's.

        Those are the cells that differ from some reference row's, and their descendants. The other
        players get exact zeros, but each pattern of them needs a separate plan and samples. In a
        wide table nearly every row has another pattern, so there all its cells count or none do.
        """
        first = self.rows.matrix[0]
        differing = differs(matrix, first) | differs(self.rows.matrix, first).any(axis=0)
        games = [case.game for case in cases if isinstance(case.game, ReferenceGame)]
        if games and matrix.shape[1] > _MOST_COLUMNS_FOR_PATTERNS:
            return differing.any(axis=1, keepdims=True).repeat(matrix.shape[1], axis=1)
        moved = (differing @ game.sampler.equations.ancestors.T for game in games)
        return np.any([differing, *moved], axis=0)
