"""The method protocol: all that the planner and the driver know of a method and its factor."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from interp.backends.arrays import Array, chunks
from interp.progress import track
from interp.solver.cg import norms
from interp.solver.checkpoint import Checkpoint
from interp.solver.failure import Failure
from interp.solver.intercept import Intercept
from interp.solver.layout import Layout, Workspace
from interp.solver.places import HOST, MEMORY
from interp.solver.system import Answer, System
from interp.tiles.factor import WIDE_BLOCK
from interp.tiles.matrix import Entries
from interp.tiles.spill import HostSpill, SpillStore, scratch_spill
from interp.tiles.store import LocalStore


@dataclass(frozen=True)
class Estimate:
    """Costs are in float64 operations of a large matrix product."""

    layout: Layout
    cost: float
    iteration_cost: float = math.inf
    # The room for float64 tiles of K.
    kept_bytes: int = 0
    # The cost counts this many times in the ranking, for a method that may have to be given up.
    risk: float = 1.0
    # Whether it is worth trying before another method has failed.
    opens: bool = True
    # Whether its factor is of use for the leading rows.
    nested: bool = True


@dataclass(frozen=True)
class Site:
    """Where a factor is to be made."""

    space: Workspace
    estimate: Estimate
    # To be told of a factor's bytes before their use, if the estimate could not know them.
    reserve: Callable[[int], None]
    checkpoint: Checkpoint | None = None
    # Whether no method could follow if this one were too slow.
    last: bool = False

    @property
    def layout(self) -> Layout:
        return self.estimate.layout

    def store(self, spill: SpillStore | None = None) -> LocalStore:
        """An empty store for the layout's tiles."""
        layout, resources = self.layout, self.space.resources
        if spill is None and layout.spills:
            folder, cached = resources.places.folder, self.space.cached(layout)
            spill = HostSpill() if layout.store == HOST else scratch_spill(folder, cached)
        return LocalStore(resources.backend, spill, layout.room, layout.window, layout.stored)


class Method(Protocol):
    """A way to solve the system."""

    @property
    def name(self) -> str: ...

    @property
    def precision(self) -> str:
        """Of the factor."""

    @property
    def reach(self) -> float:
        """Methods of greater reach solve harder systems. None is followed by one of no more."""

    @property
    def mends(self) -> frozenset[Failure]:
        """The failures of other methods after which it is worth trying."""

    def estimate(self, space: Workspace) -> Estimate | None:
        """None if it does not apply. It reads no data."""

    def factor(self, system: System, site: Site) -> "Factor":
        """The factor, or a `FailedError`."""


class Factor(ABC):
    """What a method makes of the `system`, and can use again."""

    # The ridges that will follow the present one with the same targets, as the driver knows them.
    coming: Sequence[float] = ()
    # Whether a cluster's GPUs do its work.
    on_cards = False

    def __init__(self, method: Method, system: System, store: str = MEMORY) -> None:
        self.method, self.store = method, store
        self.size, self.ridge_diagonal = system.size, system.ridge_diagonal

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """That it holds on this process's device."""

    @abstractmethod
    def solve(self, system: System, targets: Array, goals: Array, patience: int) -> Answer:
        """Bring each column's residual to its goal, or as near as float64 allows.

        It raises a `FailedError` rather than take far more than `patience` iterations.
        """

    def made_for(self, system: System) -> bool:
        same_size = system.size == self.size
        return same_size and bool((self.ridge_diagonal == system.ridge_diagonal).all())

    def serves(self, system: System, patience: int) -> bool:
        """Whether it is worth using on this system, which has another ridge or fewer rows."""
        return self.made_for(system)

    def exact(self, system: System) -> "ExactFactor | None":
        """The system's inverse to float64, if this factor holds that."""
        return None

    def cut_by_rounding(self, system: System) -> bool:
        """Whether it shows already that the system is singular, with no clear rank."""
        return False

    def grown(self, system: System, site: Site) -> "Factor | None":
        """The factor of a system with more rows, if this one can be extended."""
        return None

    def leave_checkpoint(self) -> bool:
        """Close the checkpoint's file if it can do without, and say whether it can."""
        return True

    def close(self) -> None:  # noqa: B027
        """Give up tiles that are held elsewhere, whoever still refers to the factor."""


class Posterior(NamedTuple):
    """For each new row: the variance under a Gaussian process with the kernel, and the leverage.

    That is the variance which noise of variance 1 in the targets would give the prediction.
    """

    variance: Array
    leverage: Array


class ExactFactor(ABC):
    """The (pseudo-)inverse of A = K + ridge diagonal, for what refinement cannot correct."""

    # Whether A is regular, or so clearly singular that a refit would cut it alike.
    rank_is_clear: bool

    @abstractmethod
    def apply(self, vectors: Array) -> Array:
        """A⁺ vectors."""

    @abstractmethod
    def diagonals(self) -> tuple[Array, Array]:
        """The diagonal of A⁺, and that of the projection on what no coefficients can fit."""

    @abstractmethod
    def log_determinant(self) -> float:
        """That of A, which must be regular."""

    @abstractmethod
    def whiten(self, columns: Array) -> Array:
        """Vectors v with vᵀv = kᵀA⁺k, for columns k of kernel values, which it may overwrite."""

    def posterior(
        self, system: System, new: Array, tile: int, intercept: Intercept | None, leverage: bool
    ) -> Posterior:
        """The leverage is left at zero unless it is asked for."""
        backend, xp, first = system.backend, system.backend.xp, system.repeats.first
        variances, leverages = system.gram.self_values(new, backend).copy(), xp.zeros(new.shape[0])
        ones = self.whiten(xp.ones((system.size, 1)))[:, 0] if intercept else None

        def fill(block: Entries, columns: Array, rows: slice, part: slice) -> None:
            columns[part] = block(rows, first[part]).T

        with track("Standard deviation", new.shape[0]) as advance:
            for batch, block in system.gram.against(new, backend):
                for rows in chunks(batch.stop - batch.start, min(WIDE_BLOCK, tile)):
                    columns = xp.empty((system.size, rows.stop - rows.start))
                    backend.each(partial(fill, block, columns, rows), chunks(system.size, tile))
                    if leverage:
                        smoother = self.apply(columns)
                        if intercept:
                            smoother += intercept.weights * (1 - smoother.sum(axis=0))
                        leverages[batch][rows] = norms(smoother / system.roots) ** 2
                    columns = self.whiten(columns)
                    if intercept:
                        variances[batch][rows] += (1 - ones @ columns) ** 2 / intercept.precision
                    variances[batch][rows] -= norms(columns) ** 2
                    advance(rows.stop - rows.start)
        return Posterior(xp.maximum(variances, 0.0), leverages)
