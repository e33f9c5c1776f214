"""What a counterfactual needs of a feature model: abduction, and then prediction under `do`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import batched
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr

from probshap.common.precision import float64
from probshap.programs.mediators import parents_of
from probshap.programs.sampling import Block, InterventionSampler, Notes

# Single precision resolves an interval of this probability, and a normal tail of this length.
_LEAST_MASS, _WIDEST = 1e-5, 5.5
_ROWS_AT_ONCE = 64


class StructuralEquations(ABC):
    """A program in which each column is a function of its parents and of its own noise.

    Parameters
    ----------
    program
        The same program with fresh noise.
    changed
        The columns that are set in every intervention, or None if any columns may be set.

    Attributes
    ----------
    ancestors
        A mask whose entry (j, k) says that setting column k may change column j.
    movable
        A mask of the columns that an intervention can change without setting them.
    uniforms
        How many uniform numbers one sample takes, for the noise that a row does not determine.
    least_block
        The fewest samples that may share a slot.
    """

    uniforms: int
    least_block: int = 1

    def __init__(self, program: InterventionSampler, changed: Sequence[int] | None) -> None:
        self.program, self.features = program, program.features
        self.ancestors = _transitive_closure(parents_of(program))
        self.always_set = np.isin(np.arange(len(self.ancestors)), changed or ())
        causes = self.ancestors if changed is None else self.ancestors[:, self.always_set]
        self.movable = causes.any(axis=1) & ~self.always_set

    @abstractmethod
    def abduct(self, block: Block, observed: np.ndarray) -> tuple[Any, Notes]:
        """Draw the noise given some factual rows, under each slot's posterior draw.

        `observed` holds results of `observe` along its last axis. Its first three axes are slots,
        rows and samples, and each of them may have the length 1. The notes are (rows, slots,
        samples, ...).
        """

    @abstractmethod
    def predict(self, noise: Any, rows: np.ndarray) -> jax.Array:
        """Samples (columns, slots, rows, samples) with each slot's present columns set to `rows`.

        `rows` is (rows, columns), or an array like the samples. A cell whose inputs have their
        factual values keeps its own exactly.
        """

    @abstractmethod
    def is_random(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row fails to determine some noise of a movable column."""

    @abstractmethod
    def open_uniforms(self) -> np.ndarray:
        """A mask of the uniform numbers whose noise a typical row does not determine."""

    def observe(self, rows: np.ndarray) -> np.ndarray:
        """Complete rows, each followed by whatever else `abduct` needs to know about it."""
        return rows

    def complete(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with a typical value given its parents in each cell that the model never saw.

        The equations cannot read a new category, or a missing cell in a column that had none.
        """
        unseen, rows = self.features.unseen(rows), rows.copy()
        u = np.full((1, self.program.least_block, self.program.uniforms), 0.5)
        # A row's Markov chains are too expensive to run for padding.
        size = _ROWS_AT_ONCE if self.program.least_block == 1 else 1
        with float64():
            for mask in np.unique(unseen[unseen.any(axis=1)], axis=0):
                block = Block(~mask[None], np.array([-1]), u, np.zeros((1, 2), np.uint32), 0)
                state, alike = self.program.prepare(block), (unseen == mask).all(axis=1)
                for some in batched(np.flatnonzero(alike), size):
                    known = np.where(mask, 0, rows[np.resize(some, size)])
                    samples = np.asarray(self.program.draw_block(state, known)[0])
                    rows[np.ix_(some, mask)] = samples[mask, 0, : len(some), 0].T
        return rows


def _transitive_closure(parents: np.ndarray) -> np.ndarray:
    """A mask of direct causes, extended to causes through any number of steps."""
    reach = parents.copy()
    for k in range(len(reach)):
        reach[reach[:, k]] |= reach[k]
    return reach


def differs(first: Any, second: Any) -> Any:
    """Elementwise inequality in which two missing cells are equal."""
    return (first != second) & ((first == first) | (second == second))


def as_samples(rows: Any) -> Any:
    """The argument of `predict` as (columns, slots, rows, samples), where axes may be 1."""
    return rows.T[:, None, :, None] if rows.ndim == 2 else rows


def truncated_normal(low: jax.Array, high: jax.Array, u: jax.Array) -> jax.Array:
    """Quantiles of a standard normal variable between two bounds, which may be equal or infinite.

    It works in the lower tail, where the distribution function keeps its precision. An interval
    too narrow or too far out for that is taken as uniform, and an infinite one as exponential.
    """
    flip = low + high > 0
    low, high = jnp.where(flip, -high, low), jnp.where(flip, -low, high)
    # The barriers keep XLA from repeating the bounds' work for each sample, and let it vectorise.
    parts = lax.optimization_barrier((flip, low, high, ndtr(low), ndtr(high), u))
    shape = jnp.broadcast_shapes(low.shape, u.shape)
    flat = [jnp.broadcast_to(part, shape).ravel() for part in parts]
    flip, low, high, below, upto, u = lax.optimization_barrier(flat)
    share = jnp.clip(jnp.where(flip, 1 - u, u), 1e-7, 1 - 1e-7)
    exact = 2**0.5 * lax.erf_inv(2 * (below + share * (upto - below)) - 1)
    rough = high - jnp.where(jnp.isinf(low), jnp.log(share) / high, (1 - share) * (high - low))
    z = jnp.where(upto - below > _LEAST_MASS, jnp.clip(exact, low, high), rough)
    z = jnp.maximum(z, jnp.minimum(high, 0) - _WIDEST)
    return jnp.where(flip, -z, z).reshape(shape)
