"""Run tasks here, on a `concurrent.futures` executor, or on a Dask cluster."""

import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent import futures
from itertools import islice
from typing import TYPE_CHECKING, Any

import cloudpickle

from probshap.engine.estimate import Estimate
from probshap.engine.games import Runner
from probshap.engine.games.runner import available_cores
from probshap.engine.job import Accumulated, Job, Task

if TYPE_CHECKING:
    from distributed import Client

type Executor = futures.Executor | Client
type Done = tuple[Estimate, Accumulated]

_KEPT_JOBS = 2
_POLL_SECONDS = 0.1
_jobs: dict[str, Job] = {}
_loading = threading.Lock()


def check_executor(executor: object) -> None:
    if not (executor is None or _is_dask(executor) or isinstance(executor, futures.Executor)):
        raise TypeError(
            f"`executor` must be a Dask Client or a concurrent.futures executor, not {executor!r}."
        )
    # A pool has no public way to tell its start method, and a task that asked could itself hang.
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "`executor` forks its workers, and JAX deadlocks in a forked process. Make it with "
            "`ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))`."
        )


class Workers:
    """Does a job's tasks, and counts their predictions on `runner`."""

    def __init__(self, job: Job, executor: Any, runner: Runner) -> None:
        self.job, self.executor, self.runner = job, executor, runner
        self.token, self.payload = uuid.uuid4().hex, job
        self.size = available_cores()
        self.job_on_request = False
        if executor is None or isinstance(executor, futures.ThreadPoolExecutor):
            return
        self.payload, self.job_on_request = cloudpickle.dumps(job), not _is_dask(executor)
        if _is_dask(executor):
            # A task's result, unlike scattered data, is made again if its worker is lost.
            self.payload = executor.submit(bytes, self.payload, key=f"probshap-job-{self.token}")
            self.size = max(sum(executor.nthreads().values()), 1)
            self.executor = executor.get_executor(pure=False)

    def run[K](self, tasks: Iterable[tuple[K, Task]]) -> Iterator[tuple[K, Done]]:
        """Each task's key and result, as they finish.

        To save memory, only twice as many tasks are submitted as are seen to run at once.
        """
        if self.executor is None:
            yield from ((key, self.job.run(task, self.runner)) for key, task in tasks)
            return
        waiting = iter(tasks)
        running: dict[futures.Future[tuple[Done, int] | None], tuple[K, Task]] = {}

        def submit(key: K, task: Task, with_job: bool) -> None:
            payload = self.payload if with_job else None
            running[self.executor.submit(_work, self.token, payload, task)] = key, task

        try:
            while True:
                self.size = max(self.size, sum(future.running() for future in running))
                for key, task in islice(waiting, 2 * self.size - len(running)):
                    submit(key, task, with_job=not self.job_on_request)
                if not running:
                    return
                for future in futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED).done:
                    key, task = running.pop(future)
                    answer = future.result()
                    if answer is None:
                        submit(key, task, with_job=True)
                    else:
                        self.runner.tick(answer[1])
                        yield key, answer[0]
        finally:
            for future in running:
                future.cancel()


def _work(token: str, payload: Job | bytes | None, task: Task) -> tuple[Done, int] | None:
    """Run a task on a worker. The answer None asks for the job, which a worker then caches."""
    with _loading:
        job = payload if isinstance(payload, Job) else _jobs.get(token)
        if job is None:
            if payload is None:
                return None
            while len(_jobs) >= _KEPT_JOBS:
                del _jobs[next(iter(_jobs))]
            job = _jobs[token] = cloudpickle.loads(payload)
    counts: list[int] = []
    return job.run(task, Runner(counts.append, threads=1)), sum(counts)


def _is_dask(executor: object) -> bool:
    return hasattr(executor, "get_executor") and hasattr(executor, "nthreads")
