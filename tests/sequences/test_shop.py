"""The shop study, whose causes are known."""

import numpy as np
import pytest

from models import shop
from probshap.families.mixture import MixtureFamily
from probshap.sequences import explain_sequences, fit_sequences

pytestmark = pytest.mark.long

OPTIONS = {"groups": shop.GROUPS, "by": "step", "progress": False}
VISIT = np.c_[np.eye(4)[[1, 3, 2, 3]], [0, -0.5, -0.3, 0], [0, 1, 0, 0.5], [0, 0.3, 0.8, 0.2]]
"""An offer, a cart, a product and another cart."""


def test_an_offer_gets_indirect_causal_credit_and_no_marginal_credit():
    study = shop.load(train=600)
    fit = fit_sequences(study.train, MixtureFamily(chains=4))
    options = OPTIONS | {"posterior": False, "samples": 512}
    causal = explain_sequences(study.model, fit, [VISIT], decompose=True, **options)
    marginal = explain_sequences(study.model, fit, [VISIT], kind="marginal", **options)
    assert causal.indirect.values[0, 0] > 0.08
    assert abs(causal.direct.values[0, 0]) < 0.02
    assert abs(marginal.values[0, 0]) < 0.02


@pytest.mark.slow
def test_intervals_hold_the_values_under_the_true_process():
    fit, rng = fit_sequences(shop.load().train), np.random.default_rng(1)
    options = OPTIONS | {"graph": shop.GRAPH, "asymmetric": True}
    result = explain_sequences(shop.purchase_chance, fit, [VISIT], **options)
    means = [shop.purchase_chance(shop.simulate(10**5, 4, rng, VISIT[:t])).mean() for t in range(5)]
    assert result.sd.max() < 0.025
    assert (np.abs(result.values[0] - np.diff(means)) < 3 * result.sd[0] + 0.004).all()
