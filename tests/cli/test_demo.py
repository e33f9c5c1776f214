import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.cli import main


def test_the_demo_leaves_another_study_alone(tmp_path, capsys):
    (tmp_path / "report.html").write_text("Ours")
    assert main(["demo", "--out", str(tmp_path)]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "Ours"


@pytest.mark.tutorial
def test_the_demo_runs_twice_without_boosting_libraries(tmp_path):
    script = (
        "import sys; sys.modules.update(xgboost=None, lightgbm=None, models=None);"
        "from probshap.cli import main; sys.exit(main(['demo']) or main(['demo']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    half = len(done.stdout) // 2
    assert done.stdout[:half] == done.stdout[half:]
    assert "lower" in done.stdout
    result = ps.load(tmp_path / "probshap-demo/result.nc")
    values = pd.read_csv(tmp_path / "probshap-demo/values.csv")
    np.testing.assert_allclose(values["mean"], result.values.ravel())
    assert (values["lower"] < values["upper"]).all()
    assert result.settings["kind"] == "causal"
    assert "Findings" in (tmp_path / "probshap-demo/report.html").read_text(encoding="utf-8")
