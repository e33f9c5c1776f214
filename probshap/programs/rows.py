"""How the rows of a user's model relate to each other, found by running it on made-up values."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from probshap.common.checks import listing
from probshap.programs.law import unwrap
from probshap.programs.model import Call
from probshap.programs.recording import Recorder, Seen

_MOST_KEYS = 16


class RowTrials:
    """Runs `call` with all its rows, under one draw of the parameters."""

    def __init__(self, call: Call, seen: Mapping[str, Seen], params: Mapping[str, Any]) -> None:
        self.call, self.seen, self.rng = call, seen, np.random.default_rng(0)
        valued = [name for name, site in seen.items() if site.kind in ("sample", "deterministic")]
        self.inputs = {name: self._anything(name) for name in valued} | dict(params)
        self.axes = {name: axis for name, axis in call.axes.items() if axis is not None}
        self.run = jax.jit(self._run)

    def require_separate(self) -> None:
        """Change the sites of all rows but one, and see whether that row's distributions move."""
        row, changed = self.call.rows // 2, dict(self.inputs)
        for name, axis in self.axes.items():
            changed[name] = self._anything(name)
            changed[name].swapaxes(0, axis)[row] = self.inputs[name].swapaxes(0, axis)[row]

        def own(inputs: dict[str, Any]) -> dict[str, np.ndarray]:
            found = {name: np.asarray(a) for name, a in self.run(inputs)[0].items()}
            return found | {name: found[name].take(row, axis) for name, axis in self.axes.items()}

        old, new = own(self.inputs), own(changed)
        if mixed := [n for n in old if not np.allclose(old[n], new[n], 1e-9, 0, equal_nan=True)]:
            raise ValueError(
                f"In `model`, a row's {listing(mixed)} depends on other rows, as through "
                "`x - x.mean()`, so one row cannot be drawn alone. Compute such statistics from "
                "the training data, and pass them in `kwargs`."
            )

    def like_with_like(self) -> np.ndarray:
        """The rows, sorted by what their covariates do to the sites' parameters.

        Evenly spread uniform numbers then pick a stratified sample of groups. Parameters with few
        values sort first.
        """
        rows, alike = self.call.rows, dict(self.inputs)
        for name, axis in self.axes.items():
            alike[name] = self.inputs[name].take(np.zeros(rows, int), axis)
        leaves = (np.asarray(leaf) for leaf in self.run(alike)[1] if rows in leaf.shape)
        each = (np.moveaxis(leaf, leaf.shape.index(rows), -1).reshape(-1, rows) for leaf in leaves)
        keys = [key for own in each for key in own[:_MOST_KEYS]]
        keys.sort(key=lambda key: len(np.unique(key)))
        return np.lexsort([np.arange(rows), *keys[::-1]])

    def _anything(self, name: str) -> np.ndarray:
        """Values that most supports hold."""
        site = self.seen[name]
        u = self.rng.uniform(0.1, 0.9, site.shape)
        return (u if np.dtype(site.dtype).kind == "f" else u.round()).astype(site.dtype)

    def _run(self, inputs: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
        """Each site's log density, or else its natural value; and the parameters of all."""
        recorder = Recorder(self.call.axes, inputs)
        with handlers.block(), handlers.seed(rng_seed=0), handlers.trace() as trace, recorder:
            self.call.function(**self.call.kwargs)
        found, parameters = {}, []
        for name in self.call.axes:
            found[name] = own = recorder.natural[name]
            if isinstance(own, tuple):
                own = unwrap(trace[name]["fn"])
                found[name] = own.log_prob(inputs[name])
            parameters += jax.tree.leaves(own)
        return found, parameters
