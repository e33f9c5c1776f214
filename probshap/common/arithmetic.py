"""Integer arithmetic that works on numbers and on arrays."""

import numpy as np


def ceil_div[T: (int, np.ndarray)](numerator: T, denominator: int) -> T:
    """The quotient, rounded up."""
    return (numerator + denominator - 1) // denominator
