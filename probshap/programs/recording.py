"""Run a user's model on values of our own, and note what each site would have been."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from probshap.programs.law import Law, unwrap
from probshap.programs.model import dtype_of, expanded


@dataclass(frozen=True)
class Seen:
    """A site as the model's author wrote it. `plates` maps each plate to its axis."""

    kind: str
    shape: tuple[int, ...]
    dtype: Any
    batch: int
    plates: dict[str, int]
    observed: bool = False


class Recorder(Messenger):
    """Notes every site, gives it a value from `inputs`, and keeps what it would have been."""

    def __init__(self, features: Collection[str], inputs: Mapping[str, Any]) -> None:
        self.features, self.inputs, self.takes_keys = features, inputs, False
        self.seen: dict[str, Seen] = {}
        self.natural: dict[str, Any] = {}
        super().__init__()

    def process_message(self, msg: Any) -> None:
        kind, name = msg["type"], msg.get("name")
        self.takes_keys |= kind == "prng_key"
        if kind == "control_flow":
            raise ValueError(
                "`model` has sites inside numpyro's `scan` or `cond`, which cannot be set one by "
                "one. Write the loop in Python, or the branch with `jnp.where`."
            )
        if kind == "plate":
            msg.update(args=(msg["args"][0], None), value=jnp.arange(msg["args"][0]))
        elif kind == "param":
            self.seen[name] = Seen(kind, (), float, 0, {})
        elif kind == "sample":
            self._sample(msg, expanded(msg))
        elif kind == "deterministic" and name in self.features:
            value = jnp.asarray(msg["value"])
            self.seen[name] = Seen(kind, value.shape, value.dtype, value.ndim, {})
            self.natural[name], msg["value"] = value, self.inputs.get(name, value)
        elif kind == "deterministic":
            self.seen[name] = Seen("hidden", (), float, 0, {})

    def _sample(self, msg: Any, distribution: Any) -> None:
        name, core, batch = msg["name"], unwrap(distribution), len(distribution.batch_shape)
        shape, dtype = distribution.shape(), np.dtype(dtype_of(distribution))
        if isinstance(core, dist.Delta) and name not in self.features:
            return
        frames = sorted(msg["cond_indep_stack"], key=lambda frame: frame.dim)
        plates = {frame.name: batch + frame.dim for frame in frames}
        kind = "factor" if isinstance(core, dist.Unit) else "sample"
        self.seen[name] = Seen(kind, shape, dtype, batch, plates, msg["is_observed"])
        placeholder = jnp.zeros(shape, dtype)
        self.natural[name] = Law(distribution, None, 0).reads(placeholder)
        msg["value"] = self.inputs.get(name, placeholder)
