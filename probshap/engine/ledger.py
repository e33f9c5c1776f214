"""The coalition values found so far, which more work extends and never replaces."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probshap.games import Request, Values


@dataclass(frozen=True)
class Ledger:
    """Values, with each entry's packed masks and its samples per replicate."""

    keys: np.ndarray
    counts: np.ndarray
    draws: int
    values: Values

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = self.values
        own = {"keys": self.keys, "counts": self.counts, "draws": np.array(self.draws)}
        held = {"mean": values.mean, "noise": values.noise, "mass": values.mass}
        return own | held | {f"note {name}": worst for name, worst in values.diagnostics.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Ledger":
        notes = {name[5:]: worst for name, worst in arrays.items() if name.startswith("note ")}
        values = Values(arrays["mean"], arrays["noise"], arrays["mass"], notes)
        return cls(arrays["keys"], arrays["counts"], int(arrays["draws"]), values)


def extend(
    old: Ledger | None,
    request: Request,
    evaluate: Callable[[Request], Values],
    common_noise: bool,
) -> Ledger:
    """Meet `request`, evaluating only the coalitions, samples and draws that `old` lacks."""
    keys = np.packbits(np.hstack([request.present, request.shown]), axis=1)
    if old is None:
        return Ledger(keys, request.stop, request.draw_count, evaluate(request))
    position = {key.tobytes(): i for i, key in enumerate(old.keys)}
    source = np.array([position.get(key.tobytes(), -1) for key in keys])
    start = np.where(source >= 0, old.counts[source], 0)
    request = replace(request, stop=np.maximum(request.stop, start))

    values = old.values.blank(len(old.values.mean), len(keys))
    values.add(np.flatnonzero(source >= 0), old.values.take(source[source >= 0]))
    earlier, later = (None, None) if request.draws is None else np.split(request.draws, [old.draws])
    if len(more := np.flatnonzero(request.stop > start)):
        values.add(more, evaluate(replace(request, start=start, draws=earlier).take(more)))
    if later is not None and len(later):
        added = evaluate(replace(request, draws=later))
        values.mean = np.concatenate([values.mean, added.mean], axis=2)
        if not common_noise:
            values.noise = np.concatenate([values.noise, added.noise], axis=2)
        values.note(slice(None), added.diagnostics)
    return Ledger(keys, request.stop, request.draw_count, values)
