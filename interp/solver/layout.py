"""What a machine offers, and where a method's tiles go on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from interp.backends import Backend
from interp.backends.device.card import LAUNCH_SECONDS
from interp.backends.memory import available_host_bytes, parse_bytes
from interp.jobs.survey import Worker, survey
from interp.solver.places import CLUSTER, DISK, HOST, MEMORY, Places
from interp.solver.size import ProblemSize
from interp.tiles.cluster import cluster_tile
from interp.tiles.factor import WIDE_BLOCK

_SAFE_SHARE, _DISK_SHARE = 0.8, 0.9
_SMALLEST_TILE = 48
# The Python objects behind a tile: its arrays' headers, and its task in the thread pool.
_TILE_OVERHEAD = 3000
# Bytes a second to a GPU, from the system's file cache, and from a disk.
_HOST_SPEED, _CACHE_SPEED, _DISK_SPEED = 1e10, 3e9, 1.2e9
# Tiles that could be made again are spilled if that leaves less than this share of the time.
_WORTH_SPILLING = 0.65


def budget_for(backend: Backend, memory: int | str | None, held: int = 0) -> int:
    """The bytes that a job may use, of which it has `held` already."""
    available = backend.available_bytes() + held
    return int(_SAFE_SHARE * available) if memory is None else min(parse_bytes(memory), available)


@dataclass
class Resources:
    """Each reading is taken once, so that it does not change as the fit's tiles take the room."""

    backend: Backend
    budget: int
    places: Places = field(default_factory=Places)

    @cached_property
    def rate(self) -> float:
        return self.backend.float64_rate()

    @cached_property
    def free_ram(self) -> float:
        return _SAFE_SHARE * available_host_bytes()

    @cached_property
    def free_disk(self) -> int:
        return self.places.free_disk(self.budget if self.backend.name == "cpu" else 0)

    @cached_property
    def workers(self) -> list[Worker]:
        return survey(self.places.client, self.places.device) if self.places.client else []

    @property
    def cards(self) -> bool:
        """Whether any Dask worker has a GPU."""
        return any(worker.card for worker in self.workers)

    @property
    def threads(self) -> int:
        """That work on tiles."""
        if self.places.client is None:
            return self.backend.workers
        return max(sum(worker.threads for worker in self.workers), 1)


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
    # On a cluster: whether the workers use their GPUs.
    cards: bool = False

    @property
    def spills(self) -> bool:
        return self.store in (HOST, DISK)


@dataclass(frozen=True)
class Footprint:
    """A method's bytes, at one size of tile."""

    tiles: int
    beside: int = 0
    # When tiles spill: each of two buffers, the tiles that must be resident together, and those
    # more that are worth smaller tiles.
    window: int = 0
    band: int = 0
    wanted: int = 0
    # Whether a checkpoint holds the tiles.
    saved: bool = False


@dataclass(frozen=True)
class Workspace:
    """A problem on a machine: what every method's estimate starts from."""

    size: ProblemSize
    resources: Resources
    # The tile size that a checkpoint has settled, by method.
    resumed: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if rates := self.resources.backend.rates:
            kernel = self.size.kernel
            priced = replace(kernel, entry=kernel.seconds_at(rates) * rates.float64)
            object.__setattr__(self, "size", replace(self.size, kernel=priced))

    @cached_property
    def tile(self) -> int:
        """The edge of a block that this process has room to work on."""
        tile = min(self.resources.backend.tile_size(self.size.n), self.size.n)
        while tile > _SMALLEST_TILE and self._scratch_bytes(tile) > self.resources.budget / 10:
            tile = max(tile // 2, _SMALLEST_TILE)
        return tile

    @property
    def matrix_tile(self) -> int:
        """The edge of K's own tiles."""
        on_cluster = self.resources.places.client
        return cluster_tile(self.size.n, self.resources.threads) if on_cluster else self.tile

    @property
    def base_bytes(self) -> int:
        """Everything but the factor and K's tiles."""
        size, resources = self.size, self.resources
        vectors = 8 * size.n * (size.targets + 4) * (2 * resources.backend.workers + 12)
        # On its way to a cluster the data is pickled, and Dask copies that.
        data = size.fixed_bytes * (3 if resources.places.client else 1)
        block = 16 * size.n * min(WIDE_BLOCK, self.tile) * size.wide
        return data + block + self._scratch_bytes(self.tile) + vectors

    def cluster_bytes(self, cards: bool) -> float:
        """What Dask's workers can hold beside the data, in their RAM or also on their `cards`."""
        workers, data = self.resources.workers, self.size.fixed_bytes
        if not cards:
            return sum(max(each.memory - data, 0) for each in workers)
        # A card's share goes by its speed, however little room it has.
        tightest = min(max(each.room - data, 0) / each.speed for each in workers)
        return tightest * sum(each.speed for each in workers)

    def overhead_bytes(self, tile: int) -> int:
        return _TILE_OVERHEAD * ((self.size.n // min(tile, self.tile) + 2) ** 2 // 2)

    def triangle_bytes(self, tile: int) -> int:
        """Of float64 tiles."""
        return 4 * self.size.n * (self.size.n + tile)

    def whole(self, factor_bytes: float) -> Layout:
        """For a factor that cannot leave the memory."""
        return Layout(MEMORY, self.tile, self.base_bytes + int(factor_bytes))

    def tiled(self, footprint: Callable[[int], Footprint], tile: int, fixed: bool) -> Layout:
        """For tiles that can spill. Unless their size is `fixed`, it shrinks until they fit."""
        places, budget, needs = self.resources.places, self.resources.budget, footprint(tile)
        if places.client:
            held = self.base_bytes + self.overhead_bytes(self.tile)
            return Layout(CLUSTER, tile, held, needs.tiles)
        held = self.base_bytes + self.overhead_bytes(tile) + needs.beside
        saved = needs.tiles * bool(needs.saved and places.checkpoint)
        options = [Layout(MEMORY, tile, held + needs.tiles, saved)]
        if options[0].least <= budget:
            return options[0]
        while True:
            options.append(option := self._spilled(needs := footprint(tile), tile))
            if option.least + needs.wanted <= budget:
                return option
            if tile <= _SMALLEST_TILE or fixed:
                return min(options, key=lambda layout: layout.least)
            tile = max(tile * 3 // 4 // 48 * 48, _SMALLEST_TILE)

    def kept_bytes(self, layout: Layout) -> int:
        """The room that the layout leaves for float64 tiles of K."""
        whole = layout.store == MEMORY and layout.room == math.inf
        if self.size.stored or not whole or self.resources.places.client:
            return 0
        return max(min(self.triangle_bytes(self.tile), self.resources.budget - layout.least), 0)

    def kept_share(self, kept_bytes: int) -> float:
        return 1.0 if self.size.stored else kept_bytes / self.triangle_bytes(self.tile)

    def waiting_cost(self, launches: int, seconds: float) -> float:
        """On a GPU, of calls and of steps that wait for each other, which no rate shortens."""
        rates = self.resources.backend.rates
        return (launches * LAUNCH_SECONDS + seconds) * rates.float64 if rates else 0.0

    def shared_out(
        self, layout: Layout, needs: Footprint, product: float, remaking: float
    ) -> tuple[Layout, float]:
        """For tiles that can be made again, at `remaking` a byte: the layout, and a product's cost.

        Of those without room, so many are read that the cores finish the rest in the same time.
        """
        if not layout.spills:
            return layout, product
        missing, room = needs.tiles - max(layout.room, 0), layout.room + 2 * layout.window
        stored = min(
            layout.stored,
            _DISK_SHARE * self.resources.free_disk if layout.store == DISK else math.inf,
        )
        reading = self.transfer_cost(layout) / layout.stored
        # From the system's cache, it is one of the cores that copies.
        on_core = self.resources.backend.name == "cpu" and self.cached(layout)
        saving = remaking - on_core * reading / self.resources.backend.workers
        read = min((product + missing * remaking) / (saving + reading), missing, stored)
        mixed = max(read * reading, product + missing * remaking - read * saving)
        unspilled = product + max(needs.tiles - max(room, 0), 0) * remaking
        if mixed < _WORTH_SPILLING * unspilled:
            return replace(layout, stored=int(stored)), mixed
        least = layout.least - 2 * layout.window
        return Layout(MEMORY, layout.tile, least, room=max(room, 0)), unspilled

    def transfer_cost(self, layout: Layout) -> float:
        """Of reading the spilled tiles once."""
        if not layout.spills:
            return 0.0
        disk = _CACHE_SPEED if self.cached(layout) else _DISK_SPEED
        return layout.stored * self.resources.rate / (_HOST_SPEED if layout.store == HOST else disk)

    def cached(self, layout: Layout) -> bool:
        """Whether the system has the RAM to keep the scratch file there too."""
        resources = self.resources
        taken = resources.budget if resources.backend.name == "cpu" else 0
        return taken + layout.stored <= resources.free_ram / _SAFE_SHARE

    def _spilled(self, needs: Footprint, tile: int) -> Layout:
        resources = self.resources
        held = self.base_bytes + self.overhead_bytes(tile) + needs.beside + 2 * needs.window
        room, saving = resources.budget - held, needs.saved and resources.places.checkpoint
        # Rounding the last band down to a row for each core leaves some of the room unused.
        unused = (resources.backend.workers + 1) * needs.band + 8 * tile**2
        stored = needs.tiles if saving else min(needs.tiles - room + unused, needs.tiles)
        in_ram = resources.backend.name == "cuda" and not saving and stored <= resources.free_ram
        return Layout(HOST if in_ram else DISK, tile, held + needs.band, stored, room, needs.window)

    def _scratch_bytes(self, tile: int) -> int:
        width = self.size.kernel.scratch_tiles * tile + 2 * int(self.size.kernel.width)
        return 8 * tile * width * self.resources.backend.workers
