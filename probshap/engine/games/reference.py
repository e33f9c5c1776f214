"""Games whose empty coalition is a set of reference rows."""

from weakref import WeakKeyDictionary

import numpy as np

from probshap.engine.games.background_table import BackgroundGame
from probshap.engine.games.base import Request, Values, labels
from probshap.engine.games.runner import Runner
from probshap.engine.games.sampled import SampledGame
from probshap.predictors import Predictor
from probshap.programs.structural import ReferenceProgram


class ReferenceTableGame(BackgroundGame):
    """Marginal values against reference rows, all of which are used by default."""

    def default_samples(self, coalitions: int) -> int:
        return int(self.most_samples)


class ReferenceGame(SampledGame):
    """Samples are counterfactuals of the reference rows, whose mean prediction is known exactly."""

    sampler: ReferenceProgram

    def __init__(self, sampler: ReferenceProgram, seed: int) -> None:
        super().__init__(sampler, seed)
        if len(sampler.reference) == 1:  # No samples are spent on picking among rows.
            self.effort_divisor = 2
        self._means: WeakKeyDictionary[Predictor, dict[int, np.ndarray]] = WeakKeyDictionary()

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        """Samples of the empty coalition are shifted together, so that their mean is the exact one.

        Replacing each would lose the noise that it shares with the next coalition of its order.
        """
        values = super().evaluate(predictor, rows, request, runner)
        empty = np.flatnonzero(~request.shown.any(axis=1))
        if request.draw_count > 1 or not (request.is_shared or len(empty) > 1):
            return values
        samples = np.c_[labels(request.streams[empty]), request.start[empty]]
        distinct = empty[np.unique(samples, axis=0, return_index=True)[1]]
        exact = np.mean([self._mean(predictor, v) for v in request.versions(predictor)], axis=0)
        for array, target in ((values.mean, exact[:, None, None]), (values.noise, 0)):
            array[..., empty] += target - array[..., distinct].mean(axis=-1, keepdims=True)
        return values

    def _mean(self, predictor: Predictor, version: int) -> np.ndarray:
        means = self._means.setdefault(predictor, {})
        if version not in means:
            columns = np.ascontiguousarray(self.sampler.reference.T)
            means[version] = predictor.predict(columns, int(version)).mean(axis=0)
        return means[version]
