import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import probshap as ps
from probshap.report import findings
from probshap.report.groups import choose_groups
from probshap.report.sensitivity import SensitivitySection
from probshap.results import words
from probshap.results.sampling import read_groups, read_sampling
from tests.report.pages import Page
from tests.results.samples import (
    MATH,
    SCRIPT,
    around,
    causal,
    classes,
    from_draws,
    plug_in,
    with_graph,
)


def write(result, folder, **options):
    result.report(folder / "report.html", **options)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("report"), causal()
    cases = ps.Sensitivity({"own": result, "<b>other</b>": classes().for_output("mid")})
    page = write(result, folder, rows=["2020-01-05"], sensitivity=cases, title="<i>Risk</i> & co")
    return page, folder / "report.html"


def patients(count=12):
    """Two features, and a category that only one row has."""
    rng = np.random.default_rng(0)
    columns = {"age": rng.uniform(20, 80, count), "ward": ["secret ward"] + ["open"] * (count - 1)}
    table = pd.DataFrame(columns, [f"patient-{i}" for i in range(count)])
    return around(rng.uniform(1, 9, (count, 2)), table=table)


def test_findings_come_first_and_sources_are_cited(full):
    page, _ = full
    assert page.headings == [
        *("Findings", "Assumptions", "Plots", "Rows", "Sensitivity"),
        *("Uncertainty", "Diagnostics", "Methods"),
    ]
    assert "These share a hidden cause" in page.text
    assert "Heskes, T." in page.text
    assert "Frye" not in page.text


def test_the_sensitivity_says_what_was_tried_and_on_how_many_rows(tmp_path):
    result = patients()
    flags = {"own": False, "other": True}
    graphs = {label: ps.ChainGraph([["age", "ward"]], flag) for label, flag in flags.items()}
    cases = {label: with_graph(result.take(slice(6)), graph) for label, graph in graphs.items()}
    text = write(result, tmp_path, sensitivity=ps.Sensitivity(cases)).text
    assert "2 sets of causal assumptions, tried on 6 rows" in text
    assert "we explained 6 rows under 2 sets" in text
    assert "age and ward" in text


def test_other_graphs_are_set_apart_from_other_kinds():
    sizes = {"own": (1.0, "causal"), "graph": (1.25, "causal"), "marginal": (3.0, "marginal")}
    cases = {k: around(np.full((6, 1), size), 0, kind=kind) for k, (size, kind) in sizes.items()}
    cases["marginal"] = around(np.full((6, 1), -3.0), 0, kind="marginal")
    found = SensitivitySection(ps.Sensitivity(cases), 0.95, read_sampling(cases["own"]))
    headline, within, others = found.sentences()
    assert headline.startswith("Across 2 sets")
    assert "100% keep their sign" in headline
    assert within.endswith("from 1.00 (own) to 1.25 (graph).")
    assert others.endswith("to 3.00 (marginal).")


def test_a_second_run_of_the_same_case_puts_no_second_figure_in_the_report(tmp_path):
    result = around(np.full((6, 1), 1.11), sd=0)
    cases = {"own": around(np.full((6, 1), 1.17), sd=0), "other": around(np.full((6, 1), 2.0), 0)}
    page = write(result, tmp_path, sensitivity=ps.Sensitivity(cases))
    assert "from 1.11 (own) to 2.00 (other)" in page.text
    assert "1.17" not in page.text


def test_cases_have_names_in_words():
    labels = {"causal": False, "causal, confounding yes": True}
    cases = {
        k: with_graph(patients(), ps.ChainGraph([["age", "ward"]], v)) for k, v in labels.items()
    }
    names = SensitivitySection(ps.Sensitivity(cases), 0.95, read_sampling(patients())).names
    assert list(names.values()) == ["causal", "causal, with a hidden cause of age and ward"]


def test_each_panel_has_its_own_title(full):
    bold = r"<text style=\"font-weight: 700[^>]*>([^<]*)"
    titles = [tuple(re.findall(bold, picture)) for picture in full[0].pictures]
    assert all(titles)
    assert len(set(titles)) == len(titles)


def test_the_methods_cover_what_a_reviewer_asks():
    settings = {"family": "mechanisms", "inference": "Laplace", "scale": "log_odds"}
    table = pd.DataFrame({"a": [np.nan, *range(9)]})

    def text(**more):
        result = around(np.ones((10, 1)), table=table, **settings | more)
        return result.methods(clusters=np.arange(10) // 2)

    for phrase in (
        *("log-odds scale", "10% were missing", "spike-and-slab priors", "no Markov chains"),
        *("independent of one another", "5 independent clusters", "Rubin, D. B."),
    ):
        assert phrase in text(clusters=None)
    assert "(Rubin 1981) over clusters" in text(clusters="40 clusters, from the index")
    assert "by its own predictions (no" in text(predictor_path="its own predictions (no kernel)")
    assert "represented by 20 fitted models" in text(predictor_draws="20 fitted models")
    stated = text(stated_mechanisms=["bmi"])
    for phrase in ("For bmi we stated", "No-U-Turn", "Hoffman, M. D.", "the other mechanisms"):
        assert phrase in stated
    assert "No-U-Turn" not in text(stated_mechanisms=[])
    stuck = text(inference="MCMC", convergence={"converged": False, "r_hat": 1.4})
    assert "failed its check of convergence (largest R-hat 1.4)" in stuck


def test_the_section_on_groups_has_the_contrasts_own_figures(tmp_path):
    result, by = patients(24), pd.Series(["f", "m", "m"] * 8, name="sex").to_numpy()
    options = {"weights": np.linspace(1, 3, 24), "clusters": np.arange(24) // 2}
    page = write(result, tmp_path, by=by, **options)
    line = result.contrast(by, "f", "m", **options).iloc[0]
    mean, (lower, upper) = words.estimate(*line[["mean", "lower", "upper"]], 1, signed=True)
    assert "Groups" in page.headings
    assert f"{mean} (95% interval {lower} to {upper})" in page.text
    assert f"{mean}  [{lower}, {upper}]" in page.everything


@pytest.mark.parametrize(
    ("sizes", "shown"), [((9, 8, 6, 2), "ab"), ((9, 8, 3, 3), "ab"), ((9, 2), "")]
)
def test_groups_that_would_give_rows_away_are_left_out(sizes, shown):
    result = patients(sum(sizes))
    groups = read_groups(result, np.repeat(list("abcd"[: len(sizes)]), sizes))
    chosen = choose_groups(groups, None, read_sampling(result), result.owners)
    assert "".join(groups.labels[chosen]) == shown


def test_the_page_needs_nothing_else(full):
    page, _ = full
    assert len(page.pictures) > 5
    assert all(link.startswith(("data:", "#")) for link in page.addresses)
    assert "http" not in page.everything.replace("http-equiv", "")
    assert not pyplot.get_fignums()


def test_names_stay_text(full):
    page, _ = full
    assert not {"script", "b", "i"} & set(page.tags)
    assert all(text in page.text for text in (SCRIPT, MATH, "<b>other</b>", "<i>Risk</i> & co"))


def test_a_browser_shows_every_picture_and_runs_nothing(full, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    probe = """<iframe src="report.html" onload="
        const page = this.contentDocument, images = [...page.images];
        const shown = images.filter(image => image.naturalWidth > 0).length;
        const fits = page.documentElement.scrollWidth <= this.clientWidth;
        document.body.textContent = [page.title, shown, page.scripts.length, fits].join('|')
    " width="400"></iframe>"""
    page, path = full
    path.with_name("probe.html").write_text(probe)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"),
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, path.with_name("probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert Page(shown).text.strip() == f"<i>Risk</i> & co|{len(page.pictures)}|0|true"


def test_by_default_nothing_depends_on_a_single_row(tmp_path):
    """Rows in the same bins trade their values and labels, and the page stays the same."""
    table = pd.DataFrame({"a": np.arange(10.0), "b": np.arange(10.0) // 5})
    draws = np.random.default_rng(0).integers(1, 64, size=(100, 10, 2))
    page = write(from_draws(draws, table=table), tmp_path)
    moved = table.assign(a=[-2, 2, 3, 3, 4, *range(5, 10)])
    traded = from_draws(
        draws[:, [4, 3, 0, 1, 2, 9, 5, 6, 7, 8]], table=moved.set_axis(range(70, 80))
    )
    again = write(traded, tmp_path)
    assert len(page.pictures) == 3
    assert (again.everything, again.pictures) == (page.everything, page.pictures)


def test_only_the_rows_asked_for_are_shown(tmp_path):
    result = patients()
    page = write(result, tmp_path)
    assert "patient-" not in page.everything
    assert "secret" not in page.everything
    page = write(result, tmp_path, rows=["patient-3"])
    assert [i for i in range(12) if f"patient-{i}" in page.everything] == [3]
    assert "secret" not in page.everything
    page = write(result, tmp_path, rows=True)
    assert all(label in page.text for label in result.table.index)
    assert "secret ward" in page.everything


@pytest.mark.parametrize(("count", "rows"), [(1, False), (4, False), (5, ["patient-1"])])
def test_averages_of_too_few_rows_are_withheld(count, rows, tmp_path):
    result = patients(count)
    page = write(result, tmp_path, rows=rows, sensitivity=ps.Sensitivity({"own": result}))
    assert "rows=True" in page.text
    assert "matters most" not in page.text
    assert len(page.pictures) == len(rows or [])


def test_a_sensitivity_that_lacks_one_row_would_give_it_away(tmp_path):
    result = patients(6)
    cases = ps.Sensitivity({"own": result.take(slice(1, None))})
    assert "of causal assumptions" not in write(result, tmp_path, sensitivity=cases).text


def test_many_rows_of_few_individuals_are_withheld(tmp_path, monkeypatch):
    monkeypatch.setattr(ps.Explanation, "owners", np.arange(12) // 4)
    assert "matters most" not in write(patients(), tmp_path).text


def test_one_row_is_reported_when_asked_for(tmp_path):
    assert "patient-0" in write(patients(1), tmp_path, rows=True).text


def test_each_output_has_its_findings(tmp_path):
    text = write(classes().take(slice(6)), tmp_path).text
    assert all(f"moves the probability of class {name!r}" in text for name in classes().outputs)


def test_a_plug_in_report_claims_no_intervals(tmp_path):
    page = write(plug_in().take(slice(6)), tmp_path, rows=[0], population=False)
    assert "plug-in estimate" in page.text
    assert "95%" not in page.everything


def test_findings_state_the_numbers():
    table = pd.DataFrame({"a": np.tile([1, 2], 10), "b": np.arange(20.0)})
    result = around(np.c_[np.tile([1.0, 3.0], 10), -np.arange(1, 21)], sd=0.01, table=table)
    found = findings.Findings(result, 0.9, read_sampling(result))
    first, second, trend, flag, signs, population = found.sentences()
    assert first.startswith("“b” matters most")
    assert first.endswith("by 10.5 (90% interval 8.2 to 12.8).")  # Student's interval.
    assert second.startswith("Next comes “a”, with 2.00 (90% interval 1.60 to 2.40).")
    assert trend == "Higher values of “b” go with a lower contribution."
    assert flag == "For “a”, the category “2” gets a higher contribution than “1”."
    assert signs.endswith("100% of the 90% intervals exclude zero.")
    assert population == "Averages take the 20 rows as a random sample of their population."


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"rows": ["nobody"]}, ValueError, "`rows='nobody'` is not the label"),
        ({"rows": [True, False]}, TypeError, "a list of row labels"),
        ({"by": "wart"}, ValueError, "Did you mean 'ward'"),
        ({"by": "ward", "against": "secret ward"}, ValueError, "fewer than 5 rows"),
        ({"against": "open"}, ValueError, "pass `by` too"),
        ({"prob": 95}, ValueError, "`prob` must be"),
        ({"sensitivity": "yes"}, TypeError, "`sensitivity` must be"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        write(patients(), tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_a_sensitivity_of_other_features_is_refused(tmp_path):
    with pytest.raises(ValueError, match="same explainer"):
        write(patients(), tmp_path, sensitivity=ps.Sensitivity({"own": plug_in()}))


def test_notebook_displays_keep_names_as_text():
    both = {"<b>a</b>": causal(), "b": causal()}
    cautious = replace(causal(), settings=causal().settings | {"cautions": [SCRIPT]})
    for shown in (classes(), plug_in().take(0), cautious, ps.Sensitivity(both)):
        page = Page(shown._repr_html_())
        assert SCRIPT in page.text
        assert "script" not in page.tags
    assert "<b>a</b>" in Page(ps.compare(both)._repr_html_()).text


def test_steps_that_few_sequences_reach_are_left_out_by_default(tmp_path):
    sequences = [np.full((2, 1), float(i)) for i in range(8)] + [np.full((3, 1), 777.0)]
    result = ps.explain_sequences(
        lambda batch: batch[:, -1, 0] * (batch.shape[1] == 3),
        list(np.random.default_rng(0).normal(size=(40, 3, 1))),
        sequences,
        by="step",
        kind="marginal",
        family="gaussian",
        lags=0,
        posterior=False,
    )
    average = f"{abs(result.values[-1, 2]):.0f}"  # Over the one sequence that reaches it.
    for rows in (True, False):
        result.report(tmp_path / "report.html", rows=rows)
        text = re.sub(
            r"<(svg|style).*?</\1>|data:[^\"]*",
            "",
            (tmp_path / "report.html").read_text(),
            flags=re.S,
        )
        assert (average in text) == rows
    assert "the last 1 steps" in text


def test_the_methods_as_text_are_the_reports_own(tmp_path):
    result = patients(24)
    page, (*paragraphs, references) = write(result, tmp_path), result.methods().split("\n\n")
    assert all(line in page.text for line in paragraphs + references.splitlines())


@pytest.mark.long
def test_every_source_of_uncertainty_has_its_share(tmp_path):
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 200)
    models = ps.PredictorDraws([lambda X, k=k: k * X[:, 1] for k in (1.8, 2.2)])
    explainer = ps.Explainer(models, ps.fit(X, "gaussian"), ps.ChainGraph([[0, 1]], [0.5]))
    result = explainer(X[:20])
    shares = result.budget()["importance"]
    assert list(shares.index) == ["features", "predictor", "graph", "rows", "numerical error"]
    assert shares.sum(skipna=False) == pytest.approx(1)
    # The flag moves the first value between 0 and 0.6 x, and the slope moves it by a tenth.
    assert shares["graph"] > shares["predictor"] > 0
    assert "represented by 2 fitted models" in write(result, tmp_path).text
