"""The values found so far for a request. Later rounds add samples, entries and draws to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probshap.engine.estimate import Arrays, named
from probshap.engine.games import Request, Values
from probshap.engine.games.base import worst


@dataclass(frozen=True)
class AccumulatedValues:
    """Values, with a key for each entry, the end of its samples, and the number of draws."""

    keys: np.ndarray
    stop: np.ndarray
    draws: int
    values: Values

    def to_arrays(self) -> Arrays:
        values = self.values
        layout = {"keys": self.keys, "stop": self.stop, "draws": np.array(self.draws)}
        estimates = {"mean": values.mean, "noise": values.noise, "mass": values.mass}
        return layout | estimates | {f"note {name}": a for name, a in values.diagnostics.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "AccumulatedValues":
        values = Values(arrays["mean"], arrays["noise"], arrays["mass"], named(arrays, "note "))
        return cls(arrays["keys"], arrays["stop"], int(arrays["draws"]), values)


def extend(
    old: AccumulatedValues | None, request: Request, evaluate: Callable[[Request], Values]
) -> AccumulatedValues:
    """Meet `request`, evaluating only the entries, samples and draws that `old` lacks."""
    masks = np.packbits(np.hstack([request.present, request.shown]), axis=1)
    keys = np.hstack([masks, request.start.astype("<i8")[:, None].view(np.uint8)])
    draws = 1 if request.draws is None else len(request.draws)
    # Mediators' entries are chosen anew in each round.
    if old is None or request.mediators is not None:
        return AccumulatedValues(keys, request.stop, draws, evaluate(request))
    position = {key.tobytes(): i for i, key in enumerate(old.keys)}
    source = np.array([position.get(key.tobytes(), -1) for key in keys])
    start = np.where(source >= 0, old.stop[source], request.start)
    request = replace(request, stop=np.maximum(request.stop, start))

    values = old.values.zeros(len(keys))
    values.add(np.flatnonzero(source >= 0), old.values.take(source[source >= 0]))
    earlier, later = (request.for_draws(part) for part in (np.s_[: old.draws], np.s_[old.draws :]))
    more = np.flatnonzero(request.stop > start)
    if len(more):
        # A mean over the draws takes in new ones through its further samples.
        sampled = later if request.pooled and draws > old.draws else earlier
        values.add(more, evaluate(replace(sampled, start=start).take(more)))
    if draws > old.draws and not request.pooled:
        added = evaluate(later)
        values.mean = np.concatenate([values.mean, added.mean], axis=2)
        values.diagnostics = worst([values.diagnostics, added.diagnostics])
    return AccumulatedValues(keys, request.stop, draws, values)
