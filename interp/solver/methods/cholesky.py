"""A whole Cholesky factor: in float64 it solves, and in float32 it preconditions."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from interp.backends.arrays import Array
from interp.backends.device.card import LAUNCH_SECONDS, Rates
from interp.errors import InterpWarning
from interp.solver.cg import conjugate_gradients
from interp.solver.failure import FailedError, Failure
from interp.solver.layout import Footprint, Layout, Workspace
from interp.solver.method import Estimate, ExactFactor, Factor, Site
from interp.solver.refine import require_regular, require_ridge, solve_directly, solve_iteratively
from interp.solver.system import Answer, System
from interp.tiles.cholesky import cholesky
from interp.tiles.cluster import cluster_cholesky
from interp.tiles.cluster_matrix import ClusterMatrix
from interp.tiles.elimination import Elimination
from interp.tiles.factor import CholeskyFactor
from interp.tiles.grid import HEAD, Grid
from interp.tiles.store import LocalStore

_USUAL_ITERATIONS, _TF32_ITERATIONS = 5, 10
# Consumer cards multiply no faster in TF32 than in float32.
_TF32_GAIN = 1.5
# On a GPU, factoring or solving with a diagonal tile waits for each row in turn, and is this many
# times slower than a product.
_GPU_ROW_SECONDS, _GPU_SOLVE_COST = 6e-7, 4
_FAST_TILE = 384
# The shift is this share of eps₃₂·√n·max Kᵢᵢ, the size of float32's effect on an eigenvalue.
_SHIFT_SHARE = 0.25
_NOT_SAVED = (
    "this fit takes a whole Cholesky factor, which stays on the Dask workers: the checkpoint does "
    "not hold it, so a client that is killed starts afresh"
)


@dataclass(frozen=True)
class Cholesky:
    """A `shifted` factor has a little more on its diagonal than the system, against a breakdown.

    With `tf32`, a GPU's tensor cores update a float32 factor, sooner and more coarsely.
    """

    precision: str
    shifted: bool = False
    tf32: bool = False

    @property
    def name(self) -> str:
        return f"cholesky-{'tf32' if self.tf32 else self.precision}" + "-shifted" * self.shifted

    @property
    def direct(self) -> bool:
        return self.precision == "float64"

    @property
    def reach(self) -> int:
        return 3 if self.direct else 1 + self.shifted - self.tf32

    @property
    def mends(self) -> frozenset[Failure]:
        # A shift does not make a weak factor stronger.
        return frozenset([Failure.BREAKDOWN] + [Failure.TOO_SLOW] * (not self.shifted))

    def estimate(self, space: Workspace) -> Estimate | None:
        size, backend, n = space.size, space.resources.backend, space.size.n
        if size.singular or (size.exact and not self.direct):
            return None
        rates = backend.rates
        if self.tf32 and not (rates and rates.tf32):
            return None
        layout = self._layout(space)
        # A direct solve multiplies by K once or twice, which a GPU does as fast without tiles.
        single_use = self.direct and not size.reuse and backend.name == "cuda"
        kept = 0 if single_use else space.kept_bytes(layout)
        one_pass, rebuilding = n**2 * size.thin_cost, (1 - space.kept_share(kept)) * size.build_cost
        step = 1.5 * one_pass + rebuilding + 2 * space.transfer_cost(layout)
        factoring = n**3 / (3 if self.direct else 6)
        iterations, opens = _USUAL_ITERATIONS, not self.shifted
        if rates:
            launches = 80 + 5 * (n / layout.tile + 1) ** 2
            passing = max(
                12 * n**2 / rates.memory + _GPU_ROW_SECONDS * n, LAUNCH_SECONDS * launches
            )
            step += passing * rates.float64
            factoring = self._gpu_seconds(n, layout.tile, rates) * rates.float64
            if self.tf32:
                iterations, opens = _TF32_ITERATIONS, rates.tf32 > _TF32_GAIN * rates.float32
        if self.direct:
            # The diagonal of the inverse takes as many operations again, at a lower rate.
            each = factoring * (2.5 if size.exact else 1) + step + 2 * one_pass
            # A small gain in arithmetic is not worth a visit to the disk.
            opens = size.exact or not layout.spills or Cholesky("float32")._layout(space).spills
        else:
            each = factoring + iterations * step
        cost = size.setup_cost + size.build_cost + size.ridges * each
        return Estimate(layout, cost, step, kept, opens=opens)

    def _gpu_seconds(self, n: int, tile: int, rates: Rates) -> float:
        rate = rates.float64 if self.direct else rates.float32
        solves = min(n**2 * tile / 2, n**3 / 3)
        updates = (n**3 / 3 - solves) / (rates.tf32 if self.tf32 else rate)
        return updates + _GPU_SOLVE_COST * solves / rate + 2 * _GPU_ROW_SECONDS * n

    def factor(self, system: System, site: Site) -> "_Cholesky":
        return self.extend(system, site, system.ridge_diagonal, None)

    def extend(
        self, system: System, site: Site, ridge_diagonal: Array, leading: CholeskyFactor | None
    ) -> "_Cholesky":
        """Factor K + diag(ridge_diagonal), but for the tiles that `leading` has already."""
        require_ridge(system, site.space.size.kernel.rank)
        if not (self.direct or system.fits_float32):
            raise FailedError(Failure.BREAKDOWN)
        noise = float(np.finfo(np.float32).eps) * math.sqrt(system.size) * system.scale
        shift = _SHIFT_SHARE * noise * self.shifted
        matrix, tile = system.matrix, site.layout.tile
        steps = Elimination(ridge_diagonal, self.precision, system.scale, shift, self.tf32)
        if isinstance(matrix, ClusterMatrix):
            if site.checkpoint:
                warnings.warn(_NOT_SAVED, InterpWarning, stacklevel=2)
            lower = cluster_cholesky(matrix, steps, leading=leading)
        else:
            checkpoint = site.checkpoint
            saved = checkpoint.tiles(self.name, self.precision, tile) if checkpoint else None
            if (saved or site.layout.spills) and (
                grid := Grid.of(system.size, tile)
            ) != matrix.grid:
                matrix = matrix.on_grid(grid)
            lower = cholesky(matrix, steps, site.store(saved), leading=leading)
        if lower is None:
            raise FailedError(Failure.BREAKDOWN)
        return _Cholesky(self, system, site.layout.store, lower, ridge_diagonal)

    def _layout(self, space: Workspace) -> Layout:
        n, others = space.size.n, space.resources.backend.workers - 1

        def footprint(tile: int) -> Footprint:
            tiles, row = space.triangle_bytes(tile), 8 * n * tile
            if not self.direct:
                head = min(HEAD, tile)
                tiles, row = tiles // 2 + 4 * n * head, 4 * (n + head) * tile
            # A band with a row for each core is worth smaller tiles, while those are still fast.
            wanted = others * row * (tile > _FAST_TILE)
            return Footprint(tiles, window=row, band=row, wanted=wanted, saved=True)

        tile = space.resumed.get(self.name)
        return space.tiled(footprint, tile or space.matrix_tile, fixed=bool(tile))


class _Cholesky(Factor, ExactFactor):
    """Its leading block is the factor of the leading rows, and it preconditions near ridges."""

    rank_is_clear = True
    # Its iteration multiplies by K itself.
    true_products = True

    def __init__(
        self,
        method: Cholesky,
        system: System,
        store: str,
        lower: CholeskyFactor,
        ridge_diagonal: Array,
    ) -> None:
        super().__init__(method, system, store)
        self._method, self._lower, self.ridge_diagonal = method, lower, ridge_diagonal
        self.head_product = lower.head_product
        # Of K, as the last solve estimated it.
        self._least_eigenvalue = 0.0

    @property
    def nbytes(self) -> int:
        return self._lower.nbytes

    def solve(self, system: System, targets: Array, goals: Array, patience: int) -> Answer:
        if self._method.direct and self._same_ridge(system):
            answer = solve_directly(system, self.apply, targets, goals, self.head_product)
            require_regular(system, answer.smallest)
        else:
            answer = solve_iteratively(system, self, targets, goals, patience)
        if system.size == self.size:
            self._least_eigenvalue = max(answer.smallest - float(system.ridge_diagonal.max()), 0.0)
        return answer

    def apply(self, vectors: Array) -> Array:
        return self._lower.solve(vectors)

    def probes(self, targets: int) -> int:
        # BLAS works on four columns at a time, so those that fill the last four are free.
        return 4 - targets % 4

    def kernel_times(self, system: System, vectors: Array) -> Array:
        return system.matrix.multiply(vectors)

    def correction(
        self, system: System, residual: Array, goals: Array, patience: int
    ) -> tuple[Array, int]:
        return conjugate_gradients(
            system.times, self.apply, residual, goals, patience, system.cutoff
        )

    def serves(self, system: System, patience: int) -> bool:
        ridges = self.ridge_diagonal[: system.size], system.ridge_diagonal
        ends = [self._least_eigenvalue + float(ridge.max()) for ridge in ridges]
        # Conjugate gradients need about 10√κ steps, and are given up at twice the patience.
        return max(ends) <= (patience / 5) ** 2 * min(ends)

    def exact(self, system: System) -> ExactFactor | None:
        return self if self._method.direct and self.made_for(system) else None

    def diagonals(self) -> tuple[Array, Array]:
        inverse = self._lower.inverse_diagonal()
        return inverse, 0 * inverse

    def log_determinant(self) -> float:
        return self._lower.log_determinant()

    def whiten(self, columns: Array) -> Array:
        self._lower.forward(columns)
        return columns

    def grown(self, system: System, site: Site) -> Factor | None:
        lower = self._lower
        if site.layout.store != self.store or site.layout.spills:
            return None
        kept = lower.grid.edges[system.matrix.grid.shared_with(lower.grid)]
        ridges = [self.ridge_diagonal[:kept], system.ridge_diagonal[kept:]]
        return self._method.extend(system, site, system.backend.xp.concatenate(ridges), lower)

    def leave_checkpoint(self) -> bool:
        store = self._lower.store
        return isinstance(store, LocalStore) and store.close_spill()

    def close(self) -> None:
        self._lower.store.close()

    def _same_ridge(self, system: System) -> bool:
        return bool((self.ridge_diagonal[: system.size] == system.ridge_diagonal).all())
