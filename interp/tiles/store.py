"""Where tiles live: in the device's memory, and in a spill store for those that do not fit."""

import math
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, to_host
from interp.backends.base import product_cost
from interp.backends.threads import Task
from interp.tiles.grid import Key
from interp.tiles.spill import PAGE, SpillStore

Item = TypeVar("Item")
Tiles = Mapping[Key, Array]


class Update(NamedTuple):
    """`work(target, source, *tiles)` changes one block of vectors, given another."""

    target: int
    source: int
    keys: Sequence[Key]
    work: Callable[..., None]


class Pace(NamedTuple):
    """The seconds for which each side of a `visit` was busy."""

    reading: float = 0.0
    working: float = 0.0


class Store(Protocol):
    """What a finished factor needs of the place where its tiles are."""

    @property
    def nbytes(self) -> int:
        """The bytes that it holds on this process's device."""

    def apply(self, updates: Sequence[Update], blocks: Sequence[Array]) -> None:
        """Change `blocks` as if the updates ran in order."""

    def close(self) -> None:
        """Give up the tiles now, whoever still refers to the store."""


class LocalStore:
    """A thread of its own moves tiles to and from the spill store while the others compute.

    `room` is the bytes for resident tiles, and `spill_room` those for the others. Each of two
    buffers takes `window` bytes more.
    """

    def __init__(
        self,
        backend: Backend,
        spill: SpillStore | None = None,
        room: float = math.inf,
        window: int = 0,
        spill_room: float = math.inf,
    ) -> None:
        self.backend, self.room, self.spill_room = backend, room, spill_room if spill else 0
        self.resident: dict[Key, Array] = {}
        self._spill, self._window = spill, window
        self._spilled = spill.entries if spill else {}
        self._mover = ThreadPoolExecutor(1, "interp-mover", backend.copying_thread())
        self._writes: list[Future[None]] = []
        self._failure: Exception | None = None
        self._buffers: list[Array] = []

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.resident.values(), *self._buffers))

    @property
    def all_resident(self) -> bool:
        return self._spilled.keys() <= self.resident.keys()

    def spilled(self, key: Key) -> bool:
        return key in self._spilled

    def add(self, key: Key, tile: Array, *, stays: bool = True) -> None:
        """Take a finished tile. One that does not stay is resident until `settle`, if at all."""
        if self._failure:
            raise self._failure
        self.resident[key] = tile
        if self._spill and (self._spill.durable or not stays):
            self.backend.synchronize()
            self._writes.append(self._mover.submit(self._write, self._spill, key))

    def settle(self, leaving: Iterable[Key] = ()) -> None:
        """Wait for the writes, and drop the tiles that are `leaving` from memory."""
        while self._writes:
            self._writes.pop().result()
        if self._failure:
            raise self._failure
        for key in leaving:
            self.resident.pop(key, None)

    def restore(self, keys: Iterable[Key]) -> None:
        """Make resident those of the tiles that are in the spill store."""
        for key in filter(self.spilled, keys):
            assert self._spill
            host = self._mover.submit(self._spill.read, key).result()
            self.resident[key] = self.backend.asarray(host)

    def visit(
        self,
        items: Sequence[Item],
        keys_of: Callable[[Item], Iterable[Key]],
        work: Callable[[Sequence[Item], Tiles], None],
    ) -> Pace:
        """Call `work` on runs of the items, with their tiles, while the next run's are read."""
        if self.all_resident:
            work(items, self.resident)
            return Pace()
        runs = self._runs(items, keys_of)
        size = max((sum(sizes.values()) for _, sizes in runs), default=0)
        if not self._buffers or len(self._buffers[0]) < size + PAGE:
            self._buffers.clear()
            self._buffers += [self.backend.xp.empty(size + PAGE, np.uint8) for _ in range(2)]
        # The new buffers may be memory that queued arithmetic still uses.
        self.backend.synchronize()
        coming = self._mover.submit(self._fetch, runs[0][1], self._buffers[0])
        reading = working = 0.0
        for k, (run, _) in enumerate(runs, 1):
            (fetched, seconds), started = coming.result(), time.perf_counter()
            if k < len(runs):
                coming = self._mover.submit(self._fetch, runs[k][1], self._buffers[k % 2])
            work(run, ChainMap(self.resident, fetched))
            self.backend.synchronize()
            reading, working = reading + seconds, working + time.perf_counter() - started
        return Pace(reading, working)

    def apply(self, updates: Sequence[Update], blocks: Sequence[Array]) -> None:
        if not updates:
            return
        strips = self.backend.strips(blocks[0])
        operations = product_cost(sum(map(len, blocks)), blocks[0].shape[1])

        def change(tiles: Tiles, some: Sequence[Update], strip: slice) -> None:
            for target, source, keys, work in some:
                work(blocks[target][:, strip], blocks[source][:, strip], *(tiles[k] for k in keys))

        def run(some: Sequence[Update], tiles: Tiles) -> None:
            if len(strips) > 1:
                # Columns are independent, so no core waits for another.
                self.backend.each(partial(change, tiles, some), strips)
                return
            tasks, latest = [], dict[int, int]()
            for k, update in enumerate(some):
                needs = [latest.get(update.target), latest.get(update.source)]
                tasks.append(Task(k, partial(change, tiles, [update], strips[0]), needs))
                latest[update.target] = k
            self.backend.run(tasks, operations)

        self.visit(updates, lambda update: update.keys, run)

    def close_spill(self) -> bool:
        """Close the spill store if no tile is there alone, and say whether it is now gone."""
        if self._spill and self.all_resident:
            self._mover.shutdown()
            self._spill.close()
            self._spill, self._spilled = None, {}
        return self._spill is None

    def close(self) -> None:
        # Finished tiles are worth a wait only if they will outlive the store.
        self._mover.shutdown(cancel_futures=not (self._spill and self._spill.durable))
        if self._spill:
            self._spill.close()
        self.resident.clear()
        self._buffers.clear()

    def _write(self, spill: SpillStore, key: Key) -> None:
        try:
            if not self._failure:
                spill.write(key, to_host(self.resident[key]))
        # The next tile's `add` raises it, so that the arithmetic stops soon.
        except Exception as error:
            self._failure = error

    def _runs(
        self, items: Sequence[Item], keys_of: Callable[[Item], Iterable[Key]]
    ) -> list[tuple[list[Item], dict[Key, int]]]:
        """Consecutive items whose spilled tiles fit in a buffer, and the bytes of those tiles."""
        runs: list[tuple[list[Item], dict[Key, int]]] = [([], {})]
        used = 0
        for item in items:
            sizes = {
                key: _padded(self._spilled[key].nbytes)
                for key in keys_of(item)
                if key in self._spilled and key not in self.resident
            }
            if used and sizes and used + sum(sizes.values()) > self._window:
                runs.append(([], {}))
                used = 0
            runs[-1][0].append(item)
            runs[-1][1].update(sizes)
            used += sum(sizes.values())
        return runs

    def _fetch(self, sizes: dict[Key, int], buffer: Array) -> tuple[dict[Key, Array], float]:
        assert self._spill
        start = -buffer.ctypes.data % PAGE if isinstance(buffer, np.ndarray) else 0
        tiles, started = {}, time.perf_counter()
        for key, size in sizes.items():
            shape, dtype, nbytes = self._spilled[key]
            tile = tiles[key] = buffer[start : start + nbytes].view(dtype).reshape(shape)
            self.backend.fill(tile, partial(self._spill.read, key))
            start += size
        return tiles, time.perf_counter() - started


def _padded(nbytes: int) -> int:
    """Each tile in a buffer starts on a cache line, and after large ones on a page."""
    step = PAGE if nbytes > 64 * PAGE else 64
    return -(-nbytes // step) * step
