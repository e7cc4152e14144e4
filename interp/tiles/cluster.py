"""Tiles that are built, factored and kept on Dask's workers. Only vectors come back."""

import math
from collections.abc import Callable, Sequence

from interp.backends.arrays import Array, chunks
from interp.backends.cluster import (
    Client,
    Future,
    cancel,
    cancelled_on_error,
    share,
    submit,
    workers,
)
from interp.jobs.worker import tile_work
from interp.progress import track
from interp.tiles.cluster_matrix import ClusterMatrix
from interp.tiles.elimination import Elimination
from interp.tiles.factor import CholeskyFactor
from interp.tiles.grid import Key
from interp.tiles.matrix import TiledMatrix
from interp.tiles.store import Update

# Columns that one task takes out of a tile. With all in one, few tasks could run side by side, and
# each would need two whole rows in memory.
_PANEL = 8
_SMALLEST_TILE, _LARGE_TILE = 384, 3840
# The scheduler tracks a third of the cube of this many dependencies.
_MOST_ROWS = 128


def cluster_tile(n: int, threads: int) -> int:
    """With T rows of tiles, about T²/48 tasks can run at once: two for each thread is enough."""
    tile = max(min(n / (10 * threads**0.5), _LARGE_TILE), n / _MOST_ROWS, _SMALLEST_TILE)
    return min(math.ceil(tile / 48) * 48, n)


class ClusterStore:
    """Dask knows how each tile was made, and makes again those of a worker that is lost."""

    nbytes = 0

    def __init__(self, client: Client) -> None:
        self.client = client
        self.futures: dict[Key, Future] = {}

    def apply(self, updates: Sequence[Update], blocks: Sequence[Array]) -> None:
        client = self.client
        with cancelled_on_error(client) as futures:
            used = {index for update in updates for index in (update.target, update.source)}
            latest = {index: share(client, blocks[index]) for index in used}
            for target, source, keys, work in updates:
                # Dask runs a task where most of its bytes are, which is at the tile.
                tiles = [self.futures[key] for key in keys]
                step = submit(client, _updated, work, latest[target], latest[source], *tiles)
                latest[target] = step
            changed = sorted({update.target for update in updates})
            futures += [latest[index] for index in changed]
            for index, block in zip(changed, client.gather(futures), strict=True):
                blocks[index][...] = block

    def close(self) -> None:
        cancel(self.client, list(self.futures.values()))
        self.futures.clear()


@tile_work()
def _updated(work: Callable[..., None], target: Array, *others: Array) -> Array:
    # Dask may run a task twice, so its inputs must not change.
    target = target.copy()
    work(target, *others)
    return target


def cluster_cholesky(
    matrix: ClusterMatrix, steps: Elimination, *, leading: CholeskyFactor | None = None
) -> CholeskyFactor | None:
    """`cholesky`, with a chain of tasks for each tile. The workers take rows of tiles in turn."""
    client, rows, done = matrix.client, len(matrix.spans), 0
    store, homes = ClusterStore(client), list(workers(client))
    tiles = store.futures
    if leading:
        assert isinstance(leading.store, ClusterStore)
        done = matrix.grid.shared_with(leading.grid)
        tiles |= {key: tile for key, tile in leading.store.futures.items() if key[0] < done}

    def chain(i: int, j: int) -> Future:
        home = homes[i % len(homes)] if homes else None
        tile, panels = None, chunks(j, _PANEL) or [slice(0, 0)]
        for panel in panels:
            own, pivots = ([tiles[r, k] for k in range(panel.start, panel.stop)] for r in (i, j))
            last = panel.stop == j
            tile = submit(
                client, _factor_tile if last else _reduce_tile,
                matrix.remote, remote_steps, (i, j), [tile] if tile else [], own, pivots,
                *([tiles[j, j]] if last and i > j else []), priority=-(j * rows + i), home=home,
            )  # fmt: skip
        return tile

    with cancelled_on_error(client) as futures:
        remote_steps, checks = share(client, steps), {}
        for j in range(rows):
            for i in range(max(j, done), rows):
                tiles[i, j] = chain(i, j)
                futures.append(tiles[i, j])
            if j >= done:
                checks[j] = submit(client, _is_broken, tiles[j, j], priority=1)
        with track(f"Factoring in {steps.precision}", rows**3 - done**3) as advance:
            for j, check in checks.items():
                if check.result():
                    store.close()
                    return None
                advance((j + 1) ** 3 - j**3)
    return CholeskyFactor(store, matrix.grid, matrix.backend)


@tile_work()
def _reduce_tile(
    matrix: TiledMatrix,
    steps: Elimination,
    key: Key,
    so_far: list[Array],
    own: list[Array],
    pivots: list[Array],
) -> Array | None:
    """`Elimination.reduce` on a copy of the tile `so_far`, if it has begun. None is a breakdown."""
    if any(map(_is_broken, (*so_far, *own, *pivots))):
        return None
    return steps.reduce(matrix, key, so_far[0].copy() if so_far else None, own, pivots)


@tile_work()
def _factor_tile(
    matrix: TiledMatrix,
    steps: Elimination,
    key: Key,
    so_far: list[Array],
    own: list[Array],
    pivots: list[Array],
    diagonal: Array = None,
) -> Array | None:
    """The last reduction, and then the factor's tile. One below the diagonal gets that above it."""
    tile = _reduce_tile(matrix, steps, key, so_far, own, pivots)
    if key[0] == key[1]:
        return tile if tile is not None and steps.factor_diagonal(matrix.backend, tile) else None
    if tile is None or diagonal is None:
        return None
    matrix.backend.trsm_right(tile, diagonal)
    return tile


def _is_broken(tile: Array | None) -> bool:
    return tile is None
