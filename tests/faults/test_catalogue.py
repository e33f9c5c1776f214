"""The planted faults still apply. `python -m tests.faults` shows that they are caught."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from probshap.weights import design
from tests.faults.catalogue import FAULTS
from tests.faults.plugin import locate, plant


@pytest.mark.parametrize("name", FAULTS)
def test_a_faults_target_and_tests_exist(name):
    locate(FAULTS[name])
    for test in FAULTS[name].tests:
        path, _, function = test.partition("::")
        assert f"def {function}" in (Path(__file__).parents[1] / path).read_text("utf-8")


def test_a_fault_reaches_the_modules_that_imported_its_target(monkeypatch):
    right = design.all_coalitions(4).weights
    calls = plant(FAULTS["wrong_weight"], monkeypatch)
    wrong = design.all_coalitions(4).weights
    assert len(calls) == 1
    assert not np.allclose(wrong, right)
    np.testing.assert_allclose(wrong.sum(axis=0), right.sum(axis=0), atol=1e-12)


@pytest.mark.parametrize("target", ["probshap.gone:f", "probshap:gone", "probshap:fit"])
def test_a_target_that_is_gone_or_has_changed_is_named(target):
    with pytest.raises(LookupError, match=target):
        locate(replace(FAULTS["wrong_weight"], target=target))
