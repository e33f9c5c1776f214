"""Widen a posterior for the bias of smoothing over detail that the data cannot resolve.

A kink, a step or an interaction is fitted by a smoother function, whose posterior ignores that
bias. So where a term is clearly curved, the next finer term gets extra posterior variance. The mean
is unchanged, and the added variance is at most that of fitting the finer term without shrinkage.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from probshap.families.mechanisms import terms as tm
from probshap.families.mechanisms.inputs import Basis
from probshap.families.mechanisms.likelihoods import Derivatives
from probshap.families.mechanisms.posterior import Posterior, Sample
from probshap.families.mechanisms.terms import Term

_FINER = {"linear": "curve", "curve": "fine curve", "fine curve": "detail"}
# The variance of a finer term, as a share of the variance of the coarser one.
_SHARE = 0.2
# A term must explain this much of the noise's variance, and have this chi-squared statistic.
_LEAST_EFFECT, _LEAST_CHI_SQUARED = 0.01, 12.0
_WIDEST, _MOST_ROWS = 40, 2000


def allow_for_smoothing_bias(
    posterior: Posterior, derivatives: Derivatives, sample: Sample
) -> Posterior:
    total = float(derivatives.information.sum())
    least = max(_LEAST_CHI_SQUARED, _LEAST_EFFECT * sample.size)
    effects = {
        t: p.chi_squared / total for t, p in posterior.priors.items() if p.chi_squared > least
    }
    variances: dict[Term, float] = {}
    for term, effect in effects.items():
        for finer in _finer(term):
            variances[finer] = max(variances.get(finer, 0), _SHARE * effect)
    # Curved effects of two inputs are seldom exactly additive.
    curved = [
        (t[0].input, size) for t, size in effects.items() if len(t) == 1 and t[0].name == "curve"
    ]
    curved = sorted(
        sorted(curved, key=lambda pair: -pair[1])[:3], key=lambda pair: pair[0].register
    )
    for (first, a), (second, b) in combinations(curved, 2):
        for names in (("linear", "linear"), ("linear", "curve"), ("curve", "linear")):
            pair = first.bases[names[0]], second.bases[names[1]]
            variances[pair] = max(variances.get(pair, 0), _SHARE * min(a, b))
    # A term that is hardly shrunk has its full variance already.
    open_terms = [
        term
        for term in variances
        if term not in posterior.priors or posterior.priors[term].dof < 0.7 * tm.width(term)
    ]
    if not open_terms:
        return posterior
    posterior = posterior.with_terms([term for term in open_terms if term not in posterior.priors])
    some = np.arange(len(sample))[:: len(sample) // _MOST_ROWS + 1]
    rows = some if isinstance(sample.rows, slice) else sample.rows[some]
    weights = derivatives.information[some]
    places, rest = posterior.split(np.arange(len(posterior.mode)))[1], [posterior.rest]
    for term in open_terms:
        prior = posterior.priors[term]
        information = (
            np.square(tm.design([term], rows, len(some))) @ weights / weights.sum() * total
        )
        variance = 1 / (1 / variances[term] + information / prior.design_effect)
        variance -= 1 / (1 / prior.variance + information / prior.design_effect)
        rest.append(np.zeros((tm.width(term), len(posterior.mode))))
        rest[-1][:, places[term]] = np.diag(np.sqrt(np.maximum(variance, 0)))
    return replace(posterior, rest=np.vstack(rest))


def _finer(term: Term) -> list[Term]:
    """The terms that are one step rougher in one input. A linear main effect has none."""
    if len(term) == 1 and term[0].name == "linear":
        return []
    found: list[Term] = []
    for place, basis in enumerate(term):
        rougher: Basis | None = basis.input.bases.get(_FINER.get(basis.name, ""))
        if rougher is not None:
            found.append((*term[:place], rougher, *term[place + 1 :]))
    return [finer for finer in found if tm.width(finer) <= _WIDEST]
