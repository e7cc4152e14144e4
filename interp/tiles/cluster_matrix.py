"""A matrix whose data is on every Dask worker, and whose products they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, to_host
from interp.backends.cluster import Client, Future, share, submit
from interp.jobs import ask_workers
from interp.jobs.residents import Residents
from interp.jobs.survey import Worker, survey, worker_backend
from interp.jobs.worker import tile_work, worker_threads
from interp.progress import track
from interp.tiles.grid import Grid
from interp.tiles.matrix import TiledMatrix

# Gives the same matrix on another device.
Source = Callable[[Backend], TiledMatrix]


class Copy:
    """The matrix on a worker's own device."""

    def __init__(self, source: TiledMatrix | Source) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return Copy, (self._source,)

    @cached_property
    def matrix(self) -> TiledMatrix:
        source, threads = self._source, worker_threads()
        if not isinstance(source, TiledMatrix):
            return source(worker_backend("cuda", threads))
        backend = worker_backend("cpu", threads)
        return TiledMatrix(source.entries, source.grid, backend, symmetric=source.symmetric)

    def band_product(self, vectors: Array, start: int, tile: int, loaded: bool) -> Array:
        """That of the triangle's rows from `start` to the vectors' last, and of their mirror."""
        if start == len(vectors):
            return np.zeros((0, vectors.shape[1]))
        backend, n = self.matrix.backend, self.matrix.grid.size
        tile = backend.tile_size(n) if backend.rates else min(tile, backend.tile_size(n))
        grid = Grid((0,)).grown(start, tile, merge=False).grown(len(vectors), tile, merge=False)
        band = self.matrix.on_grid(grid).band_product(backend.asarray(vectors), loaded, start)
        return to_host(band)


@tile_work()
def _copied(source: TiledMatrix | Source) -> Copy:
    # A first block loads the compiled loops, while the client has work of its own.
    (copy := Copy(source)).matrix.entries(slice(0, 2), slice(0, 2))
    return copy


@dataclass
class Copies:
    """The data goes to the workers when they first need it.

    A CPU gets the client's own `matrix`. A GPU prepares the rows in another way, from the `source`.
    """

    client: Client
    device: str
    matrix: TiledMatrix
    source: Source

    @cached_property
    def workers(self) -> list[Worker]:
        return survey(self.client, self.device)

    @cached_property
    def for_cpus(self) -> Future:
        # The question is empty: to be asked it, a worker must have interp.
        ask_workers(self.client, dict)
        return share(self.client, self.matrix)

    @cached_property
    def residents(self) -> Residents:
        """A `Copy` on each worker."""
        client, workers = self.client, self.workers
        for_cards = share(client, self.source) if any(each.card for each in workers) else None
        futures = [
            submit(client, _copied, for_cards if each.card else self.for_cpus, home=each.address)
            for each in workers
        ]
        return Residents(client, futures)


class ClusterMatrix(TiledMatrix):
    """Each worker multiplies by a band of the triangle, whose area suits its speed."""

    def __init__(self, copies: Copies, grid: Grid) -> None:
        own = copies.matrix
        super().__init__(own.entries, grid, own.backend, symmetric=own.symmetric)
        self.copies, self.client = copies, copies.client

    @cached_property
    def remote(self) -> Future:
        """For tasks that use a CPU."""
        return submit(self.client, TiledMatrix.on_grid, self.copies.for_cpus, self.grid)

    def on_grid(self, grid: Grid) -> "ClusterMatrix":
        return ClusterMatrix(self.copies, grid)

    def multiply(self, vectors: Array, loaded: bool = False) -> Array:
        n, tile = len(vectors), int(np.diff(self.grid.edges).max())
        speeds = np.cumsum([0, *(each.speed for each in self.copies.workers)])
        # Tiles on the diagonal are computed whole.
        areas = np.arange(n + 1.0) * (np.arange(n + 1) + min(tile, self.backend.tile_size(n)))
        edges = areas.searchsorted(areas[-1] * (speeds / speeds[-1])).tolist()
        product = partial(Copy.band_product, tile=tile, loaded=loaded)
        calls = [(partial(product, start=low), vectors[:high]) for low, high in pairwise(edges)]
        total = np.zeros(vectors.shape)
        with track("Multiplying by K", len(calls)) as advance:
            for band in self.copies.residents.ask(calls):
                total[: len(band)] += band
                advance(1)
        return total
