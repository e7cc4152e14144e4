"""Tiles that are built, factored and kept on Dask's workers. Only vectors come back."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import isqrt
from typing import Any, TypeAlias

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks
from interp.backends.cluster import Client, cluster_errors, share, workers
from interp.backends.jobs import ask_workers
from interp.backends.threads import single_threaded_blas
from interp.progress import track
from interp.tiles.elimination import Elimination
from interp.tiles.factor import Triangle
from interp.tiles.grid import Grid, Key, row_keys
from interp.tiles.matrix import Entries, TiledMatrix
from interp.tiles.store import Update

# A `distributed.Future`.
Future: TypeAlias = Any


def _submit(client: Client, work: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
    return client.submit(work, *arguments, pure=False, **options)


@contextmanager
def _cancelled_on_error(client: Client) -> Iterator[list[Future]]:
    """A traceback would keep the futures alive, and the workers busy."""
    futures: list[Future] = []
    try:
        with cluster_errors():
            yield futures
    except BaseException:
        _cancel(client, futures)
        raise


def _cancel(client: Client, futures: list[Future]) -> None:
    if futures and client.status == "running":
        client.cancel(futures)


class ClusterMatrix(TiledMatrix):
    """Each worker gets the data, and computes the tiles that its products need."""

    def __init__(
        self, client: Client, entries: Entries, grid: Grid, backend: Backend, *, symmetric: bool
    ) -> None:
        super().__init__(entries, grid, backend, symmetric=symmetric)
        self.client = client

    @cached_property
    def remote(self) -> Future:
        # The question is empty: to be asked it, a worker must have interp.
        ask_workers(self.client, dict)
        return share(self.client, self.on_grid(self.grid))

    def multiply(self, vectors: Array) -> Array:
        client, spans = self.client, self.grid.spans(len(vectors))
        threads = sum(worker["nthreads"] for worker in workers(client).values())
        # Squares of tiles, about four for each thread: a square's product has the fewest rows.
        groups = [
            range(part.start, part.stop)
            for part in chunks(len(spans), -(-len(spans) // (isqrt(8 * threads) + 1)))
        ]
        total = np.zeros(vectors.shape)
        with _cancelled_on_error(client) as futures:
            shared = share(client, vectors)
            futures += [
                _submit(client, _square_product, self.remote, shared, rows, columns)
                for k, rows in enumerate(groups)
                for columns in groups[: k + 1]
            ]
            with track("Multiplying by K", len(futures)) as advance:
                for future in futures:
                    for i, block in future.result().items():
                        total[spans[i]] += block
                    advance(1)
        return total


@single_threaded_blas()
def _square_product(
    matrix: TiledMatrix, vectors: Array, rows: range, columns: range
) -> dict[int, Array]:
    blocks = [vectors[span] for span in matrix.grid.spans(len(vectors))]
    totals = {i: np.zeros(blocks[i].shape) for i in (*rows, *columns)}
    for i in rows:
        for j in range(columns.start, min(columns.stop, i + 1)):
            matrix.add_product(totals, blocks, (i, j))
    return totals


class ClusterStore:
    """Dask knows how each tile was made, and makes again those of a worker that is lost."""

    nbytes = 0

    def __init__(self, client: Client) -> None:
        self.client = client
        self.futures: dict[Key, Future] = {}

    def apply(self, updates: Sequence[Update], blocks: Sequence[Array]) -> None:
        client = self.client
        with _cancelled_on_error(client) as futures:
            used = {index for update in updates for index in (update.target, update.source)}
            latest = {index: share(client, blocks[index]) for index in used}
            for target, source, keys, work in updates:
                # Dask runs a task where most of its bytes are, which is at the tile.
                tiles = [self.futures[key] for key in keys]
                step = _submit(client, _updated, work, latest[target], latest[source], *tiles)
                latest[target] = step
            changed = sorted({update.target for update in updates})
            futures += [latest[index] for index in changed]
            for index, block in zip(changed, client.gather(futures), strict=True):
                blocks[index][...] = block

    def close(self) -> None:
        _cancel(self.client, list(self.futures.values()))
        self.futures.clear()


@single_threaded_blas()
def _updated(work: Callable[..., None], target: Array, *others: Array) -> Array:
    # Dask may run a task twice, so its inputs must not change.
    target = target.copy()
    work(target, *others)
    return target


def cluster_cholesky(
    matrix: ClusterMatrix, steps: Elimination, *, leading: Triangle | None = None
) -> Triangle | None:
    """`cholesky`, with a task for each tile. Rows of tiles are dealt to the workers in turn."""
    client, rows, done = matrix.client, len(matrix.spans), 0
    store, homes = ClusterStore(client), list(workers(client))
    tiles = store.futures
    if leading:
        assert isinstance(leading.store, ClusterStore)
        done = matrix.grid.shared_with(leading.grid)
        tiles |= {key: tile for key, tile in leading.store.futures.items() if key[0] < done}
    with _cancelled_on_error(client) as futures:
        remote_steps, checks = share(client, steps), {}
        for j in range(rows):
            for i in range(max(j, done), rows):
                own = [tiles[i, k] for k in range(j)]
                pivots = [tiles[key] for key in row_keys(j)] if i > j else []
                # The next pivot row goes first. A home that is lost is no obstacle.
                tiles[i, j] = _submit(
                    client, _factor_tile, matrix.remote, remote_steps, i, own, pivots,
                    workers=homes[i % len(homes) :][:1] if homes else None,
                    allow_other_workers=bool(homes), priority=-i,
                )  # fmt: skip
                futures.append(tiles[i, j])
            if j >= done:
                checks[j] = _submit(client, _is_broken, tiles[j, j], priority=1)
        with track(f"Factoring in {steps.precision}", rows**3 - done**3) as advance:
            for j, check in checks.items():
                if check.result():
                    store.close()
                    return None
                advance((j + 1) ** 3 - j**3)
    return Triangle(store, matrix.grid, matrix.backend)


@single_threaded_blas()
def _factor_tile(
    matrix: TiledMatrix, steps: Elimination, i: int, own: list[Array], pivots: list[Array]
) -> Array | None:
    """The next tile of row i: its diagonal one if there are no `pivots`. None is a breakdown."""
    if any(tile is None for tile in (*own, *pivots)):
        return None
    if pivots:
        return steps.below(matrix, i, own, pivots)
    diagonal = None if own else steps.start(matrix, 0, 0)
    for tile in own:
        diagonal = steps.reduce_diagonal(matrix, i, diagonal, tile)
    return diagonal if steps.factor_diagonal(matrix.backend, diagonal) else None


def _is_broken(tile: Array | None) -> bool:
    return tile is None
