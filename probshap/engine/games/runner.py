"""Count predictions as they are made, pace slow predictors, and use all cores for fast ones."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from probshap.predictors import Predictor

_SECONDS_PER_CALL = 0.5
_FEEDERS = 4


class Runner:
    """Reports finished predictions, and stops the work if it has been cancelled."""

    def __init__(
        self, report: Callable[[int], object] | None = None, threads: int | None = None
    ) -> None:
        self.report, self.threads = report, threads or available_cores()
        self.call_size = 512
        self._lock = threading.Lock()
        self._stopped: futures.Future[None] = futures.Future()
        self._inbox: SimpleQueue[Any] | None = None

    def tick(self, predictions: int) -> None:
        if self._stopped.done():
            raise futures.CancelledError
        if self.report is not None:
            with self._lock:
                self.report(predictions)

    def watch(self, predictor: Predictor) -> Predictor:
        """`predictor`, with its work counted."""
        return (_Counted if predictor.threadsafe else _Paced)(predictor, self)

    def run[T](self, work: Callable[[T], None], items: Iterable[T], parallel: bool) -> None:
        """Do the work for every item. An error or Ctrl-C stops all threads at their next tick.

        If the predictor is not `parallel`, a few threads prepare its batches while it runs.
        """
        items = list(items)
        if self.threads == 1 or len(items) == 1:
            for item in items:
                work(item)
            return
        inbox = self._inbox = SimpleQueue[Any]()
        pool = futures.ThreadPoolExecutor(self.threads if parallel else min(self.threads, _FEEDERS))
        try:
            for item in items:
                pool.submit(work, item).add_done_callback(inbox.put)
            for _ in items:
                while not isinstance(message := inbox.get(), futures.Future):
                    message()
                message.result()
        except BaseException:
            self._stopped.set_result(None)
            raise
        finally:
            pool.shutdown(cancel_futures=True)
            self._inbox = None

    def in_caller[T](self, function: Callable[[], T]) -> T:
        """Call `function` in the thread that called `run`, as a user's own code expects."""
        if self._inbox is None:
            return function()
        answer: futures.Future[Any] = futures.Future()
        self._inbox.put(lambda: answer.set_result(function()))
        futures.wait([answer, self._stopped], return_when=futures.FIRST_COMPLETED)
        self.tick(0)
        return answer.result()


def available_cores() -> int:
    """It heeds a container's quota, unlike the standard library's counts."""
    from joblib import cpu_count

    return cpu_count()


class _Paced(Predictor):
    """Calls a black box in batches that grow until each takes about half a second."""

    def __init__(self, inner: Predictor, runner: Runner) -> None:
        self.inner, self.runner = inner, runner

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        return self.runner.in_caller(partial(self._predict, samples, draw))

    def _predict(self, samples: np.ndarray, draw: int) -> np.ndarray:
        parts, done = [], 0
        while done < samples.shape[1]:
            started, size = time.perf_counter(), min(self.runner.call_size, self.inner.batch)
            # Through `means`, the trees in a list of mixed models keep their kernel.
            parts.append(self.inner.means(samples[None, :, done : done + size], 1, draw)[0])
            seconds, count = time.perf_counter() - started, len(parts[-1])
            if count == size and seconds < _SECONDS_PER_CALL:
                growth = np.clip(_SECONDS_PER_CALL / (seconds + 1e-6), 2, 64)
                self.runner.call_size = int(count * growth)
            done += count
            self.runner.tick(count)
        return np.concatenate(parts)


class _Counted(_Paced):
    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        means = self.inner.means(samples, size, draw)
        self.runner.tick(samples.shape[0] * samples.shape[2])
        return means

    def over_background(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        background: np.ndarray,
        average: bool,
        draw: int = 0,
    ) -> np.ndarray:
        outputs = self.inner.over_background(rows, present, background, average, draw)
        self.runner.tick(len(rows) * len(present) * background.shape[1])
        return outputs
