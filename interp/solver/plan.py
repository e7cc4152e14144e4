"""Choose the method, or refuse the job, before anything large is allocated."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property

from interp.arguments import check_number
from interp.backends import Backend
from interp.backends.memory import format_bytes, parse_bytes
from interp.errors import NotEnoughDiskError, NotEnoughMemoryError
from interp.solver.job import Conditions
from interp.solver.layout import SAFE_SHARE, Layout, Layouts
from interp.solver.methods import (
    FLOAT32,
    FLOAT64,
    LOW_RANK,
    PIVOTED,
    SHIFTED,
    SPARSE,
    precision_of,
)
from interp.solver.places import CLUSTER, DISK, HOST, MEMORY
from interp.tiles.factor import WIDE_BLOCK

# Past this share of its limit, a Dask worker starts to move data to its disk.
_WORKER_SHARE = 0.6
# The sparse method may converge too slowly and be given up, so it must promise this much.
_WORTH_THE_RISK = 0.8
# Bytes a second from RAM to all cores, to a GPU, from the system's file cache, and from a disk.
_RAM_SPEED, _HOST_SPEED, _CACHE_SPEED, _DISK_SPEED = 3e10, 1e10, 3e9, 1.2e9


@dataclass(frozen=True)
class Plan:
    """What a fit will try first, and what that takes."""

    n: int
    method: str
    precision: str
    device: str
    tile: int
    # On the device: the expected peak, the least with this `store`, and what may be used.
    bytes: int
    minimum_bytes: int
    budget_bytes: int
    # The share of K that is kept in float64; the rest is recomputed for every product.
    kept_share: float
    seconds: float
    # Where the tiles live: "memory", "host" (RAM, behind a GPU), "disk" or "cluster".
    store: str = MEMORY
    # The most that is put there, or in a checkpoint, and the folder if that is on a disk.
    stored_bytes: int = 0
    folder: str | None = None


def budget_for(backend: Backend, memory: int | str | None, held: int = 0) -> int:
    """The bytes that a job may use, of which it has `held` already."""
    available = backend.available_bytes() + held
    return int(SAFE_SHARE * available) if memory is None else min(parse_bytes(memory), available)


class Planner(Layouts):
    """Chooses among the layouts by their cost, and refuses those that have no room."""

    def methods(self, ridge: float) -> list[str]:
        """The methods to try, in order: each is slower and surer than the one before."""
        if self.job.low_rank:
            return [LOW_RANK, FLOAT64, PIVOTED] if ridge else [PIVOTED]
        methods = [FLOAT32, SHIFTED, FLOAT64, PIVOTED]
        if self._beats(FLOAT64, FLOAT32, 1.0):
            methods = [FLOAT64, PIVOTED]
        # It leaves no factor to use again, to resume or to spread over workers.
        alone = not (self.reuse or self.places.checkpoint or self.places.client)
        if (
            alone
            and self.backend.name == "cpu"
            and self._beats(SPARSE, methods[0], _WORTH_THE_RISK)
        ):
            return [SPARSE, *methods]
        return methods

    def exact_methods(self, ridge: float) -> list[str]:
        """The methods that leave-one-out and the deviation can use, or a refusal.

        They hold a wide block of columns, which the tiles must leave room for from now on.
        """
        self.job = replace(self.job, block_bytes=16 * self.job.n * min(WIDE_BLOCK, self.tile))
        if self.methods(ridge) == [PIVOTED]:
            return [PIVOTED]
        self.require_room(FLOAT64, "a float64 factor")
        return [FLOAT64, PIVOTED]

    def plan(self, ridge: float) -> Plan:
        """The plan for the first method, or a refusal that says how much room it needs."""
        check_number("ridge", ridge, least=0)
        method = self.methods(ridge)[0]
        self.require_room(method, f"a fit of {self.job.n:,} rows")
        layout = self.layout(method)
        streams = layout.store in (HOST, DISK)
        rate = self._rate * (self._threads / self.backend.workers if self.places.client else 1)
        return Plan(
            n=self.job.n,
            method=method,
            precision=precision_of(method),
            device=self.backend.name,
            tile=layout.tile,
            bytes=self.budget if streams else layout.least + self.kept_bytes(method),
            minimum_bytes=layout.least,
            budget_bytes=self.budget,
            kept_share=1 - self._recomputed_share(method),
            seconds=self._cost(method) / rate,
            store=layout.store,
            stored_bytes=layout.stored,
            folder=str(self.places.folder) if self._writes(layout) else None,
        )

    def require(self, needed: int, what: str) -> None:
        if needed > self.budget:
            other = ", or use device='cpu'" if self.backend.name == "cuda" else ""
            raise NotEnoughMemoryError(
                f"{what} needs {_exactly(needed)} of {self.backend.name} "
                f"memory, but may use only {format_bytes(self.budget)}: "
                f"raise `memory` if more is free, or use fewer rows{other}"
            )

    def require_room(self, method: str, what: str) -> None:
        layout = self.layout(method)
        if not self._has_place(layout):
            raise self._no_place(layout, f"{what} needs {_exactly(layout.stored)} for its tiles")
        if layout.least > self.budget:
            # A small budget forces small tiles, whose overhead would overstate the need.
            trial = copy.copy(self)
            while (least := trial.layout(method).least) > trial.budget:
                trial.budget = int(1.02 * trial.budget) + 1
                trial.__post_init__()
            self.require(max(least, trial.budget), what)

    def fits(self, method: str) -> bool:
        layout = self.layout(method)
        return layout.least <= self.budget and self._has_place(layout)

    def iteration_limit(self, method: str, instead: str) -> int:
        """How many iterations with the present factor cost as much as changing method."""
        if not self.fits(instead):
            return 500
        each = self.job.iteration_cost(method, self._conditions(method))
        return int(min(max(self._cost(instead) / each, 12), 500))

    def _beats(self, method: str, other: str, margin: float) -> bool:
        # A small gain in arithmetic is not worth a visit to the disk.
        leaves = self.layout(method).store != MEMORY and self.layout(other).store == MEMORY
        if leaves and method != SPARSE:
            return False
        return self._cost(method) <= margin * self._cost(other) and self.fits(method)

    def _has_place(self, layout: Layout) -> bool:
        if layout.store == CLUSTER:
            return layout.stored <= self._cluster_bytes
        return not self._writes(layout) or layout.stored <= self._free_disk

    def _no_place(self, layout: Layout, needs: str) -> NotEnoughMemoryError:
        if layout.store == CLUSTER:
            return NotEnoughMemoryError(
                f"{needs}, but the Dask workers can hold {format_bytes(self._cluster_bytes)}, "
                f"which is {_WORKER_SHARE:.0%} of their memory less the data: "
                "add workers, or use fewer rows"
            )
        if not self.places.checkpoint:
            needs += f" beyond {format_bytes(self.budget)} of memory"
        return NotEnoughDiskError(
            f"{needs}, but only {format_bytes(self._free_disk)} can be written in "
            f"{self.places.folder}: put `{'checkpoint' if self.places.checkpoint else 'scratch'}` "
            "on a larger disk, or use fewer rows"
        )

    def _writes(self, layout: Layout) -> bool:
        return layout.store in (MEMORY, DISK) and layout.stored > 0

    # It is read once, so that the answer does not change as the fit's own tiles take the room.
    @cached_property
    def _free_disk(self) -> int:
        return self.places.free_disk(self.budget if self.backend.name == "cpu" else 0)

    @cached_property
    def _rate(self) -> float:
        return self.backend.float64_rate()

    @property
    def _cluster_bytes(self) -> float:
        return sum(
            max(_WORKER_SHARE * limit - self.job.fixed_bytes, 0) for _, limit in self._workers
        )

    def _recomputed_share(self, method: str) -> float:
        if self.job.stored:
            return 0.0
        return 1 - self.kept_bytes(method) / self._triangle_bytes(self.tile)

    def _conditions(self, method: str) -> Conditions:
        layout = self.layout(method)
        # Many cores speed a whole factor up, but not the sparse method's many passes.
        transfer = 2 * self.job.n**2 * self._rate / _RAM_SPEED if method == SPARSE else 0.0
        if layout.store in (HOST, DISK):
            speed = _CACHE_SPEED if self.budget + layout.stored <= self._free_ram else _DISK_SPEED
            transfer = layout.stored * self._rate / (_HOST_SPEED if layout.store == HOST else speed)
        recomputed = self._recomputed_share(method)
        return Conditions(self.backend.float32_speedup, recomputed, transfer, self.neighbours)

    def _cost(self, method: str) -> float:
        return self.job.cost(method, self._conditions(method))


def _exactly(amount: int) -> str:
    return f"{format_bytes(amount)} ({amount:,} bytes)"
