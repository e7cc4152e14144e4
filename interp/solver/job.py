"""The size of a problem, and the work that each method would do on it."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from interp.kernels import NNGP, Kernel, Laplacian
from interp.solver.methods import FLOAT32, FLOAT64, SHIFTED, SPARSE
from interp.tiles.sparse_inverse import GROUP_SIZE, LANDMARKS

# The sparse method takes 30 to 110 on images, by kernel and features.
_USUAL_ITERATIONS = {FLOAT32: 5, SHIFTED: 5, SPARSE: 55}
# Of fetching an entry from a random place in a stored K.
_GATHER_COST = 1500


class Conditions(NamedTuple):
    """What the device and the memory make of a method."""

    # How many times as fast float32 is as float64.
    speedup: float
    # The share of K that is not kept, and the cost of reading once the tiles that are not.
    recomputed: float
    transfer: float
    neighbours: int


@dataclass(frozen=True)
class Job:
    """The size of a problem. Costs are in float64 operations of a large matrix product."""

    n: int
    features: int | None
    entry_cost: float
    # Copies of the data, and whatever else is held throughout.
    fixed_bytes: int = 0
    # Whether K's entries are in the device's memory already, so that no tile need be kept.
    stored: bool = False
    rank_bound: float = math.inf
    # How many tile-sized arrays a core holds at once.
    scratch_tiles: int = 4
    setup_cost: float = 0.0
    targets: int = 1
    # A wide block of columns, for leave-one-out and the standard deviation.
    block_bytes: int = 0

    @classmethod
    def of_kernel(
        cls, n: int, d: int, kernel: Kernel, itemsize: int = 8, coded: bool = False
    ) -> Self:
        """`coded` rows are 8-bit data, which is smaller and faster."""
        layers = int(kernel.depth) if isinstance(kernel, NNGP) else 0
        cost = (
            (20 if isinstance(kernel, Laplacian) else 1 if coded else 2) * d + 300 + 2000 * layers
        )
        return cls(
            *(n, d, cost, n * d * (itemsize + (2 if coded else 8))),
            rank_bound=kernel.rank_bound(d),
            scratch_tiles=12 if layers else 5,
        )

    @classmethod
    def of_function(cls, n: int, d: int) -> Self:
        """A user's function is taken to cost what the RBF kernel does."""
        return cls(n, d, 2 * d + 300, 8 * n * d, scratch_tiles=8)

    @property
    def low_rank(self) -> bool:
        return self.rank_bound <= self.n / 4

    @property
    def through_features(self) -> bool:
        """Whether products go through X, as for a tall linear problem, and need no tiles."""
        return self.low_rank and self.rank_bound == self.features

    def iteration_cost(self, method: str, given: Conditions) -> float:
        if method == SPARSE:
            entries = self.n**2 + self.n * (given.neighbours + GROUP_SIZE)
            return max(0.45 * entries * self._thin_cost, given.transfer)
        product = 1.5 * self.n**2 * self._thin_cost + given.recomputed * self._build_cost
        return product + 2 * given.transfer

    def cost(self, method: str, given: Conditions) -> float:
        """Of a whole solve."""
        n, first = self.n, self.setup_cost + self._build_cost
        step, one_pass = self.iteration_cost(method, given), n**2 * self._thin_cost
        if method == SPARSE:
            width, gather = given.neighbours + GROUP_SIZE, _GATHER_COST * self.stored
            per_entry = 0.6 * (self.entry_cost + gather) + LANDMARKS + width / 2
            factor = n**2 * (LANDMARKS + 100 + gather / 2) + n / GROUP_SIZE * width**2 * per_entry
            checks = 2 * (self._build_cost + one_pass)
            return first + factor + _USUAL_ITERATIONS[method] * step + checks
        if method in (FLOAT32, SHIFTED):
            return first + n**3 / 3 / given.speedup + _USUAL_ITERATIONS[method] * step
        if method != FLOAT64 and self.low_rank:
            factor = n * self.rank_bound * (12 * self.rank_bound + self.entry_cost)
            return factor + (0 if self.through_features else first)
        return first + n**3 / 3 + step + 2 * one_pass

    @property
    def _thin_cost(self) -> float:
        """Of each float64 entry in a product with the targets: mostly memory traffic."""
        return 50 + 2.5 * (self.targets + 2)

    @property
    def _build_cost(self) -> float:
        return self.n**2 / 2 * self.entry_cost
