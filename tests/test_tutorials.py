"""Each tutorial runs once. Its conclusions are then tested on its own variables."""

import os
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from tutorials.run import FOLDER, LINK, PAGES, run, stale_outputs


@cache
def ran(name):
    if "PROBSHAP_DATA" in PAGES[name].read_text("utf-8") and not os.environ.get("PROBSHAP_DATA"):
        pytest.skip("PROBSHAP_DATA is not set")
    return run(PAGES[name])


def variables(name):
    return SimpleNamespace(**ran(name).variables)


def test_the_runner_chains_blocks_and_rewrites_only_their_outputs(tmp_path):
    first = "Text\n\n```python\nx = 2\nprint(' ', x)\n```\n"
    second = "\nMore\n\n```python\nopen('images/a.png', 'w').close()\ny = x + 1\n```\n"
    stale, end = "\n```text\nstale\n```\n", "\nEnd\n\n```text\nkept\n```\n"
    (page := tmp_path / "page.md").write_text(first + second + stale + end)
    done = run(page)
    assert done.text == first + "\n```text\n  2\n```\n" + second + end
    assert (done.variables["y"], list(done.pictures)) == (3, ["a.png"])
    assert len(stale_outputs(page, done)) == 2
    page.write_text(done.text)
    assert not stale_outputs(page, done)


def test_the_stored_pictures_are_those_that_the_pages_show():
    linked = {name for page in PAGES.values() for name in LINK.findall(page.read_text("utf-8"))}
    assert linked == {path.name for path in (FOLDER / "images").iterdir()}


@pytest.mark.tutorial
@pytest.mark.parametrize("name", [name for name in PAGES if name != "nhanes"])
def test_a_page_shows_the_numbers_and_pictures_that_it_makes(name):
    assert_up_to_date(name)


def assert_up_to_date(name):
    done, stored = ran(name), PAGES[name].read_text("utf-8")
    assert set(LINK.findall(stored)) == set(done.pictures)
    stale = stale_outputs(PAGES[name], done)
    assert not stale, "\n".join([*stale, f"Run `python -m tutorials.run --update {name}`."])


@pytest.mark.tutorial
def test_bike_reaches_the_findings_of_the_paper():
    page = variables("bike")
    ratio = page.comparison.importance().loc["cosyear"] / page.comparison.importance().loc["temp"]
    assert ratio["marginal"] < 1 / 3
    assert 2 / 3 < ratio["causal"] < 3 / 2
    assert min(ratio["asymmetric conditional"], ratio["asymmetric causal"]) > 3
    chance = {k: r.prob_more_important().loc["cosyear", "temp"] for k, r in page.results.items()}
    # A probability allows for numerical error, so it is never exactly 0 or 1.
    assert (chance["marginal"], chance["asymmetric causal"]) == pytest.approx((0, 1), abs=1e-9)
    sizes = [page.grouped[name].importance()["mean"] for name in page.grouped]
    marginal, causal, asymmetric = (size["season"] / size["temperature"] for size in sizes)
    assert marginal < 1 / 3 < 2 / 3 < causal < 3 / 2 < 2 < asymmetric


@pytest.mark.tutorial
def test_bike_tells_two_days_of_equal_warmth_apart():
    page = variables("bike")
    np.testing.assert_allclose(page.rentals, [6117, 6241], atol=1)
    december = page.pair.xs("2012-12-03", level="row")["mean"].unstack()
    order = ["asymmetric conditional", "causal", "marginal"]
    assert december.loc[order, "cosyear"].is_monotonic_increasing
    assert (december["cosyear"] < 0).all()
    assert (december["temp"] > 0).all()


@pytest.mark.tutorial
def test_bike_under_the_default_moves_credit_from_the_season_to_the_trend():
    page = variables("bike")
    assert page.scores.loc["gaussian", "gap"] > 2 * page.scores.loc["gaussian", "gap_error"]
    default = {name: result.importance()["mean"] for name, result in page.flexible.items()}
    gaussian = page.comparison.importance()
    assert default["causal"]["temp"] < default["marginal"]["temp"] / 2
    for name in ("causal", "asymmetric causal"):
        assert default[name]["cosyear"] < gaussian.loc["cosyear", name]
        assert default[name]["trend"] > gaussian.loc["trend", name]


@pytest.mark.tutorial
def test_a_stated_formula_holds_beyond_the_data_and_a_stated_slope_agrees_with_least_squares():
    page = variables("stating-a-mechanism")
    assert page.effect.summary()["mean"].item() == pytest.approx(40)
    assert page.checked["ok"].drop(page.pulse).all()
    people = page.X[["Age", "BMI"]].assign(one=1)
    slope = np.linalg.lstsq(people, np.log(page.X[page.high]), rcond=None)[0][1] * 10
    assert abs(page.slope["mean"].item() - slope) < page.slope["sd"].item()


@pytest.mark.tutorial
def test_first_steps_finds_bmi_under_every_assumption():
    page = variables("first-steps")
    ranges = page.cases.ranges().loc[page.patient]
    assert ranges.loc["bmi", "lowest"] > ranges["value"].sum() / 2
    assert ranges["value"].nlargest(3).index.tolist() == ["bmi", "triglycerides", "pressure"]
    assert ranges.loc["triglycerides", "lowest"] < ranges.loc["pressure", "highest"]


@pytest.mark.tutorial
def test_the_classifier_is_moved_by_a_column_that_it_does_not_read():
    page = variables("classifier")
    assert page.marginal.importance().loc["sex", "mean"] == 0
    assert page.gaps.loc["sex", "lower"] > 0
    direct = page.one.direct.summary().xs("sex", level="feature").iloc[0]
    assert abs(direct["mean"]) <= 5 * direct["mc_error"] + 1e-9


@pytest.mark.tutorial
def test_the_own_model_agrees_with_the_sum_by_hand():
    page = variables("own-numpyro-model")
    gap = page.checked["mean"] - page.checked["by_hand"]
    assert (gap.abs() < 5 * page.checked["mc_error"]).all()
    assert page.both.predictor_share.mean() > 0.5


@pytest.mark.tutorial
def test_the_formula_holds_only_on_the_right_graph():
    page = variables("testing-the-formula")
    assert [check.verdict for check in page.checks.values()] == ["agrees", "differs", "differs"]
    offers = page.across.features.loc["keen"].loc["offers"]
    assert offers["formula"] > 2 * offers["do"] > 0


@pytest.mark.tutorial
def test_an_effect_stays_where_the_value_vanishes():
    page = variables("values-and-effects")
    assert page.effect.summary()["lower"].item() > 5 * page.slopes["bmi"]
    assert page.values.loc[page.typical, "lower"] < 0 < page.values.loc[page.typical, "upper"]
    assert (page.effects["lower"] > 0).all()
    assert page.slopes["age"] < 0 < page.ageing.values
