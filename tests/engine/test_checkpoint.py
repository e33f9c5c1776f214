import errno
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import probshap as ps
from probshap.engine.checkpoint import Store


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("tolerance", [None, 0.004])
def test_an_interrupted_run_carries_on(model, explainer, table, tmp_path, error, tolerance):
    options = {"posterior": False, "tolerance": tolerance}
    whole = explainer(table[:16], **options)
    full, model.samples = model.samples, 0
    model.fail_after, model.error = 0.8 * full, error
    with pytest.raises(error):
        explainer(table[:16], checkpoint=tmp_path, **options)
    model.samples = 0
    resumed = explainer(table[:16], checkpoint=tmp_path, **options)
    assert model.samples < 0.5 * full
    np.testing.assert_allclose(resumed.values, whole.values, atol=1e-12)
    np.testing.assert_allclose(resumed.coalition_values, whole.coalition_values, atol=1e-12)


def test_a_killed_run_carries_on(table, tmp_path):
    np.save(tmp_path / "table.npy", table)
    script = """
        import os, signal, sys, numpy as np, probshap as ps
        def model(X):
            if os.path.exists("run/values-1-3.npz"):
                os.kill(os.getpid(), signal.SIGKILL)
            return X.prod(axis=1)
        table = np.load("table.npy")
        ps.Explainer(model, table, kind="marginal")(table[:16], checkpoint="run")
    """
    killed = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path)
    assert killed.returncode == -signal.SIGKILL
    finished = tmp_path / "run" / "values-1-0.npz"
    written = finished.stat().st_mtime_ns

    def model(X):
        return X.prod(axis=1)

    explainer = ps.Explainer(model, table, kind="marginal")
    resumed = explainer(table[:16], checkpoint=tmp_path / "run")
    assert finished.stat().st_mtime_ns == written
    np.testing.assert_allclose(resumed.draw_array, explainer(table[:16]).draw_array, atol=1e-12)


def test_a_checkpoint_of_another_job_is_refused(table, tmp_path):
    def run(power=1, train=table, rows=table[:4], seed=0, **options):
        explainer = ps.Explainer(lambda X: X[:, 0] ** power, train, kind="marginal", seed=seed)
        return explainer(rows, checkpoint=tmp_path, **options)

    run()
    for change, named in [
        ({"power": 2}, "predictions"),
        ({"train": table[1:]}, "training data"),
        ({"rows": table[1:5]}, "rows"),
        ({"draws": 50}, "settings"),
        ({"seed": 1}, "settings"),
    ]:
        with pytest.raises(ValueError, match=f"made with other {named}"):
            run(**change)


def test_damaged_batches_are_done_again_and_foreign_folders_are_left_alone(model, table, tmp_path):
    explainer = ps.Explainer(model, table, kind="marginal")
    whole = explainer(table[:8], checkpoint=tmp_path / "run")
    cut, flipped = (tmp_path / "run" / f"values-1-{b}.npz" for b in (0, 1))
    cut.write_bytes(cut.read_bytes()[:500])
    flipped.write_bytes(flipped.read_bytes()[:500] + b"damaged!" + flipped.read_bytes()[508:])
    again = explainer(table[:8], checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(again.draw_array, whole.draw_array)
    with pytest.raises(ValueError, match="holds other files"):
        explainer(table[:8], checkpoint=tmp_path)


def test_no_changed_bit_passes_for_other_arrays(tmp_path):
    store, arrays = Store(tmp_path), {"draws": np.arange(3000.0), "noise": np.ones(2)}
    store.write("batch", arrays)
    content = (path := tmp_path / "batch.npz").read_bytes()
    for place in [*range(130), *range(-150, 0)]:  # The first array's header, and the index.
        for bit in (1, 64):
            changed = bytearray(content)
            changed[place] ^= bit
            path.write_bytes(changed)
            if (found := store.read("batch")) is not None:
                np.testing.assert_equal(found, arrays)


@pytest.mark.parametrize("name", ["probshap-checkpoint", "probshap-checkpoint-copy"])
def test_one_identity_file_is_enough_to_carry_on(name, model, table, tmp_path):
    explainer = ps.Explainer(model, table, kind="marginal")
    whole = explainer(table[:8], checkpoint=tmp_path)
    (tmp_path / f"{name}.npz").write_bytes(b"")
    with pytest.raises(ValueError, match="made with other rows"):
        explainer(table[1:9], checkpoint=tmp_path)
    work, model.samples = model.samples, 0
    np.testing.assert_array_equal(explainer(table[:8], checkpoint=tmp_path).values, whole.values)
    assert model.samples < work / 4


def test_a_full_disk_loses_no_finished_batch(model, table, tmp_path, monkeypatch):
    explainer, save = ps.Explainer(model, table, kind="marginal"), np.savez

    def fill_up(file, **arrays):
        if len(list(tmp_path.glob("values*"))) == 3:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        save(file, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", fill_up)
        with pytest.raises(OSError, match="No space"):
            explainer(table[:8], checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2 + 3
    resumed = explainer(table[:8], checkpoint=tmp_path)
    np.testing.assert_allclose(resumed.values, explainer(table[:8]).values, atol=1e-12)
