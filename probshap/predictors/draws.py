"""Predictors that are themselves uncertain."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from probshap.common.checks import listing, require_count, warn_of
from probshap.common.posteriors import judge_posterior, read_posterior
from probshap.common.types import Model, Posterior, TableLike
from probshap.predictors.base import Predictor
from probshap.predictors.calls import library_of
from probshap.tables import Schema


class PredictorDraws:
    """An uncertain predictor: several fitted models, or a model with posterior draws.

    Pass it to `Explainer` as the model. Each draw of the values then uses one draw of the
    predictor, so that intervals cover its uncertainty too.

    Parameters
    ----------
    models
        A list of models with the same outputs, such as refits on bootstrap samples. Or, with
        `posterior`, a numpyro model of the outcome, a bambi model, or a function `fn(params, X)`,
        where `params` maps each parameter's name to one draw of it. Under `jax.jit`, the function
        gets `X` as an array and stays compiled. A numpyro `MCMC` alone stands for both arguments.
    posterior
        A dict of arrays with draws on the first axis, a numpyro `MCMC`, or an arviz tree. Chains
        that have not converged give a caution.

    Examples
    --------
    >>> slopes = {"beta": [[1.0, 2.0], [1.1, 1.8], [0.9, 2.1]]}
    >>> PredictorDraws(lambda params, X: X @ params["beta"], slopes)
    PredictorDraws(3 draws of 'beta')
    """

    def __init__(self, models: Model, posterior: Posterior | None = None) -> None:
        self.models: list[Model] = []
        self.origin = "fitted models"
        self.function: Model = None
        self.posterior: dict[str, np.ndarray] | None = None
        self.cautions: tuple[str, ...] = ()
        if posterior is None and is_mcmc(models):
            models, posterior = getattr(models.sampler, "model", None), models
        # Only bambi needs the posterior as it came; an MCMC holds compiled code.
        self.source = posterior if library_of(models) == "bambi" else None
        if posterior is not None:
            if not callable(models) and self.source is None:
                raise TypeError(
                    "With `posterior`, the first argument must be a function `fn(params, X)`, a "
                    f"numpyro model or a bambi model, not {type(models).__name__}."
                )
            self.function, self.posterior = models, read_posterior(posterior)
            caution = judge_posterior(posterior, subject="the predictor's posterior").caution
            self.cautions = (caution,) if caution else ()
            warn_of(self.cautions)
            return
        if not isinstance(models, Iterable) or isinstance(models, str | dict):
            raise TypeError(
                f"`models` must be a list of fitted models, not {type(models).__name__}. For a "
                "function `fn(params, X)`, also pass `posterior`."
            )
        if hasattr(models, "predict"):
            raise TypeError(
                f"`models` must be a list of fitted models, not one {type(models).__name__}."
            )
        self.models = list(models)
        if not self.models:
            raise ValueError("`models` is empty; pass at least one fitted model.")

    @classmethod
    def bootstrap(
        cls,
        estimator: Model,
        X: TableLike,
        y: ArrayLike | None = None,
        n: int = 100,
        *,
        weights: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        seed: int = 0,
        n_jobs: int = -1,
        progress: bool | None = None,
    ) -> "PredictorDraws":
        """Refits of an estimator on `n` bootstrap samples of its training data.

        A sample that lacks a class, or a category that the refit then refuses, gets one such row
        added, so that all refits have the same outputs and take the same rows.

        Parameters
        ----------
        estimator
            An estimator or Pipeline with scikit-learn's interface, which is cloned. Or a function
            `fit(X, y)` that returns a fitted model; with `weights`, it gets them third.
        X, y
            What its `fit` takes.
        n
            The number of refits.
        weights
            A sampling weight for each row, passed to `fit` as `sample_weight`.
        clusters
            A label for each row. Whole clusters are then resampled.
        seed
            Fixes the samples, and each `random_state` that the estimator leaves open.
        n_jobs
            The number of processes. By default all cores, unless the fits take only seconds.
        progress
            Whether to show a progress bar. By default it appears after two seconds.

        Examples
        --------
        >>> from sklearn.linear_model import Ridge
        >>> PredictorDraws.bootstrap(Ridge(), [[0], [1], [2], [3]], [0.1, 0.9, 2.2, 2.8], n=20)
        PredictorDraws(20 models)
        """
        from probshap.predictors.bootstrap import Bootstrap

        n, seed = require_count("n", n, 2), require_count("seed", seed, 0)
        bootstrap = Bootstrap.read(estimator, X, y, weights, clusters)
        refits = cls(bootstrap.refits(n, seed, n_jobs, progress))
        units = "rows" if clusters is None else "clusters"
        refits.origin = f"refits on bootstrap samples of its training {units}"
        return refits

    def __len__(self) -> int:
        return len(next(iter(self.posterior.values())) if self.posterior else self.models)

    def __repr__(self) -> str:
        what = f"draws of {listing(self.posterior)}" if self.posterior else "models"
        return f"PredictorDraws({len(self)} {what})"


def is_mcmc(model: object) -> bool:
    return type(model).__module__.startswith("numpyro") and hasattr(model, "get_samples")


class Members(Predictor):
    """One predictor for each draw."""

    def __init__(self, members: Sequence[Predictor], origin: str = "fitted models") -> None:
        first = members[0]
        for k, member in enumerate(members):
            if (member.outputs, member.scale) != (first.outputs, first.scale):
                raise ValueError(
                    f"`models` must share their outputs, but the first gives the {first.scale} of "
                    f"{listing(first.outputs)}, and number {k} the {member.scale} of "
                    f"{listing(member.outputs)}."
                )
        self.members, self.draws, self.origin = list(members), len(members), origin
        self.describe_as(first)
        self.path = "; ".join(dict.fromkeys(member.path for member in members))
        self.label = " or ".join(dict.fromkeys(member.label for member in members))
        self.name = " or ".join(dict.fromkeys(member.name for member in members))
        self.threadsafe = all(member.threadsafe for member in members)
        self.batch = max(member.batch for member in members)
        masks = [member.used for member in members if member.used is not None]
        self.used = np.any(masks, axis=0) if len(masks) == len(members) else None

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        return self.members[draw].predict(samples)

    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        return self.members[draw].means(samples, size)

    def over_background(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        background: np.ndarray,
        average: bool,
        draw: int = 0,
    ) -> np.ndarray:
        return self.members[draw].over_background(rows, present, background, average)

    def background_batch(self, average: bool) -> int:
        return min(member.background_batch(average) for member in self.members)

    def for_rows(self, rows: np.ndarray, schema: Schema) -> Predictor:
        members = [member.for_rows(rows, schema) for member in self.members]
        return self if members == self.members else Members(members, self.origin)
