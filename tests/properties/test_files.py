"""Writing a file loses nothing, whatever happens."""

import signal
import stat
import threading
import zlib
from functools import partial

import numpy as np
import pytest

import probshap as ps
from probshap.cli.output_folder import write_study
from probshap.common.files import replacing
from tests.properties.failures import contents, full_disk
from tests.results.samples import around, classes

SMALL = around(np.ones((2, 2)))


@pytest.mark.parametrize("share", [0, 0.001, 0.05, 0.5, 0.9, 0.9999])
def test_a_full_disk_stops_a_save_and_leaves_the_earlier_file(share, tmp_path):
    classes().save(tmp_path / "result.nc")
    before = contents(tmp_path)
    with full_disk(int(share * len(before["result.nc"]))):
        classes().save(tmp_path / "result.nc")
    assert contents(tmp_path) == before


def test_ctrl_c_stops_a_save_and_leaves_the_earlier_file(tmp_path, monkeypatch):
    SMALL.save(tmp_path / "result.nc")
    before, checksum = contents(tmp_path), zlib.crc32
    interruptions = [partial(signal.pthread_kill, threading.main_thread().ident, signal.SIGINT)]

    def interrupted(*arguments):
        while interruptions:
            interruptions.pop()()
        return checksum(*arguments)

    monkeypatch.setattr(zlib, "crc32", interrupted)
    with pytest.raises(KeyboardInterrupt):
        classes().save(tmp_path / "result.nc")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_report(tmp_path):
    SMALL.report(tmp_path / "report.html")
    before = contents(tmp_path)
    with full_disk(1000):
        SMALL.report(tmp_path / "report.html", title="Another")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("room", [10, 10_000], ids=["values", "result"])
@pytest.mark.long
def test_a_full_disk_leaves_all_of_the_commands_earlier_files(room, tmp_path):
    write_study(tmp_path, SMALL)
    before = contents(tmp_path)
    with full_disk(room):
        write_study(tmp_path, around(np.zeros((2, 2))))
    assert contents(tmp_path) == before


def test_a_checkpoint_outlasts_a_full_disk_under_the_draws(tmp_path, monkeypatch):
    table, sizes = np.random.default_rng(0).normal(size=(64, 3)), []
    explainer = ps.Explainer(lambda X: sizes.append(len(X)) or X.prod(1), table, kind="marginal")
    expected, work = explainer(table).draw_array, sum(sizes)
    monkeypatch.setattr("probshap.engine.outcome.DRAWS_IN_MEMORY", 0)
    with full_disk(expected.nbytes):  # The temporary file also holds the base values.
        explainer(table, checkpoint=tmp_path)
    sizes.clear()
    np.testing.assert_allclose(explainer(table, checkpoint=tmp_path).draw_array, expected, 0, 1e-12)
    assert sum(sizes) < work / 2


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    path, link = tmp_path / ("long" * 60), tmp_path / "link"
    path.touch(0o640)
    link.symlink_to(path)
    with replacing(link) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
        draft.write_text("new")
    assert link.is_symlink()
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o640)


def test_a_folder_is_refused_as_a_file(tmp_path):
    with pytest.raises(OSError, match="it is a folder"):
        SMALL.save(tmp_path)
