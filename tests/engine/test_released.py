"""`checkpoint_1` was written by release 0.1.0, and lacks the last of its four rows."""

import shutil
from pathlib import Path

import numpy as np


def test_a_checkpoint_of_format_1_carries_on(model, explainer, table, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("checkpoint_1"), tmp_path / "run")
    written = (folder / "values-1-0.npz").read_bytes()
    resumed = explainer(table[:4], draws=4, samples=8, checkpoint=folder)
    fresh = explainer(table[:4], draws=4, samples=8)
    assert (folder / "values-1-0.npz").read_bytes() == written
    np.testing.assert_allclose(resumed.draws, fresh.draws, atol=1e-9)
