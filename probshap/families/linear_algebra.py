"""Matrix routines that several families share."""

import numpy as np


def bartlett_factor(
    degrees_of_freedom: np.ndarray, width: int, normals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Cholesky factors of standard Wishart matrices, by Bartlett's decomposition.

    There is one matrix for each entry of `degrees_of_freedom`. The last axis of `normals` holds
    the standard normal entries below its diagonal, row by row. `rng` draws the diagonal.
    """
    factor = np.zeros((*degrees_of_freedom.shape, width, width))
    factor[..., *np.tril_indices(width, -1)] = normals
    squares = rng.chisquare(degrees_of_freedom[..., None] - np.arange(width))
    factor[..., *np.diag_indices(width)] = np.sqrt(squares)
    return factor


def with_fixed_sign(axis: np.ndarray) -> np.ndarray:
    """An eigenvector or singular vector, with a sign that does not depend on LAPACK's version."""
    # The reference direction has irrational ratios, so symmetric data are not orthogonal to it.
    return axis * np.copysign(1, axis @ np.sqrt(np.arange(len(axis)) + 2))
