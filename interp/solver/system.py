"""The equations on the distinct rows.

If distinct row g stands c_g times, (K + ridge·I)α = y becomes (K_d + ridge/c)β = mean of y, where
β_g is the sum of the group's α. At zero ridge this is the least-squares problem, and sharing β
equally gives the α of least norm.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array
from interp.backends.cluster import Client
from interp.errors import NotPositiveSemidefiniteError
from interp.kernels import Linear
from interp.solver.gram import Gram, KernelGram
from interp.solver.repeats import Repeats
from interp.tiles.cluster import ClusterMatrix
from interp.tiles.grid import Grid
from interp.tiles.matrix import TiledMatrix

EPS = float(np.finfo(np.float64).eps)


def not_semidefinite(evidence: str) -> NotPositiveSemidefiniteError:
    return NotPositiveSemidefiniteError(
        f"K is not positive semidefinite: {evidence}. "
        "Check that it is the Gram matrix of a valid kernel, computed in float64"
    )


@dataclass(frozen=True)
class System:
    gram: Gram
    repeats: Repeats
    matrix: TiledMatrix
    diagonal: Array
    ridge: float

    @classmethod
    def of(
        cls,
        gram: Gram,
        ridge: float,
        backend: Backend,
        tile: int,
        smaller: "System | None" = None,
        client: Client | None = None,
    ) -> Self:
        """`smaller` is the system of some leading rows, whose tiles are taken over."""
        everything, diagonal = gram.entries(backend)
        if (least := float(diagonal.min())) < -4 * gram.rounding * float(diagonal.max()):
            raise not_semidefinite(f"diagonal entry {int(diagonal.argmin())} is {least:.3g}")
        repeats = Repeats.among(gram.rows)
        first = repeats.first

        def distinct(rows: Array, columns: Array) -> Array:
            return everything(first[rows], first[columns])

        grid = smaller.matrix.grid.grown(len(first), tile) if smaller else Grid.of(len(first), tile)
        entries = distinct if repeats else everything
        kind = partial(ClusterMatrix, client) if client else TiledMatrix
        matrix = kind(entries, grid, backend, symmetric=gram.symmetric)
        if smaller:
            matrix.inherit(smaller.matrix)
        return cls(gram, repeats, matrix, diagonal[first], ridge)

    @property
    def backend(self) -> Backend:
        return self.matrix.backend

    @property
    def size(self) -> int:
        return len(self.repeats.first)

    @cached_property
    def counts(self) -> Array:
        return self.backend.asarray(self.repeats.counts, np.float64)

    @cached_property
    def added(self) -> Array:
        """What the ridge adds to the diagonal."""
        return self.ridge / self.counts

    @cached_property
    def scale(self) -> float:
        return float(self.diagonal.max()) + self.ridge

    @property
    def cutoff(self) -> float:
        """Pivots and eigenvalues up to this are zero to float64."""
        return 4 * self.size * EPS * self.scale

    @property
    def input_noise(self) -> float:
        """How far the rounding of entries that were given in float32 moves a pivot."""
        return 4 * math.sqrt(self.size) * self.gram.rounding * self.scale

    @property
    def negative_slack(self) -> float:
        """How far below zero rounding can push a pivot."""
        return 1000 * self.cutoff + 30 * self.input_noise

    def leading(self, rows: int) -> Self:
        repeats = self.repeats.leading(rows)
        return replace(self, repeats=repeats, diagonal=self.diagonal[: len(repeats.first)])

    @property
    def linear(self) -> KernelGram | None:
        """The Gram matrix, if it is XXᵀ for rows at hand."""
        gram = self.gram
        return gram if isinstance(gram, KernelGram) and isinstance(gram.kernel, Linear) else None

    def kernel_times(self, vectors: Array) -> Array:
        if self.linear:
            product = self.linear.linear_product(self.on_all_rows(vectors), self.backend)
            return product[self.repeats.first]
        return self.matrix.multiply(vectors)

    def times(self, vectors: Array) -> Array:
        return self.kernel_times(vectors) + self.added[:, None] * vectors

    def on_all_rows(self, vectors: Array) -> Array:
        """Coefficients of the distinct rows, with zeros for the repeats."""
        spread = self.backend.xp.zeros((len(self.repeats.group), vectors.shape[1]))
        spread[self.repeats.first] = vectors
        return spread
