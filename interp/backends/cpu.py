"""The CPU back end: SciPy's LAPACK and BLAS."""

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg

from interp.backends import blas
from interp.backends.arrays import Array
from interp.backends.base import ONE_TILE, Backend
from interp.backends.memory import available_host_bytes
from interp.backends.threads import Task, cores, run_in_threads, single_threaded_blas, threaded_blas

__all__ = ["CpuBackend", "cores"]

# With fewer operations in all, or in a task, threads spend more on starting or on the GIL.
_WORTH_THREADS, _WORTH_A_TASK = 2e7, 3e6


@cache
def _rate_of_one_core() -> float:
    square = np.ones((384, 384))
    seconds = []
    with single_threaded_blas():
        for _ in range(3):
            start = time.perf_counter()
            np.matmul(square, square)
            seconds.append(time.perf_counter() - start)
    return 2 * 384**3 / min(seconds)


class CpuBackend(Backend):
    name = "cpu"
    xp = np

    def __init__(self, workers: int | None = None) -> None:
        self.workers = workers or cores()

    def tile_size(self, n: int) -> int:
        if n <= ONE_TILE:
            return n
        # Large tiles run nearer the peak, but every core needs several in each column.
        return min(max(n // (6 * self.workers) // 48 * 48, 384), 1920)

    def available_bytes(self) -> int:
        return available_host_bytes()

    def float64_rate(self) -> float:
        return _rate_of_one_core() * self.workers

    def working(self) -> AbstractContextManager[None]:
        return single_threaded_blas()

    def on_all_cores(self) -> AbstractContextManager[object]:
        return threaded_blas()

    def run(self, tasks: Sequence[Task], operations: float = math.inf) -> None:
        with self.working():
            brief = operations < max(_WORTH_THREADS, _WORTH_A_TASK * len(tasks))
            if self.workers == 1 or len(tasks) <= 1 or brief:
                super().run(tasks)
            else:
                run_in_threads(tasks, self.workers)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        # NumPy's would take twice the memory. LAPACK sees a row-major matrix transposed.
        with self.on_all_cores():
            right, values, left = linalg.svd(matrix.T, False, overwrite_a=True, check_finite=False)
        return left.T, values, right.T

    def _blas(self, name: str, dtype: np.dtype[Any], *arguments: Any) -> None:
        # For one vector, the matrix routines spend most of their time packing the matrix.
        match name, arguments:
            case "trsm", ("R", half, flip, unit, 1, size, _, matrix, leading, vector, step):
                name, flip = "trsv", "N" if flip == "T" else "T"
                arguments = half, flip, unit, size, matrix, leading, vector, step
            case "gemm", ("N", flip, 1, rows, inner, scale, vector, step, matrix, leading, *out):
                name, shape = "gemv", ("T", inner, rows) if flip == "N" else ("N", rows, inner)
                arguments = *shape, scale, matrix, leading, vector, step, *out
        blas.call(name, dtype, *arguments)

    def _potrf(self, size: int, matrix: Array, leading: int) -> int:
        status = np.zeros(1, np.intc)
        blas.call("potrf", matrix.dtype, "U", size, matrix, leading, status)
        return int(status[0])
