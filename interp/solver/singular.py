"""Solves through a pivoted factor, for a K that is singular or of low rank."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks
from interp.solver.system import System, not_semidefinite
from interp.tiles.cholesky import cholesky
from interp.tiles.elimination import Elimination
from interp.tiles.factor import WIDE_BLOCK, Triangle
from interp.tiles.grid import Grid
from interp.tiles.matrix import TiledMatrix
from interp.tiles.pivoted import Pivoted, pivoted_cholesky
from interp.tiles.store import LocalStore

Reserve = Callable[[int], None]


def _pivoted(system: System, tile: int, reserve: Reserve) -> Pivoted:
    """Factor the system's matrix, and refuse it if it is indefinite."""
    backend = system.backend

    def entries(rows: Array, columns: Array) -> Array:
        block = system.matrix.entries(rows, columns)
        if not system.ridge:
            return block
        same = backend.asarray(rows)[:, None] == backend.asarray(columns)
        return block + same * system.added[columns]

    cutoff = max(system.cutoff, system.input_noise)
    factor = pivoted_cholesky(
        entries, system.diagonal + system.added, cutoff, backend, tile, reserve
    )
    if (least := factor.leftover.min(initial=0.0)) < -system.negative_slack:
        raise not_semidefinite(f"a pivot is {least:.3g}")
    return factor


def _factor_of_products(rows: Array, added: Array, backend: Backend, tile: int) -> Triangle | None:
    """The Cholesky factor of rows @ rows.T + diag(added)."""

    def entries(down: slice, across: slice) -> Array:
        block = backend.xp.zeros((down.stop - down.start, across.stop - across.start))
        backend.gemm(block, rows[down], rows[across].T)
        return block

    matrix = TiledMatrix(entries, Grid.of(len(rows), tile), backend)
    return cholesky(matrix, Elimination(added, "float64"))


class PseudoInverse:
    """The least-squares answer of least norm, with no eigendecomposition.

    In pivot order K ≈ B K₁₁ Bᵀ, with K₁₁ the block of the r pivots and B = [I; W]. Pivoting keeps
    B well conditioned. With C the counts of the rows and N = BᵀCB, the answer is
    β = C B N⁻¹ K₁₁⁻¹ N⁻¹ BᵀC y. N is factored as it is if r is small, and by Woodbury's identity if
    n − r is, so the factor is never larger than min(r, n − r).
    """

    def __init__(self, system: System, tile: int, reserve: Reserve) -> None:
        self._backend = backend = system.backend
        pivoted = _pivoted(system, tile, reserve)
        self._order, self._top, self.rank = pivoted.order, pivoted.top, pivoted.top.grid.size
        self._pivots, self._others = np.split(pivoted.order, [self.rank])
        # Rows are scaled by the roots of their counts, so that the algebra is unweighted.
        self._roots = backend.xp.sqrt(system.counts)[:, None]
        self._links = pivoted.bottom  # becomes Wᵀ
        self._normal: Triangle | None = None
        if self._links.size:
            self._top.backward(self._links)
            self._links /= self._roots[self._pivots]
            self._links *= self._roots[self._others].T
            thin = self._links if self._few_pivots() else self._links.T
            self._normal = _factor_of_products(thin, backend.xp.ones(len(thin)), backend, tile)
            if self._normal is None:
                raise not_semidefinite("its entries are far larger than its pivots")
        if len(self._others):
            self._check_null_space(system)

    @property
    def nbytes(self) -> int:
        return int(
            self._top.nbytes + self._links.nbytes + (self._normal.nbytes if self._normal else 0)
        )

    def solve(self, targets: Array) -> Array:
        roots = self._roots[self._pivots]
        inner = self._top.solve(self._coordinates(self._roots * targets) / roots) / roots
        return self._roots * self._spread(self._normal_solve(inner))

    def reachable(self, targets: Array) -> Array:
        """The part of the targets that some coefficients can fit."""
        return self._spread(self._coordinates(self._roots * targets)) / self._roots

    def whiten(self, columns: Array) -> Array:
        """Vectors v with ‖v‖² = kᵀK⁺k, for columns k of kernel values."""
        columns = columns[self._pivots]
        self._top.forward(columns)
        return columns

    def diagonals(self) -> tuple[Array, Array]:
        """The diagonals of `solve` and of the identity less `reachable`."""
        xp, n = self._backend.xp, len(self._order)
        inverse, unreachable = xp.empty(n), xp.empty(n)
        for part in chunks(n, WIDE_BLOCK // 4):
            units = xp.zeros((n, part.stop - part.start))
            units[part] = xp.eye(part.stop - part.start)
            inverse[part] = self.solve(units)[part].diagonal()
            # As a squared norm it keeps its digits when it is tiny.
            missed = self._roots * (units - self.reachable(units)) / self._roots[part].T
            unreachable[part] = (missed * missed).sum(axis=0)
        return inverse, unreachable

    def _few_pivots(self) -> bool:
        return self.rank <= len(self._others)

    def _coordinates(self, vectors: Array) -> Array:
        return self._normal_solve(vectors[self._pivots] + self._links @ vectors[self._others])

    def _spread(self, coordinates: Array) -> Array:
        vectors = self._backend.xp.empty((len(self._order), coordinates.shape[1]))
        vectors[self._pivots] = coordinates
        vectors[self._others] = self._links.T @ coordinates
        return vectors

    def _normal_solve(self, vectors: Array) -> Array:
        if self._normal is None:
            return vectors
        if self._few_pivots():
            return self._normal.solve(vectors)
        return vectors - self._links @ self._normal.solve(self._links.T @ vectors)

    def _check_null_space(self, system: System) -> None:
        """Small pivots leave a small remainder only if K is semidefinite: [[0, 1], [1, 0]]."""
        xp = self._backend.xp
        probe = xp.asarray(np.random.default_rng(0).standard_normal((len(self._others), 1)))
        vector = xp.empty((system.size, 1))
        vector[self._others], vector[self._pivots] = probe, -(self._links @ probe)
        vector *= self._roots
        gain = float(xp.abs(system.times(vector)).max()) / float(xp.linalg.norm(vector))
        if gain > system.negative_slack * math.sqrt(len(self._others)):
            raise not_semidefinite("it has large entries where its pivots are zero")


def _low_rank_factor(system: System, tile: int, reserve: Reserve) -> Array:
    """Gᵀ, where K ≈ GGᵀ."""
    backend = system.backend
    if system.linear:
        # X itself keeps the small columns, which K's rounding loses beside a large one.
        columns = backend.xp.empty((system.gram.rows.shape[1], system.size))
        for part in chunks(system.size, tile):
            columns[:, part] = system.linear.linear_rows(system.repeats.first[part], backend).T
        return columns
    pivoted = _pivoted(replace(system, ridge=0.0), tile, reserve)
    rank, spans = pivoted.top.grid.size, pivoted.top.grid.spans()
    columns = backend.xp.zeros((rank, system.size))
    columns[:, pivoted.order[rank:]] = pivoted.bottom
    assert isinstance(pivoted.top.store, LocalStore)
    for (i, j), block in pivoted.top.store.resident.items():
        columns[spans[j], pivoted.order[spans[i]]] = block.T
    return columns


class LowRankRidge:
    """(GGᵀ + D)⁻¹ by Woodbury's identity, where K ≈ GGᵀ and D is the ridge's diagonal."""

    def __init__(self, system: System, tile: int, reserve: Reserve) -> None:
        backend = system.backend
        self._roots = backend.xp.sqrt(system.added)[:, None]
        self._columns = _low_rank_factor(system, tile, reserve)  # becomes Gᵀ D^-½
        rank = len(self._columns)
        self._columns /= self._roots.T
        ones = backend.xp.ones(rank)
        self._inner = _factor_of_products(self._columns, ones, backend, tile) if rank else None

    @property
    def nbytes(self) -> int:
        return int(self._columns.nbytes)

    def solve(self, targets: Array) -> Array:
        scaled = targets / self._roots
        if self._inner is not None:
            weights = self._inner.solve(self._columns @ scaled)
            scaled = scaled - self._columns.T @ weights
            # K magnifies what that subtraction lost along G, so Gᵀα = weights is restored.
            scaled += self._columns.T @ self._inner.solve(weights - self._columns @ scaled)
        return scaled / self._roots
