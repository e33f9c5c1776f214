"""Conditional values as regressions of the training predictions on the present columns."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import cloudpickle
import numpy as np

from probshap.common.cache import LRUCache
from probshap.engine.games.base import Game, Request, Schedule, Values
from probshap.engine.games.regressors import BootstrapWeights, KernelRidge, Refits, boosting
from probshap.engine.games.runner import Runner
from probshap.families import FeatureModel
from probshap.families.embedding import Embedding
from probshap.families.regression import Regressions
from probshap.predictors import Predictor

# A surrogate sees each training row under several masks: about this many rows in all.
_SURROGATE_ROWS = 30_000


class RegressionGame(Game):
    """Predicts once on each training row. A draw reweights those rows, and nothing is sampled."""

    most_samples = 1

    def __init__(self, features: FeatureModel, kind: str, seed: int) -> None:
        if kind != "conditional":
            raise ValueError(
                f"The 'regression' family cannot give `kind={kind!r}`: a regression on observed "
                "rows estimates conditional means, and draws no features to intervene on. Use "
                "`kind='conditional'`, or the default family."
            )
        assert isinstance(features, Regressions)
        self.training, self.family, self.seed = features.training, features.family, seed
        self.embedding = Embedding(self.training)
        self.points = self.embedding(self.training.matrix)
        self._fits = LRUCache(_pickled_size)

    def default_samples(self, coalitions: int) -> int:
        return 1

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        return np.ones(len(absent), dtype=int), Schedule(0, 1, len(absent))

    def moving(self, membership: np.ndarray) -> np.ndarray:
        raise ValueError(
            "The 'regression' family cannot give `decompose=True`: a direct part needs samples of "
            "the absent features. Use the default family."
        )

    def predictions(self, request: Request, predictor: Predictor) -> int:
        """Those of the regressors."""
        return len(request) * request.draw_count

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        axes = (len(rows), len(predictor.outputs))
        mean = np.zeros((*axes, request.draw_count, len(request)))
        versions, draws = request.versions(predictor), request.feature_draws
        for version in np.unique(versions):
            of_version = np.flatnonzero(versions == version)
            bootstrap = BootstrapWeights(
                self.training.weights, None if draws is None else draws[of_version], self.seed
            )
            for some, which, table in self._tables(rows, request):
                targets = predictor.predict(table, int(version))
                key = hashlib.sha256(targets.tobytes()).digest(), bootstrap.key
                points = self.embedding(rows[some])
                for c in which:
                    given = request.present[c]
                    values = self._regress(key, targets, bootstrap, given, points)
                    if predictor.scale == "probability":
                        values = _as_probabilities(values, targets)
                    mean[..., c][np.ix_(some, range(axes[1]), of_version)] = values
                    runner.tick(len(some) * len(of_version))
        return Values(mean, np.zeros((*axes, 0, len(request))), np.ones(len(request)))

    def _tables(self, rows: np.ndarray, request: Request) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows and coalitions that share their targets, and the table to predict those on.

        An unseen value cannot be regressed on, so it is written into every training row.
        """
        masks, mask_of = np.unique(request.shown & ~request.present, axis=0, return_inverse=True)
        for i, mask in enumerate(masks):
            cells = np.nan_to_num(np.where(mask, rows, 0), nan=np.inf)
            _, first, group = np.unique(cells, axis=0, return_index=True, return_inverse=True)
            for k, row in enumerate(rows[first]):
                table = np.ascontiguousarray(np.where(mask, row, self.training.matrix).T)
                yield np.flatnonzero(group == k), np.flatnonzero(mask_of == i), table

    def _regress(
        self,
        key: Any,
        targets: np.ndarray,
        bootstrap: BootstrapWeights,
        given: np.ndarray,
        at: np.ndarray,
    ) -> np.ndarray:
        """The targets' means given some columns, at embedded rows: (rows, outputs, draws)."""
        kept, regressor = given[self.embedding.owner], self.family.regressor
        if not kept.any():
            return (bootstrap.weights @ targets / len(targets)).T[None]
        if self.family.surrogate:
            surrogate = self._fits.get(key, partial(self._surrogate, targets, bootstrap))
            return surrogate(self._hide(at, np.broadcast_to(given, (len(at), len(given)))))
        fit: Any = KernelRidge if regressor is None else partial(Refits, regressor)
        model = self._fits.get(
            (key, kept.tobytes()), lambda: fit(self.points[:, kept], targets, bootstrap)
        )
        return model(at[:, kept])

    def _surrogate(self, targets: np.ndarray, bootstrap: BootstrapWeights) -> Refits:
        """Masks of every size are equally common, as they weigh equally in a Shapley value."""
        count, width = self.training.matrix.shape
        source = np.tile(np.arange(count), int(np.clip(_SURROGATE_ROWS // count, 2, 2**width)))
        rng = np.random.default_rng(self.seed)
        given = rng.random((len(source), width)) < rng.random((len(source), 1))
        regressor = boosting() if self.family.regressor is None else self.family.regressor
        return Refits(regressor, self._hide(self.points[source], given), targets, bootstrap, source)

    def _hide(self, points: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Zero for the absent columns, followed by the mask. Constant columns are left out."""
        owner = self.embedding.owner
        return np.hstack([points * given[:, owner], given[:, np.unique(owner)]])


def _pickled_size(model: Any) -> int:
    return len(cloudpickle.dumps(model))


def _as_probabilities(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Bring back the means that a regression has carried past all of its targets."""
    values = np.clip(values, targets.min(axis=0)[:, None], targets.max(axis=0)[:, None])
    all_classes = targets.shape[1] > 1 and np.allclose(targets.sum(axis=1), 1)
    return values / values.sum(axis=1, keepdims=True) if all_classes else values
