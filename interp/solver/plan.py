"""Rank the methods, or refuse the job, before anything large is allocated."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from interp.arguments import check_number
from interp.backends.memory import format_bytes
from interp.errors import InputError, NotEnoughDiskError, NotEnoughMemoryError
from interp.jobs.survey import WORKER_SHARE
from interp.solver.failure import Failure
from interp.solver.layout import Layout, Workspace
from interp.solver.method import Estimate, Method
from interp.solver.methods import METHODS
from interp.solver.places import CLUSTER, DISK, MEMORY

_LEAST_PATIENCE, _MOST_PATIENCE = 12, 500


@dataclass(frozen=True)
class Plan:
    """What a fit will try first, and what that takes.

    Attributes:
        bytes: The expected peak on the device.
        minimum_bytes: The least that would do with this `store`.
        budget_bytes: What may be used.
        kept_share: The share of K that is kept in float64; the rest is recomputed for a product.
        seconds: A rough guess.
        store: Where the tiles live: "memory", "host" (RAM, behind a GPU), "disk" or "cluster".
        stored_bytes: The most that is put there, or in a checkpoint.
        folder: Where that is, if it is on a disk.
        entry_bytes: What a dear kernel's entries take on the disk, in scratch and in any cache.
    """

    n: int
    method: str
    precision: str
    device: str
    tile: int
    bytes: int
    minimum_bytes: int
    budget_bytes: int
    kept_share: float
    seconds: float
    store: str = MEMORY
    stored_bytes: int = 0
    folder: str | None = None
    entry_bytes: int = 0


def next_method(ranked: Iterable[Method], failed: Method, failure: Failure) -> Method | None:
    """The first that reaches further than the one that failed, and mends that failure."""
    return next((m for m in ranked if m.reach > failed.reach and failure in m.mends), None)


@dataclass(frozen=True)
class Planner:
    """With `methods`, those are taken in their order. Otherwise ours are ranked by their cost."""

    space: Workspace
    methods: Sequence[Method] | None = None

    def resized(self, **changes: Any) -> Self:
        """The planner with some fields of the problem's size changed."""
        return replace(self, space=replace(self.space, size=replace(self.space.size, **changes)))

    @cached_property
    def estimates(self) -> dict[Method, Estimate]:
        """Of the methods that apply, the best first."""
        check_number("ridge", self.space.size.ridge, least=0)
        found = [(m, e) for m in self.methods or METHODS.values() if (e := m.estimate(self.space))]
        if self.methods is None:
            # What every method pays first is not lost when one fails.
            setup = self.space.size.setup_cost
            found.sort(key=lambda item: (item[1].cost - setup) * item[1].risk)
        return dict(found)

    def fits(self, method: Method) -> bool:
        if (estimate := self.estimates.get(method)) is None:
            return False
        layout = estimate.layout
        return layout.least <= self.space.resources.budget and self._has_place(layout)

    def first(self) -> Method:
        """The method to start with, or a refusal that says how much room is needed."""
        size = self.space.size
        openers = [m for m, estimate in self.estimates.items() if estimate.opens or self.methods]
        if not openers:
            raise InputError("none of the given methods applies to this problem")
        if method := next(filter(self.fits, openers), None):
            return method
        raise self.refusal(
            openers, "a float64 factor" if size.exact else f"a fit of {size.n:,} rows"
        )

    def after(self, failed: Method, failure: Failure) -> Method | None:
        return next_method(filter(self.fits, self.estimates), failed, failure)

    def surely_after(self, failed: Method) -> Method | None:
        """What a slow method is given up for: one that is not a gamble itself, if there is one."""
        sure = (m for m, estimate in self.estimates.items() if estimate.risk <= 1 and self.fits(m))
        return next_method(sure, failed, Failure.TOO_SLOW)

    def patience(self, method: Method, instead: Method | None) -> int:
        """How many iterations with the method's factor cost as much as changing to another."""
        estimates = self.estimates
        if instead is None or method not in estimates:
            return _MOST_PATIENCE
        iterations = estimates[instead].cost / estimates[method].iteration_cost
        return int(min(max(iterations, _LEAST_PATIENCE), _MOST_PATIENCE))

    def plan(self) -> Plan:
        method, resources = self.first(), self.space.resources
        estimate = self.estimates[method]
        layout, rate = (
            estimate.layout,
            resources.rate * resources.threads / resources.backend.workers,
        )
        return Plan(
            n=self.space.size.n,
            method=method.name,
            precision=method.precision,
            device="cuda" if layout.cards else resources.backend.name,
            tile=layout.tile,
            bytes=layout.least + estimate.kept_bytes
            if layout.room in (0, math.inf)
            else resources.budget,
            minimum_bytes=layout.least,
            budget_bytes=resources.budget,
            kept_share=self.space.kept_share(estimate.kept_bytes),
            seconds=estimate.cost / rate,
            store=layout.store,
            stored_bytes=layout.stored,
            folder=str(resources.places.folder) if _writes(layout) else None,
        )

    def refusal(self, methods: Sequence[Method], what: str) -> NotEnoughMemoryError:
        """For methods that have no room: the least that would do for one of them."""
        layouts = {method: self.estimates[method].layout for method in methods}
        elsewhere = [layout for layout in layouts.values() if not self._has_place(layout)]
        needs = [self._least_budget(m) for m, layout in layouts.items() if self._has_place(layout)]
        lacking = min(elsewhere, key=lambda layout: layout.stored, default=None)
        if lacking and all(lacking.stored < need for need in needs):
            return self._no_place(lacking, f"{what} needs {_exactly(lacking.stored)} for its tiles")
        return self.no_memory(min(needs), what)

    def no_memory(self, needed: int, what: str) -> NotEnoughMemoryError:
        resources = self.space.resources
        other = ", or use device='cpu'" if resources.backend.name == "cuda" else ""
        return NotEnoughMemoryError(
            f"{what} needs {_exactly(needed)} of {resources.backend.name} "
            f"memory, but may use only {format_bytes(resources.budget)}: "
            f"raise `memory` if more is free, or use fewer rows{other}"
        )

    def _least_budget(self, method: Method) -> int:
        # A small budget forces small tiles, whose overhead would overstate the need.
        resources = copy.copy(self.space.resources)
        while (estimate := method.estimate(replace(self.space, resources=resources))) and (
            estimate.layout.least > resources.budget
        ):
            resources.budget = int(1.02 * resources.budget) + 1
        return resources.budget

    def _has_place(self, layout: Layout) -> bool:
        if layout.store == CLUSTER:
            return layout.stored <= self.space.cluster_bytes(layout.cards)
        return not _writes(layout) or layout.stored <= self.space.resources.free_disk

    def _no_place(self, layout: Layout, needs: str) -> NotEnoughMemoryError:
        resources, places = self.space.resources, self.space.resources.places
        if layout.store == CLUSTER:
            room = format_bytes(self.space.cluster_bytes(layout.cards))
            what = (
                "what is free on their GPUs"
                if layout.cards
                else f"{WORKER_SHARE:.0%} of their memory"
            )
            return NotEnoughMemoryError(
                f"{needs}, but the Dask workers can hold {room}, which is {what} less the data: "
                "add workers, or use fewer rows"
            )
        if not places.checkpoint:
            needs += f" beyond {format_bytes(resources.budget)} of memory"
        return NotEnoughDiskError(
            f"{needs}, but only {format_bytes(resources.free_disk)} can be written in "
            f"{places.folder}: put `{'checkpoint' if places.checkpoint else 'scratch'}` "
            "on a larger disk, or use fewer rows"
        )


def _writes(layout: Layout) -> bool:
    return layout.store in (MEMORY, DISK) and layout.stored > 0


def _exactly(amount: int) -> str:
    return f"{format_bytes(amount)} ({amount:,} bytes)"
