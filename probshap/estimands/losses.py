"""Read a user's outcomes and loss function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probshap.common.checks import listing, require_choice, shown
from probshap.predictors import Predictor
from probshap.results.sampling import RowSample, per_row

LOSSES = ("squared_error", "log_loss")
_MIN_PROBABILITY = 1e-12
_INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log_odds": special.expit,
    "log": np.exp,
}


@dataclass(frozen=True)
class Loss:
    """`function` maps outcomes and predictions, both with rows first, to a loss for each row.

    Attributes
    ----------
    quadratic
        Whether two replicates remove the bias from noise exactly, however few samples they have.
    """

    name: str
    function: Callable[[np.ndarray, np.ndarray], Any]
    outcomes: np.ndarray
    quadratic: bool = False

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For the rows at these positions: (rows, outputs, ...) -> (rows, ...)."""
        flat = np.moveaxis(values, 1, -1).reshape(-1, values.shape[1])
        outcomes = self.outcomes[rows].repeat(len(flat) // len(rows), axis=0)
        found = np.asarray(
            self.function(outcomes, flat if flat.shape[1] > 1 else flat[:, 0]), float
        )
        if found.shape != (len(flat),):
            raise ValueError(
                f"`loss` must return one number for each row, but for {len(flat):,} rows it gave "
                f"the shape {found.shape}. Write it as `lambda y, prediction: abs(y - prediction)`."
            )
        finite = np.isfinite(found)
        if not finite.all():
            at = finite.argmin()
            raise ValueError(
                f"`loss` gives {found[at]} for the outcome {shown(outcomes[at])} and the "
                f"prediction {shown(flat[at].squeeze().tolist())}; it must be finite."
            )
        return found.reshape(len(rows), *values.shape[2:])


def read_loss(
    loss: str | Callable[[np.ndarray, np.ndarray], Any] | None,
    y: Any,
    sample: RowSample,
    predictor: Predictor,
) -> Loss:
    """A named loss scores the model's output, whichever scale the values are averaged on."""
    outcomes = _outcomes(y, sample)
    if callable(loss):
        name = getattr(loss, "__name__", "loss").replace("<lambda>", "loss")
        return Loss(name, loss, outcomes if outcomes.shape[1] > 1 else outcomes[:, 0])
    if loss is None:
        is_probability = predictor.classes or predictor.scale in ("probability", "log_odds")
        loss = "log_loss" if is_probability else "squared_error"
    require_choice("loss", loss, LOSSES)
    if predictor.classes:
        targets = _indicators(outcomes, predictor)
    else:
        targets = _numbers(outcomes, len(predictor.outputs), binary=loss == "log_loss")
    inverse = _INVERSES.get(predictor.scale)
    exclusive = bool(predictor.classes) and len(predictor.outputs) > 1

    def function(y: np.ndarray, values: np.ndarray) -> np.ndarray:
        values = (inverse(values) if inverse else values).reshape(y.shape)
        if exclusive and inverse:  # Means of logs no longer add up to one.
            values = values / values.sum(axis=1, keepdims=True)
        if loss == "squared_error":
            return np.square(y - values).sum(axis=1)
        if exclusive:
            likelihood = (y * values).sum(axis=1, keepdims=True)
        else:
            likelihood = np.abs(1 - y - values)
        return -np.log(np.maximum(likelihood, _MIN_PROBABILITY)).sum(axis=1)

    return Loss(loss, function, targets, loss == "squared_error" and inverse is None)


def require_probabilities(predictions: np.ndarray, loss: Loss, predictor: Predictor) -> None:
    outside = (predictions < 0) | (predictions > 1)
    if loss.name == "log_loss" and predictor.scale == "prediction" and outside.any():
        raise ValueError(
            f"`loss='log_loss'` needs probabilities, but `model` predicts "
            f"{predictions[outside][0]:g}. If it gives log-odds, pass a function as `loss`."
        )


def _outcomes(y: Any, sample: RowSample) -> np.ndarray:
    """(rows, columns). Pandas objects are matched to the rows by label."""
    if isinstance(y, pd.DataFrame):
        columns = [column for _, column in y.items()]
    else:
        columns = list(np.asarray(y).T) if np.ndim(y) == 2 else [y]
    table = pd.concat([per_row(sample, column, "y") for column in columns], axis=1)
    missing = table.isna().any(axis=1).to_numpy()
    if missing.any():
        raise ValueError(
            f"`y` is missing for the rows {listing(table.index[missing], 3)}; leave them out."
        )
    return table.to_numpy()


def _indicators(outcomes: np.ndarray, predictor: Predictor) -> np.ndarray:
    """(rows, outputs): whether each row is of each explained class."""
    labels = outcomes[:, 0].tolist()
    unknown = [label for label in dict.fromkeys(labels) if label not in predictor.classes]
    if unknown or outcomes.shape[1] > 1:
        found = listing(unknown, 3) if outcomes.shape[1] == 1 else f"{outcomes.shape[1]} columns"
        raise ValueError(
            f"`y` holds {found}, but must have one of the model's classes for each row: "
            f"{listing(predictor.classes, 12)}."
        )
    return np.array([[label == output for output in predictor.outputs] for label in labels], float)


def _numbers(outcomes: np.ndarray, outputs: int, binary: bool) -> np.ndarray:
    if outcomes.shape[1] != outputs:
        raise ValueError(
            f"`y` must have a column for each of the model's explained outputs, which is "
            f"{outputs}, not {outcomes.shape[1]}."
        )
    try:
        numbers = outcomes.astype(float)
    except (TypeError, ValueError):
        raise TypeError(
            f"`y` must be numbers, not {listing(outcomes.ravel()[:3])}, since `model` names no "
            "classes."
        ) from None
    bad = ~np.isin(numbers, [0, 1]) if binary else ~np.isfinite(numbers)
    if bad.any():
        wanted = "0 or 1 for the log loss" if binary else "finite"
        raise ValueError(f"`y` must be {wanted}, but holds {numbers[bad][0]:g}.")
    return numbers
