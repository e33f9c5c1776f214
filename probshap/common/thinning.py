"""Which of a stored posterior's draws to use."""

from math import gcd

import numpy as np

MAX_UNTHINNED_DRAWS = 256


def thin(draws: np.ndarray, stored: int) -> np.ndarray:
    """The stored draw that stands behind each of our draws.

    A short posterior is taken in order. A long one is crossed in golden-ratio strides, so that
    any number of draws covers all its chains evenly. Two users of one posterior thus pair up.
    """
    stride = 1 if stored <= MAX_UNTHINNED_DRAWS else round(stored * 0.381966)
    while gcd(stride, stored) > 1:
        stride += 1
    return draws * stride % stored
