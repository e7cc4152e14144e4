"""Choose the method, the tile size and the tiles' place, before anything large is allocated."""

import copy
import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from interp.arguments import check_number
from interp.backends import Backend, cluster
from interp.backends.memory import available_host_bytes, format_bytes, parse_bytes
from interp.errors import NotEnoughDiskError, NotEnoughMemoryError
from interp.solver.job import Conditions, Job
from interp.solver.methods import (
    CHOLESKYS,
    FLOAT32,
    FLOAT64,
    LOW_RANK,
    PIVOTED,
    SHIFTED,
    SPARSE,
    precision_of,
)
from interp.solver.places import CLUSTER, DISK, HOST, MEMORY, Places
from interp.tiles import sparse_inverse
from interp.tiles.factor import WIDE_BLOCK
from interp.tiles.grid import HEAD

_SAFE_SHARE = 0.8
# Past this share of its limit, a Dask worker starts to move data to its disk.
_WORKER_SHARE = 0.6
# The sparse method may converge too slowly and be given up, so it must promise this much.
_WORTH_THE_RISK = 0.8
_SMALLEST_TILE, _FAST_TILE, _LARGEST_CLUSTER_TILE = 48, 384, 3840
# The Python objects behind a tile: its arrays' headers, and its task in the thread pool.
_TILE_OVERHEAD = 3000
# Bytes a second from RAM to a GPU, from the system's file cache, and from a disk.
_HOST_SPEED, _CACHE_SPEED, _DISK_SPEED = 1e10, 3e9, 1.2e9


@dataclass(frozen=True)
class Plan:
    """What a fit will try first, and what that takes."""

    n: int
    method: str
    precision: str
    device: str
    tile: int
    # On the device: the expected peak, the least with this `store`, and what may be used.
    bytes: int
    minimum_bytes: int
    budget_bytes: int
    # The share of K that is kept in float64; the rest is recomputed for every product.
    kept_share: float
    seconds: float
    # Where the tiles live: "memory", "host" (RAM, behind a GPU), "disk" or "cluster".
    store: str = MEMORY
    # The most that is put there, or in a checkpoint, and the folder if that is on a disk.
    stored_bytes: int = 0
    folder: str | None = None


@dataclass(frozen=True)
class Layout:
    """Where one method's tiles go."""

    store: str
    tile: int
    # The device's bytes that it cannot do without, and the bytes that go elsewhere.
    least: int
    stored: int = 0
    # The device's bytes for resident tiles, and for each of the buffers that others pass through.
    room: float = math.inf
    window: int = 0


def budget_for(backend: Backend, memory: int | str | None, held: int = 0) -> int:
    """The bytes that a job may use, of which it has `held` already."""
    available = backend.available_bytes() + held
    return int(_SAFE_SHARE * available) if memory is None else min(parse_bytes(memory), available)


@dataclass
class Planner:
    job: Job
    backend: Backend
    budget: int
    # Whether more solves will follow the first.
    reuse: bool = False
    places: Places = field(default_factory=Places)
    # The tile sizes that a checkpoint has settled, by method.
    resumed: dict[str, int] = field(default_factory=dict)
    tile: int = field(init=False)

    def __post_init__(self) -> None:
        self.tile = min(self.backend.tile_size(self.job.n), self.job.n)
        while self.tile > _SMALLEST_TILE and self._scratch_bytes() > self.budget / 10:
            self.tile = max(self.tile // 2, _SMALLEST_TILE)

    @property
    def matrix_tile(self) -> int:
        """The edge of K's own tiles."""
        if not self.places.client:
            return self.tile
        even = self.job.n // (6 * self._threads) // 48 * 48
        return min(max(even, _FAST_TILE), _LARGEST_CLUSTER_TILE, self.job.n)

    @property
    def neighbours(self) -> int:
        """For each group of rows in the sparse method."""
        return sparse_inverse.neighbours_for(self.job.n, (self.budget - self.base_bytes()) / 2)

    def methods(self, ridge: float) -> list[str]:
        """The methods to try, in order: each is slower and surer than the one before."""
        if self.job.low_rank:
            return [LOW_RANK, FLOAT64, PIVOTED] if ridge else [PIVOTED]
        methods = [FLOAT32, SHIFTED, FLOAT64, PIVOTED]
        if self._beats(FLOAT64, FLOAT32, 1.0):
            methods = [FLOAT64, PIVOTED]
        # It leaves no factor to use again, to resume or to spread over workers.
        alone = not (self.reuse or self.places.checkpoint or self.places.client)
        if (
            alone
            and self.backend.name == "cpu"
            and self._beats(SPARSE, methods[0], _WORTH_THE_RISK)
        ):
            return [SPARSE, *methods]
        return methods

    def exact_methods(self, ridge: float) -> list[str]:
        """The methods that leave-one-out and the deviation can use, or a refusal.

        They hold a wide block of columns, which the tiles must leave room for from now on.
        """
        self.job = replace(self.job, block_bytes=16 * self.job.n * min(WIDE_BLOCK, self.tile))
        if self.methods(ridge) == [PIVOTED]:
            return [PIVOTED]
        self.require_room(FLOAT64, "a float64 factor")
        return [FLOAT64, PIVOTED]

    def plan(self, ridge: float) -> Plan:
        """The plan for the first method, or a refusal that says how much room it needs."""
        check_number("ridge", ridge, least=0)
        method = self.methods(ridge)[0]
        self.require_room(method, f"a fit of {self.job.n:,} rows")
        layout = self.layout(method)
        streams = layout.store in (HOST, DISK)
        rate = self._rate * (self._threads / self.backend.workers if self.places.client else 1)
        return Plan(
            n=self.job.n,
            method=method,
            precision=precision_of(method),
            device=self.backend.name,
            tile=layout.tile,
            bytes=self.budget if streams else layout.least + self.kept_bytes(method),
            minimum_bytes=layout.least,
            budget_bytes=self.budget,
            kept_share=1 - self._recomputed_share(method),
            seconds=self._cost(method) / rate,
            store=layout.store,
            stored_bytes=layout.stored,
            folder=str(self.places.folder) if self._writes(layout) else None,
        )

    def layout(self, method: str) -> Layout:
        tile = self.resumed.get(method, self.matrix_tile if method in CHOLESKYS else self.tile)
        if method not in (*CHOLESKYS, SPARSE):
            n, rank = self.job.n, self.job.rank_bound
            factor = 16 * n * int(rank) if self.job.low_rank else 8 * n * n
            return Layout(MEMORY, tile, self.base_bytes() + factor)
        if method == SPARSE:
            tile = min(tile, sparse_inverse.LARGEST_TILE)
        tiles = self._tile_bytes(method, tile)
        if self.places.client:
            return Layout(CLUSTER, tile, self.base_bytes(), tiles)
        saved = tiles if self.places.checkpoint else 0
        whole = Layout(MEMORY, tile, self._held_bytes(method, tile) + tiles, saved)
        if whole.least <= self.budget:
            return whole
        options = [whole]
        while True:
            options.append(option := self._streamed(method, tile))
            # A band with a row for each core is worth smaller tiles, while those are still fast.
            spare_rows = self.backend.workers - 1 if tile > _FAST_TILE and method != SPARSE else 0
            if option.least + spare_rows * self._row_bytes(method, tile) <= self.budget:
                return option
            if tile <= _SMALLEST_TILE or method in self.resumed:
                return min(options, key=lambda layout: layout.least)
            tile = max(tile * 3 // 4 // 48 * 48, _SMALLEST_TILE)

    def require(self, needed: int, what: str) -> None:
        if needed > self.budget:
            other = ", or use device='cpu'" if self.backend.name == "cuda" else ""
            raise NotEnoughMemoryError(
                f"{what} needs {_exactly(needed)} of {self.backend.name} "
                f"memory, but may use only {format_bytes(self.budget)}: "
                f"raise `memory` if more is free, or use fewer rows{other}"
            )

    def require_room(self, method: str, what: str) -> None:
        layout = self.layout(method)
        if not self._has_place(layout):
            raise self._no_place(layout, f"{what} needs {_exactly(layout.stored)} for its tiles")
        if layout.least > self.budget:
            # A small budget forces small tiles, whose overhead would overstate the need.
            trial = copy.copy(self)
            while (least := trial.layout(method).least) > trial.budget:
                trial.budget = int(1.02 * trial.budget) + 1
                trial.__post_init__()
            self.require(max(least, trial.budget), what)

    def fits(self, method: str) -> bool:
        layout = self.layout(method)
        return layout.least <= self.budget and self._has_place(layout)

    def base_bytes(self) -> int:
        """Everything but the factor and the kept tiles."""
        vectors = 8 * self.job.n * (self.job.targets + 4) * (2 * self.backend.workers + 12)
        # On its way to a cluster the data is pickled, and Dask copies that.
        held = self.job.fixed_bytes * (3 if self.places.client else 1) + self.job.block_bytes
        return held + self._scratch_bytes() + vectors + self._overhead_bytes(self.tile)

    def kept_bytes(self, method: str) -> int:
        layout = self.layout(method)
        # A direct solve multiplies by K once or twice, which a GPU does as fast without tiles.
        single_use = precision_of(method) == "float64" and not self.reuse
        if single_use and (self.backend.name == "cuda" or self.job.low_rank):
            return 0
        if self.job.stored or self.places.client or method == SPARSE or layout.store != MEMORY:
            return 0
        return max(min(self._triangle_bytes(self.tile), self.budget - layout.least), 0)

    def iteration_limit(self, method: str, instead: str) -> int:
        """How many iterations with the present factor cost as much as changing method."""
        if not self.fits(instead):
            return 500
        each = self.job.iteration_cost(method, self._conditions(method))
        return int(min(max(self._cost(instead) / each, 12), 500))

    def _beats(self, method: str, other: str, margin: float) -> bool:
        # A small gain in arithmetic is not worth a visit to the disk.
        leaves = self.layout(method).store != MEMORY and self.layout(other).store == MEMORY
        if leaves and method != SPARSE:
            return False
        return self._cost(method) <= margin * self._cost(other) and self.fits(method)

    def _has_place(self, layout: Layout) -> bool:
        if layout.store == CLUSTER:
            return layout.stored <= self._cluster_bytes
        return not self._writes(layout) or layout.stored <= self._free_disk

    def _no_place(self, layout: Layout, needs: str) -> NotEnoughMemoryError:
        if layout.store == CLUSTER:
            return NotEnoughMemoryError(
                f"{needs}, but the Dask workers can hold {format_bytes(self._cluster_bytes)}, "
                f"which is {_WORKER_SHARE:.0%} of their memory less the data: "
                "add workers, or use fewer rows"
            )
        if not self.places.checkpoint:
            needs += f" beyond {format_bytes(self.budget)} of memory"
        return NotEnoughDiskError(
            f"{needs}, but only {format_bytes(self._free_disk)} can be written in "
            f"{self.places.folder}: put `{'checkpoint' if self.places.checkpoint else 'scratch'}` "
            "on a larger disk, or use fewer rows"
        )

    def _streamed(self, method: str, tile: int) -> Layout:
        """Tiles pass through two buffers. A Cholesky factorisation needs one resident row too."""
        row, tiles = self._row_bytes(method, tile), self._tile_bytes(method, tile)
        window = min(row, 32 * self.backend.workers * tile**2) if method == SPARSE else row
        held = self._held_bytes(method, tile) + 2 * window
        room = self.budget - held
        band = 0 if method == SPARSE else row
        # Rounding the last band down to a row for each core leaves some of the room unused.
        unused = (self.backend.workers + 1) * band + 8 * tile**2
        stored = tiles if self.places.checkpoint else min(tiles - room + unused, tiles)
        in_ram = self.backend.name == "cuda" and not self.places.checkpoint
        store = HOST if in_ram and stored <= self._free_ram else DISK
        return Layout(store, tile, held + band, stored, room, window)

    def _writes(self, layout: Layout) -> bool:
        return layout.store in (MEMORY, DISK) and layout.stored > 0

    # Each is read once, so that a layout does not change as its own tiles take the room.
    @cached_property
    def _free_disk(self) -> int:
        return self.places.free_disk(self.budget if self.backend.name == "cpu" else 0)

    @cached_property
    def _free_ram(self) -> float:
        return _SAFE_SHARE * available_host_bytes()

    @cached_property
    def _rate(self) -> float:
        return self.backend.float64_rate()

    @cached_property
    def _workers(self) -> list[tuple[int, float]]:
        found = cluster.workers(self.places.client).values()
        return [(worker["nthreads"], worker["memory_limit"] or math.inf) for worker in found]

    @property
    def _threads(self) -> int:
        return max(sum(threads for threads, _ in self._workers), 1)

    @property
    def _cluster_bytes(self) -> float:
        return sum(
            max(_WORKER_SHARE * limit - self.job.fixed_bytes, 0) for _, limit in self._workers
        )

    def _held_bytes(self, method: str, tile: int) -> int:
        """Everything but the method's tiles."""
        beside = sparse_inverse.bytes_beside_tiles(
            self.job.n, self.neighbours, tile, self.backend.workers
        )
        smaller = max(self._overhead_bytes(tile) - self._overhead_bytes(self.tile), 0)
        return self.base_bytes() + smaller + (beside if method == SPARSE else 0)

    def _overhead_bytes(self, tile: int) -> int:
        count = 0 if self.job.through_features else (self.job.n // tile + 2) ** 2 // 2
        return _TILE_OVERHEAD * count

    def _tile_bytes(self, method: str, tile: int) -> int:
        if method == FLOAT64:
            return self._triangle_bytes(tile)
        head = 0 if method == SPARSE else 4 * self.job.n * min(HEAD, tile)
        return self._triangle_bytes(tile) // 2 + head

    def _row_bytes(self, method: str, tile: int) -> int:
        return tile * (8 * self.job.n if method == FLOAT64 else 4 * (self.job.n + min(HEAD, tile)))

    def _triangle_bytes(self, tile: int) -> int:
        return 4 * self.job.n * (self.job.n + tile)

    def _scratch_bytes(self) -> int:
        width = self.job.scratch_tiles * self.tile + 2 * (self.job.features or 0)
        return 8 * self.tile * width * self.backend.workers

    def _recomputed_share(self, method: str) -> float:
        if self.job.stored:
            return 0.0
        return 1 - self.kept_bytes(method) / self._triangle_bytes(self.tile)

    def _conditions(self, method: str) -> Conditions:
        layout = self.layout(method)
        transfer = 0.0
        if layout.store in (HOST, DISK):
            speed = _CACHE_SPEED if self.budget + layout.stored <= self._free_ram else _DISK_SPEED
            transfer = layout.stored * self._rate / (_HOST_SPEED if layout.store == HOST else speed)
        recomputed = self._recomputed_share(method)
        return Conditions(self.backend.float32_speedup, recomputed, transfer, self.neighbours)

    def _cost(self, method: str) -> float:
        return self.job.cost(method, self._conditions(method))


def _exactly(amount: int) -> str:
    return f"{format_bytes(amount)} ({amount:,} bytes)"
