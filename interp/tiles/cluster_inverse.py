"""The sparse inverse on Dask's workers, between which only vectors travel.

Each worker has some rows of tiles, and the columns of W for the groups in those rows. Dask knows
how each share was made, so a worker that is lost costs its own share alone.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from interp.backends.arrays import Array, to_host
from interp.backends.cluster import Future, cancel, share, submit
from interp.backends.memory import return_freed_memory
from interp.jobs.residents import Residents
from interp.jobs.survey import CARD_SHARE
from interp.jobs.worker import tile_work
from interp.progress import track
from interp.tiles.cluster_matrix import ClusterMatrix, Copy
from interp.tiles.device_inverse import DeviceBuilder, batch_bytes, bytes_beside_on_gpu
from interp.tiles.grid import Grid
from interp.tiles.grouping import Indices
from interp.tiles.share import Products, Share
from interp.tiles.sparse_inverse import Builder, bytes_beside_tiles
from interp.tiles.store import LocalStore


class Label(NamedTuple):
    """Shares that are published under a `name` outlive their client, for the same `problem`."""

    name: str
    problem: str


class ClusterShares:
    nbytes = 0

    def __init__(self, residents: Residents, name: str | None) -> None:
        self._residents, self._client, self._name = residents, residents.client, name

    def times(self, vectors: Array) -> Array:
        return self._summed("times", vectors)

    def precondition(self, vectors: Array) -> Array:
        return self._summed("precondition", vectors)

    def leave_checkpoint(self) -> None:
        name, self._name = self._name, None
        if name and self._client.status == "running":
            with suppress(KeyError):
                self._client.unpublish_dataset(name)

    def close(self) -> None:
        self.leave_checkpoint()
        cancel(self._client, self._residents.futures)

    def _summed(self, product: str, vectors: Array) -> Array:
        call = partial(_Held.product, name=product), vectors.astype(np.float32, order="C")
        total = np.zeros(vectors.shape)
        for part in self._residents.ask([call] * len(self._residents.futures)):
            total += part
        return total


class ClusterBuilder(Builder):
    """The client groups the rows, which is O(n) work, and sends that order."""

    def __init__(self, label: Label | None, matrix: ClusterMatrix, *arguments: Any) -> None:
        self._copies, self._homes = matrix.copies, matrix.copies.residents.futures
        super().__init__(matrix, *arguments)
        self._label, self._arguments = label, arguments

    def share(self, store: LocalStore, rows: Sequence[int]) -> Products:
        client, label = self._copies.client, self._label
        groups = [self.landmarks, *np.split(self.others, self._edges[1:-1])]
        if label is None:
            futures = self._submitted(groups, store.room)
        else:
            numbers: Any = [
                *groups,
                self._edges,
                self.grid.edges,
                [self._neighbours, store.room > 0],
            ]
            mark = label.problem, hashlib.sha256(np.concatenate(numbers).data).hexdigest()
            *known, futures = client.get_dataset(label.name, default=[[]])
            if tuple(known) != mark or any(each.status == "error" for each in futures):
                if known:
                    client.unpublish_dataset(label.name)
                    cancel(client, futures)
                futures = self._submitted(groups, store.room)
                client.publish_dataset([*mark, futures], name=label.name)
        residents = Residents(client, futures)
        shares = ClusterShares(residents, label.name if label else None)
        try:
            with track("Building K in float32", len(futures)) as advance:
                for _ in residents.settle():
                    advance(1)
        except BaseException:
            shares.close()
            raise
        return shares

    def _submitted(self, groups: list[Indices], room: float) -> list[Future]:
        client, workers = self._copies.client, self._copies.workers
        arguments = share(client, (*self._arguments, groups))
        dealing = dealt(self.grid, [worker.speed for worker in workers])
        rooms = [min(room, worker.room) for worker in workers]
        return [
            submit(client, _built, copy, arguments, rows, own, home=worker.address)
            for worker, copy, rows, own in zip(workers, self._homes, dealing, rooms, strict=True)
            if rows
        ]


def dealt(grid: Grid, speeds: Sequence[float]) -> list[list[int]]:
    """Rows of tiles for each worker, the longest first, so that all finish together."""
    rows: list[list[int]] = [[] for _ in speeds]
    loads, sizes = np.zeros(len(speeds)), [span.stop**2 - span.start**2 for span in grid.spans()]
    for i in np.argsort(sizes)[::-1].tolist():
        home = int(((loads + sizes[i]) / speeds).argmin())
        loads[home] += sizes[i]
        rows[home].insert(0, i)
    return rows


class _Held:
    """If Dask moves a share, as from a worker that retires, it is made anew."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe
        self._share: Share | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Held, self._recipe

    def __del__(self) -> None:
        # Dask would pause a worker for memory that is free, but still counts as its own.
        self._share = None
        return_freed_memory()

    def __sizeof__(self) -> int:
        # Dask runs a task where most of its bytes are. But it would take a card's for the host's.
        if self._share is None:
            return 0
        return min(self._share.nbytes, 2**30 if self._share.backend.rates else sys.maxsize)

    def made(self) -> Share:
        self._share = self._share or _made(*self._recipe)
        return self._share

    def product(self, vectors: Array, name: str) -> Array:
        product: Callable[[Array], Array] = getattr(own := self.made(), name)
        return to_host(product(own.backend.asarray(vectors)).astype(np.float32))


@tile_work()
def _built(*recipe: Any) -> _Held:
    (held := _Held(*recipe)).made()
    return held


def _made(copy: Copy, arguments: tuple[Any, ...], rows: Sequence[int], room: float) -> Share:
    """Tiles past the `room` are made again for each product."""
    matrix, (diagonal, ridge_diagonal, tile, neighbours, *rest) = copy.matrix, arguments
    backend, n = matrix.backend, len(diagonal)
    arguments = matrix, *map(backend.asarray, (diagonal, ridge_diagonal)), tile, neighbours, *rest
    own = min(len(rows) * tile, n)
    # Besides the data there may be other shares here, of a lost worker or of another fit.
    if backend.rates:
        room = min(room, CARD_SHARE * backend.available_bytes())
        batch = batch_bytes(n, backend.available_bytes())
        builder: Builder = DeviceBuilder(batch, *arguments)
        beside = bytes_beside_on_gpu(n, neighbours, own) + 2 * batch + 64 * tile**2
    else:
        return_freed_memory()
        room -= psutil.Process().memory_info().rss
        builder = Builder(*arguments)
        beside = bytes_beside_tiles(n, neighbours, 0, backend.workers, own)
    built = builder.share(LocalStore(backend, room=max(room - beside, 0)), rows)
    assert isinstance(built, Share)
    return built
