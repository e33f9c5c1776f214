"""SplitMix64 (Steele, Lea and Flood 2014) as a JAX random number generator.

NUTS splits its key at every leapfrog step. With JAX's own generators each split is a loop of its
own, and these take longer to compile and to run than a small model does.
"""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

from probshap.common.hashing import splitmix


def _outputs(key: jax.Array, counters: jax.Array) -> jax.Array:
    return splitmix(key[0].astype(np.uint64) << 32 | key[1], counters)


def _keys(z: jax.Array) -> jax.Array:
    return (z[..., None] >> np.array([32, 0], dtype=np.uint64)).astype(np.uint32)


def _first(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return _outputs(key, jnp.arange(prod(shape)).reshape(shape))


def _bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    return (_first(key, shape) >> 64 - width).astype(f"uint{width}")


_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _keys(seed.astype(np.uint64)),
    split=lambda key, shape: _keys(_first(key, shape)),
    random_bits=_bits,
    fold_in=lambda key, data: _keys(_outputs(key, ~jnp.asarray(data, np.uint64) - 1)),
    name="splitmix64",
)


def wrap(data: jax.Array) -> jax.Array:
    """A key from two 32-bit words. Where JAX has no 64-bit integers, it is an ordinary one."""
    wide = jax.dtypes.canonicalize_dtype(np.uint64) == np.uint64
    return jax.random.wrap_key_data(data, impl=_SPLITMIX if wide else "threefry2x32")
