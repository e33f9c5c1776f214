"""Conditional values without samples: the prediction is regressed on the present columns."""

from dataclasses import dataclass

import jax

from probshap.common.checks import require_flag
from probshap.common.types import Model
from probshap.families.base import FeatureModel, Params, Query, Step, Stream, require_rows
from probshap.families.rows import TableRows
from probshap.tables import Training


@dataclass(frozen=True)
class RegressionFamily:
    """A coalition's value is a regression of the training predictions on its columns.

    It gives conditional values only, and no direct and indirect parts.

    Parameters
    ----------
    regressor
        An unfitted scikit-learn regressor. It receives standardised numbers, and indicators for
        categories and missing cells, and is refitted for each draw. The default is a kernel
        ridge regression that finds all draws in one fit, or for a surrogate, gradient boosting.
    surrogate
        Whether one regressor, trained on rows with random columns hidden, serves all coalitions.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> from sklearn.linear_model import LinearRegression
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)), RegressionFamily(LinearRegression()))
    <FeatureModel 'regression' over 3 columns, Bayesian bootstrap posterior>
    """

    regressor: Model = None
    surrogate: bool = False

    def __post_init__(self) -> None:
        require_flag("surrogate", self.surrogate)
        if self.regressor is not None and not _is_regressor(self.regressor):
            raise TypeError(
                "`regressor` must be a scikit-learn regressor, such as `LinearRegression()`, not "
                f"{self.regressor!r}."
            )

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        return Regressions(training, self)


def _is_regressor(candidate: object) -> bool:
    from sklearn.base import is_regressor

    estimator = hasattr(candidate, "__sklearn_tags__") and not isinstance(candidate, type)
    return estimator and is_regressor(candidate)


class Regressions(FeatureModel):
    """The training rows and settings of a `RegressionGame`. It samples only whole training rows."""

    name = "regression"
    inference = "Bayesian bootstrap"
    conditions = False
    training: Training

    def __init__(self, training: Training, family: RegressionFamily) -> None:
        self.schema, self.training, self.family = training.schema, training, family
        self._rows = TableRows(training)

    def plug_in(self) -> Params:
        return self._rows.plug_in()

    def draws(self, count: int, seed: int) -> Params:
        return self._rows.draws(count, seed)

    def uniforms(self, step: Step) -> int:
        return 1

    def draw(self, params: Params, query: Query, stream: Stream) -> jax.Array:
        if query.step.parents or not query.step.confounded:
            raise ValueError(
                "The 'regression' family cannot draw some columns given others, so it has no "
                "program. Use the default family."
            )
        return self._rows.draw(params, query, stream)
