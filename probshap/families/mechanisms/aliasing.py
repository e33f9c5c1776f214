"""Parents that fix one another, so that data cannot say which of them drives a child.

A spike-and-slab prior would give the effect to whichever parent tells the simpler story, and an
intervention that sets them apart would rest on that choice alone. So the posterior gets one more
parameter for each such parent: the share of its effect that belongs to those that fix it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Derivatives
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.terms import Term

_MOST_ROWS = 2000
_FIXED = 0.97
# The share's normal prior leans towards the simpler story, and its 95% interval holds 0 and 1.
_SHARE_MEAN, _SHARE_SD = 0.3, 0.45
# With more information than this about the share, the data have settled it.
_SETTLED = 16.0
_LEAST_STRENGTH = 10.0
# A spline can miss this share of a curve's variance, which is then no evidence about the cause.
_SPLINE_ERROR = 1e-3


class Aliases:
    """Finds the inputs that a single other input, or a weighted sum of others, nearly fixes."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = [own for own in inputs if own.bases and not own.period]
        rows = np.random.default_rng(0).permutation(len(inputs[0].index))[:_MOST_ROWS]
        self.count, self.fixed_by = len(rows), np.zeros((len(self.inputs),) * 2)
        leading = [_unit(next(iter(own.bases.values())).at(rows)) for own in self.inputs]
        self.lines = np.array([own[0] * (len(own) == 1) for own in leading])
        owner = np.repeat(np.arange(len(leading)), list(map(len, leading)))
        for k, own in enumerate(self.inputs):
            functions = _unit(
                tm.design([(basis,) for basis in own.bases.values()], rows, len(rows))
            )
            spectrum, axes = np.linalg.eigh(functions @ functions.T)
            kept = spectrum > 1e-10
            if kept.sum() < self.count / 2:
                basis = (axes[:, kept] / np.sqrt(spectrum[kept])).T @ functions
                explained = np.square(basis @ np.vstack(leading).T).sum(axis=0)
                self.fixed_by[:, k] = self._adjusted(np.bincount(owner, explained), int(kept.sum()))
        np.fill_diagonal(self.fixed_by, 0)

    def among(self, parents: Sequence[Input]) -> dict[Input, list[Input]]:
        """Each of the parents that others of them fix, and those others."""
        own = np.flatnonzero([each in parents for each in self.inputs])
        found = {i: own[self.fixed_by[i, own] > _FIXED] for i in own}
        if 2 < len(own) < self.count / 2:
            lines = self.lines[own]
            precision = np.linalg.inv(lines @ lines.T + 1e-9 * np.eye(len(own)))
            explained = self._adjusted(1 - 1 / np.diag(precision), len(own))
            for place in np.flatnonzero(explained > _FIXED):
                slopes = np.abs(precision[place] / precision[place, place])
                found[own[place]] = np.union1d(found[own[place]], own[slopes > 0.05])
        others = {self.inputs[i]: [self.inputs[k] for k in ks if k != i] for i, ks in found.items()}
        return {each: partners for each, partners in others.items() if partners}

    def _adjusted(self, explained: np.ndarray, width: int) -> np.ndarray:
        return 1 - (1 - explained) * (self.count - 1) / (self.count - 1 - width)


def _unit(functions: np.ndarray) -> np.ndarray:
    centred = functions - functions.mean(axis=1, keepdims=True)
    return centred / (np.linalg.norm(centred) or 1)


def share_effects(
    posterior: Posterior, slopes: Derivatives, sample: Sample, aliases: Mapping[Input, list[Input]]
) -> Posterior:
    """The posterior, with each aliased input's own effect partly open to its partners."""
    shares = []
    for own, partners in aliases.items():
        effect: dict[Term, np.ndarray] = {
            term: coefficients
            for term, coefficients in posterior.split(posterior.mode)[1].items()
            if len(term) == 1 and term[0].input is own
        }
        if sum(posterior.priors[term].chi_squared for term in effect) > _LEAST_STRENGTH:
            shares.append(_share(effect, partners, slopes, sample))
    for change, offset, information, gradient in shares:
        if information < _SETTLED:
            posterior = posterior.with_terms([t for t in change if t not in posterior.priors])
            parts = (change.get(term, np.zeros(tm.width(term))) for term in posterior.priors)
            direction = np.concatenate([np.full(posterior.intercepts, offset), *parts])
            precision = information + _SHARE_SD**-2
            mode = posterior.mode + direction * (gradient + _SHARE_MEAN / _SHARE_SD**2) / precision
            rest = np.vstack([posterior.rest, direction / np.sqrt(precision)])
            posterior = replace(posterior, mode=mode, rest=rest)
    return posterior


def _share(
    effect: dict[Term, np.ndarray], partners: list[Input], slopes: Derivatives, sample: Sample
) -> tuple[dict[Term, np.ndarray], float, float, float]:
    """The change of coefficients and intercepts that hands an effect over, and the evidence."""
    values = np.concatenate(list(effect.values())) @ tm.design(
        list(effect), sample.rows, len(sample)
    )
    weights = slopes.information
    for smooth in (False, True):
        bases = (b for p in partners for b in list(p.bases.values())[: None if smooth else 1])
        terms: list[Term] = [(basis,) for basis in bases]
        design = np.vstack([np.ones(len(sample)), tm.design(terms, sample.rows, len(sample))])
        gram = (design * weights) @ design.T
        ridge = 1e-7 * np.diag(gram).max() * np.eye(len(gram))
        solution = np.linalg.solve(gram + ridge, design @ (weights * values))
        gap = solution @ design - values
        if (information := float(weights @ np.square(gap))) < 1:
            break
    if smooth and information < _SPLINE_ERROR * weights @ np.square(values):
        information, gap = 0.0, 0 * gap
    parts = np.split(solution[1:], np.cumsum(list(map(tm.width, terms)))[:-1])
    change = dict(zip(terms, parts, strict=True)) | {t: -own for t, own in effect.items()}
    return change, slopes.intercept_sign * solution[0], information, float(slopes.gradient @ gap)
