"""Which of a model's outputs are explained, and on which scale.

Arrays here have outputs on their *first* axis.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from probshap.common.checks import listing, require_choice, shown

SCALES = ("prediction", "probability", "log_odds", "log")


@dataclass(frozen=True)
class Outputs:
    """The explained outputs, as positions in a model's `labels`, which may be `classes`."""

    labels: tuple[Hashable, ...]
    picked: tuple[int, ...]
    scale: str
    classes: bool

    @classmethod
    def choose(
        cls, labels: tuple[Hashable, ...], classes: bool, output: Hashable | None, scale: str | None
    ) -> "Outputs":
        if scale is None:
            scale = "probability" if classes else "prediction"
        require_choice("scale", scale, SCALES[1:] if classes else SCALES)
        if output is None:
            picked = (1,) if classes and len(labels) == 2 else tuple(range(len(labels)))
        elif labels == (None,):
            raise ValueError(
                f"`output` is {shown(output)}, but `model` has one output; leave it out."
            )
        elif not isinstance(output, Hashable) or output not in labels:
            raise ValueError(
                f"`output` cannot be {shown(output)}. Name one of the model's "
                f"{'classes' if classes else 'outputs'}: {listing(labels, 12)}."
            )
        else:
            picked = (labels.index(output),)
        return cls(labels, picked, scale, classes)

    @property
    def needs_probabilities(self) -> bool:
        return self.classes or self.scale in ("probability", "log_odds")

    def name(self, quantity: str | None) -> str:
        """What the model's `quantity` is called on this scale."""
        if self.scale == "log_odds":
            return f"log-odds of {quantity}" if quantity else "log-odds"
        quantity = quantity or ("probability" if self.needs_probabilities else "prediction")
        return f"log {quantity}" if self.scale == "log" else quantity

    def keeps_margins(self, link: str) -> bool:
        """Whether the explained outputs are the margins themselves, so that means carry over."""
        if self.scale == "log":
            return link == "exponential"
        return link == "identity" and self.scale != "log_odds"

    def complete(self, values: np.ndarray) -> np.ndarray:
        """Add the first of two classes, where a model gives only the second's probability."""
        if self.classes and len(values) == 1 and len(self.labels) == 2:
            return np.concatenate([1 - values, values])
        return values

    def of_values(self, values: Any) -> Any:
        """The explained outputs, from all outputs as a NumPy or JAX array; not always finite."""
        chosen = values[np.array(self.picked)]
        if self.scale not in ("log_odds", "log"):
            return chosen
        xp = values.__array_namespace__()
        if self.scale == "log":
            with np.errstate(divide="ignore", invalid="ignore"):
                return xp.log(chosen)
        rest = 1 - chosen
        if self.classes:  # The other classes keep the precision that 1 - p loses near 1.
            others = xp.stack([xp.delete(values, k, axis=0).sum(axis=0) for k in self.picked])
            rest = xp.where(xp.abs(others - rest) < 1e-6, others, rest)
        with np.errstate(divide="ignore", invalid="ignore"):
            return xp.log(chosen) - xp.log(rest)

    def of_margins(self, margins: np.ndarray, link: str) -> np.ndarray:
        """The explained outputs, from the scores that `link` maps to the model's outputs."""
        if link == "sigmoid":
            if self.classes and len(margins) == 1:
                margins = margins if self.picked == (1,) else -margins
            else:
                margins = margins[list(self.picked)]
            if self.scale == "log":
                return -np.logaddexp(0, -margins)
            return margins if self.scale == "log_odds" else from_margins(margins, link)
        if self.scale == "log" and link in ("exponential", "softmax"):
            return margins[list(self.picked)] - (_log_sum(margins) if link == "softmax" else 0)
        if self.scale == "log_odds" and link == "softmax":
            return np.stack([margins[k] - _log_sum(np.delete(margins, k, 0)) for k in self.picked])
        return self.of_values(self.complete(from_margins(margins, link)))


def from_margins(margins: np.ndarray, link: str) -> np.ndarray:
    """A model's outputs. An unknown link is taken as the identity; callers verify the result."""
    with np.errstate(over="ignore"):
        if link in ("sigmoid", "multiclass_ova"):
            return 1 / (1 + np.exp(-margins))
        if link == "softmax":
            odds = np.exp(margins - margins.max(axis=0))
            return odds / odds.sum(axis=0)
        if link == "exponential":
            return np.exp(margins)
    if link == "signed_square":
        return margins * np.abs(margins)
    return np.logaddexp(0, margins) if link == "logarithm_one_plus_exp" else margins


def _log_sum(margins: np.ndarray) -> np.ndarray:
    top = margins.max(axis=0)
    return top + np.log(np.exp(margins - top).sum(axis=0))
