"""Make a method's tiles, in the place that the plan gave them."""

import math

import numpy as np

from interp.backends.arrays import Array
from interp.solver.checkpoint import Checkpoint
from interp.solver.methods import SHIFTED, SPARSE, precision_of
from interp.solver.places import DISK, HOST, MEMORY
from interp.solver.plan import Planner
from interp.solver.refine import Guide
from interp.solver.system import System
from interp.tiles.cholesky import cholesky
from interp.tiles.cluster import ClusterMatrix, cluster_cholesky
from interp.tiles.elimination import Elimination
from interp.tiles.factor import Triangle
from interp.tiles.grid import Grid
from interp.tiles.shelves import HostShelf, Shelf, scratch_shelf
from interp.tiles.sparse_inverse import sparse_inverse
from interp.tiles.store import LocalStore

# The shift is this share of eps₃₂·√n·max Kᵢᵢ, the size of float32's effect on an eigenvalue.
_SHIFT_SHARE = 0.25


def tiled_factor(
    system: System,
    added: Array,
    method: str,
    planner: Planner,
    checkpoint: Checkpoint | None = None,
    leading: Triangle | None = None,
) -> Guide | None:
    """The factor of K + diag(added), or None if it breaks down."""
    matrix, layout = system.matrix, planner.layout(method)
    matrix.keep(planner.kept_bytes(method))
    noise = float(np.finfo(np.float32).eps) * math.sqrt(system.size) * system.scale
    shift = _SHIFT_SHARE * noise if method == SHIFTED else 0.0
    steps = Elimination(added, precision_of(method), system.scale, shift)
    if isinstance(matrix, ClusterMatrix):
        return cluster_cholesky(matrix, steps, leading=leading)

    shelf: Shelf | None = None
    if checkpoint:
        shelf = checkpoint.shelf(method, layout.tile)
    elif layout.store in (HOST, DISK):
        shelf = HostShelf() if layout.store == HOST else scratch_shelf(planner.places.folder)
    store = LocalStore(system.backend, shelf, layout.room, layout.window)
    if method == SPARSE:
        return sparse_inverse(
            matrix, system.diagonal, added, store, layout.tile, planner.neighbours
        )
    if shelf and (grid := Grid.of(system.size, layout.tile)) != matrix.grid:
        matrix = matrix.on_grid(grid)
    return cholesky(matrix, steps, store, leading=leading)


def can_grow(factor: Triangle, method: str, planner: Planner) -> bool:
    """Whether a larger factor can take over this one's tiles where they are."""
    if not planner.fits(method):
        return False
    if not isinstance(factor.store, LocalStore):
        return True
    return factor.store.all_resident and planner.layout(method).store == MEMORY
