"""The conclusions of the study of mortality. The page is long, so only this file runs it."""

import pytest

from tests.test_tutorials import assert_up_to_date, variables

pytestmark = pytest.mark.tutorial


def test_the_page_shows_the_numbers_and_pictures_that_it_makes():
    assert_up_to_date("nhanes")


def test_age_matters_most_and_then_sex():
    age, sex, third = variables("nhanes").importance.head(3).itertuples()
    assert (age.Index, sex.Index) == ("Age", "Sex")
    assert age.lower > 3 * sex.upper
    assert sex.lower > third.mean


def test_age_and_sex_carry_the_gap_between_men_and_women():
    page = variables("nhanes")
    men, total = (page.people["Sex"] == "men").to_numpy(), page.gaps["mean"].sum()
    predictions, ages = page.result.predictions, page.people["Age"]
    assert total == pytest.approx(predictions[men].mean() - predictions[~men].mean())
    assert (page.gaps.loc[["Age", "Sex"], "lower"] > 0).all()
    assert page.gaps.loc[["Age", "Sex"], "mean"].sum() == pytest.approx(total, rel=0.1)
    assert ages[men].mean() > ages[~men].mean()


def test_the_refits_hold_most_of_the_variance_and_the_methods_name_them():
    page = variables("nhanes")
    assert (page.budget.loc["predictor"] > 0.5).all()
    assert page.budget.loc["graph"].isna().all()
    assert "100 refits on bootstrap samples of its training rows" in page.methods
