"""The matrix-free method for a kernel of distances in few dimensions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from interp.solver.failure import Failure
from interp.solver.layout import Workspace
from interp.solver.method import Estimate, Site
from interp.solver.methods.matrix_free import MatrixFree, step_cost
from interp.solver.methods.vecchia import USUAL_ITERATIONS, applies, estimate_for
from interp.solver.places import CLUSTER
from interp.solver.system import System
from interp.tiles import sparse_inverse as sparse
from interp.tiles.spatial_inverse import SpatialBuilder

# In more, a point needs so many neighbours that their correlations choose them better.
_FIRST_CHOICE = 3
# Up to here it takes over where float32 was too coarse.
_MOST_DIMENSIONS = 8
# For each dimension: the iterations, and the set-up's cost for a row.
_ITERATIONS, _ROW_COST = 3, 3e6


@dataclass(frozen=True)
class Spatial(MatrixFree):
    """Its set-up is so light that it stays on the client of a cluster."""

    name = "sparse-inverse-spatial"
    # Its float64 blocks and products reach further than a float32 copy of K.
    reach = 0.5
    mends = frozenset([Failure.TOO_SLOW, Failure.BREAKDOWN])

    def estimate(self, space: Workspace) -> Estimate | None:
        kernel, resources, n = space.size.kernel, space.resources, space.size.n
        suited = kernel.coordinates and kernel.width <= _MOST_DIMENSIONS
        if resources.backend.rates or not (suited and applies(space)):
            return None
        tile, neighbours = min(space.tile, sparse.LARGEST_TILE), self._neighbours(space)
        held = sparse.bytes_beside_tiles(n, neighbours, 0, resources.backend.workers)
        layout = replace(space.whole(held + space.overhead_bytes(tile)), tile=tile, room=0)
        if resources.places.client:
            layout = replace(layout, store=CLUSTER, cards=resources.cards)
        step = step_cost(space, neighbours)
        first = kernel.width <= _FIRST_CHOICE
        iterations = _ITERATIONS * kernel.width if first else USUAL_ITERATIONS
        cost = kernel.width * _ROW_COST * n + (iterations + 1) * step
        estimate = estimate_for(space, layout, cost, step, 0)
        return replace(estimate, opens=first and estimate.opens)

    def _neighbours(self, space: Workspace) -> int:
        return sparse.FEWEST_NEIGHBOURS

    def _builder(self, system: System, site: Site) -> Callable[..., sparse.Builder]:
        points = system.gram.coordinates(system.repeats.first, system.backend)
        return partial(SpatialBuilder, points)
