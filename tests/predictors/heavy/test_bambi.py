import numpy as np
import pandas as pd
import pytest

import probshap as ps

pytestmark = [
    pytest.mark.long,
    pytest.mark.filterwarnings("ignore::probshap.common.checks.ReliabilityWarning"),
]

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=80), "g": RNG.choice([*"uvw"], 80)})
LATENT = 2 * X.x + (X.g == "v") + RNG.logistic(size=80)
STUDY = X.assign(
    y=LATENT,
    sick=np.where(LATENT > 0, "yes", "no"),
    grade=pd.cut(LATENT, [-99, -1, 1, 99], labels=["low", "mid", "high"]),
)


def fitted(formula, family):
    """Short chains do: each draw is compared with bambi's own prediction for that draw."""
    model = pytest.importorskip("bambi").Model(formula, STUDY, family=family)
    options = {"tune": 60, "draws": 10, "chains": 2, "cores": 1, "progressbar": False}
    return model, model.fit(**options, random_seed=0, include_response_params=True)


@pytest.mark.parametrize(
    ("formula", "family", "output", "label", "pick"),
    [
        (
            "y ~ scale(x) + offset(x) + (poly(x, 2) | g)",
            "gaussian",
            None,
            "mean of y",
            lambda own: own["mu"],
        ),
        ("sick ~ x + g", "bernoulli", "no", "probability", lambda own: own["p"]),
        (
            "grade ~ x",
            "categorical",
            "high",
            "probability",
            lambda own: own["p"].sel(grade_dim="high"),
        ),
    ],
)
def test_each_draw_is_bambis_own(formula, family, output, label, pick, wrapped):
    model, idata = fitted(formula, family)
    before, new = idata.copy(deep=True), X.assign(x=X.x[::-1].to_numpy())
    own = (
        pick(model.predict(idata, data=new, inplace=False)["posterior"]).to_numpy().reshape(20, -1)
    )
    if output:
        own = own if (output == "high") == (np.corrcoef(own.mean(0), new.x)[0, 1] > 0) else 1 - own
    predictor, rows = wrapped(ps.PredictorDraws(model, idata), new, output=output)
    assert (predictor.label, predictor.draws) == (label, 20)
    assert (predictor.path == "bambi's design matrices") == (family != "categorical")
    for draw in (0, 13):
        np.testing.assert_allclose(predictor.predict(rows.T, draw).ravel(), own[draw])
    assert idata.identical(before)


def test_values_cover_the_posterior_and_come_from_large_batches(monkeypatch):
    model, idata = fitted("y ~ x + g", "gaussian")
    with pytest.raises(TypeError, match=r"PredictorDraws\(model, idata\)"):
        ps.Explainer(model, X, kind="marginal")
    explainer = ps.Explainer(ps.PredictorDraws(model, idata), X, kind="marginal")
    design, sizes = model.parameters["mu"].design.common, []
    evaluate = design.evaluate_new_data
    monkeypatch.setattr(design, "evaluate_new_data", lambda t: sizes.append(len(t)) or evaluate(t))
    result = explainer(X[:60], draws=20, progress=False)
    expected = float(idata["posterior"]["x"].mean()) * (X.x[:60] - X.x.mean())
    assert (np.abs(result.values[:, 0] - expected) < 4 * result.mc_error[:, 0] + 1e-9).all()
    assert result.mc_error.max() < 0.2
    assert "predictor" in result.settings["covers"]
    assert np.average(sizes, weights=sizes) > 2000
