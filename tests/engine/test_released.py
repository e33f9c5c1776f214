"""Checkpoints that releases 0.1.0 and 0.2.0 wrote. Each lacks the last of its four rows."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import probshap as ps

POSTERIOR = {"draws": 4, "samples": 8}


def copied(name, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / name, tmp_path / "run")
    return folder, {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "options"), [("table", {"draws": 4}), ("plug-in", {"posterior": False})]
)
def test_numbers_that_still_hold_are_carried_on(name, options, model, explainer, table, tmp_path):
    folder, old = copied(f"checkpoint_2/{name}", tmp_path)
    if name == "table":
        explainer = ps.Explainer(model, table, kind="marginal")
    model.samples = 0
    explainer(table[3], **options)
    one_row, model.samples = model.samples, 0
    with warnings.catch_warnings(action="error"):
        resumed = explainer(table[:4], checkpoint=folder, **options)
    assert model.samples <= one_row + len(table) + 4  # The identity predicts these.
    assert (folder / "values-1-3.npz").exists()
    assert all(path.read_bytes() == written for path, written in old.items())
    fresh = explainer(table[:4], **options)
    for field in ("values", "mc_error", "base_values", "coalition_values", "sd"):
        np.testing.assert_allclose(getattr(resumed, field), getattr(fresh, field), atol=1e-9)


@pytest.mark.parametrize("name", ["checkpoint_1", "checkpoint_2/posterior"])
def test_other_numbers_are_left_alone_and_redone_beside_them(name, explainer, table, tmp_path):
    folder, old = copied(name, tmp_path)
    with pytest.warns(ps.ReliabilityWarning, match="redone"):
        resumed = explainer(table[:4], checkpoint=folder, **POSTERIOR)
    np.testing.assert_allclose(resumed.draws, explainer(table[:4], **POSTERIOR).draws, atol=1e-12)
    assert {path: path.read_bytes() for path in folder.glob("*.npz")} == old
    assert len(list(folder.glob("format-4/values-*.npz"))) == 4
    with pytest.raises(ValueError, match="other rows"), pytest.warns(ps.ReliabilityWarning):
        explainer(table[4:8], checkpoint=folder, **POSTERIOR)
