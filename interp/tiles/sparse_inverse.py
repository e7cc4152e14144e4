"""A float32 copy of a matrix, with a sparse factor of its inverse: O(n²) work and no more.

Some random rows, the landmarks, are eliminated in float64, which leaves the Schur complement S.
The other rows are put in groups of similar ones. Each group is then conditioned on the earlier rows
that it is most correlated with, and on those alone (Vecchia's approximation). That gives a sparse W
with WWᵀ ≈ S⁻¹, positive definite however poor the choice of neighbours.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks, like, namespace, on_gpu, to_host
from interp.progress import track
from interp.tiles.grid import Grid, Key
from interp.tiles.grouping import Indices, nearby_groups
from interp.tiles.matrix import Blocks, TiledMatrix
from interp.tiles.share import Products, Share, evenly_spread, tile_bytes
from interp.tiles.store import LocalStore

LANDMARKS, SMALLEST_GROUP = 256, 256
FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 768, 3072
# The principal axes of the landmarks' share that are taken off in float64.
_HEAD = 32
LARGEST_TILE = 1920
# The principal axes along which rows are grouped.
_GROUPING_WIDTH = 128
# Relative to the diagonal. It keeps a narrow kernel out of the subnormal range, which is slow.
_FLOOR = 1e-12
# The sample that shows whether a kernel is too smooth.
_SAMPLE_ROWS, _SAMPLE_NEIGHBOURS = 96, 512


def landmarks_for(n: int) -> int:
    return min(LANDMARKS, n // 2)


def group_size_for(neighbours: int) -> int:
    """A group shares the cost of factoring its neighbours' block."""
    return max(neighbours // 5, SMALLEST_GROUP)


def neighbours_for(n: int, room: float) -> int:
    """Iterations stay level while neighbours keep pace with n. W may take `room` bytes."""
    affordable = min(room / (4 * n) - 1.5 * SMALLEST_GROUP, room / (4 * n) / 1.3)
    return int(max(min(n // 28, affordable, MOST_NEIGHBOURS), FEWEST_NEIGHBOURS))


def bytes_beside_tiles(n: int, neighbours: int, tile: int, workers: int, own: int = 0) -> int:
    """With the columns of W for so many rows as its `own`, if not for all."""
    group = group_size_for(neighbours)
    widest = neighbours + 2 * group
    at_work = workers * 8 * widest * (widest + 2 * landmarks_for(n) + 2 * group)
    columns = 4 * (own or n) * (neighbours + 3 * group // 2)
    # A row of tiles is in memory while it is built, which is before there is any W.
    return 12 * n * landmarks_for(n) + max(columns + at_work, 4 * n * tile)


class _BreakdownError(Exception):
    """A pivot is too small for float32."""


class TooSmoothError(Exception):
    """Neighbours tell so much of a row that float32 loses the rest."""


class SingularBlockError(Exception):
    """Some rows have no Cholesky factor in float64, and so the whole matrix has none."""


@dataclass(frozen=True)
class SparseInverse:
    """In the order `landmarks`, `others`, the matrix is [lower; links][lower; links]ᵀ + S."""

    landmarks: Indices
    others: Indices
    lower: Array
    links: Array
    products: Products
    # The matrix itself on the `others`, in the tiles of S, and what the ridge adds to it.
    kernel: TiledMatrix
    ridge_diagonal: Array

    @property
    def nbytes(self) -> int:
        return int(self.products.nbytes + self.kernel.kept_bytes + self.links.nbytes)

    def reduce(self, vectors: Array) -> tuple[Array, Array]:
        """Right-hand sides for S, and what `complete` needs of the landmarks' rows."""
        head = namespace(vectors).ascontiguousarray(vectors[self.landmarks])
        self.kernel.backend.trsm_left(self.lower, head)
        return vectors[self.others] - self.links @ head, head

    def complete(self, solution: Array, head: Array) -> Array:
        """The solution on all rows, from that of S."""
        head = head - self.links.T @ solution
        self.kernel.backend.trsm_left(self.lower, head, transpose=True)
        whole = namespace(head).empty((len(head) + len(solution), solution.shape[1]))
        whole[self.landmarks], whole[self.others] = head, solution
        return whole

    def solve(self, vectors: Array) -> Array:
        """A rough answer, from one use of W."""
        reduced, head = self.reduce(vectors)
        return self.complete(self.products.precondition(reduced), head)

    def head_product(self, vectors: Array) -> Array:
        """The landmarks' share of the matrix, times the vectors."""
        weights = self.lower.T @ vectors[self.landmarks] + self.links.T @ vectors[self.others]
        product = namespace(vectors).empty(vectors.shape)
        product[self.landmarks], product[self.others] = self.lower @ weights, self.links @ weights
        return product

    @cached_property
    def rounding(self) -> float:
        """The error of S times a vector of length 1, as measured on some of its rows."""
        size, random = len(self.others), np.random.default_rng(0)
        vector, rows = random.standard_normal((size, 1)), random.permutation(size)[:32]
        vector = like(vector, self.links)
        exact = sum(self.kernel.entries(rows, span) @ vector[span] for span in self.kernel.spans)
        exact += self.ridge_diagonal[rows, None] * vector[rows] - self.links[rows] @ (
            self.links.T @ vector
        )
        return float(((self.products.times(vector)[rows] - exact) ** 2).mean() ** 0.5)

    def true_product(self, matrix: TiledMatrix, vectors: Array) -> Array:
        """`matrix.multiply(vectors)`, with the float64 tiles that were kept in this order."""
        if not self.kernel.kept_bytes:
            return matrix.multiply(vectors, loaded=True)
        landmarks, others, backend = self.landmarks, self.others, matrix.backend
        head, rest, spans = vectors[landmarks], vectors[others], self.kernel.spans
        product, shares = map(backend.xp.empty, (vectors.shape, (len(spans), *head.shape)))
        below = self.kernel.multiply(rest, loaded=True)

        def add(i: int) -> None:
            block = matrix.entries(others[spans[i]], landmarks)
            below[spans[i]] += block @ head
            shares[i] = block.T @ rest[spans[i]]

        backend.each(add, range(len(spans)))
        product[landmarks] = matrix.entries(landmarks, landmarks) @ head + shares.sum(axis=0)
        product[others] = below
        return product


def sparse_inverse(
    matrix: TiledMatrix,
    diagonal: Array,
    ridge_diagonal: Array,
    store: LocalStore,
    tile: int,
    neighbours: int,
    kept_bytes: int = 0,
    kind: "Callable[..., Builder] | None" = None,
    most_blur: float = np.inf,
) -> SparseInverse | None:
    """That of the matrix, whose own is `diagonal`, with the ridge; None if it breaks down."""
    try:
        builder = (kind or Builder)(matrix, diagonal, ridge_diagonal, tile, neighbours, kept_bytes)
        if builder.blurred(most_blur):
            raise TooSmoothError
        return builder.build(store)
    except BaseException as error:
        store.close()
        if isinstance(error, _BreakdownError):
            return None
        raise


class Builder:
    _share: Callable[..., Share] = Share
    # While tiles are made: the links along their chief axes, and along the others.
    _head: Array
    _tail: Array

    def __init__(
        self,
        matrix: TiledMatrix,
        diagonal: Array,
        ridge_diagonal: Array,
        tile: int,
        neighbours: int,
        kept_bytes: int,
        groups: list[Indices] | None = None,
    ) -> None:
        """Another builder may have made the `groups` of rows, with the landmarks first."""
        self._matrix, self._ridge_diagonal, self._backend = matrix, ridge_diagonal, matrix.backend
        self._scale, self._neighbours = float((diagonal + ridge_diagonal).max()), neighbours
        xp, random = matrix.backend.xp, np.random.default_rng(0)
        order = np.concatenate(groups) if groups else random.permutation(len(diagonal))
        count = len(groups[0]) if groups else landmarks_for(len(order))
        self.landmarks, self.others = np.split(order, [count])
        self.lower = matrix.entries(self.landmarks, self.landmarks) + xp.diag(
            ridge_diagonal[self.landmarks]
        )
        _factor(self._backend, self.lower)
        self.lower = xp.tril(self.lower)
        self.links = xp.empty((len(self.others), count))
        self._backend.each(self._link, chunks(len(self.others), tile))
        # The largest come last, which keeps the partial sums of a product, and its rounding, small.
        sample = xp.ascontiguousarray(self.links[:: max(len(self.others) // (8 * count), 1)])
        self._axes = xp.linalg.eigh(sample.T @ sample)[1]

        if groups:
            groups = groups[1:]
        else:
            order = np.concatenate(groups := self._groups(tile, random))
            self.others, self.links = self.others[order], self.links[order]
        self._edges = np.array([0, *accumulate(map(len, groups))])
        self.grid, others = _grid_of_groups(self._edges, tile), self.others
        # Entries at indices are a fresh array, unlike those at slices.
        self.kernel = TiledMatrix(
            lambda rows, columns: matrix.entries(others[rows], others[columns]),
            self.grid,
            matrix.backend,
        )
        self.kernel.keep(kept_bytes)
        self._keeping = kept_bytes > 0

        explained = xp.einsum("ij,ij->i", self.links, self.links)
        variances = (diagonal + ridge_diagonal)[self.others] - explained
        if not variances.min() > _FLOOR * self._scale:
            raise _BreakdownError
        self._weights = (variances**-0.5).astype(np.float32)

    def _groups(self, tile: int, random: np.random.Generator) -> list[Indices]:
        """Places among the `others`, in the order in which they are conditioned."""
        group = group_size_for(self._neighbours)
        points = self._along(self._axes[:, -_GROUPING_WIDTH:] / self._scale**0.5, np.float32)
        return nearby_groups(points, min(group, tile), min(2 * group, tile), random)

    def build(self, store: LocalStore) -> SparseInverse:
        products = self.share(store, range(len(self.grid.spans())))
        head = self.landmarks, self.others, self.lower, self.links
        return SparseInverse(*head, products, self.kernel, self._ridge_diagonal[self.others])

    def share(self, store: LocalStore, rows: Sequence[int]) -> Products:
        """Make these rows of tiles, and their groups' columns of W."""
        columns = self._columns(store, self._fill(store, rows))
        self._head = self._tail = None
        return self._share(store, self.grid, rows, columns, self._add_afresh)

    def _add_afresh(self, totals: Blocks, blocks: Blocks, key: Key) -> None:
        """The landmarks' share comes off the product, which is far less work than off the tile."""
        spans, wide = self.kernel.spans, {k: blocks[k].astype(np.float64) for k in key}
        self.kernel.adder(wide[key[0]], loaded=True)(totals, wide, key)
        for i, j in dict.fromkeys([key, key[::-1]]):
            self._backend.gemm(
                totals[i], self.links[spans[i]], self.links[spans[j]].T @ wide[j], -1.0
            )
            if i == j:
                totals[i][...] += self._ridge_diagonal[self.others[spans[i]], None] * wide[i]

    def blurred(self, most: float) -> bool:
        """Whether the blur is more, both halfway through the order and at its end: O(n) work."""
        ends = self._edges[[len(self._edges) // 2, -1]]
        return all(self._blur(end) > most for end in ends)

    def _blur(self, end: int) -> float:
        """By how much float32's rounding of S changes S⁻¹, relatively, at the rows before `end`."""
        xp, start = self._backend.xp, max(end - min(_SAMPLE_ROWS, SMALLEST_GROUP), 0)
        own, scores = np.arange(start, end), xp.empty(start)
        down = self._weights[own, None]

        def score(part: slice) -> None:
            block = self._complement(own, part, self.kernel.entries(own, part), self.links)
            block *= down * self._weights[part]
            block *= block
            scores[part] = (block * block).sum(axis=0)

        self._backend.each(score, chunks(start, 2**16 if on_gpu(scores) else 1024))
        count = min(_SAMPLE_NEIGHBOURS, self._neighbours)
        rows = np.r_[np.sort(np.argsort(-to_host(scores))[:count]), own]
        lower = xp.tril(self._exact_factor(rows))
        entries, columns = lower[-len(own) :] @ lower.T, self._last(lower, len(own)).astype(float)
        # Each entry is rounded at its own scale.
        entries *= down * self._weights[rows]
        columns /= self._weights[rows, None]
        squares = ((columns.T @ columns) ** 2).sum() * (entries**2).sum()
        return float(np.finfo(np.float32).eps * float(squares) ** 0.5 / len(own))

    def _fill(self, store: LocalStore, rows: Sequence[int]) -> dict[int, Indices]:
        """Put the tiles of S that have room in the store, and choose each group's neighbours."""
        spans, xp, neighbours = self.grid.spans(), self._backend.xp, dict[int, Indices]()
        self._head = self._along(self._axes[:, -_HEAD:], np.float64)
        self._tail = self._along(self._axes[:, :-_HEAD], np.float32)
        sizes = tile_bytes(self.grid, rows)
        staying = evenly_spread(sizes, store.room)
        rest = {key: size for key, size in sizes.items() if key not in staying}
        leaving = evenly_spread(rest, store.spill_room)
        edges = [self._edges[(s.start <= self._edges) & (self._edges <= s.stop)] for s in spans]
        scores: dict[int, Array] = {}

        def build(key: Key) -> None:
            (i, j), tile = key, self._tile(*key)
            down, across = self._weights[spans[i]], self._weights[spans[j]]
            # The sum of fourth powers of the correlations favours a close neighbour of any row.
            scores[i][:, spans[j]] = self._scores(tile, down, across, edges[i] - edges[i][0])
            if key in staying or key in leaving:
                store.add(key, tile, stays=key in staying)
            advance(1)

        with track("Building K in float32", len(sizes)) as advance:
            # All cores wait for a band to end, and so do the tiles that are to leave the memory.
            for part in chunks(len(rows), 8 if store.room == np.inf else 1):
                band = rows[part]
                scores = {i: xp.empty((len(edges[i]) - 1, spans[i].stop), np.float32) for i in band}
                keys = list(tile_bytes(self.grid, band))
                self._backend.each(build, keys)
                store.settle(key for key in keys if key in leaving)
                for i in band:
                    best = self._best(scores[i], edges[i][:-1], self._neighbours)
                    neighbours.update(enumerate(best, int(self._edges.searchsorted(edges[i][0]))))
        return neighbours

    def _tile(self, i: int, j: int) -> Array:
        return self._rounded(self.kernel.spans[i], self.kernel.spans[j], self.kernel.tile(i, j))

    def _rounded(self, rows: Array, columns: Array, block: Array) -> Array:
        """A block of S in float32, from that of K."""
        # As in `Elimination`, what the head leaves is small enough for float32.
        xp, block = self._backend.xp, self._complement(rows, columns, block, self._head)
        block = xp.add(block, _FLOOR * self._scale, out=xp.empty(block.shape, np.float32))
        self._backend.gemm(block, self._tail[rows], self._tail[columns].T, -1.0)
        return block

    def _scores(self, tile: Array, down: Array, across: Array, edges: Indices) -> Array:
        from interp.backends.compiled.tiles import add_scores

        scores = np.zeros((len(edges) - 1, len(across)), np.float32)
        add_scores(tile, down, across, np.arange(len(scores)).repeat(np.diff(edges)), scores)
        return scores

    def _best(self, scores: Array, starts: Indices, count: int) -> list[Indices]:
        return [
            np.sort(np.argpartition(score[:start], -count)[-count:])
            if start > count
            else np.arange(start)
            for start, score in zip(starts, scores, strict=True)
        ]

    def _columns(self, store: LocalStore, neighbours: Mapping[int, Indices]) -> Any:
        """A group's columns of W are the last of L⁻ᵀ, for the factor L of its small block of S."""
        found, factor = {}, self._block_factor(store)

        def solve(group: int) -> None:
            rows, size = self._rows_of(group, neighbours), int(np.diff(self._edges)[group])
            found[group] = rows, self._last(factor(rows), size)
            advance(1)

        with track("Conditioning on neighbours", len(neighbours)) as advance:
            self._backend.each(solve, neighbours)
        return [found[group] for group in neighbours]

    def _block_factor(self, store: LocalStore) -> Callable[[Indices], Array]:
        from interp.backends.compiled.tiles import gather_lower

        edges = np.array(self.grid.edges)
        addresses = np.zeros((len(edges), len(edges)), np.int64)
        for key, tile in store.resident.items():
            addresses[key] = tile.ctypes.data
        whole = (addresses > 0).sum(axis=1) > np.arange(len(edges))
        addresses[~whole], absent = 0, ~whole[:-1].repeat(np.diff(edges))

        def factor(rows: Indices) -> Array:
            block: Array = np.empty((len(rows), len(rows)), np.float32)
            gather_lower(addresses, edges, rows, block)
            self._afresh(rows, np.flatnonzero(absent[rows]), self._rounded, block)
            return block if self._backend.potrf(block) else self._exact_factor(rows)

        return factor

    def _rows_of(self, group: int, neighbours: Mapping[int, Indices]) -> Indices:
        return np.concatenate([neighbours[group], np.arange(*self._edges[group : group + 2])])

    def _afresh(
        self, rows: Indices, lines: Indices, reduce: Callable[..., Array], block: Array
    ) -> None:
        """Fill some `lines` of a block of S up to the diagonal. `reduce` makes that from K's."""
        for part in chunks(len(lines), SMALLEST_GROUP):
            down, across = rows[lines[part]], rows[: lines[part][-1] + 1]
            block[lines[part], : len(across)] = reduce(
                down, across, self.kernel.entries(down, across)
            )

    def _exact_factor(self, rows: Indices) -> Array:
        block = self._backend.xp.zeros((len(rows), len(rows)))
        self._afresh(rows, np.arange(len(rows)), partial(self._complement, links=self.links), block)
        block += _FLOOR * self._scale
        _factor(self._backend, block)
        return block

    def _last(self, lower: Array, count: int) -> Array:
        columns = self._backend.xp.eye(len(lower), count, count - len(lower), lower.dtype)
        self._backend.trsm_left(lower, columns, transpose=True)
        columns += _FLOOR / self._scale**0.5
        return columns.astype(np.float32)

    def _link(self, part: slice) -> None:
        self.links[part] = self._matrix.entries(self.others[part], self.landmarks)
        self._backend.trsm_right(self.links[part], self.lower)

    def _along(self, axes: Array, dtype: type) -> Array:
        coordinates = self._backend.xp.empty((len(self.links), axes.shape[1]), dtype)

        def project(part: slice) -> None:
            coordinates[part] = self.links[part] @ axes

        self._backend.each(project, chunks(len(self.links), 2**16 if on_gpu(axes) else 1024))
        return coordinates

    def _complement(self, rows: Array, columns: Array, block: Array, links: Array) -> Array:
        """A block of K at rising rows and columns, less the landmarks' share, or some of it."""
        block = block.copy() if self._keeping else self._backend.xp.ascontiguousarray(block)
        down, across = np.r_[rows], np.r_[columns]
        if down[0] <= across[-1]:
            same, i, j = np.intersect1d(down, across, assume_unique=True, return_indices=True)
            block[i, j] += self._ridge_diagonal[self.others[same]]
        self._backend.gemm(block, links[rows], links[columns].T, -1.0)
        return block


def _factor(backend: Backend, block: Array) -> None:
    if not backend.potrf(block):
        raise SingularBlockError


def _grid_of_groups(group_edges: Indices, tile: int) -> Grid:
    """Tiles of whole groups."""
    edges = [0]
    while edges[-1] < group_edges[-1]:
        edges.append(int(group_edges[group_edges <= edges[-1] + tile][-1]))
    return Grid(tuple(edges))
