"""The posterior of a regression: Laplace's, widened wherever a Bayesian bootstrap is wider.

All regressions of a fit share the bootstrap's weights in a draw. So the many regressions that an
interacting component needs for one column move together, as they would under one joint model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from zlib import crc32

import numpy as np
from scipy import sparse

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.design import DesignMatrix
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Derivatives, Likelihood
from probshap.families.mechanisms.shrinkage import TermPrior
from probshap.families.mechanisms.terms import Rows, Term
from probshap.tables import Training

_MOST_GROUPS = 768


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows of one regression.

    Attributes
    ----------
    weights
        Sampling weights that add up to Kish's effective number of rows.
    group, groups
        The independent groups that the bootstrap reweights: clusters, rows, or random sets of them.
    aliases
        Each aliased parent, and the other parents that determine it.
    """

    rows: Rows
    weights: np.ndarray
    group: np.ndarray
    groups: int
    clustered: bool
    aliases: Mapping[Input, list[Input]] = field(default_factory=dict)

    @classmethod
    def of(cls, training: Training) -> "Sample":
        units = training.units
        count = int(units.max()) + 1
        group = np.random.default_rng(0).permutation(count)[units] % _MOST_GROUPS
        weights = training.weights * training.effective_size / len(training)
        clustered = training.clusters is not None
        return cls(slice(None), weights, group, min(count, _MOST_GROUPS), clustered)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def size(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def members(self) -> sparse.csr_array:
        """Groups by rows."""
        places = self.group, np.arange(len(self))
        return sparse.csr_array((np.ones(len(self)), places), shape=(self.groups, len(self)))

    def where(self, kept: np.ndarray) -> "Sample":
        if kept.all():
            return self
        rows = np.flatnonzero(kept) if isinstance(self.rows, slice) else self.rows[kept]
        return replace(self, rows=rows, weights=self.weights[kept], group=self.group[kept])


class Randomness:
    """The random numbers of the first `count` posterior draws, which do not depend on `count`."""

    def __init__(self, groups: int, count: int, seed: int) -> None:
        self.count, self.seed = count, seed
        self.weights = self.stream("weights").exponential(size=(count, groups))
        # Few groups leave the variances themselves uncertain, which makes the posterior a t.
        dof = max(groups - 1, 3)
        self.scale = np.sqrt(dof / self.stream("scale").chisquare(dof, (count, 1)))

    def stream(self, *name: object) -> np.random.Generator:
        return np.random.default_rng([self.seed, crc32(repr(name).encode())])


@dataclass(frozen=True, eq=False)
class Posterior:
    """The coefficients are their mean plus two linear maps of independent numbers of variance 1.

    Attributes
    ----------
    priors
        The terms, in the order of their coefficients, which follow the intercepts.
    skew
        The posterior mean less the mode.
    bootstrap
        Groups by coefficients: the influence of each group's weight.
    rest
        A square root of the remaining covariance. It has a row for each coefficient (Laplace), then
        one for each term (uncertain inclusion), and then any for aliasing and smoothing bias.
    likelihood, sample
        What it was fitted to, unless rules determine every row.
    """

    priors: dict[Term, TermPrior]
    mode: np.ndarray
    skew: np.ndarray
    bootstrap: np.ndarray
    rest: np.ndarray
    likelihood: Likelihood | None = None
    sample: Sample | None = None

    @classmethod
    def known(cls, intercept: float, groups: int) -> "Posterior":
        return cls({}, np.array([intercept]), np.zeros(1), np.zeros((groups, 1)), np.zeros((1, 1)))

    @property
    def intercepts(self) -> int:
        return len(self.mode) - sum(map(tm.width, self.priors))

    def draws(self, randomness: Randomness, name: object) -> np.ndarray:
        """The mode, and then the draws. Regressions of the same `name` share their numbers."""
        count = randomness.count
        blocks = [randomness.stream(name).normal(size=(count, self.intercepts))]
        for term in self.priors:
            stream = randomness.stream(name, tm.key(term))
            blocks.append(stream.normal(size=(count, tm.width(term) + 1)))
        normals = np.hstack(
            [blocks[0], *(b[:, 1:] for b in blocks[1:]), *(b[:, :1] for b in blocks[1:])]
        )
        further = len(self.rest) - normals.shape[1]
        normals = np.c_[normals, randomness.stream(name, "further").normal(size=(count, further))]
        change = (randomness.weights - 1) @ self.bootstrap + normals @ self.rest
        return np.vstack([self.mode, self.mode + self.skew + randomness.scale * change])

    def with_terms(self, terms: Sequence[Term]) -> "Posterior":
        """The same posterior with further terms, whose coefficients are exactly zero."""
        width, count = sum(map(tm.width, terms)), len(self.mode)
        rest = np.pad(self.rest, [(0, 0), (0, width)])
        places = [count] * width + [count + len(self.priors)] * len(terms)
        return replace(
            self,
            priors=self.priors | {term: TermPrior(0.0, 1e-12, dof=0.0) for term in terms},
            mode=np.pad(self.mode, (0, width)),
            skew=np.pad(self.skew, (0, width)),
            bootstrap=np.pad(self.bootstrap, [(0, 0), (0, width)]),
            rest=np.insert(rest, places, 0, axis=0),
        )

    def split(self, coefficients: np.ndarray) -> tuple[np.ndarray, dict[Term, np.ndarray]]:
        """The intercepts, and each term's coefficients, from the last axis."""
        ends = np.cumsum([self.intercepts, *map(tm.width, self.priors)])
        first, *others = np.split(coefficients, ends[:-1], axis=-1)
        return first, dict(zip(self.priors, others, strict=True))


def laplace(
    priors: dict[Term, TermPrior],
    mode: np.ndarray,
    precision: np.ndarray,
    design: DesignMatrix,
    derivatives: Derivatives,
    sample: Sample,
) -> Posterior:
    """The posterior around `mode`: the larger of the Laplace and the sandwich covariance."""
    scale = 1 / np.sqrt(np.diag(precision))
    root = _power(precision * scale * scale[:, None], -0.5) * scale[:, None]
    first = len(mode) - len(design)

    def by_group(of_intercepts: np.ndarray, of_predictor: np.ndarray) -> np.ndarray:
        sums = design.sums((sample.members * of_predictor).tocsr())
        return np.hstack([sample.members @ of_intercepts.T, sums]) @ root

    scores = by_group(derivatives.intercept_gradient, derivatives.gradient)
    if sample.clustered:
        # A cluster's leverage shrinks its residual, so its score is scaled up, as in HC3.
        pull = np.square(by_group(derivatives.cross_information, derivatives.information)).sum(
            axis=1
        )
        leverage = pull / np.maximum(sample.members @ derivatives.information, 1e-300)
        scores /= 1 - np.minimum(leverage, 0.5)[:, None]
    widths = [first, *map(tm.width, priors)]
    hidden = [0, *(p.precision * (p.design_effect - 1) for p in priors.values())]
    target = np.eye(len(mode)) + (root.T * np.repeat(hidden, widths)) @ root
    rest = [_power(target - scores.T @ scores, 0.5) @ root.T]
    covariance, ends = root @ root.T, np.cumsum(widths)
    for prior, span in zip(priors.values(), map(slice, ends[:-1], ends[1:]), strict=True):
        direction = covariance[:, span] @ np.linalg.solve(covariance[span, span], mode[span])
        rest.append(prior.shrinkage_sd * direction)
    return Posterior(
        dict(priors), mode, 0 * mode, (scores @ root.T).astype(np.float32), np.vstack(rest)
    )


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    """A power of a symmetric matrix's positive part."""
    spectrum, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(spectrum, 1e-12) ** power) @ axes.T
