"""Apply a plan's weights to the values of its entries, and to their noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probshap.engine.games import Values
from probshap.engine.games.base import Diagnostics, worst
from probshap.engine.pairing import Pairing
from probshap.engine.plan import Plan

type Link = Callable[[np.ndarray], np.ndarray]
type Arrays = dict[str, np.ndarray]

_STEP = 1e-4


@dataclass(frozen=True)
class Estimate:
    """Draws of every quantity for some rows, and their errors.

    Attributes
    ----------
    draws
        (rows, outputs, draws, quantities). A plug-in estimate is one draw.
    noise
        The Monte Carlo sd within one raw draw: (rows, outputs, quantities).
    variances
        The parts of the squared error of the draws' mean, by what more of would lower them.
    predictions, coalition_values
        Means over the draws: (rows, outputs) and (rows, outputs, coalitions).
    msev
        For each row, the mean squared gap between the prediction and the coalition values.
    """

    draws: np.ndarray
    noise: np.ndarray
    variances: Arrays
    predictions: np.ndarray
    coalition_values: np.ndarray
    msev: np.ndarray
    diagnostics: Diagnostics

    def to_arrays(self) -> Arrays:
        """As a checkpoint holds it."""
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        arrays |= {f"variance {name}": a for name, a in self.variances.items()}
        return arrays | {f"note {name}": a for name, a in self.diagnostics.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Estimate":
        draws, predictions = arrays["draws"], arrays["predictions"]
        values = arrays.get("coalition_values", np.zeros((*predictions.shape, 0)))
        variances, notes = named(arrays, "variance "), named(arrays, "note ")
        return cls(draws, arrays["noise"], variances, predictions, values, arrays["msev"], notes)


def named(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}


def weigh(
    plan: Plan, values: Sequence[Values], predictions: np.ndarray, link: Link | None
) -> Estimate:
    """`values` has an item for each of the plan's sums. `predictions` is (rows, outputs, draws)."""
    count = 1 + len(plan.departures)
    first = _weigh(plan, values[:count], predictions, link)
    if plan.further is None:
        return first
    second = weigh(plan.further, values[count:], predictions, link)
    return replace(
        first,
        draws=np.concatenate([first.draws, second.draws], axis=-1),
        noise=np.concatenate([first.noise, second.noise], axis=-1),
        variances={
            name: np.concatenate([variance, second.variances[name]], axis=-1)
            for name, variance in first.variances.items()
        },
        diagnostics=worst([first.diagnostics, second.diagnostics]),
    )


def _weigh(
    plan: Plan, values: Sequence[Values], predictions: np.ndarray, link: Link | None
) -> Estimate:
    centre = plan.centre
    full = _apply_link(link if centre.on_prediction.any() else None, predictions)[..., None]
    mean, noise = _linked(link, values[0])
    moves = [part.mean for part in values[1:]]
    if moves:
        pairing = Pairing.of(*(half.requests[0].groups for half in plan.departures))  # type: ignore[arg-type]
    if moves and link is not None:
        moves, shift = _linked_moves(link, values[0].mean, pairing.align(*moves))
        mean = mean + shift
    average = full.mean(axis=2, keepdims=True)
    draws = centre.apply(mean) + (average if moves else full) * centre.on_prediction
    within = np.zeros_like(draws[:, :, 0])
    if moves:
        halves = zip(plan.departures, moves, strict=True)
        departures, within = pairing.combine(
            *(half.apply(move) + full * half.on_prediction for half, move in halves)
        )
        draws = draws + departures

    entries = np.concatenate([mean.mean(axis=2), average[:, :, 0]], axis=-1)
    sampling = from_samples = np.zeros_like(within)
    if noise.size and plan.game.reweights:
        from_samples = np.square(centre.apply(noise)).sum(axis=2)
    elif noise.size:
        from_samples = centre.variance(noise)
    if centre.sampling is not None:
        # Noise in the values also shows in the residuals, and has been counted already.
        counted = centre.sampling(np.pad(noise, [(0, 0)] * 3 + [(0, 1)])).sum(axis=2)
        sampling = np.maximum(centre.sampling(entries) - counted, 0)
    if (count := len(plan.coalitions)) != entries.shape[-1]:
        entries = entries[..., [*range(count - 1), -1][:count]]
    return Estimate(
        draws,
        within if plan.draws is not None or plan.game.reweights else np.sqrt(from_samples),
        {"samples": from_samples, "coalitions": sampling},
        average[:, :, 0, 0],
        entries,
        msev_of(entries),
        worst(part.diagnostics for part in values),
    )


def mix(estimates: Sequence[Estimate], shares: Sequence[float], draws: Sequence) -> Estimate:
    """Join the cases' estimates. `draws` holds each one's draw numbers, or None for plug-ins."""
    if len(estimates) == 1:
        return estimates[0]

    def mean(arrays: list[np.ndarray]) -> np.ndarray:
        return np.average(arrays, axis=0, weights=shares)

    each = [estimate.draws for estimate in estimates]
    plug_in = draws[0] is None
    values = [estimate.coalition_values for estimate in estimates]
    common = mean(values) if len({v.shape for v in values}) == 1 else values[0][..., :0]
    noise = [estimate.noise for estimate in estimates]
    return Estimate(
        mean(each) if plug_in else np.dstack(each)[:, :, np.argsort(np.concatenate(draws))],
        mean(noise) if plug_in else np.sqrt(mean([np.square(sd) for sd in noise])),
        # The cases share their random numbers, so their errors are taken to add up.
        {
            name: np.square(mean([np.sqrt(estimate.variances[name]) for estimate in estimates]))
            for name in estimates[0].variances
        },
        mean([estimate.predictions for estimate in estimates]),
        common,
        msev_of(common),
        worst(estimate.diagnostics for estimate in estimates),
    )


def msev_of(values: np.ndarray) -> np.ndarray:
    gaps = np.square(values[..., 1:-1] - values[..., -1:])
    return gaps.mean(axis=(1, 2)) if gaps.size else np.full(len(gaps), np.nan)


def _try_link(link: Link, values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(link(values.ravel()), dtype=np.float64).reshape(values.shape)


def _apply_link(link: Link | None, values: np.ndarray) -> np.ndarray:
    if link is None:
        return values
    linked = _try_link(link, values)
    if (bad := ~np.isfinite(linked)).any():
        raise ValueError(
            f"`link` gives {linked[bad][0]} for a mean prediction of {values[bad][0]:g}. Explain "
            "without a link, or keep the predictions inside its domain (for a logit, strictly "
            "between 0 and 1)."
        )
    return linked


def _along_tangent(link: Link, at: np.ndarray, moves: np.ndarray) -> np.ndarray:
    return (_apply_link(link, at + _STEP * moves) - _apply_link(link, at)) / _STEP


def _linked(link: Link | None, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the noise of `values` on the link's scale."""
    if link is None:
        return values.mean, values.noise
    at = values.mean.mean(axis=2, keepdims=True)
    return _apply_link(link, values.mean), _along_tangent(link, at, values.noise)


def _linked_moves(
    link: Link, centre: np.ndarray, moves: Sequence[np.ndarray]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each half's departures on the link's scale, and how far its curvature moves their mean.

    A noisy departure can leave the link's domain, and then follows its tangent. Noise also bends
    the mean, so only the share of the bend that the two halves agree on counts.
    """
    linked = []
    for move in moves:
        exact = _try_link(link, centre + move) - _apply_link(link, centre)
        linked.append(np.where(np.isfinite(exact), exact, _along_tangent(link, centre, move)))
    agreed = (moves[0] * moves[1]).sum(axis=2, keepdims=True)
    whole = sum(np.square(move).sum(axis=2, keepdims=True) for move in moves) / 2
    share = np.clip(agreed / np.where(whole > 0, whole, 1), 0, 1)
    return linked, share * (linked[0] + linked[1]).mean(axis=2, keepdims=True) / 2
