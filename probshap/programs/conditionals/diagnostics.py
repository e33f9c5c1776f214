"""Judge the monitored chains, with arviz."""

import numpy as np

# Each figure is the worst of hundreds of checks on short chains, so it scatters far more than
# that of one long run. These limits lie beyond what chance gives to chains that mix.
LIMITS = {"r_hat": 1.5, "samples_per_ess": 20.0, "divergences": 0.05}
_WORDS = {
    "r_hat": "R-hat reaches {:.2f}",
    "samples_per_ess": "one effective sample takes up to {:.0f} steps",
    "divergences": "up to {:.0%} of a coalition's steps diverged",
}
_LARGEST = 99.0


def review(notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The figures of `LIMITS` for each row and block. Blocks of one coalition are pooled."""
    rows, blocks = next(iter(notes.values())).shape[:2]
    worst = np.zeros((rows, blocks, len(LIMITS))) + np.array([1, 1, 0])
    for number in {name.split()[1] for name in notes}:
        trace, divergences = notes[f"trace {number}"], notes[f"divergences {number}"]
        _, label = np.unique(notes[f"mask {number}"][0, :, 0, 0, 0], axis=0, return_inverse=True)
        for row, coalition in np.ndindex(rows, label.max() + 1):
            own = row, label == coalition
            figures = [*_mixing(trace[own]), divergences[own].mean()]
            worst[own] = np.maximum(worst[own], figures)
    return dict(zip(LIMITS, np.moveaxis(worst, -1, 0), strict=True))


def _mixing(trace: np.ndarray) -> tuple[float, float]:
    """R-hat and the steps per effective sample, of the coordinate that mixes worst.

    `trace` is (..., samples, coordinates), and each half of the samples is a chain.
    """
    from arviz_stats.base import array_stats

    pairs = trace.reshape(-1, 2, trace.shape[-2] // 2, trace.shape[-1])
    if not np.isfinite(pairs).all():
        return _LARGEST, _LARGEST
    varying = np.ptp(pairs, axis=(1, 2), keepdims=True) > 0
    if not varying.any():
        return 1.0, 1.0
    # Only the two chains of a pair share a target, so each pair is put on a scale of its own.
    pairs = (pairs - pairs.mean(axis=(1, 2), keepdims=True)) * varying
    within = np.sqrt(pairs.var(axis=2, keepdims=True).mean(axis=1, keepdims=True))
    if (varying & (within < pairs.std(axis=(1, 2), keepdims=True) / _LARGEST**2)).any():
        return _LARGEST, _LARGEST
    pairs /= np.where(varying, within, 1)
    pairs += (np.sqrt(2) - 1) * pairs.mean(axis=2, keepdims=True)  # Centring hid half the gap.
    chains = pairs.reshape(-1, *pairs.shape[2:])
    halves = chains.reshape(2 * len(chains), -1, chains.shape[-1])
    between = halves.mean(axis=1).var(axis=0) / (halves.var(axis=(0, 1)) + 1e-12)
    slowest = chains[:, :, between.argmax()]
    r_hat, ess = array_stats.rhat(slowest, method="split"), array_stats.ess(slowest, method="mean")
    return min(float(r_hat), _LARGEST), slowest.size / float(ess)


def cautions(diagnostics: dict[str, np.ndarray]) -> list[str]:
    """A sentence if any row's figures are past their limits."""
    failed = {n: diagnostics[n] > limit for n, limit in LIMITS.items() if n in diagnostics}
    found = [_WORDS[n].format(diagnostics[n].max()) for n, rows in failed.items() if rows.any()]
    if not found:
        return []
    rows = np.any(list(failed.values()), axis=0)
    return [
        f"The chains that condition the program are unreliable for {rows.sum()} of {len(rows)} "
        f"rows: {'; '.join(found)}. Those rows' values can be off by more than `mc_error`; see "
        "`result.diagnostics`. Sites with very little noise, or with hard limits that depend on "
        "other sites, are the usual cause. kind='do' needs no conditioning."
    ]
