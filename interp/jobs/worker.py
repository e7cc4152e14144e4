"""The side of a job that runs on a worker."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from interp import progress
from interp.backends.cluster import packed, unpacked
from interp.backends.memory import reusing_freed_memory
from interp.backends.threads import single_threaded_blas
from interp.errors import InputError, require

# torch's seed and a GPU's memory belong to the process. A second job can still arrive: another
# client's, or a dead worker's.
_one_job = threading.Lock()


class _Unwanted(BaseException):
    """Like Ctrl-C, it passes the handlers that would record a failure."""


class Parcel:
    """A value that stays in bytes until a job needs it, so the scheduler never imports its code."""

    def __init__(self, value: object) -> None:
        self._bytes = packed(value)

    def __getstate__(self) -> dict[str, bytes]:
        return {"_bytes": self._bytes}

    @cached_property
    def value(self) -> Any:
        return unpacked(self._bytes)


@dataclass(frozen=True)
class Reply:
    value: Any
    warnings: list[tuple[str, type[Warning]]]


def check_marker(marker: Path) -> None:
    if not marker.exists():
        raise InputError(
            f"{marker.parent} is not the folder that the client sees: keep the results on a "
            "shared disk, which has the same path on every machine"
        )
    if not os.access(marker.parent, os.W_OK):
        raise InputError(f"{marker.parent} is read-only: let the workers write into it")


def recorded(work: Callable[[], object]) -> Reply:
    """The value, and the warnings on the way to it, for the client's filters to judge."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value = work()
        except Exception as error:
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                error.add_note(f"The worker had warned: {message}")
            raise
    return Reply(value, list(dict.fromkeys((str(w.message), w.category) for w in caught)))


def worker_threads() -> int:
    """Dask's nanny starts a worker with OMP_NUM_THREADS=1, expecting a task for each thread."""
    worker = require("distributed", "cluster").get_worker()
    return int(min(worker.state.nthreads, joblib.cpu_count()))


@contextmanager
def tile_work() -> Iterator[None]:
    """The context, or the decorator, for a task that works on tiles."""
    with single_threaded_blas(), reusing_freed_memory():
        yield


def run_alone(work: Parcel, shared: Parcel, marker: Path) -> Reply | None:
    """Run a job on as many cores as the worker has threads. None if the client gave it up."""
    worker = require("distributed", "cluster").get_worker()

    def stop_if_unwanted(_: float) -> None:
        if not marker.exists():
            raise _Unwanted

    def job() -> object:
        function, value = work.value, shared.value
        with threadpool_limits(worker_threads()):
            return function(value)

    with _one_job, progress.listen(lambda *_: nullcontext(stop_if_unwanted)):
        try:
            # A worker may have joined since the client checked them all.
            check_marker(marker)
        except InputError as error:
            raise InputError(f"on the worker {worker.address}, {error}") from None
        try:
            return recorded(job)
        except _Unwanted:
            return None
