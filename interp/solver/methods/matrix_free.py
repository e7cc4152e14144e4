"""The sparse method with no stored tile: each product computes K afresh, in float64."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from interp.backends.arrays import Array
from interp.solver.cg import conjugate_gradients
from interp.solver.layout import Workspace
from interp.solver.method import Estimate, Factor, Site
from interp.solver.methods.vecchia import (
    USUAL_ITERATIONS,
    Vecchia,
    VecchiaFactor,
    applies,
    columns_for,
    estimate_for,
    neighbours_in,
    on_cluster,
    setup_cost,
)
from interp.solver.system import System
from interp.tiles import sparse_inverse as sparse
from interp.tiles.grid import Grid

# With fewer columns, a tile is made so quickly that it should not leave the cache.
_NARROW, _CACHED_TILE = 100, 768


@dataclass(frozen=True)
class MatrixFree(Vecchia):
    """Its memory grows as n. On a GPU, `Vecchia` itself makes tiles again."""

    name = "sparse-inverse-matrix-free"

    def estimate(self, space: Workspace) -> Estimate | None:
        resources, n = space.resources, space.size.n
        if resources.backend.rates or resources.cards or not applies(space):
            return None
        tile, neighbours = min(space.tile, sparse.LARGEST_TILE), neighbours_in(space)
        tiles = space.triangle_bytes(tile) // 2
        if resources.places.client:
            layout = on_cluster(space, tile)
            no_room = layout.stored + tiles > space.cluster_bytes(cards=False)
        else:
            beside = sparse.bytes_beside_tiles(n, neighbours, tile, resources.backend.workers)
            layout = space.whole(beside + space.overhead_bytes(tile))
            no_room = layout.least + tiles > resources.budget
        step = step_cost(space, neighbours)
        # With no rounded copy, it needs no second round.
        cost = setup_cost(space, remade=True) + 0.8 * USUAL_ITERATIONS * step
        layout = replace(layout, tile=tile, room=0)
        estimate = estimate_for(space, layout, cost, step, 0)
        return replace(estimate, opens=no_room and estimate.opens)

    def _factor(self, system: System, site: Site, inverse: sparse.SparseInverse) -> Factor:
        tile = site.layout.tile
        if site.space.size.kernel.width < _NARROW:
            tile = min(tile, _CACHED_TILE)
        return _MatrixFree(self, system, site, inverse, tile)


def step_cost(space: Workspace, neighbours: int) -> float:
    size = space.size
    return size.build_cost + columns_for(size.targets) / 16 * size.n * (
        30 * size.n + 80 * neighbours
    )


class _MatrixFree(VecchiaFactor):
    true_products = True

    def __init__(
        self, method: Vecchia, system: System, site: Site, inverse: sparse.SparseInverse, tile: int
    ) -> None:
        super().__init__(method, system, site, inverse)
        self._matrix = system.matrix.on_grid(Grid.of(system.size, tile))

    def kernel_times(self, system: System, vectors: Array) -> Array:
        return self._matrix.multiply(vectors, loaded=True)

    def correction(
        self, system: System, residual: Array, goals: Array, patience: int
    ) -> tuple[Array, int]:
        times = partial(replace(system, matrix=self._matrix).times, loaded=True)
        journal = self._journal(np.arange(system.size))
        return conjugate_gradients(
            times, self.apply, residual, goals, patience, system.cutoff, journal=journal
        )
