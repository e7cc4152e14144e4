"""The sparse inverse for points in few dimensions, in O(n log n) work.

The points go from coarse to fine, so that the nearest earlier ones surround each and screen it from
all the others. Few neighbours are then enough at any n, and a tree finds them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from interp.backends.arrays import Array
from interp.tiles.grouping import Indices, halved
from interp.tiles.sparse_inverse import Builder
from interp.tiles.store import LocalStore

# The points in a group, and how many near ones each of them proposes as the group's neighbours.
GROUP, NEAREST = 96, 120


def max_min_levels(points: Array, first: Array) -> list[Indices]:
    """The points in levels of falling distance from the `first` and from earlier levels.

    A max-min order takes one farthest point at a time. A level takes that of each Voronoi cell.
    """
    # Points at one place share a cell for ever, so all but one of them get a last level.
    places = np.unique(points, axis=0, return_index=True)[1]
    left, taken, levels = np.sort(places), first, []
    while len(left) > len(taken):
        gaps, cells = KDTree(taken).query(points[left])
        order = np.argsort(-gaps)
        farthest = order[np.unique(cells[order], return_index=True)[1]]
        levels.append(left[farthest])
        left, taken = np.delete(left, farthest), np.concatenate([taken, points[levels[-1]]])
    copies = np.setdiff1d(np.arange(len(points)), places)
    return [level for level in (*levels, left, copies) if len(level)]


class SpatialBuilder(Builder):
    """It makes no tile, and factors its small blocks in float64."""

    def __init__(self, points: Array, *arguments: Any) -> None:
        self._points = points
        super().__init__(*arguments)

    def _groups(self, tile: int, random: np.random.Generator) -> list[Indices]:
        points, size = self._points[self.others], min(GROUP, tile)
        levels = max_min_levels(points, self._points[self.landmarks])
        self._levels = np.cumsum([0, *map(len, levels)])
        return [group for level in levels for group in halved(points, level, size, random)]

    def blurred(self, most: float) -> bool:
        return False

    def _fill(self, store: LocalStore, rows: Sequence[int]) -> dict[int, Indices]:
        points, edges, neighbours = self._points[self.others], self._edges, {}
        trees = {end: KDTree(points[:end]) for end in self._levels[1:]}

        def choose(group: int) -> None:
            start, stop = edges[group : group + 2]
            tree = trees[self._levels[self._levels.searchsorted(stop)]]
            found = tree.query(points[start:stop], min(NEAREST, tree.n))[1].T.ravel()
            found = found[found < start]
            nearest_first = np.sort(np.unique(found, return_index=True)[1])
            neighbours[group] = np.sort(found[nearest_first[: self._neighbours]])

        # The finest come first: if the kernel is too smooth, theirs are the blocks that show it.
        groups = range(len(edges) - 1)[::-1]
        self._backend.each(choose, groups)
        return {group: neighbours[group] for group in groups}

    def _block_factor(self, store: LocalStore) -> Callable[[Indices], Array]:
        return self._exact_factor
