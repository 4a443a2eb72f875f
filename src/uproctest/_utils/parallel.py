"""Run a list of tasks on threads or on the user's joblib backend, with a progress bar."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np
lazy import joblib
lazy from tqdm import tqdm

MIN_PARALLEL_SECONDS = 0.003  # by default, a shorter job runs serially
# A shorter job does not benefit from a joblib backend, many threads or a progress bar.
SHORT_JOB_SECONDS = 0.1
SHORT_JOB_MAX_THREADS = min(4, os.cpu_count() or 1)
PROGRESS_DELAY_SECONDS = 2.0
CHUNK_ROWS = 2**14

_thread_state = threading.local()


def run_tasks[T](
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    *,
    estimated_seconds: float,
    n_jobs: int | None,
    label: str,
) -> list[T]:
    """Return ``[function(*task) for task in tasks]``, given its approximate serial run time.

    Callers must split work independently of ``n_jobs``, so that results are identical for any
    number of workers. Ctrl-C takes effect between tasks and in `raise_if_cancelled`.
    """
    _raise_mmap_threshold()
    is_short = estimated_seconds < SHORT_JOB_SECONDS

    def collect_results(results: Iterable[T]) -> list[T]:
        return list(results) if is_short else _collect_with_progress(results, label, len(tasks))

    if (
        len(tasks) < 2
        or n_jobs == 1
        or (n_jobs is None and estimated_seconds < MIN_PARALLEL_SECONDS)
    ):
        worker_count, joblib_pool = 1, None
    else:
        worker_count, joblib_pool = _resolve_workers(n_jobs, is_short)
    if joblib_pool is not None:
        return collect_results(joblib_pool((function, task, {}) for task in tasks))
    if worker_count == 1:
        return collect_results(function(*task) for task in tasks)
    return _run_on_threads(function, tasks, worker_count, collect_results)


def run_in_threads[T](
    function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], n_jobs: int | None
) -> list[T]:
    """Run short ``tasks`` that share large arrays, and so cannot use a process backend."""
    is_serial = len(tasks) < 2 or n_jobs == 1
    worker_count = 1 if is_serial else _resolve_workers(n_jobs, is_short=True)[0]
    if worker_count in (1, -1):
        return [function(*task) for task in tasks]
    return _run_on_threads(function, tasks, min(worker_count, SHORT_JOB_MAX_THREADS), list)


def run_on_chunks(function: Callable[[slice], object], row_count: int, n_jobs: int | None) -> None:
    """Call ``function`` in threads, on slices of the rows that are short enough to stay cached."""
    chunks = [(slice(start, start + CHUNK_ROWS),) for start in range(0, row_count, CHUNK_ROWS)]
    run_in_threads(function, chunks, n_jobs)


def _run_on_threads[T](
    function: Callable[..., T],
    tasks: Sequence[tuple[Any, ...]],
    worker_count: int,
    collect_results: Callable[[Iterable[T]], list[T]],
) -> list[T]:
    # joblib's threading backend polls every 10 ms and sets multiprocessing's start method.
    cancelled = threading.Event()
    executor = ThreadPoolExecutor(
        worker_count,
        thread_name_prefix="uproctest",
        initializer=setattr,
        initargs=(_thread_state, "cancelled", cancelled),
    )
    try:
        return collect_results(executor.map(lambda task: function(*task), tasks))
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)


@functools.cache
def _raise_mmap_threshold() -> None:
    """Free one large block, which raises glibc's dynamic mmap threshold to its size.

    Until then, glibc returns freed arrays to the system, and every task page-faults them anew.
    """
    np.empty(30 * 2**20, np.uint8)


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a worker thread whose `run_tasks` was interrupted or has failed."""
    if hasattr(_thread_state, "cancelled") and _thread_state.cancelled.is_set():
        raise CancelledError


def _resolve_workers(n_jobs: int | None, is_short: bool) -> tuple[int, Any]:
    """Return the worker count, and a ``joblib.Parallel`` if the active backend is not threads."""
    if n_jobs is None and is_short and "joblib" not in sys.modules:
        return SHORT_JOB_MAX_THREADS, None
    requested = n_jobs or joblib.parallel.get_active_backend()[1] or -1
    backend = joblib.parallel.get_active_backend(prefer="threads")[0]
    if requested == 1 or isinstance(backend, joblib.parallel.SequentialBackend):
        return 1, None
    if n_jobs is None and is_short:
        limit = SHORT_JOB_MAX_THREADS
        return (min(requested, limit) if requested > 0 else limit), None
    # The multiprocessing backend cannot stream results, so threads, which are as fast, are used.
    if backend.supports_return_generator and not getattr(backend, "uses_threads", False):
        return requested, joblib.Parallel(n_jobs=requested, return_as="generator")
    return (requested if requested > 0 else max(1, joblib.cpu_count() + 1 + requested)), None


def _collect_with_progress[T](results: Iterable[T], label: str, task_count: int) -> list[T]:
    """Collect ``results`` with a text progress bar, which needs no notebook widgets."""
    disable = False if "ipykernel" in sys.modules else None  # None: show only on a terminal
    with _get_progress_bar_class()(
        results, label, task_count, leave=False, disable=disable, delay=PROGRESS_DELAY_SECONDS
    ) as progress_bar:
        return list(progress_bar)


@functools.cache
def _get_progress_bar_class() -> Any:
    class ProgressBar(tqdm):
        monitor_interval = 0

    # tqdm's default lock would set multiprocessing's start method.
    ProgressBar.set_lock(threading.RLock())
    return ProgressBar
