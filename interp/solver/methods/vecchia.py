"""Conjugate gradients on a float32 copy of K, preconditioned by Vecchia's sparse inverse."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from interp.backends.arrays import Array
from interp.backends.device.card import LAUNCH_SECONDS, Rates
from interp.solver.cg import Journal, conjugate_gradients
from interp.solver.checkpoint import Checkpoint
from interp.solver.failure import FailedError, Failure
from interp.solver.layout import Footprint, Layout, Workspace
from interp.solver.method import Estimate, Factor, Site
from interp.solver.places import CLUSTER
from interp.solver.refine import require_ridge, solve_iteratively
from interp.solver.system import Answer, System
from interp.tiles import sparse_inverse as sparse
from interp.tiles.cluster_inverse import ClusterBuilder
from interp.tiles.device_inverse import THIN, DeviceBuilder, batch_bytes, bytes_beside_on_gpu

# It takes 15 to 100, by kernel and data.
USUAL_ITERATIONS = 50
# With fewer rows, data on which it converges slowly would be solved sooner by a whole factor.
FEWEST_ROWS = 11_000
# It may have to be given up; and where more solves follow, a whole factor would serve them sooner.
_RISK, _REUSE_GAIN = 1.25, 2.5
# Entries that cost more are kept in float64 for the residuals, while there is room.
_DEAR_ENTRY = 700
# Of fetching an entry from a random place in a stored K.
_GATHER_COST = 1500
# Bytes a second from RAM to all cores.
_RAM_SPEED = 3e10
# From the first it takes hundreds of iterations, and from the second it does not converge.
_SLOW_BLUR, _HOPELESS_BLUR = 5e-4, 0.1
# For a cluster of GPUs.
_CARD_TILE = 4096


@dataclass(frozen=True)
class Vecchia:
    name = "sparse-inverse-cholesky"
    precision = "float32"
    reach = 0.0
    mends = frozenset[Failure]()

    def estimate(self, space: Workspace) -> Estimate | None:
        size, resources, n = space.size, space.resources, space.size.n
        if not applies(space):
            return None
        if rates := resources.backend.rates:
            return _on_gpu(space, rates)
        neighbours, workers = neighbours_in(space), resources.backend.workers

        def footprint(tile: int) -> Footprint:
            beside = sparse.bytes_beside_tiles(n, neighbours, tile, workers)
            window = min(4 * n * tile, 32 * workers * tile**2)
            return Footprint(space.triangle_bytes(tile) // 2, beside, window)

        tile = min(space.tile, sparse.LARGEST_TILE)
        group, batches = sparse.group_size_for(neighbours), columns_for(size.targets) / 16
        width = neighbours + group
        remaking = (size.kernel.entry + _GATHER_COST * size.stored + 40 * batches) / 4
        # Many cores speed a whole factor up, but not this method's many passes.
        step = batches * n * (13 * n + 60 * width + 6000 * min(batches, 8))
        step = max(step, 2 * n**2 * resources.rate / _RAM_SPEED)
        if resources.places.client:
            layout, tiles = on_cluster(space, tile), footprint(tile).tiles
            held = min(max(space.cluster_bytes(layout.cards) - layout.stored, 0), tiles)
            layout, whole = replace(layout, stored=layout.stored + int(held)), held == tiles
            step += (tiles - held) * remaking
        else:
            layout = space.tiled(footprint, tile, fixed=False)
            whole = not layout.spills
            layout, step = space.shared_out(layout, footprint(layout.tile), step, remaking)
        kept = space.kept_bytes(layout) * (size.kernel.entry > _DEAR_ENTRY)
        checks = 2 * ((1 - space.kept_share(kept)) * size.build_cost + 30 * batches * n**2)
        cost = setup_cost(space, not whole) + USUAL_ITERATIONS * step + checks
        return estimate_for(space, layout, cost, step, kept)

    def factor(self, system: System, site: Site) -> Factor:
        require_ridge(system, site.space.size.kernel.rank)
        # It keeps tiles of its own, in its own order.
        system.matrix.keep(0)
        if not system.fits_float32 or system.size == 1:
            raise FailedError(Failure.BREAKDOWN)
        if site.checkpoint:
            site.checkpoint.begin(self.name, site.layout.tile)
        try:
            inverse = sparse.sparse_inverse(
                system.matrix,
                system.diagonal,
                system.ridge_diagonal,
                site.store(),
                site.layout.tile,
                self._neighbours(site.space),
                site.estimate.kept_bytes,
                self._builder(system, site),
                _HOPELESS_BLUR if site.last else _SLOW_BLUR,
            )
        except sparse.SingularBlockError:
            raise FailedError(Failure.SINGULAR) from None
        except sparse.TooSmoothError:
            raise FailedError(Failure.TOO_SLOW) from None
        if inverse is None:
            raise FailedError(Failure.BREAKDOWN)
        return self._factor(system, site, inverse)

    def _neighbours(self, space: Workspace) -> int:
        return neighbours_in(space)

    def _builder(self, system: System, site: Site) -> Callable[..., sparse.Builder]:
        if system.backend.rates:
            return partial(DeviceBuilder, batch_bytes(system.size, site.space.resources.budget))
        if site.layout.store != CLUSTER:
            return sparse.Builder
        label = site.checkpoint.label if site.checkpoint else None
        return partial(ClusterBuilder, label)

    def _factor(self, system: System, site: Site, inverse: sparse.SparseInverse) -> Factor:
        return VecchiaFactor(self, system, site, inverse)


def applies(space: Workspace) -> bool:
    return not (space.size.exact or space.size.singular)


def estimate_for(space: Workspace, layout: Layout, cost: float, step: float, kept: int) -> Estimate:
    """From the `cost` of one solve. Each ridge pays it again."""
    size, resources = space.size, space.resources
    if layout.cards:
        gain = sum(worker.speed for worker in resources.workers) / resources.threads
        cost, step = cost / gain, step / gain
    risk = _RISK * (_REUSE_GAIN if size.reuse else 1)
    cost = size.setup_cost + size.ridges * cost
    return Estimate(layout, cost, step, kept, risk, opens=size.n >= FEWEST_ROWS, nested=False)


def on_cluster(space: Workspace, tile: int) -> Layout:
    """Before any tile is kept. The workers hold W, and each has the client's links."""
    n, workers, cards = space.size.n, space.resources.workers, space.resources.cards
    if all(worker.card for worker in workers):
        tile = min(_CARD_TILE, max(n // (4 * len(workers)), tile))
    links = 12 * n * sparse.landmarks_for(n)
    beside = sparse.bytes_beside_tiles(n, neighbours_in(space), tile, space.resources.threads)
    held = space.base_bytes + space.overhead_bytes(tile) + 2 * links
    return Layout(CLUSTER, tile, held, beside + (len(workers) - 1) * links, cards=cards)


def setup_cost(space: Workspace, remade: bool) -> float:
    """On a CPU. Where the tiles are not at hand, the blocks' entries are `remade`."""
    size, n, neighbours = space.size, space.size.n, neighbours_in(space)
    landmarks, group = sparse.landmarks_for(n), sparse.group_size_for(neighbours)
    width = neighbours + group
    blocks = n / group * width**2 * (width / 4 + 300 + remade * (size.kernel.entry + landmarks) / 2)
    tiles = n**2 * (0.6 * landmarks + 130 + _GATHER_COST / 2 * size.stored)
    return size.build_cost + tiles + blocks


def _on_gpu(space: Workspace, rates: Rates) -> Estimate:
    """Costs are gathered in seconds. Tiles without room are streamed or made again."""
    size, n, neighbours = space.size, space.size.n, neighbours_in(space)
    landmarks, group = sparse.landmarks_for(n), sparse.group_size_for(neighbours)
    width, columns = neighbours + group, columns_for(size.targets)
    # While blocks are made and factored, the room for making a tile is idle.
    block, scratch = min(width + group, n) ** 2, 8 * size.kernel.scratch_tiles
    batch = max(
        max(batch_bytes(n, space.resources.budget), 8 * block) + scratch * (block - space.tile**2),
        0,
    )

    def footprint(tile: int) -> Footprint:
        beside = bytes_beside_on_gpu(n, neighbours, n) + batch
        return Footprint(space.triangle_bytes(tile) // 2, beside, min(4 * n * tile, 16 * tile**2))

    layout, entries = space.tiled(footprint, space.tile, fixed=False), n**2 / 2
    true_entry = size.kernel.entry / rates.float64
    entry = true_entry + 64 / rates.float64 + 2 * landmarks / rates.float32 + 40 / rates.memory
    products, blocks = max(8 / rates.memory, 4 * columns / rates.float32), n / group * width**2
    afresh = true_entry + 4 * columns / rates.float64 + 16 / rates.memory
    costs = (seconds * rates.float64 for seconds in ((entries + n * width) * products, afresh / 4))
    layout, step = space.shared_out(layout, footprint(layout.tile), *costs)
    tiles = (n / layout.tile + 1) ** 2 / 2
    step = max(step / rates.float64, LAUNCH_SECONDS * (80 + 8 * tiles * (columns > THIN)))
    gathering = 32 / rates.memory if layout.room == math.inf else entry
    seconds = (
        entries * (entry + 2 * afresh)
        + blocks * (gathering + width / rates.float32)
        + LAUNCH_SECONDS * (2000 + 50 * tiles)
        + USUAL_ITERATIONS * step
    )
    kept = space.kept_bytes(layout) * (true_entry > 3 * entry / 4)
    return estimate_for(space, layout, seconds * rates.float64, step * rates.float64, kept)


def columns_for(targets: int) -> int:
    """A product takes 8 columns, or 16 at a time. Probes that fill those speed the targets up."""
    return 8 if targets < 8 else (targets // 16 + 1) * 16


def neighbours_in(space: Workspace) -> int:
    resources = space.resources
    room = resources.budget - space.base_bytes
    if resources.places.client:
        return sparse.neighbours_for(space.size.n, space.cluster_bytes(resources.cards) / 2)
    return sparse.neighbours_for(space.size.n, room / 2)


class VecchiaFactor(Factor):
    true_products = False

    def __init__(
        self, method: Vecchia, system: System, site: Site, inverse: sparse.SparseInverse
    ) -> None:
        super().__init__(method, system, site.layout.store)
        self.on_cards = site.layout.cards
        self._checkpoint: Checkpoint | None = site.checkpoint
        self._inverse, self.apply, self.head_product = inverse, inverse.solve, inverse.head_product

    @property
    def nbytes(self) -> int:
        return self._inverse.nbytes

    def solve(self, system: System, targets: Array, goals: Array, patience: int) -> Answer:
        return solve_iteratively(system, self, targets, goals, patience)

    def probes(self, targets: int) -> int:
        return columns_for(targets) - targets

    def kernel_times(self, system: System, vectors: Array) -> Array:
        return self._inverse.true_product(system.matrix, vectors)

    def correction(
        self, system: System, residual: Array, goals: Array, patience: int
    ) -> tuple[Array, int]:
        inverse = self._inverse
        reduced, head = inverse.reduce(residual)
        try:
            # Two rounds share the patience, and the method that comes next is certain to be
            # faster than going on to twice that.
            solution, iterations = conjugate_gradients(
                inverse.products.times,
                inverse.products.precondition,
                reduced,
                goals,
                patience // 3,
                system.cutoff,
                inverse.rounding,
                self._journal(inverse.others),
            )
        except FailedError as error:
            # That the float32 copy is singular says nothing of K.
            raise FailedError(Failure.TOO_SLOW) from error
        return inverse.complete(solution, head), iterations

    def leave_checkpoint(self) -> bool:
        self._checkpoint = None
        self._inverse.products.leave_checkpoint()
        return True

    def close(self) -> None:
        self._inverse.products.close()

    def _journal(self, rows: Array) -> Journal | None:
        return self._checkpoint.journal(rows) if self._checkpoint else None
