"""Choose which of a stored posterior's draws to use."""

from math import gcd

import numpy as np

MAX_UNTHINNED_DRAWS = 256


def thin(draws: np.ndarray, stored: int) -> np.ndarray:
    """The index of the stored draw that is used for each of the numbered `draws`.

    A short posterior is used in order. A long one is traversed in golden-ratio strides, so that any
    number of draws covers all its chains evenly. The choice depends on nothing else, so a feature
    model and a predictor that share a posterior use the same draws of it.
    """
    stride = 1 if stored <= MAX_UNTHINNED_DRAWS else round(stored * 0.381966)
    while gcd(stride, stored) > 1:
        stride += 1
    return draws * stride % stored
