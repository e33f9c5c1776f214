"""The options --through, --interactions and --reference."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probshap as ps

FEATURES = ["size", "staff", "growth"]
NUMBERS = ["mean", "sd", "lower", "upper", "mc_error"]
CHAIN = ["--kind", "causal", "--ordering", "size > staff > growth", "--family", "gaussian"]


@pytest.fixture(scope="module")
def marginal(shops):
    model, table = shops
    return ps.Explainer(model, table[6:][FEATURES], kind="marginal")


@pytest.mark.long
def test_parts_through_mediators_are_those_of_the_python_call(command, shops):
    model, table = shops
    mediators = ["--through", "Staff", "--through", "later = staff, growth"]
    run = command(*CHAIN, *mediators, "--draws", "8")
    explainer = ps.Explainer(
        model, ps.fit(table[6:][FEATURES], "gaussian"), ps.ChainGraph(FEATURES)
    )
    through = {"staff": ["staff"], "later": ["staff", "growth"]}
    result = explainer(table[:6], through=through, draws=8)
    run.matches(result)
    written = pd.read_csv("study/through.csv")
    assert list(written) == ["mediator", "row", "feature", *NUMBERS]
    assert written["mediator"].unique().tolist() == list(through)
    for mediator, part in written.groupby("mediator"):
        np.testing.assert_allclose(part[NUMBERS], result.through[mediator].summary(), atol=1e-12)
    assert written.query("feature == 'size'")["mean"].abs().max() > 0
    assert "Through later:" in run.out
    assert list(ps.load("study/result.nc").through) == list(through)


def test_interactions_are_those_of_the_python_call(quick, shops, marginal):
    run = quick("--interactions", "--prob", "0.8")
    expected = marginal(shops[1][:6], interactions=True).interactions.summary(0.8)
    written = pd.read_csv("study/interactions.csv")
    assert list(written) == ["row", "feature", "other", *NUMBERS]
    np.testing.assert_allclose(written[NUMBERS], expected, atol=1e-12)
    totals = written.groupby(["row", "feature"], sort=False)["mean"].sum()
    np.testing.assert_allclose(totals, run.values["mean"], atol=1e-9)
    printed = run.out.partition("The strongest interactions:\n")[2].splitlines()[1:4]
    pairs = [tuple(line.split()[:2]) for line in printed]
    assert pairs[0] == ("staff", "growth")
    assert set(pairs[1:]) == {("size", "staff"), ("size", "growth")}
    assert "`." not in run.out  # Sentences about the result's attributes are dropped.


@pytest.mark.long
def test_cost_includes_the_details(quick):
    plain = quick(*CHAIN, "--cost", "--no-posterior").out
    with_mediator = quick(*CHAIN, "--cost", "--no-posterior", "--through", "staff").out
    counts = [
        int(text.partition(" predictions")[0].split()[-1].replace(",", ""))
        for text in (plain, with_mediator)
    ]
    assert counts[1] > counts[0]


def test_overwriting_removes_the_earlier_studys_optional_tables(quick):
    quick("--interactions", "--through", "size, staff")
    assert {"through.csv", "interactions.csv"} < {path.name for path in Path("study").iterdir()}
    quick()
    names = sorted(path.name for path in Path("study").iterdir())
    assert names == ["report.html", "result.nc", "values.csv"]


def test_a_users_file_with_an_optional_tables_name_is_kept(quick):
    Path("study").mkdir()
    path = Path("study/interactions.csv")
    path.write_text("drug,other drug\n")
    assert "already holds interactions.csv" in quick("--interactions", overwrite=False).error
    assert quick(overwrite=False).status == quick().status == 0
    assert path.read_text() == "drug,other drug\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--through", "staf"], "which --through names. Did you mean 'staff'?"),
        (["--through", "staff, staff"], "--through repeats the name 'staff'"),
        (["--through", "a = b = c"], "is not like"),
        (["--interactions", "--asymmetric"], "drop --asymmetric"),
        (["--reference", "absent.csv"], "absent.csv"),
    ],
)
def test_a_mistake_is_refused_before_any_work(quick, options, message):
    assert message in quick(*options).error
    assert not Path("study").exists()


def test_a_reference_row_sets_the_base_value(quick, shops):
    model, table = shops
    table[:1].iloc[:, ::-1].to_csv("reference.csv", index=False, sep=";", decimal=",")
    values = quick("--reference", "reference.csv", "--index", "shop").values
    np.testing.assert_allclose(values["base_value"], model.predict(table[:1][FEATURES])[0], 1e-6)
    np.testing.assert_allclose(values.query("row == '000'")["mean"], 0, atol=1e-9)
    assert values["mean"].abs().max() > 0.1


@pytest.mark.long
def test_causal_values_against_a_group_are_those_of_the_python_call(quick, shops):
    model, table = shops
    table[10:14].to_csv("reference.csv", index=False)
    run = quick(*CHAIN, "--reference", "reference.csv", "--no-posterior")
    features, graph = ps.fit(table[6:][FEATURES], "gaussian"), ps.ChainGraph(FEATURES)
    explainer = ps.Explainer(model, features, graph, reference=table[10:14])
    run.matches(explainer(table[:6], posterior=False))


def test_a_reference_needs_every_feature(quick, shops):
    shops[1][:1].drop(columns="growth").to_csv("reference.csv", index=False)
    assert "reference.csv lacks the column 'growth'" in quick("--reference", "reference.csv").error


def test_each_output_has_its_own_lines(quick):
    Path("own.py").write_text(
        "import numpy as np\n"
        "def predict(X):\n"
        "    return np.c_[X['staff'] * X['growth'], X['staff'] * X['size']]\n"
    )
    options = ["--model", "own:predict", "--columns", ", ".join(FEATURES)]
    run = quick(*options, "--interactions", "--through", "staff", "--no-posterior")
    assert run.status == 0, run.err
    pairs = pd.read_csv("study/interactions.csv").query("feature == 'growth' and other == 'staff'")
    largest = pairs["mean"].abs().groupby(pairs["output"]).max()
    assert largest[0] > 0.01
    assert largest[1] < 1e-9
    assert "output" in pd.read_csv("study/through.csv")
    quick(*options)
    assert len(list(Path("study").iterdir())) == 3
