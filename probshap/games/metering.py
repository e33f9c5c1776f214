"""Count predictions as they are made, pace slow predictors, and use all cores for fast ones."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

import numpy as np

from probshap.predictors import Predictor

_SECONDS_PER_CALL = 0.5


class Meter:
    """Reports finished predictions, and stops the work if it has been cancelled."""

    def __init__(
        self, report: Callable[[int], object] | None = None, threads: int | None = None
    ) -> None:
        self.report, self.threads = report, threads or available_cores()
        self.call_size = 512
        self._lock, self._cancelled = threading.Lock(), False

    def tick(self, predictions: int) -> None:
        if self._cancelled:
            raise CancelledError
        if self.report is not None:
            with self._lock:
                self.report(predictions)

    def watch(self, predictor: Predictor) -> Predictor:
        """`predictor`, with its work counted."""
        return (_Counted if predictor.threadsafe else _Paced)(predictor, self)

    def run[T](self, work: Callable[[T], None], items: Iterable[T], parallel: bool) -> None:
        """Do the work for every item. An error or Ctrl-C stops all threads at their next tick."""
        items = list(items)
        if not parallel or self.threads == 1 or len(items) == 1:
            for item in items:
                work(item)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                for future in as_completed([pool.submit(work, item) for item in items]):
                    future.result()
            except BaseException:
                self._cancelled = True
                pool.shutdown(cancel_futures=True)
                raise


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class _Paced(Predictor):
    """Calls a black box in batches that grow until each takes about half a second."""

    def __init__(self, inner: Predictor, meter: Meter) -> None:
        self.inner, self.meter = inner, meter

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        parts, done = [], 0
        while done < samples.shape[1]:
            started = time.perf_counter()
            parts.append(self.inner.predict(samples[:, done : done + self.meter.call_size], draw))
            seconds, count = time.perf_counter() - started, len(parts[-1])
            if count == self.meter.call_size and seconds < _SECONDS_PER_CALL:
                self.meter.call_size = int(
                    count * np.clip(_SECONDS_PER_CALL / (seconds + 1e-6), 2, 64)
                )
            done += count
            self.meter.tick(count)
        return np.concatenate(parts)


class _Counted(_Paced):
    def means(self, samples: np.ndarray, size: int, draw: int = 0) -> np.ndarray:
        means = self.inner.means(samples, size, draw)
        self.meter.tick(samples.shape[0] * samples.shape[2])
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
        self.meter.tick(len(rows) * len(present) * background.shape[1])
        return outputs
