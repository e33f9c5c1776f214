import re
from pathlib import Path

import numpy as np
import pytest

from docs import make_api
from tutorials.run import run

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("tutorials/*.md")),
]


def test_the_readmes_example_runs():
    found = run(ROOT / "README.md").variables
    result, table = found["result"], found["result"].summary()
    predictions = found["model"].predict(found["X"].head(10))
    np.testing.assert_allclose(result.values.sum(axis=1) + result.base_values, predictions)
    assert (table["lower"] < table["upper"]).all()


def test_the_api_reference_is_that_of_the_docstrings():
    assert make_api.PAGE.read_text("utf-8") == make_api.render(), "Run `python -m docs.make_api`."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            prose = re.sub(r"```.*?```", "", linked.read_text("utf-8"), flags=re.DOTALL)
            headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
