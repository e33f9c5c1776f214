"""The limit on BLAS threads during a fit."""

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import probshap as ps
from probshap.common.threads import one_blas_thread


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_users_setting_returns_after_a_fit_and_after_overlapping_limits():
    table = np.random.default_rng(0).normal(size=(50, 2))
    ps.fit(table).summary()  # Loads every library first.
    with threadpool_limits(2, "blas"):
        before = threads()
        ps.fit(table).summary()
        assert threads() == before
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before
