"""A chain graph's component as a numpyro distribution."""

from collections.abc import Mapping
from copy import copy
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from probshap.common.checks import require_choice
from probshap.families import FeatureModel, Query, Step, Stream
from probshap.families.base import Params
from probshap.tables import Column


class Component(dist.Distribution):
    """The members of a component given its parents, with some of them set by intervention.

    With `draws_set_members`, a confounded component is drawn whole before those are overwritten.
    """

    support = dist.constraints.real_vector
    pytree_data_fields = ("params", "parent_values", "values", "on")
    pytree_aux_fields = ("features", "step", "stream", "draws_set_members")

    def __init__(
        self,
        features: FeatureModel,
        params: Params,
        step: Step,
        parent_values: jax.Array,
        draws_set_members: bool = False,
    ) -> None:
        self.features, self.params, self.step = features, params, step
        self.parent_values, self.draws_set_members = parent_values, draws_set_members
        self.values: Any = np.zeros(len(step.columns))
        self.on: Any = None
        self.stream: Stream | None = None
        super().__init__(event_shape=(len(step.columns),), validate_args=False)

    @property
    def sites(self) -> list[str]:
        return [str(self.features.schema.names[j]) for j in self.step.columns]

    @property
    def uniforms(self) -> int:
        return self.features.uniforms(self.step)

    def clamp(self, values: Any, where: Any) -> "Component":
        """This component with its members set to `values`, where the mask says so."""
        other, where = copy(self), jnp.broadcast_to(jnp.asarray(where, bool), self.event_shape)
        other.values = jnp.where(where, jnp.asarray(values, float), self.values)
        other.on = where if self.on is None else self.on | where
        return other

    def intervened(self, values: Mapping[str, Any], where: Mapping[str, Any]) -> "Component":
        """This component with those of its members that `values` names set."""
        if not any(site in values for site in self.sites):
            return self
        columns = (self.features.schema.columns[j] for j in self.step.columns)
        each = zip(self.sites, columns, strict=True)
        cells = [
            encode_setting(column, values[site]) if site in values else 0.0 for site, column in each
        ]
        return self.clamp(cells, [where.get(site, False) for site in self.sites])

    def driven_by(self, stream: Stream) -> "Component":
        """This component with its randomness decided."""
        other = copy(self)
        other.stream = stream
        return other

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        if self.stream is not None:
            return self._draw(self.stream)

        def one(key: jax.Array) -> jax.Array:
            first, second = jax.random.split(key)
            u = jax.random.uniform(first, (self.uniforms,), minval=jnp.finfo(float).eps)
            return self._draw(Stream(u, second))

        samples = jax.vmap(one)(jax.random.split(key, prod(sample_shape)))
        return samples.reshape(self.shape(sample_shape))

    def _draw(self, stream: Stream) -> jax.Array:
        values, on = self.values, jnp.zeros(self.event_shape, bool) if self.on is None else self.on
        skipped = jnp.zeros_like(on) if self.draws_set_members and not self.step.interacts else on
        query = query_for(self.step, self.parent_values, values, skipped, len(self.features.schema))
        drawn = jnp.broadcast_to(self.features.draw(self.params, query, stream), on.shape)
        members = jnp.where(on, jnp.asarray(values, float), drawn)
        return jax.lax.optimization_barrier(members)  # Or XLA compiles a copy for each column.


def query_for(step: Step, parents: jax.Array, values: Any, on: jax.Array, width: int) -> Query:
    """Heskes' formula: a set member informs the others only if they interact."""
    if not step.interacts:
        return Query(step, parents, jnp.zeros(len(on)), jnp.zeros(len(on), bool), width, ~on)
    return Query(step, parents, jnp.where(on, values, 0), on, width, ~on)


def encode_setting(column: Column, value: Any) -> Any:
    """A category is set by its label, or by its code as a JAX array."""
    if not column.has_levels or isinstance(value, jax.Array):
        return value
    require_choice(f"values[{column.name!r}]", value, column.levels)
    return column.levels.index(value)
