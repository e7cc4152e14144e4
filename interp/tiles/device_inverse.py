"""The sparse inverse on a GPU, which conditions its groups in batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from interp.backends.arrays import Array, chunks, to_host
from interp.backends.device import sparse
from interp.progress import track
from interp.tiles.grid import Key
from interp.tiles.grouping import Indices
from interp.tiles.matrix import Blocks
from interp.tiles.share import Share
from interp.tiles.sparse_inverse import Builder, group_size_for, landmarks_for
from interp.tiles.store import LocalStore

# With more columns cuBLAS is quicker, though it takes a launch for each tile.
THIN = 32


def batch_bytes(n: int, budget: int) -> int:
    """For the blocks that are factored together."""
    return min(budget // 16, n**2, 2**31)


def bytes_beside_on_gpu(n: int, neighbours: int, own: int) -> int:
    """The links, and the columns of W for so many rows as its `own`."""
    return 20 * n * landmarks_for(n) + 5 * own * (neighbours + group_size_for(neighbours))


class DeviceShare(Share):
    def times(self, vectors: Array) -> Array:
        if vectors.shape[1] > THIN:
            return super().times(vectors)
        narrow, held = vectors.astype(np.float32, order="C"), self.store.resident
        product = sparse.symmetric_product(held, np.array(self.grid.edges), narrow)
        missing = [key for key in self._sizes if key not in held]
        return product + self._times(narrow, missing) if missing else product

    def precondition(self, vectors: Array) -> Array:
        return sparse.outer_product(self.columns, vectors)

    @property
    def _columns_bytes(self) -> int:
        return int(self.columns.nbytes)

    def _add(self, tile: Array, totals: Blocks, blocks: Blocks, key: Key) -> None:
        i, j = key
        self.backend.gemm(totals[i], tile, blocks[j])
        if i != j:
            self.backend.gemm(totals[j], tile.T, blocks[i])


class DeviceBuilder(Builder):
    _share = DeviceShare

    def __init__(self, batch_bytes: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._batch_bytes = batch_bytes

    def _scores(self, tile: Array, down: Array, across: Array, edges: Indices) -> Array:
        return sparse.scores(tile, down, across, edges)

    def _best(self, scores: Array, starts: Indices, count: int) -> list[Indices]:
        xp = self._backend.xp
        earlier = xp.arange(scores.shape[1]) < xp.asarray(starts)[:, None]
        best = to_host(xp.argsort(xp.where(earlier, scores, np.float32(-1)), axis=1)[:, -count:])
        return [np.sort(rows[rows < start]) for rows, start in zip(best, starts, strict=True)]

    def _columns(self, store: LocalStore, neighbours: Mapping[int, Indices]) -> Any:
        xp, sizes = self._backend.xp, np.diff(self._edges)
        # Groups of like size need little padding.
        order = np.array(sorted(neighbours, key=lambda group: sizes[group]))
        widest = max(map(len, neighbours.values())) + sizes.max()
        step = min(self._batch_bytes // (4 * widest * (widest + 2 * sizes.max())), len(order) // 4)
        all_rows, all_columns = [], []
        with track("Conditioning on neighbours", len(order)) as advance:
            for groups in (order[part] for part in chunks(len(order), step)):
                lists = [self._rows_of(group, neighbours) for group in groups]
                width, count = max(map(len, lists)), int(sizes[groups].max())
                rows = np.full((len(groups), width), -1)
                for padded, own in zip(rows, lists, strict=True):
                    padded[-len(own) :] = own
                columns = sparse.last_columns(self._blocks(store, rows), count)
                for k in np.flatnonzero(~to_host(xp.isfinite(columns).all(axis=(1, 2)))):
                    own, size = lists[k], int(sizes[groups[k]])
                    columns[int(k)] = 0
                    columns[int(k), -len(own) :, -size:] = self._last(self._exact_factor(own), size)
                columns *= xp.asarray(np.arange(count, 0, -1) <= sizes[groups, None, None])
                all_rows.append(rows)
                all_columns.append(columns)
                advance(len(groups))
        return sparse.Columns(all_rows, all_columns, len(self.others))

    def _blocks(self, store: LocalStore, rows: Indices) -> Array:
        xp = self._backend.xp
        if 2 * len(store.resident) == len(self.grid.edges) * (len(self.grid.edges) - 1):
            return sparse.gather(store.resident, np.array(self.grid.edges), rows)
        blocks = xp.empty((*rows.shape, rows.shape[1]), np.float32)
        blocks[...] = xp.eye(rows.shape[1], dtype=np.float32)
        for k, padded in enumerate(rows):
            own = padded[padded >= 0]
            blocks[k, -len(own) :, -len(own) :] = self._rounded(
                own, own, self.kernel.entries(own, own)
            )
        return blocks
