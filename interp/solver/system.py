"""The equations on the distinct rows.

If the rows that equal distinct row g have the weight W_g in all, (K + ridge/w)α = y becomes
(K_d + ridge/W)β = the weighted mean of y, where β_g is the sum of the group's α. At zero ridge this
is the least-squares problem, and sharing β by weight gives the α of least norm.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, batch_entries, chunks
from interp.errors import InputError, NotPositiveSemidefiniteError
from interp.kernels.base import Kernel
from interp.solver.gram import Gram, KernelGram
from interp.solver.places import Places
from interp.solver.repeats import Repeats
from interp.tiles.cluster_matrix import ClusterMatrix, Copies
from interp.tiles.grid import Grid
from interp.tiles.matrix import Entries, TiledMatrix

EPS = float(np.finfo(np.float64).eps)
# A rank is beyond doubt if the least eigenvalue that it counts is this far above the cut-off.
CLEAR_GAP = 1e4
# The scales of K at which float32 neither overflows nor underflows.
_FLOAT32_SCALES = (1e-12, 1e12)


def not_semidefinite(evidence: str) -> NotPositiveSemidefiniteError:
    return NotPositiveSemidefiniteError(
        f"K is not positive semidefinite: {evidence}. "
        "Check that it is the Gram matrix of a valid kernel, computed in float64"
    )


@dataclass(frozen=True)
class Equations:
    """(K + ridge / weights)α + b = y. With `intercept` Σα = 0, and without it b = 0."""

    gram: Gram
    ridge: float = 0.0
    # One for each row, on the host.
    weights: Array = None
    intercept: bool = False


@dataclass(frozen=True)
class Answer:
    """A method's answer on the distinct rows, a column for each target."""

    coefficients: Array
    # K @ coefficients.
    fitted: Array
    iterations: int
    # Bounds, from within, on the extreme eigenvalues.
    smallest: float
    largest: float
    # Of a singular system: its rank, and the part of the targets that no coefficients can fit.
    rank: int | None = None
    missed: Array = None
    rank_is_clear: bool = True
    # Φᵀ coefficients for explicit features Φ, if the method found that directly.
    feature_weights: Array = None
    # What was taken off those features, for the intercept to make up; and whether K itself could.
    feature_centre: Array = None
    spans_ones: bool = False


@dataclass(frozen=True)
class System:
    equations: Equations
    repeats: Repeats
    matrix: TiledMatrix
    diagonal: Array
    # Blocks of K on all rows.
    all_entries: Entries
    # For each row, on the host: what the kernel itself adds to the ridge, or None.
    noise: Array

    @classmethod
    def of(
        cls,
        equations: Equations,
        backend: Backend,
        tile: int,
        smaller: "System | None" = None,
        places: Places | None = None,
    ) -> Self:
        """`smaller` is the system of some leading rows, whose tiles are taken over."""
        gram = equations.gram
        everything, diagonal = gram.entries(backend)
        if (least := float(diagonal.min())) < -4 * gram.rounding * float(diagonal.max()):
            raise not_semidefinite(f"diagonal entry {int(diagonal.argmin())} is {least:.3g}")
        repeats = Repeats.among(gram.rows, equations.weights)
        first = repeats.first
        grid = smaller.matrix.grid.grown(len(first), tile) if smaller else Grid.of(len(first), tile)
        kept = None if repeats.all_distinct else first
        matrix = TiledMatrix(_on_rows(everything, kept), grid, backend, symmetric=gram.symmetric)
        if places and places.client:
            assert gram.kernel
            source = partial(_matrix_on, gram.rows, gram.kernel, kept, grid)
            matrix = ClusterMatrix(Copies(places.client, places.device, matrix, source), grid)
        if smaller:
            matrix.inherit(smaller.matrix)
        noise = gram.noise(gram.rows, backend)
        return cls(equations, repeats, matrix, diagonal[first], everything, noise)

    def with_ridge(self, ridge: float) -> Self:
        return replace(self, equations=replace(self.equations, ridge=float(ridge)))

    def leading(self, rows: int, weights: Array) -> Self:
        repeats = self.repeats.leading(rows)
        if not len(repeats.first):
            raise InputError(f"the first {rows} rows all have the weight zero")
        equations = replace(self.equations, weights=weights)
        return replace(
            self, equations=equations, repeats=repeats, diagonal=self.diagonal[: len(repeats.first)]
        )

    @property
    def gram(self) -> Gram:
        return self.equations.gram

    @property
    def backend(self) -> Backend:
        return self.matrix.backend

    @property
    def size(self) -> int:
        return len(self.repeats.first)

    @property
    def rows(self) -> int:
        """Those with an equation, repeats included."""
        return self.size + len(self.repeats.later)

    @cached_property
    def explicit(self) -> bool:
        return self.gram.size(self.backend).explicit

    @cached_property
    def penalty(self) -> float:
        """The ridge with the kernel's noise. A row's diagonal gains this, over its weight."""
        return self.equations.ridge + (0.0 if self.noise is None else float(self.noise.max()))

    @cached_property
    def weights(self) -> Array:
        """Of every row, as a column. A row with less noise than others weighs more."""
        n, given = len(self.repeats.group), self.equations.weights
        weights = np.ones(n) if given is None else given[:n]
        if self.noise is not None:
            weights = weights / np.maximum(
                (self.equations.ridge + self.noise[:n]) / self.penalty, EPS
            )
        return self.backend.asarray(weights[:, None])

    @cached_property
    def totals(self) -> Array:
        """The weight of each distinct row, as a column."""
        return self.repeats.sums(self.weights)

    @cached_property
    def roots(self) -> Array:
        return self.backend.xp.sqrt(self.totals)

    @cached_property
    def shares(self) -> Array:
        """Each row's share of its group's weight."""
        return self.weights / self.totals[self.repeats.group]

    @cached_property
    def ridge_diagonal(self) -> Array:
        return self.penalty / self.totals[:, 0]

    @cached_property
    def scale(self) -> float:
        return float(self.diagonal.max()) + float(self.ridge_diagonal.min())

    @property
    def fits_float32(self) -> bool:
        largest = self.scale + float(self.ridge_diagonal.max())
        return _FLOAT32_SCALES[0] < self.scale and largest < _FLOAT32_SCALES[1]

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

    def means(self, targets: Array) -> Array:
        """The weighted mean of each group; exactly the common value where a group has only one."""
        if self.repeats.all_distinct:
            return targets
        base = targets[self.repeats.first]
        return base + self.repeats.sums(self.shares * (targets - base[self.repeats.group]))

    def entries(self, rows: Array, columns: Array) -> Array:
        """A block of K with the ridge, at arrays of row numbers."""
        block = self.matrix.entries(rows, columns)
        if not self.penalty:
            return block
        same = self.backend.asarray(rows)[:, None] == self.backend.asarray(columns)
        return block + same * self.ridge_diagonal[columns]

    def times(self, vectors: Array, loaded: bool = False) -> Array:
        return self.matrix.multiply(vectors, loaded) + self.ridge_diagonal[:, None] * vectors

    def residual(self, answer: Answer, targets: Array) -> Array:
        residual = targets - answer.fitted
        if self.penalty:
            residual -= self.ridge_diagonal[:, None] * answer.coefficients
        return residual

    def feature_product(self, centre: Array, weights: Array, rows: Array) -> Array:
        """The explicit features of some rows, less `centre`, times `weights`."""
        backend = self.backend
        product = backend.xp.empty((len(rows), weights.shape[1]))

        def fill(part: slice) -> None:
            product[part] = (self.gram.features(rows[part], backend) - centre) @ weights

        backend.each(fill, chunks(len(rows), max(batch_entries(product) // len(weights), 64)))
        return product


def _on_rows(entries: Entries, kept: Array | None) -> Entries:
    return entries if kept is None else lambda rows, columns: entries(kept[rows], kept[columns])


def _matrix_on(
    rows: Array, kernel: Kernel, kept: Array | None, grid: Grid, backend: Backend
) -> TiledMatrix:
    return TiledMatrix(_on_rows(KernelGram(rows, kernel).entries(backend)[0], kept), grid, backend)
