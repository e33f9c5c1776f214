"""Run a user's model on given values, and record each site's shape and distribution."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from probshap.programs.quantiles import unwrap
from probshap.programs.row_model import FITTED, dtype_of, expanded
from probshap.programs.site_distribution import SiteDistribution


@dataclass(frozen=True)
class SiteRecord:
    """A site as the model's author wrote it.

    Attributes
    ----------
    kind
        "sample", "factor", "param", "deterministic", or "hidden" for a deterministic site that
        is no feature.
    value
        The shape and dtype of its value. A param may have a pytree of them.
    batch, plates
        The number of batch axes, and the axis of each plate.
    given
        The shape of the value that `obs=` or a handler such as `substitute` gave it, if any.
    """

    kind: str
    value: Any = None
    batch: int = 0
    plates: dict[str, int] = field(default_factory=dict)
    observed: bool = False
    given: tuple[int, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.value, "shape", ())

    @property
    def dtype(self) -> np.dtype:
        return getattr(self.value, "dtype", np.dtype(float))


class Recorder(Messenger):
    """Records every site, and replaces its value by the one in `inputs`.

    `natural` holds each site's distribution or computed value, and `given` the values that came
    from `obs=` or a handler. Sites that are `fixed` keep the values that the model gives them,
    and are not recorded.
    """

    def __init__(
        self, features: Collection[str], inputs: Mapping[str, Any], fixed: Collection[str] = ()
    ) -> None:
        self.features, self.inputs, self.fixed, self.takes_keys = features, inputs, fixed, False
        self.seen: dict[str, SiteRecord] = {}
        self.natural: dict[str, Any] = {}
        self.given: dict[str, jax.Array] = {}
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
        elif name in self.fixed:
            return
        elif kind in FITTED:
            unset = msg["args"][0] if kind == "mutable" else None
            self.seen[name] = SiteRecord("param", given=None if msg["value"] is unset else ())
            msg["value"] = self.inputs.get(name, msg["value"])
        elif kind == "sample":
            self._sample(msg, expanded(msg))
        elif kind == "deterministic" and name in self.features:
            self._computed(msg, jnp.asarray(msg["value"]), {})
        elif kind == "deterministic":
            self.seen[name] = SiteRecord("hidden")

    def postprocess_message(self, msg: Any) -> None:
        name = msg.get("name")
        if msg["type"] in FITTED and name in self.seen:
            self.seen[name] = replace(self.seen[name], value=jax.tree.map(_abstract, msg["value"]))

    def reads(self) -> dict[str, Any]:
        """For each site, arrays that together depend on all the site's inputs."""
        return {
            name: natural
            if isinstance(natural, jax.Array)
            else SiteDistribution(natural, None, 0).reads(jnp.zeros_like(self.seen[name].value))
            for name, natural in self.natural.items()
        }

    def _sample(self, msg: Any, distribution: Any) -> None:
        name, core, batch = msg["name"], unwrap(distribution), len(distribution.batch_shape)
        if isinstance(core, dist.Delta) and name not in self.features:
            return
        frames = sorted(msg["cond_indep_stack"], key=lambda frame: frame.dim)
        plates = {frame.name: batch + frame.dim for frame in frames}
        value = None if msg["value"] is None else jnp.asarray(msg["value"])
        observed = msg["is_observed"]
        placeholder = jnp.zeros(distribution.shape(), dtype_of(distribution))
        if name in self.features and value is not None and not observed:
            self._computed(msg, placeholder + value, plates)  # It was substituted.
            return
        kind = "factor" if isinstance(core, dist.Unit) else "sample"
        given = None if value is None else value.shape
        self.seen[name] = SiteRecord(kind, _abstract(placeholder), batch, plates, observed, given)
        self.natural[name] = distribution
        if value is not None:
            self.given[name] = value
        msg["value"] = self.inputs.get(name, placeholder)

    def _computed(self, msg: Any, value: jax.Array, plates: dict[str, int]) -> None:
        name = msg["name"]
        self.seen[name] = SiteRecord("deterministic", _abstract(value), value.ndim, plates)
        self.natural[name], msg["value"] = value, self.inputs.get(name, value)


def _abstract(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jnp.shape(value), jnp.result_type(value))
