"""`checkpoint_1` was written by release 0.1.0, and lacks the last of its four rows."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import probshap as ps


def test_a_checkpoint_of_format_1_carries_on(model, explainer, table, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("checkpoint_1"), tmp_path / "run")
    written = (folder / "values-1-0.npz").read_bytes()
    resumed = explainer(table[:4], draws=4, samples=8, checkpoint=folder)
    fresh = explainer(table[:4], draws=4, samples=8)
    assert (folder / "values-1-0.npz").read_bytes() == written
    np.testing.assert_allclose(resumed.draws, fresh.draws, atol=1e-9)


def test_rows_of_format_1_are_redone_beside_it_if_the_samples_differ(model, table, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("checkpoint_1"), tmp_path / "run")
    old = {path: path.read_bytes() for path in folder.iterdir()}
    other = ps.Explainer(model, ps.fit(table[1:], "gaussian"), kind="conditional")
    with pytest.warns(ps.ReliabilityWarning, match="redone"):
        resumed = other(table[:4], draws=4, samples=8, checkpoint=folder)
    np.testing.assert_allclose(resumed.draws, other(table[:4], draws=4, samples=8).draws, atol=1e-9)
    assert all(path.read_bytes() == written for path, written in old.items())
    with pytest.raises(ValueError, match="other rows"):
        other(table[4:8], draws=4, samples=8, checkpoint=folder)
