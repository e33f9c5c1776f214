"""Predictors that are themselves uncertain."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from probshap.common.checks import listing
from probshap.common.posteriors import read_posterior
from probshap.predictors.base import Predictor
from probshap.tables import Schema


class PredictorDraws:
    """An uncertain predictor: several fitted models, or a function with posterior draws.

    Pass it to `Explainer` as the model. Each draw of the values then uses one draw of the
    predictor, so that intervals cover its uncertainty too.

    Parameters
    ----------
    models
        A list of models with the same outputs, such as refits on bootstrap samples. Or, with
        `posterior`, a function `fn(params, X)`, where `params` maps each parameter's name to
        one draw of it. Under `jax.jit`, it gets `X` as an array and stays compiled.
    posterior
        A dict of arrays with draws on the first axis, a numpyro `MCMC`, or an arviz tree.

    Examples
    --------
    >>> slopes = {"beta": [[1.0, 2.0], [1.1, 1.8], [0.9, 2.1]]}
    >>> PredictorDraws(lambda params, X: X @ params["beta"], slopes)
    PredictorDraws(3 draws of 'beta')
    """

    def __init__(self, models: Iterable[Any] | Callable[..., Any], posterior: Any = None) -> None:
        self.models: list[Any] = []
        self.function: Any = None
        self.posterior: dict[str, np.ndarray] | None = None
        if posterior is not None:
            if not callable(models):
                raise TypeError(
                    "With `posterior`, the first argument must be a function `fn(params, X)`, "
                    f"not {type(models).__name__}."
                )
            self.function, self.posterior = models, read_posterior(posterior)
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

    def __len__(self) -> int:
        return len(next(iter(self.posterior.values())) if self.posterior else self.models)

    def __repr__(self) -> str:
        what = f"draws of {listing(self.posterior)}" if self.posterior else "models"
        return f"PredictorDraws({len(self)} {what})"


class Members(Predictor):
    """One predictor for each draw."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        first = members[0]
        for k, member in enumerate(members):
            if (member.outputs, member.scale) != (first.outputs, first.scale):
                raise ValueError(
                    f"`models` must share their outputs, but the first gives the {first.scale} of "
                    f"{listing(first.outputs)}, and number {k} the {member.scale} of "
                    f"{listing(member.outputs)}."
                )
        self.members, self.draws = list(members), len(members)
        self.schema, self.outputs, self.scale = first.schema, first.outputs, first.scale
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
        return self if members == self.members else Members(members)
