"""Condense many posterior draws into one mixture that is close to their average."""

import numpy as np

from probshap.families.mixture.components import Mixtures


def condense(draws: Mixtures, size: int, rounds: int = 8) -> Mixtures:
    """Cluster the components of all draws by Kullback-Leibler divergence, and merge each cluster.

    Merging preserves the overall weight, moments and level frequencies. In `draws` and in the
    result, which holds one mixture, the components are on the second axis.
    """
    weight, mean, cov, levels = (part.reshape(draws.weight.size, *part.shape[2:]) for part in draws)
    weight, width = weight / weight.sum(), mean.shape[1]
    second = cov + mean[:, :, None] * mean[:, None, :]
    moments = np.hstack([second.reshape(len(weight), -1), mean, levels, np.ones((len(weight), 1))])
    entropy = np.linalg.slogdet(cov)[1] / 2 - (levels * np.log(levels)).sum(axis=1)

    def unpack(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        second, mean, levels, _ = np.split(
            moments, np.cumsum([width**2, width, draws.levels.shape[2]]), 1
        )
        return (
            mean,
            second.reshape(len(mean), width, width) - mean[:, :, None] * mean[:, None, :],
            levels,
        )

    def divergence(centres: np.ndarray) -> np.ndarray:
        mean, cov, levels = unpack(centres)
        precision = np.linalg.inv(cov)
        shift = np.matvec(precision, mean)
        offset = (np.vecdot(shift, mean) + np.linalg.slogdet(cov)[1] - width)[:, None] / 2
        natural = np.hstack([precision.reshape(len(mean), -1) / 2, -shift, -np.log(levels), offset])
        return moments @ natural.T - entropy[:, None]

    # Each new seed is the component with the largest weighted divergence from the earlier seeds.
    seeds = [int(np.argmax(weight))]
    nearest_divergence = divergence(moments[seeds])[:, 0]
    while len(seeds) < size:
        nearest_divergence[seeds[-1]] = -np.inf
        seeds.append(int(np.argmax(weight * nearest_divergence)))
        nearest_divergence = np.minimum(nearest_divergence, divergence(moments[seeds[-1:]])[:, 0])
    centres = moments[seeds]
    for _ in range(rounds):
        nearest = np.argmin(divergence(centres), axis=1)
        nearest[seeds] = np.arange(size)
        shares = (nearest == np.arange(size)[:, None]) * weight
        centres = shares @ moments / shares.sum(axis=1, keepdims=True)
    return Mixtures(*(part[None] for part in (shares.sum(axis=1), *unpack(centres))))
