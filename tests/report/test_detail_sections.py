"""The report's sections on mediators, interactions, counterfactuals and reference rows."""

from dataclasses import replace

import pytest

from probshap.report import counterfactuals
from probshap.report.disclosure import WITHHELD, Disclosure
from probshap.results.sampling import read_sampling
from tests.report.test_report import write
from tests.results import samples
from tests.results.samples import CLASSES, LONG, MATH


@pytest.mark.long
def test_each_computed_quantity_has_a_section_and_no_row_is_shown(tmp_path):
    result = samples.detailed(reference_rows=12, reference_hash="a")
    page = write(result, tmp_path, counterfactuals=[samples.counterfactual()])
    assert page.headings[3:6] == ["Mediators", "Interactions", "Counterfactuals"]
    assert f"“{LONG}” and “{MATH}” interact most" in page.text
    assert f"The largest part through “{MATH}” is that of “{LONG}”" in page.text
    share = result.table["smoker"].mean()
    assert f"would change by \N{MINUS SIGN}{2 * share:.2f} (95% interval" in page.text
    assert "which is the mean prediction of the 12 reference rows" in page.text
    assert "Grabisch, M." in page.text
    assert "2020-01-" not in page.everything
    assert "script" not in page.tags


@pytest.mark.long
def test_rows_are_shown_for_each_output_on_request(tmp_path):
    table = samples.people()[[MATH, "smoker"]]
    result = samples.detailed(table, {"smoker": ["smoker"]}, CLASSES[:2])
    changed = samples.counterfactual(CLASSES, count=8)
    page = write(result, tmp_path, rows=True, counterfactuals=changed)
    assert page.everything.count("Counterfactual, with smoker set to False") == 2
    assert page.everything.count("Every row&#39;s interaction") == 2


def test_a_mean_change_of_under_five_rows_is_withheld():
    result, changed = samples.detailed(), samples.counterfactual()
    smokers = result.table["smoker"]

    def section(count):
        rows = (~smokers | (smokers.cumsum() <= count)).to_numpy()
        sampling = read_sampling(result.take(rows))
        disclosure = Disclosure.read(result.take(rows), sampling, False)
        return list(counterfactuals.section(changed.take(rows), [None], 0.95, sampling, disclosure))

    assert WITHHELD in section(4)
    assert WITHHELD not in section(5)
    assert [line[0] for line in section(5)[-1].content["lines"]] == ["_bmi", "smoker"]


def test_counterfactuals_of_another_quantity_are_refused(tmp_path):
    result, changed = samples.detailed(), samples.counterfactual()
    with pytest.raises(TypeError, match=r"`counterfactuals`.*Explanation"):
        write(result, tmp_path, counterfactuals=[result])
    logged = replace(changed, settings=changed.settings | {"scale": "log"})
    with pytest.raises(ValueError, match="another scale"):
        result.methods(counterfactuals=[logged])
