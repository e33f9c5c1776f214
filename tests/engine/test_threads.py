import threading

import numpy as np
import pytest

from probshap.engine.games import Runner


def test_a_black_box_is_called_only_from_the_users_thread():
    runner, fed, called = Runner(threads=3), set(), set()

    def work(_):
        fed.add(threading.current_thread())
        called.add(runner.in_caller(threading.current_thread))

    runner.run(work, range(20), parallel=False)
    assert called == {threading.current_thread()}
    assert called.isdisjoint(fed)


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_its_error_releases_the_threads_that_wait_for_it(error):
    runner, calls, before = Runner(threads=3), [], threading.active_count()

    def fail():
        calls.append(1)
        raise error

    with pytest.raises(error):
        runner.run(lambda _: runner.in_caller(fail), np.arange(20), parallel=False)
    assert len(calls) == 1
    assert threading.active_count() <= before
