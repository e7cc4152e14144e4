"""Sources of a Gram matrix's entries: a kernel on rows, a user's function, a whole matrix."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks, like, namespace
from interp.errors import InputError
from interp.kernels import Kernel
from interp.kernels.points import Points
from interp.solver.checks import check_finite, check_symmetric, real_array, rounding_of
from interp.solver.job import Job
from interp.tiles.matrix import Entries

# Slices of some new rows, each with the blocks of k(those rows, training rows).
Batches = Iterator[tuple[slice, Entries]]


class Gram(ABC):
    """K, not yet computed. Rows of K are equal where the rows of `rows` are."""

    # The relative precision of the entries, and whether K equals its transpose to the last bit.
    rounding = float(np.finfo(np.float64).eps)
    symmetric = True

    def __init__(self, rows: Array) -> None:
        self.rows = rows

    def held_bytes(self, backend: Backend) -> int:
        """The part of the job's memory that is taken already."""
        return int(self.rows.nbytes) if backend.holds(self.rows) else 0

    @abstractmethod
    def job(self, backend: Backend) -> Job:
        """What the plan needs to know. It reads no data."""

    @abstractmethod
    def entries(self, backend: Backend) -> tuple[Entries, Array]:
        """A function that gives blocks of K, and K's diagonal."""

    @abstractmethod
    def against(self, new: Array, backend: Backend) -> Batches:
        """The kernel between new rows and these."""

    @abstractmethod
    def self_values(self, new: Array, backend: Backend) -> Array:
        """k(x, x) for new rows."""


class KernelGram(Gram):
    def __init__(self, rows: Array, kernel: Kernel) -> None:
        super().__init__(rows)
        self.kernel = kernel
        self._prepared: dict[str, tuple[Points, Array]] = {}

    def job(self, backend: Backend) -> Job:
        # Until the rows have been read, they count as needing float64.
        coded = backend.name in self._prepared and bool(self._points(backend)[0].scale)
        n, d = self.rows.shape
        return Job.of_kernel(n, d, self.kernel, self.rows.dtype.itemsize, coded)

    def entries(self, backend: Backend) -> tuple[Entries, Array]:
        own = self._points(backend)
        return self._between(own, own), self._on_diagonal(own[1])

    def against(self, new: Array, backend: Backend) -> Batches:
        own = self._points(backend)
        for batch in chunks(len(new), max(2**23 // new.shape[1], 1024)):
            rows = backend.asarray(new[batch])
            points, norms = Points.of(rows, self.kernel.centred, own[0]), self.kernel.norms(rows)
            self._on_diagonal(norms)
            yield batch, self._between((points, norms), own)

    def self_values(self, new: Array, backend: Backend) -> Array:
        return backend.asarray(self.kernel.diagonal(new))

    def linear_rows(self, rows: Array, backend: Backend) -> Array:
        """Some rows of X, which is a factor of the linear kernel's matrix."""
        return self._points(backend)[0][rows].in_float64().values

    def linear_product(self, vectors: Array, backend: Backend) -> Array:
        """X(Xᵀ vectors) on the leading rows: the linear kernel's product, without its matrix."""
        parts = chunks(len(vectors), 1024)
        weights = sum(self.linear_rows(part, backend).T @ vectors[part] for part in parts)
        return backend.xp.concatenate([self.linear_rows(part, backend) @ weights for part in parts])

    def _points(self, backend: Backend) -> tuple[Points, Array]:
        if backend.name not in self._prepared:
            rows = backend.asarray(self.rows)
            points = Points.of(rows, self.kernel.centred)
            self._prepared = {backend.name: (points, self.kernel.norms(rows))}
        return self._prepared[backend.name]

    def _on_diagonal(self, norms: Array) -> Array:
        # No entry of a kernel matrix is larger than the largest on its diagonal.
        diagonal = self.kernel.self_values(norms)
        if not math.isfinite(float(diagonal.max())):
            raise InputError(f"{self.kernel} overflows float64 on this data: rescale X")
        return diagonal

    def _between(self, left: tuple[Points, Array], right: tuple[Points, Array]) -> Entries:
        # Workers get this function, and have no use for the rows that `self` would bring along.
        kernel = self.kernel

        def block(rows: Array, columns: Array) -> Array:
            sums = kernel.pair_sums(left[0][rows], right[0][columns])
            return kernel.finish(sums, left[1][rows][:, None], right[1][columns])

        return block


class FunctionGram(Gram):
    """A user's function of two matrices. It gets arrays of the kind that the user passed."""

    def __init__(self, rows: Array, function: Callable[[Array, Array], Array]) -> None:
        super().__init__(rows)
        self.function = function

    def job(self, backend: Backend) -> Job:
        return Job.of_function(*self.rows.shape)

    def entries(self, backend: Backend) -> tuple[Entries, Array]:
        # Rows from all over the data, as a function may be symmetric on neighbours alone.
        sample = self.rows[:: max(len(self.rows) // 256, 1)]
        check_symmetric(self._call(sample, sample), "the kernel's matrix")
        return self._between(self.rows, backend), self.self_values(self.rows, backend)

    def against(self, new: Array, backend: Backend) -> Batches:
        yield slice(0, len(new)), self._between(like(new, self.rows), backend)

    def self_values(self, new: Array, backend: Backend) -> Array:
        new = like(new, self.rows)
        blocks = [self._call(new[part], new[part]) for part in chunks(len(new), 256)]
        return backend.xp.concatenate([backend.asarray(b.diagonal(), np.float64) for b in blocks])

    def _between(self, left: Array, backend: Backend) -> Entries:
        return lambda rows, columns: backend.asarray(
            self._call(left[rows], self.rows[columns]), np.float64
        )

    def _call(self, left: Array, right: Array) -> Array:
        # Float64 copies: integers must not wrap around, nor the function change the data.
        result = self.function(left.astype(np.float64), right.astype(np.float64))
        block = real_array(result, "the kernel's result")
        if block.shape != (len(left), len(right)):
            raise InputError(
                f"a kernel function must take two matrices and return all pairs of their rows: "
                f"expected shape {(len(left), len(right))}, got {block.shape}"
            )
        check_finite(block, "a block of the kernel's result")
        self.rounding = max(self.rounding, rounding_of(block))
        return block.copy()


def blocks_of(matrix: Array, backend: Backend) -> Entries:
    def block(rows: Array, columns: Array) -> Array:
        if isinstance(rows, slice) or isinstance(columns, slice):
            return backend.asarray(matrix[rows, columns], np.float64)
        xp = namespace(matrix)
        return backend.asarray(matrix[xp.asarray(rows)[:, None], xp.asarray(columns)], np.float64)

    return block


class MatrixGram(Gram):
    """A whole matrix that the user holds. It is never written to."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(real_array(matrix, "K"))
        if self.rows.ndim != 2 or self.rows.shape[0] != self.rows.shape[1]:
            raise InputError(f"K must be a square matrix, not of shape {self.rows.shape}")
        self.rounding = rounding_of(self.rows)

    def held_bytes(self, backend: Backend) -> int:
        return 0

    def job(self, backend: Backend) -> Job:
        at_hand = backend.holds(self.rows)
        return Job(len(self.rows), None, entry_cost=0 if at_hand else 300, stored=at_hand)

    def entries(self, backend: Backend) -> tuple[Entries, Array]:
        check_finite(self.rows, "K")
        self.symmetric = check_symmetric(self.rows, "K")
        return blocks_of(self.rows, backend), backend.asarray(self.rows.diagonal(), np.float64)

    def against(self, new: Array, backend: Backend) -> Batches:
        yield slice(0, len(new)), blocks_of(new, backend)

    def self_values(self, new: Array, backend: Backend) -> Array:
        raise InputError(
            "the standard deviation needs k(x, x), which a precomputed kernel does not give: "
            "pass the kernel as a function"
        )
