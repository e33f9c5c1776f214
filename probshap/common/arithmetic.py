"""Arithmetic on integers and masks."""

import numpy as np


def ceil_div[T: (int, np.ndarray)](numerator: T, denominator: int) -> T:
    """The quotient, rounded up."""
    return (numerator + denominator - 1) // denominator


def any_linked(masks: np.ndarray, links: np.ndarray) -> np.ndarray:
    """The Boolean matrix product `masks @ links`, by way of BLAS, which is far faster."""
    return masks.astype(np.float32) @ links.astype(np.float32) > 0
