"""Effect handlers: `do` intervenes, and `supply` hands out quasi-random numbers."""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from types import TracebackType
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger, apply_stack

from probshap.common.checks import listing, suggestion
from probshap.families import Stream
from probshap.programs.component import Component, encode_setting
from probshap.programs.quantiles import unwrap
from probshap.tables import Column

# numpyro keeps its handlers in one global stack, so only one thread may trace at a time.
TRACING = threading.RLock()


class do(Messenger):
    """Intervene: set sites to values, cutting them off from their causes.

    Unlike `numpyro.handlers.do`, the set value shows in traces and in `Predictive`, it is
    broadcast over plates, deterministic sites can be set, and a misspelt site is an error.

    Parameters
    ----------
    program
        A numpyro model, or None to use the handler in a `with` block.
    values
        The value of each site to set.
    where
        Whether to set each entry: a mapping like `values`, or an array in its order. It may be
        traced, so that one compilation serves every coalition. A mask for a vector site sets
        some elements and leaves the others as they were drawn, unless its distribution has a
        method `clamp(values, where)` that returns the distribution under the intervention.

    Examples
    --------
    >>> import jax, numpyro, numpyro.distributions as dist, probshap as ps
    >>> def program():
    ...     rain = numpyro.sample("rain", dist.Normal())
    ...     numpyro.deterministic("wet", 2 * rain)
    >>> wet = numpyro.infer.Predictive(ps.do(program, {"rain": 3.0}), num_samples=1)
    >>> float(wet(jax.random.key(0))["wet"][0])
    6.0
    """

    def __init__(
        self,
        program: Callable | None = None,
        values: Mapping[Hashable, Any] | None = None,
        where: Any = None,
    ) -> None:
        if not isinstance(values, Mapping):
            raise TypeError(f"`values` must map site names to values, not {values!r}.")
        self.values = {str(name): value for name, value in values.items()}
        self.where = _read_switches(where, list(self.values))
        super().__init__(program)

    def __enter__(self) -> None:
        self._sites: set[str] = set()
        self._absorbed: set[str] = set()
        self._encoded: dict[str, Any] = dict(self.values)
        super().__enter__()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        super().__exit__(kind, error, traceback)
        unknown = [name for name in self.values if name not in self._sites]
        if kind is None and unknown:
            raise ValueError(
                f"`do` sets {listing(unknown)}, but the program has no such site. "
                f"{suggestion(unknown[0], sorted(self._sites))}"
            )

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "interventions":
            self._answer(msg["columns"], msg["value"])
        if msg["type"] not in ("sample", "deterministic"):
            return
        name, component = msg["name"], msg.get("fn")
        self._sites.add(name)
        if isinstance(component, Component):
            # Interacting members must be drawn given the set ones, so this cannot wait.
            if name in self.values:
                component = component.clamp(self.values[name], self.where[name])
            msg["fn"] = component.intervened(self.values, self.where)
            self._absorbed.update([name, *component.sites])
        elif name in self.values and name not in self._absorbed:
            _set_site(msg, self._encoded[name], self.where[name])

    def _answer(self, columns: Mapping[str, Column], settings: dict[str, tuple[Any, Any]]) -> None:
        for name in self.values.keys() & columns.keys():
            value = self._encoded[name] = encode_setting(columns[name], self.values[name])
            on = self.where[name]
            if name in settings and on is not True:  # An outer handler prevails over an inner one.
                value, on = jnp.where(on, value, settings[name][0]), on | settings[name][1]
            settings[name] = value, on

    def postprocess_message(self, msg: Any) -> None:
        # A handler further out, such as an MCMC's, may have put its own value in place.
        name = msg.get("name")
        is_site = msg["type"] in ("sample", "deterministic")
        if is_site and name in self.values and name not in self._absorbed:
            # Inner handlers come last, so each repeats the outer ones, which must prevail.
            setting = self._encoded[name], self.where[name]
            msg["interventions"] = [setting, *msg.get("interventions", ())]
            for value, on in msg["interventions"]:
                msg["value"] = _overwrite(msg["value"], value, on)


class supply(Messenger):
    """Give each component its share of a stream's uniform numbers, in place of random ones."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.used, self.sites = stream, 0, 0
        super().__init__()

    def take(self, count: int) -> Stream:
        """The next `count` uniforms, with a key of their own."""
        self.used, self.sites = self.used + count, self.sites + 1
        u = self.stream.u[self.used - count : self.used]
        return replace(self.stream, u=u, key=jax.random.fold_in(self.stream.key, self.sites))

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and isinstance(msg["fn"], Component):
            msg["fn"] = msg["fn"].driven_by(self.take(msg["fn"].uniforms))


class collect(Messenger):
    """Gather what samplers `report` about themselves, numbered in the order of their reports."""

    def __enter__(self) -> dict[str, jax.Array]:
        self.notes: dict[str, jax.Array] = {}
        self.reports = 0
        super().__enter__()
        return self.notes

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "report":
            self.notes |= {f"{name} {self.reports}": note for name, note in msg["value"].items()}
            self.reports += 1


def interventions(columns: Mapping[str, Column]) -> dict[str, tuple[Any, Any]]:
    """The encoded value and the switch of each of these sites that an enclosing `do` sets."""
    return apply_stack({"type": "interventions", "columns": columns, "value": {}})["value"]


def report(notes: Mapping[str, jax.Array]) -> None:
    """Hand notes to the enclosing `collect`, if there is one."""
    apply_stack({"type": "report", "value": notes})


class _Switched(dist.Distribution):
    """A distribution whose samples are overwritten where a traced switch is on.

    Under inference the site keeps its natural density, so that it stays a proper latent.
    """

    pytree_data_fields = ("natural", "value", "on")

    def __init__(self, natural: dist.Distribution, value: Any, on: Any) -> None:
        self.natural, self.value, self.on = natural, value, on
        super().__init__(natural.batch_shape, natural.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return self.natural.support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        return _overwrite(self.natural.sample(key, sample_shape), self.value, self.on)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.natural.log_prob(value)


def _set_site(msg: Any, value: Any, on: Any) -> None:
    if msg["value"] is not None:
        msg["value"] = _overwrite(msg["value"], value, on)
        if msg["type"] == "sample":
            # A set site is no evidence about its parents.
            off = jnp.broadcast_to(jnp.logical_not(on), jnp.shape(msg["value"]))
            msg["fn"] = msg["fn"].mask(off.all(axis=tuple(range(-msg["fn"].event_dim, 0))))
    elif on is True:
        if msg["kwargs"]["rng_key"] is None:
            numpyro.prng_key()  # Later sites keep the random numbers that they would have had.
        shape = msg["fn"].shape(msg["kwargs"]["sample_shape"])
        full = jnp.broadcast_shapes(shape, jnp.shape(value))
        msg.update(type="deterministic", value=jnp.broadcast_to(jnp.asarray(value), full))
    elif on is not False:
        core = unwrap(msg["fn"])
        if hasattr(core, "clamp"):
            msg["fn"] = core.clamp(value, on).expand(msg["fn"].batch_shape)
        msg["fn"] = _Switched(msg["fn"], value, on)


def _overwrite(natural: Any, value: Any, on: Any) -> jax.Array:
    natural, value = jnp.asarray(natural), jnp.asarray(value)
    if not jnp.issubdtype(natural.dtype, jnp.floating):
        value = value.astype(natural.dtype)  # A discrete site must stay fit for indexing.
    return jnp.where(on, value, natural)


def _read_switches(where: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(where, Mapping):
        switches = {str(name): on for name, on in where.items()}
        if unknown := [name for name in switches if name not in names]:
            raise ValueError(f"`where` names {listing(unknown)}, which `values` does not set.")
        return dict.fromkeys(names, True) | switches
    if where is None or (not isinstance(where, list | tuple) and jnp.ndim(where) == 0):
        return dict.fromkeys(names, True if where is None else where)
    if len(where) != len(names):
        raise ValueError(f"`where` has {len(where)} switches for {len(names)} values.")
    return dict(zip(names, where, strict=True))
