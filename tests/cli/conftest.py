import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import probshap as ps
from probshap.cli import main


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def values(self):
        assert self.status == 0, self.err
        return pd.read_csv("study/values.csv", dtype={"row": str})

    @property
    def error(self):
        """The one line of a refusal."""
        assert self.status == 2
        (line,) = self.err.splitlines()
        assert line.startswith("probshap: error: ")
        return line

    def matches(self, result):
        expected = result.summary().reset_index()
        values = self.values
        assert values["feature"].tolist() == expected["feature"].tolist()
        numbers = ["mean", "sd", "lower", "upper", "mc_error"]
        np.testing.assert_allclose(values[numbers], expected[numbers], rtol=0, atol=1e-12)


@pytest.fixture(scope="session")
def shops():
    """A model of sales, and a table of its features with a label and the target."""
    rng = np.random.default_rng(0)
    size = rng.normal(1500, 300, 60).round(2)
    table = pd.DataFrame(
        {
            "shop": [f"{i:03}" for i in range(60)],
            "size": size,
            "staff": rng.poisson(size / 200),
            "growth": rng.normal(size=60).round(3),
        }
    )
    table["sales"] = (size / 300 + table["staff"] * table["growth"] / 4).round(1)
    model = xgboost.XGBRegressor(n_estimators=8, max_depth=3)
    return model.fit(table[["size", "staff", "growth"]], table["sales"]), table


@pytest.fixture
def command(shops, tmp_path, monkeypatch, capsys):
    """Run `probshap explain` in a folder that holds the shops' files. Later options prevail."""
    model, table = shops
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    model.save_model("model.json")
    table[6:].to_csv("train.csv", index=False)
    table[:6].to_csv("rows.csv", index=False)
    usual = "--model model.json --train train.csv --rows rows.csv --kind marginal --out study"

    def run(*options, overwrite=True):
        with warnings.catch_warnings():
            warnings.simplefilter("always", ps.ReliabilityWarning)
            status = main(["explain", *usual.split(), *["--overwrite"] * overwrite, *options])
        return Run(status, *capsys.readouterr())

    yield run
    sys.modules.pop("own", None)


@pytest.fixture
def quick(command, monkeypatch):
    """The command without the report and the saved result, which take most of its time."""
    for name in ("report", "save"):
        monkeypatch.setattr(ps.Explanation, name, lambda self, path, **_: Path(path).touch())
    return command
