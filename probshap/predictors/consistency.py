"""Checks that a model is a function of one row, and that a shortcut gives its outputs."""

import warnings
from collections.abc import Callable

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.predictors.calls import Call, CallRequest

_CHECKED_ROWS = 256


def checked_rows(rows: np.ndarray) -> np.ndarray:
    """The explained rows on which a shortcut is compared with the model itself."""
    return rows[:: ceil_div(len(rows), _CHECKED_ROWS)]


def mixtures(probe: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Samples (columns, samples) whose cells come from different rows of the probe."""
    return np.take_along_axis(probe.T, rng.integers(len(probe), size=(probe.shape[1], count)), 1)


def differ(first: np.ndarray, second: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Where outputs differ by more than rounding, given `typical` ones.

    A library may add in another order for another batch, and often does so in float32. That
    rounding is relative to the terms of a sum, which can be larger than the sum.
    """
    with np.errstate(over="ignore"):
        single = np.array_equal(typical, typical.astype(np.float32))
    allowed = np.abs(typical).max() * (1e-5 if single else 1e-10) + 1e-4 * np.ptp(typical)
    return ~(np.abs(first - second) <= allowed)


def require_function_of_row(
    values: Callable[[np.ndarray], np.ndarray],
    samples: np.ndarray,
    show: Callable[[np.ndarray, int], str],
) -> None:
    """Refuse `values` (samples -> outputs by samples) unless a sample determines its outputs."""
    first = values(samples)

    def compare(chosen: np.ndarray, fault: str, fix: str) -> None:
        again = values(samples[:, chosen])
        wrong = np.argwhere(differ(first[:, chosen], again, first))
        if wrong.size:
            output, place = wrong[0]
            raise ValueError(
                f"The outputs of `model` {fault}: it gave {first[output, chosen[place]]:.6g} and "
                f"then {again[output, place]:.6g} for {show(samples, chosen[place])}. {fix}"
            )

    compare(
        np.arange(samples.shape[1]),
        "change between calls",
        "Switch off dropout and other noise, or pass its versions in `PredictorDraws`.",
    )
    # Batches whose means, extremes, order and categories all differ from the first one's.
    order = np.argsort(first[-1], kind="stable")
    incomplete = np.flatnonzero(np.isnan(samples).any(axis=0))[:2]
    for chosen in (order[: len(order) // 2 + 1][::-1], np.r_[order[-2:], incomplete]):
        compare(
            chosen,
            "depend on the other rows of the batch",
            "Scale, impute and code with what was learnt in training, and not with the batch.",
        )


def prefer(fast: Call, reference: Call, request: CallRequest) -> Call:
    """`fast`, unless it fails or differs on rows for which the `reference` call works."""
    if request.probe is None:
        return reference
    mixed = mixtures(request.probe, 64, np.random.default_rng(0))
    for samples in (np.hstack([request.probe.T, mixed]), request.probe.T):
        ours = _attempt(fast, request, samples)
        if ours is not None:
            truth = _attempt(reference, request, samples)
            if truth is None or (
                ours.shape == truth.shape and not differ(ours, truth, truth).any()
            ):
                return fast
            break
    return reference


def _attempt(call: Call, request: CallRequest, samples: np.ndarray) -> np.ndarray | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(call.run(request.schema, samples), dtype=np.float64)
    except Exception:  # Whichever call is chosen raises its own error when it is first used.
        return None
