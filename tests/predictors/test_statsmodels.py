"""statsmodels results: their classes, constants, exposures and survival times."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tests.predictors.truth import assert_explains, explain

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(150, 2)), columns=["x", "w"])
LATENT = 2 * X.x + RNG.logistic(size=len(X))
GRADES = pd.cut(LATENT, [-99, -1, 1, 99], labels=["low", "mid", "high"]).rename("y")
DATA = X.assign(years=RNG.uniform(1, 20, len(X)))
COUNTS = RNG.negative_binomial(5, 5 / (5 + DATA.years * np.exp(X.x / 2)))
DESIGN = sm.add_constant(X)


def design(table):
    return sm.add_constant(table[["x", "w"]], has_constant="add")


@pytest.mark.parametrize(
    ("sick", "well", "dtype"),
    [(True, False, bool), (1, 0, int), ("a", "b", str), (3, 7, pd.CategoricalDtype([7, 3]))],
)
def test_a_binomial_glm_explains_the_class_that_is_asked_for(sick, well, dtype):
    truth = sm.GLM(1 * (LATENT > 0), DESIGN, sm.families.Binomial()).fit()
    y = pd.Series(np.where(LATENT > 0, sick, well)).astype(dtype)
    fit = smf.glm("y ~ x + w", X.assign(y=y), family=sm.families.Binomial()).fit()
    result = assert_explains(fit, lambda t: truth.predict(design(t)), X, 1e-6, output=sick)
    assert result.outputs == (sick,)
    assert_explains(fit, lambda t: 1 - truth.predict(design(t)), X, 1e-6, output=well)


@pytest.mark.parametrize("form", ["category", "text", "ordinal", "data removed"])
def test_classes_come_in_the_models_own_order(form):
    if form == "ordinal":
        fit = OrderedModel(GRADES, X).fit(method="bfgs", disp=0)
    else:
        fit = sm.MNLogit(GRADES.astype(str) if form == "text" else GRADES, DESIGN).fit(disp=0)
    fitted = fit.predict()[:, 0 if form == "text" else 2]
    assert np.corrcoef(fitted, X.x)[0, 1] > 0.8
    if form == "data removed":
        fit.remove_data()
    np.testing.assert_allclose(explain(fit, X[["w", "x"]], X, output="high").predictions, fitted)


def test_a_classifier_works_after_its_data_were_removed():
    fit = sm.Logit(LATENT > 0, DESIGN).fit(disp=0)
    fitted = fit.predict()
    fit.remove_data()
    np.testing.assert_allclose(explain(fit, X, X, output=False).predictions, 1 - fitted)


def test_a_further_column_is_not_taken_for_the_constant():
    fit = sm.OLS(LATENT.to_numpy(), DESIGN.to_numpy()).fit()
    with pytest.raises(ValueError, match="fitted on 2 columns, but `data` has 3"):
        explain(fit, DATA, DATA[:1])


@pytest.mark.parametrize("looked", [False, True])
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
@pytest.mark.parametrize("kind", [sm.OLS, sm.Poisson, sm.NegativeBinomial])
def test_results_work_after_their_data_were_removed(kind, convert, looked):
    fit = kind(COUNTS, convert(DESIGN)).fit(**{} if kind is sm.OLS else {"disp": 0})
    fitted = fit.predict()
    # statsmodels forgets the names too, unless they were looked at.
    data = X[["w", "x"]] if looked and "x" in fit.model.exog_names else X
    fit.remove_data()
    np.testing.assert_allclose(explain(fit, data, data).predictions, fitted)


FITS = {
    "formula": lambda **given: smf.glm(
        "y ~ x + w", X.assign(y=COUNTS), family=sm.families.Poisson(), **given
    ).fit(),
    "array": lambda **given: sm.Poisson(COUNTS, DESIGN.to_numpy(), **given).fit(disp=0),
    "negative binomial": lambda **given: sm.NegativeBinomial(COUNTS, DESIGN, **given).fit(disp=0),
    "gee": lambda **given: sm.GEE(
        COUNTS, DESIGN, X.index // 3, family=sm.families.Poisson(), **given
    ).fit(),
}


@pytest.mark.parametrize("option", ["exposure", "offset"])
@pytest.mark.parametrize("name", FITS)
def test_fitted_values_are_explained_or_the_exposure_is_asked_for(name, option):
    data = DATA if option == "exposure" else DATA.assign(years=np.log(DATA.years))
    fit = FITS[name](**{option: data.years})
    with pytest.raises(ValueError, match=f'fitted with an {option}.*`{option}="column"`'):
        explain(fit, data, data[:1])
    result = explain(fit, data, data, scale="log", **{option: "years"})
    np.testing.assert_allclose(np.exp(result.predictions), fit.predict())
    terms = np.c_[X * np.asarray(fit.params)[1:3], np.log(DATA.years)]
    np.testing.assert_allclose(result.values, terms - terms.mean(axis=0), atol=1e-9)


def test_an_exposure_and_an_offset_are_both_needed():
    fit, data = FITS["formula"](exposure=DATA.years, offset=X.w**2), DATA.assign(o=X.w**2)
    with pytest.raises(ValueError, match="an exposure and an offset"):
        explain(fit, data, data[:1], exposure="years")
    result = explain(fit, data, data, exposure="years", offset="o")
    np.testing.assert_allclose(result.predictions, fit.fittedvalues)


@pytest.mark.parametrize("formula", [False, True])
def test_a_cox_model_gives_a_hazard_ratio_or_survival_at_times(formula):
    durations = RNG.exponential(np.exp(-X.x))
    model = smf.phreg("t ~ x + w", X.assign(t=durations)) if formula else sm.PHReg(durations, X)
    fit, data = model.fit(), X[["w", "x"]]

    def ratio(table):
        return np.exp(table[["x", "w"]].to_numpy() @ fit.params)

    assert assert_explains(fit, ratio, data).settings["label"] == "hazard ratio"
    baseline = fit.baseline_cumulative_hazard_function[0]([2.0, 0.5])
    result = assert_explains(
        fit, lambda t: np.exp(-np.outer(ratio(t), baseline)), data, times=[2, 0.5]
    )
    assert (result.outputs, result.settings["label"]) == ((2, 0.5), "survival probability")
    assert explain(fit, X, X[:1], times=2).settings["label"] == "survival probability at time 2"
    with pytest.raises(ValueError, match="beyond the end of follow-up"):
        explain(fit, X, X[:1], times=1e4)
