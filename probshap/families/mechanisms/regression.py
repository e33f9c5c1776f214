"""Fit one Bayesian additive regression: search for its terms, shrink them, and find the mode."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.aliasing import share_effects
from probshap.families.mechanisms.design import DesignMatrix
from probshap.families.mechanisms.inputs import Input
from probshap.families.mechanisms.likelihoods import Derivatives, Likelihood
from probshap.families.mechanisms.posterior import Posterior, Sample, laplace
from probshap.families.mechanisms.shrinkage import TermPrior, invert, sweep
from probshap.families.mechanisms.smoothing_bias import allow_for_smoothing_bias
from probshap.families.mechanisms.terms import Term

_MOST_ROUNDS = 6
_MOST_STEPS = 12
_WIDEST = 1500
# A term is dropped if its effective degrees of freedom are below this share of the regression's,
# within these limits. It then changes neither the mean nor its uncertainty.
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_DOF = 0.02, (0.03, 0.4)
_CLEAR_CHI_SQUARED = 6.0
# The relative change in the rows' information at which the information matrix is recomputed.
_STALE = 0.15

type Priors = dict[Term, TermPrior]


class Start(NamedTuple):
    """The terms that a similar regression kept from these inputs, and its coefficients."""

    priors: Priors
    offsets: np.ndarray
    coefficients: np.ndarray
    inputs: Sequence[Input]
    logistic: bool | None


class Regression:
    """A regression while it is being fitted. Its coefficients start with the intercepts.

    Parameters
    ----------
    pairs
        Whether terms may hold several inputs.
    start
        The terms of a similar regression. Without them, the search starts from all likely terms.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        inputs: Sequence[Input],
        sample: Sample,
        pairs: bool = True,
        start: Start | None = None,
    ) -> None:
        self.likelihood, self.sample, self.pairs = likelihood, sample, pairs
        self.inputs = sorted(inputs, key=lambda regressor: regressor.register)
        self.coefficients = likelihood.start()
        self.intercepts = len(self.coefficients)
        self.priors: Priors = {}
        self._widths: list[int] = []
        self.design = DesignMatrix.of([], sample.rows, len(sample))
        self.predictor = np.zeros(len(sample))
        self.dof = float(self.intercepts)
        self.search_complete = False
        self._information: np.ndarray | None = None
        self._weights = np.zeros(0)
        if start is None:
            self.add(tm.first_terms(self.inputs, len(sample), pairs))
        else:
            self.add(list(start.priors))
            for term, prior in start.priors.items():
                self.priors[term] = replace(prior, inclusion=self.priors[term].inclusion)
            if not likelihood.constant_information:
                self._try_coefficients(start)
            new = [regressor for regressor in self.inputs if regressor not in start.inputs]
            self.add(tm.first_terms(new, len(sample), pairs=False))

    def _try_coefficients(self, start: Start) -> None:
        """Begin at the other regression's mode if that fits better, which saves Newton steps."""
        if len(start.offsets) != self.intercepts:
            return
        value, predictor = self.likelihood.value, self.design.combine(start.coefficients)
        if value(start.offsets, predictor) > value(self.offsets, self.predictor):
            self.coefficients, self.predictor = np.r_[start.offsets, start.coefficients], predictor

    def fit(self, rounds: int = _MOST_ROUNDS) -> "Regression":
        """Alternate between fitting the terms and adding those that score tests favour."""
        tried = set(map(tm.key, self.priors))
        self.optimise()
        self.search_complete = True
        for _ in range(rounds if self.inputs else 0):
            derivatives, active = self.derivatives(), self.active()
            new = tm.propose(
                self.inputs,
                active,
                tried,
                self.sample.rows,
                derivatives.gradient,
                derivatives.information,
                self.pairs,
            )
            if not new or len(self.design) + sum(map(tm.width, new)) > _WIDEST:
                break
            tried.update(map(tm.key, new))
            self.add(new)
            self.optimise()
            if not any(term in new for term in self.active()):
                break
        else:
            self.search_complete = not self.inputs
        return self

    def with_link(self, likelihood: Likelihood, ratio: float) -> "Regression":
        """The same terms under another link, whose coefficients are about `ratio` times these."""
        other = copy(self)
        other.likelihood, other._information = likelihood, None
        other.coefficients, other.predictor = ratio * self.coefficients, ratio * self.predictor
        other.priors = {
            t: replace(p, variance=p.variance * ratio**2) for t, p in self.priors.items()
        }
        other.optimise()
        return other

    def held_out_score(self) -> float:
        """Akaike's estimate of the log score on new rows, with 25% more penalty for the search."""
        return self.likelihood.value(self.offsets, self.predictor) - 1.25 * self.dof

    def as_start(self) -> Start:
        coefficients = self.coefficients[self.intercepts :]
        logistic = getattr(self.likelihood, "logistic", None)
        return Start(dict(self.priors), self.offsets, coefficients, self.inputs, logistic)

    def refit(self, likelihood: Likelihood, rounds: int = _MOST_ROUNDS) -> "Regression":
        self.likelihood, self._information = likelihood, None
        return self.fit(rounds)

    def active(self) -> list[Term]:
        """The terms that clearly matter, the strongest first."""
        strong = [
            term for term, prior in self.priors.items() if prior.chi_squared > _CLEAR_CHI_SQUARED
        ]
        return sorted(strong, key=lambda term: -self.priors[term].chi_squared)

    def add(self, terms: Sequence[Term]) -> None:
        terms = [term for term in terms if term not in self.priors]
        width = sum(map(tm.width, terms))
        # With many rows per coefficient, all terms start with wide priors and compete equally.
        spare = min(self.sample.size / (10 * (width + len(self.design)) + 1), 1)
        for term in terms:
            chance = tm.inclusion(term, len(self.inputs))
            variance = 0.2 * self.likelihood.slab[1] * max(spare**2, chance / 10)
            self.priors[term] = TermPrior(chance, variance)
        self._widths = list(map(tm.width, self.priors))
        self.design = self.design.joined(DesignMatrix.of(terms, self.sample.rows, len(self.sample)))
        self.coefficients, self._information = np.r_[self.coefficients, np.zeros(width)], None

    def optimise(self) -> None:
        """Newton steps for the coefficients, each followed by a sweep over the prior variances."""
        self._allow_for_clusters()
        for step in range(_MOST_STEPS):
            derivatives = self.derivatives()
            information, penalty, spans = (
                self._information_matrix(derivatives),
                self.penalty,
                self.spans,
            )
            covariance = invert(information + np.diag(penalty))
            gradient = np.concatenate(
                [derivatives.intercept_gradient.sum(axis=1), self.design.sums(derivatives.gradient)]
            )
            mode = self.coefficients + covariance @ (gradient - penalty * self.coefficients)
            variances, before = covariance.diagonal(), (self.dof, self.likelihood.dispersion)
            if step:
                priors = list(self.priors.values())
                mode, variances = sweep(covariance, mode, priors, spans, self.likelihood.slab)
            dofs = 1 - variances * self.penalty
            self.dof, change = float(dofs.sum()), self._move_towards(mode)
            # A term's figures are out of date if later terms of the sweep changed its share.
            pairs = zip(self.priors.values(), spans, strict=True)
            current = all(abs(dofs[span].sum() - p.dof) < 0.2 + 0.1 * p.dof for p, span in pairs)
            self.likelihood.estimate_dispersion(self.offsets, self.predictor, self.dof)
            steady = abs(np.log(self.likelihood.dispersion / before[1])) < 0.1
            moved = max(change @ information @ change, abs(self.dof - before[0]))
            if step > 1 or (step == 1 and steady and (self.likelihood.quadratic or moved < 1)):
                self._drop_negligible()
            converged = (moved < 1 and steady and current) if step else not self.priors
            if converged:
                break

    def derivatives(self) -> Derivatives:
        return self.likelihood.derivatives(self.offsets, self.predictor)

    @property
    def offsets(self) -> np.ndarray:
        return self.coefficients[: self.intercepts]

    @property
    def spans(self) -> list[slice]:
        ends = np.cumsum([self.intercepts, *self._widths]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def penalty(self) -> np.ndarray:
        """The prior precision of each coefficient."""
        precisions = [1e-4, *(prior.precision for prior in self.priors.values())]
        return np.repeat(precisions, [self.intercepts, *self._widths])

    def leverages(self) -> np.ndarray:
        derivatives = self.derivatives()
        covariance = invert(self._information_matrix(derivatives) + np.diag(self.penalty))
        return self._variances(covariance, derivatives) * derivatives.information

    def _variances(self, covariance: np.ndarray, derivatives: Derivatives) -> np.ndarray:
        """The posterior variance of each row's predictor, in a regression with one intercept."""
        cross = derivatives.intercept_sign * self.design.combine(covariance[0, 1:])
        return self.design.quadratic_forms(covariance[1:, 1:]) + 2 * cross + covariance[0, 0]

    def _mean_less_mode(self, precision: np.ndarray, derivatives: Derivatives) -> np.ndarray:
        """Tierney and Kadane's correction, without which draws overstate rare events."""
        if self.intercepts > 1 or self.likelihood.constant_information:
            return np.zeros(len(precision))
        covariance = invert(precision)
        nudged = self.likelihood.derivatives(self.offsets, self.predictor + 1e-3)
        third = (nudged.information - derivatives.information) / 1e-3
        third *= self._variances(covariance, derivatives)
        return (
            -covariance
            @ np.r_[derivatives.intercept_sign * third.sum(), self.design.sums(third)]
            / 2
        )

    def posterior(self) -> Posterior:
        derivatives = self.derivatives()
        precision = self._information_matrix(derivatives, exact=True) + np.diag(self.penalty)
        found = laplace(
            self.priors, self.coefficients, precision, self.design, derivatives, self.sample
        )
        found = replace(found, skew=self._mean_less_mode(precision, derivatives))
        found = share_effects(found, derivatives, self.sample, self.sample.aliases)
        found = allow_for_smoothing_bias(found, derivatives, self.sample) if self.pairs else found
        return replace(found, likelihood=self.likelihood, sample=self.sample)

    def _information_matrix(self, derivatives: Derivatives, exact: bool = False) -> np.ndarray:
        """The information matrix. Unless `exact`, it is cached while it changes little."""
        dispersion = self.likelihood.dispersion
        weights, stale = derivatives.information * dispersion, self._information is None
        if not stale and not self.likelihood.constant_information:
            # Unlike a weighted mean, this sees the rare levels whose rows count for little.
            change = np.abs(np.log((weights + 1e-4) / (self._weights + 1e-4)))
            stale = np.square(change).mean() > (0 if exact else _STALE) ** 2
        if stale or self._information is None:
            cross = self.design.sums(derivatives.cross_information) * dispersion
            corner, gram = derivatives.intercept_information * dispersion, self.design.gram(weights)
            self._information, self._weights = np.block([[corner, cross], [cross.T, gram]]), weights
        return self._information / dispersion

    def _move_towards(self, mode: np.ndarray) -> np.ndarray:
        """Step towards `mode`, halving the step until the posterior density does not fall."""
        change, penalty, first = mode - self.coefficients, self.penalty, self.intercepts
        shift = self.design.combine(change[first:])

        def density(share: float) -> float:
            point = self.coefficients + share * change
            fit = self.likelihood.value(point[:first], self.predictor + share * shift)
            return fit - penalty @ np.square(point) / 2

        share = 1.0
        if not self.likelihood.quadratic:
            now = density(0) - 1e-6
            share = next((s for s in 0.5 ** np.arange(12) if density(s) >= now), 0.0)
        self.coefficients = self.coefficients + share * change
        self.predictor = self.predictor + share * shift
        return share * change

    def _drop_negligible(self) -> None:
        least = np.clip(_NEGLIGIBLE_SHARE * self.dof, *_NEGLIGIBLE_DOF)

        def negligible(term: Term, prior: TermPrior) -> bool:
            if not self.pairs:
                return prior.dof < _NEGLIGIBLE_DOF[1] and prior.chi_squared < 3
            if len(term) > 1 and len(self.inputs) > 4 and tm.width(term) > 16:
                return prior.chi_squared < 3 + tm.width(term) / 30
            cheap = len(term) == 1 and term[0] is term[0].input.line
            return prior.dof < (_NEGLIGIBLE_DOF[0] if cheap else least) and prior.chi_squared < 2

        dropped = [term for term, prior in self.priors.items() if negligible(term, prior)]
        if not dropped:
            return
        kept = np.repeat([t not in dropped for t in self.priors], self._widths)
        self.priors = {term: prior for term, prior in self.priors.items() if term not in dropped}
        self._widths = list(map(tm.width, self.priors))
        self.coefficients = np.r_[self.offsets, self.coefficients[self.intercepts :][kept]]
        self.design = self.design.take(kept)
        self.predictor = self.design.combine(self.coefficients[self.intercepts :])
        if self._information is not None:
            kept = np.r_[np.ones(self.intercepts, bool), kept]
            self._information = self._information[np.ix_(kept, kept)]

    def _allow_for_clusters(self) -> None:
        """Give each term Kish's design effect, from the residuals' correlation within clusters."""
        if not self.sample.clustered or not self.priors:
            return
        gradient, members = self.derivatives().gradient, self.sample.members
        sizes = members.sum(axis=1)
        excess = np.square(members @ gradient).sum() / max(gradient @ gradient, 1e-300) - 1
        correlation = np.clip(excess / max(sizes @ sizes / sizes.sum() - 1, 1e-9), 0, 1)
        sums = np.square(self.design.sums(members)).sum(axis=0)
        squares = self.design.squares()
        for prior, span in zip(self.priors.values(), self.spans, strict=True):
            functions = slice(span.start - self.intercepts, span.stop - self.intercepts)
            ratio = sums[functions].sum() / max(squares[functions].sum(), 1e-300)
            prior.design_effect = max(1 + correlation * (ratio - 1), 1)
