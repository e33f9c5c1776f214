"""Convergence diagnostics of the monitored chains, computed with arviz."""

from typing import NamedTuple

import numpy as np

from probshap.common.convergence import LARGEST_R_HAT, r_hat_limit
from probshap.programs.conditionals.chains import MONITORED

_CHECKS = 10_000  # Rows times coalitions times coordinates, in a large call.
# After a short warm-up a few steps diverge by chance, and resampling reaches what they miss.
_MOST_DIVERGENCES = 0.05
_MOST_FOR_ESS = 4  # The effective size is slow to compute, so it uses only this many targets.


class _Figures(NamedTuple):
    """`unconverged` is one if R-hat or the divergences pass their limits, and else zero."""

    r_hat: float = 1.0
    samples_per_ess: float = 1.0
    divergences: float = 0.0
    unconverged: float = 0.0


def review(notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The figures for each row and block. Blocks of one coalition are judged together."""
    rows, blocks = next(iter(notes.values())).shape[:2]
    worst = np.tile(_Figures(), (rows, blocks, 1))
    for number in {name.split()[1] for name in notes}:
        trace = notes[f"trace {number}"]
        # Each sample of a block repeats these.
        masks, keys, targets, divergences = (
            notes[f"{name} {number}"][:, :, :, :, 0]
            for name in ("mask", "key", "target", "divergences")
        )
        coalitions = _labels(masks[0, :, 0, 0])
        for row, coalition in np.ndindex(rows, coalitions.max() + 1):
            place = row, coalitions == coalition
            arrays = (
                array[place].reshape(-1, *array.shape[4:]) for array in (trace, keys, targets)
            )
            worst[place] = np.maximum(
                worst[place], _judge(float(divergences[place].mean()), *arrays)
            )
    return dict(zip(_Figures._fields, np.moveaxis(worst, -1, 0), strict=True))


def _judge(
    divergences: float, trace: np.ndarray, keys: np.ndarray, targets: np.ndarray
) -> _Figures:
    """The figures of the coordinate that mixes worst. `trace` is (blocks, samples, coordinates).

    Chains can be compared only if they share a target: the same evidence and posterior draw. Each
    target gets arviz's split R-hat, and their root mean square has the power of all the chains.
    """
    from arviz_stats.base import array_stats

    if not np.isfinite(trace).all():
        return _Figures(LARGEST_R_HAT, trace.shape[1], divergences, 1.0)
    length = trace.shape[1] // MONITORED // 2 * 2
    chains = trace[:, : MONITORED * length].reshape(len(trace), length, MONITORED, -1)
    groups = _by_target(chains.transpose(0, 3, 2, 1), _labels(keys), _labels(targets))
    slowest = np.sum([_share_between(group) for group in groups], axis=0).argmax()
    groups = [group[slowest] for group in groups if np.ptp(group[slowest]) > 0]
    if not groups:
        return _Figures(divergences=divergences)

    with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moves.
        each = np.minimum([array_stats.rhat(g, method="split") for g in groups], LARGEST_R_HAT)
        few = groups[:_MOST_FOR_ESS]
        ess = sum(float(array_stats.ess(group, method="mean")) for group in few)
    degrees_of_freedom = np.array([2 * len(group) - 1 for group in groups])
    r_hat = float(np.sqrt(np.average(np.square(each), weights=degrees_of_freedom)))
    # Posterior draws may share their keys, and such chains do not vary independently.
    independent = min(degrees_of_freedom.sum(), len(np.unique(keys, axis=0)) * 2 * MONITORED - 1)
    failed = (
        r_hat > r_hat_limit(independent, length / 2, _CHECKS) or divergences > _MOST_DIVERGENCES
    )
    return _Figures(r_hat, sum(group.size for group in few) / ess, divergences, float(failed))


def _labels(array: np.ndarray) -> np.ndarray:
    return np.unique(array, axis=0, return_inverse=True)[1]


def _by_target(chains: np.ndarray, keys: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
    """(coordinates, chains, states) for each target. A repeated block counts once."""
    _, distinct = np.unique(np.c_[targets, keys], axis=0, return_index=True)
    starts = np.flatnonzero(np.diff(targets[distinct])) + 1
    return [np.concatenate(chains[blocks], axis=1) for blocks in np.split(distinct, starts)]


def _share_between(chains: np.ndarray) -> np.ndarray:
    """The share of each coordinate's variance that lies between half chains."""
    halves = chains.reshape(len(chains), 2 * chains.shape[1], -1)
    total = halves.var(axis=(1, 2))
    return halves.mean(axis=2).var(axis=1) / np.where(np.ptp(halves, axis=(1, 2)) > 0, total, 1)


def cautions(diagnostics: dict[str, np.ndarray]) -> list[str]:
    """A sentence if any row's chains have not converged."""
    rows = diagnostics.get("unconverged", np.zeros(1)) > 0
    if not rows.any():
        return []
    worst = _Figures(*(diagnostics[name][rows].max() for name in _Figures._fields))
    return [
        f"The chains that condition the program are unreliable for {rows.sum()} of {len(rows)} "
        f"rows: R-hat reaches {worst.r_hat:.2f}, one effective sample takes up to "
        f"{worst.samples_per_ess:.0f} states, and up to {worst.divergences:.0%} of a coalition's "
        "steps diverged. Those rows' values can be off by more than `mc_error`; see "
        "`result.diagnostics`. Sites with very little noise, or with hard limits that depend on "
        "other sites, are the usual cause. kind='do' needs no conditioning."
    ]
