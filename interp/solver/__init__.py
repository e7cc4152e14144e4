"""Solve (K + ridge·I)α = y exactly, with the evidence."""

import time
from typing import Any

from interp import backends
from interp.backends.arrays import like, on_gpu
from interp.solver.checks import target_columns
from interp.solver.factorization import Factorization
from interp.solver.gram import MatrixGram
from interp.solver.places import Folder, Places
from interp.solver.plan import Plan
from interp.solver.report import Report
from interp.solver.solution import Solution

__all__ = ["Plan", "Report", "Solution", "solve"]


def solve(
    K: Any,
    y: Any,
    ridge: float = 0.0,
    *,
    device: str = "auto",
    memory: int | str | None = None,
    scratch: Folder | None = None,
    checkpoint: Folder | None = None,
) -> Solution:
    """The α of least norm that minimises ‖(K + ridge·I)α − y‖.

    Args:
        K: A symmetric positive semidefinite matrix, NumPy or CuPy. It is not changed.
        y: Targets of shape (n,) or (n, targets).
        ridge: Added to the diagonal as it is, like scikit-learn's `alpha`.
        device: "cpu", "cuda", or "auto" for a GPU if one works.
        memory: Bytes, or text such as "4GB", that may be used besides K.
        scratch: The folder for tiles that do not fit in memory.
        checkpoint: A folder from which the same call resumes if it was killed.

    Returns:
        `.alpha`, which is a CuPy array if K or y is, and `.report`.
    """
    started = time.perf_counter()
    gram = MatrixGram(K)
    columns = target_columns(y, len(gram.rows))
    if on_gpu(K):
        y = like(y, K)
    backend = backends.select(device)
    places, targets = Places.of(scratch, checkpoint), columns.shape[1]
    solution = Factorization(gram, ridge, backend, memory, targets=targets, places=places).solve(y)
    solution.warn(stacklevel=2)
    return solution.shaped_like(y, time.perf_counter() - started)
