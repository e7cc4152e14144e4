"""The size of each method's tiles, where they go, and the bytes that this takes."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from interp.backends import Backend, cluster
from interp.backends.memory import available_host_bytes
from interp.solver.job import Job
from interp.solver.methods import CHOLESKYS, FLOAT64, SPARSE, precision_of
from interp.solver.places import CLUSTER, DISK, HOST, MEMORY, Places
from interp.tiles import sparse_inverse
from interp.tiles.cluster import cluster_tile
from interp.tiles.grid import HEAD

SAFE_SHARE = 0.8
_SMALLEST_TILE, _FAST_TILE = 48, 384
# The Python objects behind a tile: its arrays' headers, and its task in the thread pool.
_TILE_OVERHEAD = 3000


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


@dataclass
class Layouts:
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
        return cluster_tile(self.job.n, self._threads) if self.places.client else self.tile

    @property
    def neighbours(self) -> int:
        """For each group of rows in the sparse method."""
        return sparse_inverse.neighbours_for(self.job.n, (self.budget - self.base_bytes()) / 2)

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

    @cached_property
    def _free_ram(self) -> float:
        return SAFE_SHARE * available_host_bytes()

    @cached_property
    def _workers(self) -> list[tuple[int, float]]:
        found = cluster.workers(self.places.client).values()
        return [(worker["nthreads"], worker["memory_limit"] or math.inf) for worker in found]

    @property
    def _threads(self) -> int:
        return max(sum(threads for threads, _ in self._workers), 1)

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
