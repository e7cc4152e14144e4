"""A float64 symmetric matrix whose tiles are computed on demand, and kept while they fit."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array
from interp.backends.base import product_cost
from interp.backends.threads import Task
from interp.progress import track
from interp.tiles.grid import Grid, Key, row_keys

# Gives the float64 entries at some rows and columns (slices or indices), for reading only.
Entries = Callable[[Array, Array], Array]
# Vectors cut into the rows of each tile.
Blocks = Sequence[Array] | Mapping[int, Array]

# From so many rows on, a few products with up to `_THIN` vectors repay loading the compiler.
COMPILED_FROM, _THIN = 20_000, 48


class TiledMatrix:
    def __init__(
        self, entries: Entries, grid: Grid, backend: Backend, *, symmetric: bool = True
    ) -> None:
        """`symmetric=False` means symmetric only to rounding: products read both triangles."""
        self.entries, self.grid, self.backend = entries, grid, backend
        self.symmetric = symmetric
        self.spans = grid.spans()
        self._kept: dict[Key, Array] = {}
        self._to_keep: set[Key] = set()

    def keep(self, room: float) -> None:
        """Keep tiles, from the top, up to `room` bytes, and drop the others."""
        heights = [span.stop - span.start for span in self.spans]
        self._to_keep = set()
        for i, j in (key for row in range(len(heights)) for key in row_keys(row)):
            if (room := room - 8 * heights[i] * heights[j]) < 0:
                break
            self._to_keep.add((i, j))
        self._kept = {key: tile for key, tile in self._kept.items() if key in self._to_keep}

    @property
    def kept_bytes(self) -> int:
        return sum(tile.nbytes for tile in self._kept.values())

    def inherit(self, smaller: "TiledMatrix") -> None:
        """Take over the kept tiles of a leading block of this matrix."""
        shared = self.grid.shared_with(smaller.grid)
        self._kept = {key: tile for key, tile in smaller._kept.items() if key[0] < shared}

    def tile(self, i: int, j: int) -> Array:
        """The tile at i ≥ j, for reading only."""
        tile = self._kept.get((i, j))
        if tile is None:
            tile = self.entries(self.spans[i], self.spans[j])
            if (i, j) in self._to_keep:
                self._kept[i, j] = tile
        return tile

    def on_grid(self, grid: Grid) -> "TiledMatrix":
        """The same matrix in other tiles, none of them kept."""
        return TiledMatrix(self.entries, grid, self.backend, symmetric=self.symmetric)

    def multiply(self, vectors: Array, loaded: bool = False) -> Array:
        """The matrix times `vectors`; with fewer rows, its leading block times them.

        The compiler may be `loaded` already.
        """
        return self.band_product(vectors, loaded, 0)

    def band_product(self, vectors: Array, loaded: bool, start: int) -> Array:
        """`multiply`, with only the tiles from the row `start` on, and their mirror images."""
        spans, strips = self.grid.spans(len(vectors)), self.backend.strips(vectors)
        keys = [key for i, span in enumerate(spans) if span.start >= start for key in row_keys(i)]
        at_hand = self.symmetric and all(key in self._kept for key in keys)
        if at_hand and len(strips) > 1:
            total = self.backend.xp.zeros(vectors.shape)

            def add_all(strip: slice) -> None:
                totals, blocks = (
                    [each[span, strip] for span in spans] for each in (total, vectors)
                )
                for key in keys:
                    self.add_product(totals, blocks, key)

            self.backend.each(add_all, strips)
            return total
        product, add_tile = (
            LaneProduct(self.backend, self.grid, vectors),
            self.adder(vectors, loaded),
        )
        with track("Multiplying by K", len(keys)) as advance:

            def add(totals: Blocks, blocks: Blocks, key: Key) -> None:
                add_tile(totals, blocks, key)
                advance(1)

            product.add(keys, add, product_cost(*vectors.shape) if at_hand else math.inf)
        return product.total()

    def adder(self, vectors: Array, loaded: bool) -> Callable[[Blocks, Blocks, Key], None]:
        """`add_product`, compiled where that is quicker for these vectors."""
        thin = vectors.shape[1] <= _THIN and (loaded or len(vectors) >= COMPILED_FROM)
        if thin and self.symmetric and self.backend.name == "cpu":
            return lambda totals, blocks, key: add_mirrored(self.tile(*key), totals, blocks, key)
        return self.add_product

    def add_product(self, totals: Blocks, blocks: Blocks, key: Key) -> None:
        """Add the share of one tile, and of its mirror image, in the product with `blocks`."""
        (i, j), height, width = key, len(blocks[key[0]]), len(blocks[key[1]])
        tile = self.tile(i, j)[:height, :width]
        self.backend.gemm(totals[i], tile, blocks[j])
        if i != j:
            upper = tile.T if self.symmetric else self.entries(self.spans[j], self.spans[i])
            self.backend.gemm(totals[j], upper[:width, :height], blocks[i])


def add_mirrored(tile: Array, totals: Blocks, blocks: Blocks, key: Key) -> None:
    """`TiledMatrix.add_product` in one compiled pass."""
    from interp.backends.compiled.products import add_both_products

    i, j = key
    tile = np.ascontiguousarray(tile[: len(blocks[i]), : len(blocks[j])])
    add_both_products(tile, blocks[i], blocks[j], totals[i], totals[j], i != j)


class LaneProduct:
    """A symmetric matrix times vectors, gathered tile by tile on all cores.

    Each lane adds into its own total in a fixed order, so the result is repeatable.
    """

    def __init__(self, backend: Backend, grid: Grid, vectors: Array) -> None:
        spans = grid.spans(len(vectors))
        lanes, self._added = min(2 * backend.workers - 1, len(spans) * (len(spans) + 1) // 2), 0
        self._backend, vectors = backend, backend.xp.ascontiguousarray(vectors)
        self._sums = backend.xp.zeros((lanes, *vectors.shape))
        self._totals = [[self._sums[lane, span] for span in spans] for lane in range(lanes)]
        self._blocks = [vectors[span] for span in spans]

    def add(
        self,
        keys: Sequence[Key],
        work: Callable[[Blocks, Blocks, Key], None],
        operations: float = math.inf,
    ) -> None:
        """Call `work(totals, blocks, key)`, where both lists have an item for each row of tiles."""
        lanes = len(self._totals)
        self._backend.run(
            [
                Task(k, partial(work, self._totals[k % lanes], self._blocks, key), [k - lanes])
                for k, key in enumerate(keys, self._added)
            ],
            operations,
        )
        self._added += len(keys)

    def total(self) -> Array:
        return self._sums.sum(axis=0)
