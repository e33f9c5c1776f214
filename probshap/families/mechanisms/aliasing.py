"""Aliased parents: one is nearly a function of others, so their effects are not identified.

A spike-and-slab prior would give the effect to whichever parent needs fewer terms, and an
intervention that separates them would rest on that choice alone. So the posterior gets one more
parameter for each aliased parent: the share of its effect that belongs to the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Derivatives
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.terms import Term

_MOST_ROWS = 2000
_ALIASED_R2 = 0.97
# The share's normal prior favours the sparser fit, and its 95% interval holds both 0 and 1.
_SHARE_MEAN, _SHARE_SD = 0.3, 0.45
# With more Fisher information than this about the share, it is identified.
_ENOUGH_INFORMATION = 16.0
_LEAST_CHI_SQUARED = 10.0
# A spline can miss this share of a curve's variance, which is then no evidence about the cause.
_SPLINE_ERROR = 1e-3


class Aliases:
    """Finds the inputs that one other input, or a weighted sum of others, nearly determines."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = [each for each in inputs if each.bases and not each.period]
        rows = np.random.default_rng(0).permutation(len(inputs[0].index))[:_MOST_ROWS]
        self.count, self.explained_by = len(rows), np.zeros((len(self.inputs),) * 2)
        leading = [_unit(next(iter(each.bases.values())).at(rows)) for each in self.inputs]
        self.lines = np.array([each[0] * (len(each) == 1) for each in leading])
        owner = np.repeat(np.arange(len(leading)), list(map(len, leading)))
        for k, each in enumerate(self.inputs):
            functions = _unit(
                tm.design([(basis,) for basis in each.bases.values()], rows, len(rows))
            )
            spectrum, axes = np.linalg.eigh(functions @ functions.T)
            kept = spectrum > 1e-10
            if kept.sum() < self.count / 2:
                basis = (axes[:, kept] / np.sqrt(spectrum[kept])).T @ functions
                explained = np.square(basis @ np.vstack(leading).T).sum(axis=0)
                self.explained_by[:, k] = self._adjusted(
                    np.bincount(owner, explained), int(kept.sum())
                )
        np.fill_diagonal(self.explained_by, 0)

    def among(self, parents: Sequence[Input]) -> dict[Input, list[Input]]:
        """Each aliased parent, and the other parents that determine it."""
        positions = np.flatnonzero([each in parents for each in self.inputs])
        found = {i: positions[self.explained_by[i, positions] > _ALIASED_R2] for i in positions}
        if 2 < len(positions) < self.count / 2:
            lines = self.lines[positions]
            precision = np.linalg.inv(lines @ lines.T + 1e-9 * np.eye(len(positions)))
            explained = self._adjusted(1 - 1 / np.diag(precision), len(positions))
            for place in np.flatnonzero(explained > _ALIASED_R2):
                slopes = np.abs(precision[place] / precision[place, place])
                found[positions[place]] = np.union1d(
                    found[positions[place]], positions[slopes > 0.05]
                )
        others = {self.inputs[i]: [self.inputs[k] for k in ks if k != i] for i, ks in found.items()}
        return {each: partners for each, partners in others.items() if partners}

    def _adjusted(self, explained: np.ndarray, width: int) -> np.ndarray:
        """The adjusted R² of a regression on `width` functions."""
        return 1 - (1 - explained) * (self.count - 1) / (self.count - 1 - width)


def _unit(functions: np.ndarray) -> np.ndarray:
    centred = functions - functions.mean(axis=1, keepdims=True)
    return centred / (np.linalg.norm(centred) or 1)


def share_effects(
    posterior: Posterior,
    derivatives: Derivatives,
    sample: Sample,
    aliases: Mapping[Input, list[Input]],
) -> Posterior:
    """The posterior, with an uncertain share of each aliased effect moved to its partners."""
    shares = []
    for aliased, partners in aliases.items():
        effect: dict[Term, np.ndarray] = {
            term: coefficients
            for term, coefficients in posterior.split(posterior.mode)[1].items()
            if len(term) == 1 and term[0].input is aliased
        }
        if sum(posterior.priors[term].chi_squared for term in effect) > _LEAST_CHI_SQUARED:
            shares.append(_share(effect, partners, derivatives, sample))
    for change, offset, information, gradient in shares:
        if information < _ENOUGH_INFORMATION:
            posterior = posterior.with_terms([t for t in change if t not in posterior.priors])
            parts = (change.get(term, np.zeros(tm.width(term))) for term in posterior.priors)
            direction = np.concatenate([np.full(posterior.intercepts, offset), *parts])
            precision = information + _SHARE_SD**-2
            mode = posterior.mode + direction * (gradient + _SHARE_MEAN / _SHARE_SD**2) / precision
            rest = np.vstack([posterior.rest, direction / np.sqrt(precision)])
            posterior = replace(posterior, mode=mode, rest=rest)
    return posterior


def _share(
    effect: dict[Term, np.ndarray], partners: list[Input], derivatives: Derivatives, sample: Sample
) -> tuple[dict[Term, np.ndarray], float, float, float]:
    """How to move a whole effect to `partners`.

    Returns the change in the coefficients and in the intercepts, and the Fisher information and
    the score of the share that is moved.
    """
    values = np.concatenate(list(effect.values())) @ tm.design(
        list(effect), sample.rows, len(sample)
    )
    weights = derivatives.information
    for smooth in (False, True):
        bases = (b for p in partners for b in islice(p.bases.values(), None if smooth else 1))
        terms: list[Term] = [(basis,) for basis in bases]
        design = np.vstack([np.ones(len(sample)), tm.design(terms, sample.rows, len(sample))])
        gram = (design * weights) @ design.T
        ridge = 1e-7 * np.diag(gram).max() * np.eye(len(gram))
        solution = np.linalg.solve(gram + ridge, design @ (weights * values))
        gap = solution @ design - values
        information = float(weights @ np.square(gap))
        if information < 1:
            break
    if smooth and information < _SPLINE_ERROR * weights @ np.square(values):
        information, gap = 0.0, 0 * gap
    parts = np.split(solution[1:], np.cumsum(list(map(tm.width, terms)))[:-1])
    change = dict(zip(terms, parts, strict=True)) | {t: -beta for t, beta in effect.items()}
    return (
        change,
        derivatives.intercept_sign * solution[0],
        information,
        float(derivatives.gradient @ gap),
    )
