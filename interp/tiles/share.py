"""One device's part of the sparse inverse, and its products.

A tile is kept in memory, read from a spill store, or made again for each product.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from interp.backends.arrays import Array
from interp.tiles.grid import Grid, Key, row_keys
from interp.tiles.matrix import Blocks, LaneProduct, add_mirrored
from interp.tiles.store import LocalStore, Tiles


class Products(Protocol):
    """What holds S and W, or some of them."""

    @property
    def nbytes(self) -> int:
        """On this process's device."""

    def times(self, vectors: Array) -> Array:
        """S vectors, to float32's precision."""

    def precondition(self, vectors: Array) -> Array:
        """WWᵀ vectors."""

    def leave_checkpoint(self) -> None:
        """No later fit will want it."""

    def close(self) -> None: ...


def tile_bytes(grid: Grid, rows: Sequence[int]) -> dict[Key, int]:
    """Of the float32 tiles in these rows."""
    heights = np.diff(grid.edges).tolist()
    return {(i, j): 4 * heights[i] * heights[j] for row in rows for i, j in row_keys(row)}


def evenly_spread(sizes: Mapping[Key, int], room: float) -> set[Key]:
    """Tiles that fill the room. Between them, the disk has time to bring others."""
    share = min(room / max(sum(sizes.values()), 1), 1.0)
    chosen, credit = set(), 0.0
    for key, size in sizes.items():
        credit += share * size
        if credit >= size:
            chosen.add(key)
            credit -= size
    return chosen


class Share:
    """Some `rows` of the tiles of S, and their groups' `columns` of W."""

    def __init__(
        self,
        store: LocalStore,
        grid: Grid,
        rows: Sequence[int],
        columns: Any,
        afresh: Callable[[Blocks, Blocks, Key], None],
    ) -> None:
        """`afresh` adds the product of a tile that is not at hand."""
        self.store, self.grid, self.columns, self._afresh = store, grid, columns, afresh
        self._rows, self.backend = rows, store.backend
        # The spilled bytes that are made again all the same, as the cores would wait for them.
        self._unread = 0.0
        # The seconds that this takes for a byte.
        self._remaking = 0.0

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self._columns_bytes

    def times(self, vectors: Array) -> Array:
        return self._times(vectors.astype(np.float32), list(self._sizes))

    def precondition(self, vectors: Array) -> Array:
        from interp.backends.compiled.products import add_outer_product

        narrow = vectors.astype(np.float32, order="C")
        totals = np.zeros((self.backend.workers, *vectors.shape), np.float32)

        def add(lane: int) -> None:
            for rows, block in self.columns[lane :: len(totals)]:
                add_outer_product(block, rows, narrow, totals[lane])

        self.backend.each(add, range(len(totals)))
        return totals.sum(axis=0, dtype=np.float64)

    def leave_checkpoint(self) -> None:
        pass

    def close(self) -> None:
        self.store.close()

    @property
    def _columns_bytes(self) -> int:
        return sum(block.nbytes for _, block in self.columns)

    @cached_property
    def _sizes(self) -> dict[Key, int]:
        return tile_bytes(self.grid, self._rows)

    @cached_property
    def _spilled(self) -> dict[Key, int]:
        return {key: size for key, size in self._sizes.items() if self.store.spilled(key)}

    def _time_remaking(self, vectors: Array) -> float:
        keys, seconds = list(self._spilled)[-2 * self.backend.workers :], []
        # The first time may load a compiled loop.
        for _ in range(2):
            product, started = LaneProduct(self.backend, self.grid, vectors), time.perf_counter()
            product.add(keys, self._afresh)
            self.backend.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds) / sum(self._spilled[key] for key in keys)

    def _times(self, vectors: Array, keys: Sequence[Key]) -> Array:
        product = LaneProduct(self.backend, self.grid, vectors)
        unread = evenly_spread(self._spilled, self._unread)

        def add(tiles: Tiles, totals: Blocks, blocks: Blocks, key: Key) -> None:
            if key in tiles:
                self._add(tiles[key], totals, blocks, key)
            else:
                self._afresh(totals, blocks, key)

        pace = self.store.visit(
            keys,
            lambda key: [] if key in unread else [key],
            lambda run, tiles: product.add(run, partial(add, tiles)),
        )
        if spilled := sum(self._spilled.values()):
            # Move bytes to the side that finished first, until both would finish together.
            reading = pace.reading / max(spilled - sum(self._spilled[key] for key in unread), 1)
            if pace.reading > pace.working or self._unread:
                self._remaking = self._remaking or self._time_remaking(vectors)
                moved = (pace.reading - pace.working) / (reading + self._remaking)
                self._unread = min(max(self._unread + moved, 0), spilled)
        return product.total()

    def _add(self, tile: Array, totals: Blocks, blocks: Blocks, key: Key) -> None:
        add_mirrored(tile, totals, blocks, key)
