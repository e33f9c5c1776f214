import numpy as np
import pandas as pd
import pytest

import probshap as ps
from models import bike
from tests.truth import rms


@pytest.fixture(scope="module")
def study(data_dir):
    return bike.load_reference(data_dir / "bike")


@pytest.fixture(scope="module")
def reference(data_dir):
    return lambda name: pd.read_csv(data_dir / "bike" / f"{name}.csv", index_col="date").to_numpy()


@pytest.fixture(scope="module")
def features(study):
    return ps.fit(study.train, "gaussian")


@pytest.fixture(scope="module")
def explainer(study, features):
    return ps.Explainer(study.model, features, study.graph)


@pytest.fixture(scope="module")
def posterior(study, explainer):
    return explainer(study.explain)


@pytest.mark.parametrize(
    "name", ["causal", "conditional", "marginal", "asymmetric_causal", "asymmetric_conditional"]
)
@pytest.mark.long
def test_plug_in_values_match_the_reference(study, features, reference, name):
    *asymmetric, kind = name.split("_")
    explainer = ps.Explainer(
        study.model, features, study.graph, kind=kind, asymmetric=bool(asymmetric)
    )
    result = explainer(study.explain, posterior=False, samples=16384 if asymmetric else 2048)
    assert rms(result.values - reference(f"gaussian_{name}")) < 1.0


def test_marginal_values_on_the_table_are_exact(study, reference):
    result = ps.Explainer(study.model, study.train, kind="marginal")(study.explain, posterior=False)
    np.testing.assert_allclose(result.values, reference("empirical_marginal"), atol=0.01)


@pytest.mark.long
def test_the_posterior_is_as_wide_as_the_reference(posterior, reference):
    assert rms(posterior.sd) == pytest.approx(
        rms(reference("gaussian_causal_posterior_sd")), rel=0.1
    )


@pytest.mark.long
def test_many_more_samples_hardly_narrow_the_intervals(study, explainer, posterior):
    precise = explainer(study.explain[::12], samples=512)
    assert np.mean(posterior.sd[::12] < 1.2 * precise.sd) >= 0.9


@pytest.mark.long
def test_the_result_says_that_interventions_leave_the_data(posterior):
    assert posterior.extrapolation["trend"] > 0.3
    assert "leave the region" in repr(posterior)


def test_the_study_is_built_from_the_raw_table(data_dir, study):
    built = bike.load(data_dir / "bike" / "day.csv")
    ours, published = (pd.concat([s.train, s.explain]).sort_index() for s in (built, study))
    # The published `trend` is an hour short in summer.
    pd.testing.assert_frame_equal(ours, published, atol=1 / 23)
    rentals = bike.read_days(data_dir / "bike" / "day.csv")["rentals"][built.explain.index]
    assert np.corrcoef(built.model.predict(built.explain), rentals)[0, 1] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("posterior", [False, True])
def test_values_vary_over_seeds_as_mc_error_says(study, features, posterior):
    explainers = (ps.Explainer(study.model, features, study.graph, seed=s) for s in range(24))
    results = [explainer(study.explain[::16], posterior=posterior) for explainer in explainers]
    spread = np.std([result.values for result in results], axis=0, ddof=1)
    ratio = rms(spread) / rms([result.mc_error for result in results])
    print(f"spread over seeds / mc_error: {ratio:.2f}")
    assert 0.8 < ratio < 1.25
