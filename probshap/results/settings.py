"""What a result records about how it was computed."""

from collections.abc import Hashable
from typing import Any, NotRequired, TypedDict


class Settings(TypedDict):
    """A plain dict. Entries that are not listed here are kept, saved and loaded as well."""

    kind: str
    asymmetric: bool
    part: str
    """Either "total" or the name of a part, such as "direct" or "through"."""
    mediators: NotRequired[dict[Hashable, list[Hashable]]]
    """Each mediator's columns. The part through one mediator lists only that one."""
    reference_rows: NotRequired[int]
    """How many rows were passed as `reference`. Their mean prediction is then the base value."""
    reference_hash: NotRequired[str]
    graph: dict[str, Any] | None
    graph_text: str | None
    seed: int

    family: str
    inference: str | None
    training_rows: int | None
    training_hash: str
    clusters: NotRequired[str | None]
    """How the training rows were clustered, or None if they were taken as independent."""
    cluster_level: NotRequired[int]
    """The position of the index level that marked the clusters."""
    stated_mechanisms: NotRequired[list[str]]
    """The columns whose mechanism the user wrote."""
    convergence: NotRequired[dict[str, Any]]
    """Figures of an iterative fit, among them "converged"."""

    predictor: str
    predictor_path: NotRequired[str | None]
    """How the predictor was evaluated."""
    predictor_draws: NotRequired[str | None]
    """The versions of an uncertain predictor, such as "20 fitted models"."""
    scale: str
    label: NotRequired[str | None]
    """The name of the explained quantity, such as "hazard ratio"."""
    output_noun: NotRequired[str]
    link: str | None

    covers: list[str]
    """Which of "features", "predictor" and "graph" differ between the draws."""
    draws: int | None
    samples: int
    coalitions: int
    """How many were evaluated: none if the values of trees came in closed form."""
    coalitions_sampled: bool
    predictions: int
    tolerance: NotRequired[float]
    tolerance_met: NotRequired[bool]
    seconds: float
    cautions: list[str]

    # For sequences.
    by: NotRequired[str]
    lags: NotRequired[int | None]
    nouns: NotRequired[list[str]]
    step_players: NotRequired[list[tuple[Hashable, list[Hashable]]]]
