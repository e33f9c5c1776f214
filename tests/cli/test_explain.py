import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from models import bike

FEATURES = ["size", "staff", "growth"]
CAUSAL = ["--kind", "causal", "--ordering"]


@pytest.mark.long
def test_a_study_holds_the_numbers_of_the_python_call(command, shops):
    model, table = shops
    run = command(
        *CAUSAL, "size > staff, growth", "--confounding", "no,yes", "--family", "gaussian",
        "--index", "shop", "--seed", "3", "--draws", "20", "--decompose",
        "--title", "Our shops", "--report-rows", "002", "--by", "staff",
    )  # fmt: skip
    graph = ps.ChainGraph([["size"], ["staff", "growth"]], [False, True])
    features = ps.fit(table[6:][FEATURES], "gaussian", seed=3)
    result = ps.Explainer(model, features, graph, seed=3)(table[:6], draws=20, decompose=True)
    run.matches(result)
    columns = "row,feature,mean,sd,lower,upper,mc_error,direct,indirect,prediction,base_value"
    assert ",".join(run.values) == columns
    rows = run.values.groupby("row")
    predictions = model.predict(table[:6][FEATURES])
    np.testing.assert_allclose(rows["prediction"].first(), predictions, rtol=1e-6)
    np.testing.assert_allclose(rows["mean"].sum() + rows["base_value"].first(), predictions, 1e-6)
    assert run.values["row"].unique().tolist() == table["shop"][:6].tolist()
    np.testing.assert_allclose(run.values["indirect"], result.indirect.values.ravel(), atol=1e-12)
    np.testing.assert_allclose(ps.load("study/result.nc").draws, result.draws, atol=1e-12)
    report = Path("study/report.html").read_text(encoding="utf-8")
    assert "Our shops" in report
    assert "1 individual row" in report
    assert "does not use: 'sales'." in run.err
    assert "Symmetric causal Shapley values for 6 rows" in run.out


def test_the_bike_files_give_the_exact_marginal_values(quick, data_dir):
    folder = data_dir / "bike"
    run = quick(
        "--model", f"{folder}/model.json", "--train", f"{folder}/train.csv",
        "--rows", f"{folder}/explain.csv", "--index", "date", "--no-posterior",
    )  # fmt: skip
    study = bike.load_reference(folder)
    explainer = ps.Explainer(study.model, study.train, kind="marginal")
    run.matches(explainer(study.explain, posterior=False))
    truth = pd.read_csv(folder / "empirical_marginal.csv")[study.train.columns]
    np.testing.assert_allclose(run.values["mean"], truth.to_numpy().ravel(), atol=0.01)


def test_groups_and_asymmetry_mirror_python(quick, shops):
    model, table = shops
    run = quick("--groups", "scale = size, Staff", "--ordering", "growth -> scale", "--asymmetric")
    options = {"kind": "marginal", "asymmetric": True, "groups": {"scale": ["size", "staff"]}}
    graph = ps.ChainGraph(["growth", "scale"])
    run.matches(ps.Explainer(model, table[6:][FEATURES], graph, **options)(table[:6]))


def test_weights_and_sensitivity_mirror_python(quick, shops):
    model, table = shops
    table.assign(weight=table["staff"] + 1)[6:].to_csv("train.csv", index=False)
    run = quick("--weights", "weight", "--family", "gaussian", "--sensitivity", "--no-posterior")
    features = ps.fit(table[6:][FEATURES], "gaussian", weights=table["staff"][6:] + 1)
    explainer = ps.Explainer(model, features, kind="marginal")
    run.matches(explainer(table[:6], posterior=False))
    ranges = explainer.sensitivity(table[:6], posterior=False).ranges()
    np.testing.assert_allclose(run.values["lowest"], ranges["lowest"], atol=1e-12)


def test_weights_alone_weigh_the_rows_of_the_table(quick, shops):
    model, table = shops
    train = table.assign(weight=np.arange(60) % 3)[6:]
    train.to_csv("train.csv", index=False)
    repeated = train.loc[train.index.repeat(train["weight"]), FEATURES]
    expected = ps.Explainer(model, repeated, kind="marginal")(table[:6], posterior=False)
    values = quick("--weights", "weight", "--no-posterior").values
    np.testing.assert_allclose(values["mean"], expected.values.ravel(), atol=1e-6)


def test_groups_of_rows_are_compared(quick, shops, monkeypatch):
    shops[1][:12].assign(region=["NA", "EU"] * 6).to_csv("rows.csv", index=False)
    reported = {}
    monkeypatch.setattr(
        ps.Explanation, "report", lambda _, path, **options: reported.update(options)
    )
    run = quick("--by", "Region", "--index", "shop", "--label", "weekly sales")
    assert reported["by"].to_dict() == dict(zip(shops[1]["shop"], ["NA", "EU"] * 6, strict=False))
    means = run.values.query("feature == 'size'")["mean"].abs().to_numpy().reshape(6, 2).mean(0)
    printed = re.findall(r"size +([\d.]+)", run.out.partition("By region:")[2])
    assert list(map(float, printed)) == pytest.approx(means[::-1], abs=0.05)
    assert "weekly sales" in run.out
    assert "'region'" not in run.err


def test_clusters_reach_the_fit_and_the_averages(quick, shops, monkeypatch):
    table = shops[1][:15].assign(chain=[f"c{i}" for i in range(15)], half=np.arange(15) % 2)
    table.loc[table.index.repeat(8)].to_csv("train.csv", index=False)
    table.iloc[[0, 0, 1, 2]].to_csv("rows.csv", index=False)
    units, start = [], ps.Explainer.__init__

    def spy(self, model, data, **options):
        units.append(len(set(data.training.units)))
        start(self, model, data, **options)

    monkeypatch.setattr(ps.Explainer, "__init__", spy)
    assert "the 4 rows in 3 clusters" in quick("--clusters", "chain").out
    assert quick("--index", "chain").status == quick().status == 0
    assert units == [15, 15, 120]
    assert "--clusters has only 2 labels" in quick("--clusters", "half").error
    assert "needs the default family" in quick("--clusters", "chain", "--family", "gaussian").error


def test_cost_counts_the_predictions_and_writes_nothing(quick):
    Path("own.py").write_text("def predict(X):\n    return X.prod(axis=1)\n")
    run = quick("--cost", "--model", "own:predict", "--columns", ", ".join(FEATURES))
    assert f"{54 * (6 * 6 + 1):,} predictions" in run.out
    assert not Path("study").exists()


def test_an_unused_column_stays_if_the_ordering_names_it(quick):
    values = quick("--ordering", "sales > size, staff, growth").values
    assert values.loc[values["feature"] == "sales", "mean"].tolist() == [0] * 6


def test_an_earlier_study_is_kept_unless_asked(quick):
    before = quick(overwrite=False).values
    assert "--overwrite" in quick("--seed", "1", overwrite=False).error
    assert pd.read_csv("study/values.csv")["sd"].tolist() == pytest.approx(before["sd"].tolist())
    assert not quick("--seed", "1").values.equals(before)


def test_a_failure_while_writing_leaves_the_earlier_study_whole(quick, monkeypatch):
    quick()
    before = {path: path.read_bytes() for path in Path("study").iterdir()}

    def fail(*args, **options):
        raise OSError(28, "No space left on device", "report.html")

    monkeypatch.setattr(ps.Explanation, "report", fail)
    run = quick("--seed", "1")
    assert run.status == 2
    assert "No space left" in run.err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path("study").iterdir()} == before


def test_text_cannot_become_a_formula(quick, shops):
    labels = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "a;=1+1", "-7"]
    shops[1][:6].assign(shop=labels).to_csv("rows.csv", index=False)
    values = quick("--index", "shop", "--groups", '"=evil" = size, staff').values
    safe = ["'=1+1", "'+SUM(A1)", "'-2+3", "'@cmd", "a;'=1+1", "-7"]
    assert values["row"].unique().tolist() == safe
    assert values["feature"].unique().tolist() == ["'=evil", "growth"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--kind", "causal"], "need --ordering"),
        ([*CAUSAL, "size > staf > growth"], "Did you mean 'staff'?"),
        ([*CAUSAL, "size > staff"], "--ordering omits 'growth'"),
        ([*CAUSAL, "size > > staff"], "a step is empty"),
        ([*CAUSAL, "size > size, staff, growth"], "--ordering repeats 'size'"),
        (
            [*CAUSAL, "size > staff, growth"],
            "--confounding for the component 'staff', 'growth': pass yes",
        ),
        ([*CAUSAL, "size > staff, growth", "--confounding", "no,no,no"], "3 flags for 2"),
        (["--confounding", "maybe"], "yes, no or a probability"),
        (["--confounding", "yes"], "needs --ordering"),
        (["--asymmetric"], "--asymmetric needs --ordering"),
        (["--groups", "size, staff"], "is not like"),
        (["--groups", "a = size", "a = staff"], "repeats the name 'a'"),
        (["--index", "shops"], "Did you mean 'shop'?"),
        (["--index", "shop", "--report-rows", "0022"], "Did you mean '002'?"),
        (["--train", "absent.csv"], "No such file or directory: 'absent.csv'"),
        (["--model", "absent.json"], "No such file or directory: 'absent.json'"),
        (["--out", "train.csv"], "is a file"),
        (["--draws", "1"], "--draws must be at least 2"),
        (["--prob", "95"], "--prob must be a number between 0 and 1"),
        (["--output", "1"], "has one output"),
        (["--family", "normal"], "gaussian"),
        (["--encoding", "klingon"], "is unknown"),
        (["--separator", ",", ";", ";"], "one value, or two"),
        (["--thousands", ".", "--decimal", "."], "must differ"),
        (["--undirected", "unknown"], "needs --graph"),
        (["--graph", "g.dot", "--ordering", "size"], "not both"),
        (["--times", "5"], "--times needs a model that records survival"),
        (["--by", "shops"], "which --by names. Did you mean 'shop'?"),
        (["--colour"], "--colour"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(quick, options, words):
    assert words in quick(*options).error
    assert not Path("study").exists()


def test_traceback_lets_the_error_through(quick):
    with pytest.raises(FileNotFoundError):
        quick("--train", "absent.csv", "--traceback")


def test_the_process_ends_with_the_status():
    done = subprocess.run([sys.executable, "-m", "probshap"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.count("\n") == 1
    assert "probshap --help" in done.stderr


def test_help_loads_no_numerical_library():
    script = (
        "import atexit, sys; from probshap.cli import main;"
        "atexit.register(lambda: print({'numpy', 'pandas', 'jax'} & {*sys.modules}));"
        "main(['explain', '--help'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--ordering" in done.stdout
    assert done.stdout.endswith("set()\n")


def test_the_packages_names_load_when_asked_for():
    assert {getattr(ps, name).__name__ for name in ps.__all__} == set(ps.__all__) <= set(dir(ps))
    assert ps.__getattr__("families").fit is ps.fit
    with pytest.raises(AttributeError, match="no attribute 'Explainr'"):
        _ = ps.Explainr
