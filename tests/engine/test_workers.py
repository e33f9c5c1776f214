import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import probshap as ps


def test_threads_may_share_an_explainer_or_its_rows(explainer, table):
    with ThreadPoolExecutor(2) as pool:
        halves = list(pool.map(explainer, [table[:4], table[4:8]]))
        shared_out = explainer(table[:8], executor=pool)
    whole = explainer(table[:8]).draw_array
    np.testing.assert_allclose(np.hstack([half.draw_array for half in halves]), whole, atol=1e-12)
    np.testing.assert_allclose(shared_out.draw_array, whole, atol=1e-12)


@pytest.mark.long
def test_a_process_pool_gives_the_same_numbers(table):
    explainer = ps.Explainer(lambda X: X.prod(axis=1), table, kind="marginal")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = explainer(table[:8], executor=pool)
    np.testing.assert_allclose(result.draw_array, explainer(table[:8]).draw_array, atol=1e-12)


def test_a_forking_pool_is_refused_rather_than_left_to_hang(explainer, table):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(ValueError, match="spawn"):
        explainer(table[:8], executor=pool)


@pytest.mark.long
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_numbers(table, tmp_path):
    distributed = pytest.importorskip("distributed")
    home, calls, died = os.getpid(), [], tmp_path / "died"

    def model(X):
        if os.getpid() != home:
            if not calls:  # Every copy of the job has its own list.
                with (tmp_path / f"copies-{os.getpid()}").open("a") as file:
                    file.write("x")
            calls.append(1)
            if len(calls) == 12 and not died.exists():
                died.touch()
                os._exit(1)
        return X.prod(axis=1)

    explainer = ps.Explainer(model, ps.fit(table, "gaussian"), kind="conditional")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        result = explainer(table[:16], executor=client)
    assert died.exists()
    assert {path.read_text() for path in tmp_path.glob("copies-*")} == {"x"}
    np.testing.assert_allclose(result.draw_array, explainer(table[:16]).draw_array, atol=1e-10)
