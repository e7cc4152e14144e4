"""The driver: it takes the planner's methods in turn until one answers, and keeps the factor."""

import copy
import math
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from interp.arguments import check_number
from interp.backends import Backend
from interp.backends.arrays import Array
from interp.backends.checks import target_columns
from interp.errors import InputError, NoMethodError, NotEnoughMemoryError
from interp.solver.checkpoint import Checkpoint, checkpoint_in
from interp.solver.failure import FailedError, Failure
from interp.solver.gram import KernelGram
from interp.solver.layout import Resources, Workspace, budget_for
from interp.solver.method import ExactFactor, Factor, Method, Site
from interp.solver.places import DISK, HOST, MEMORY, Places
from interp.solver.plan import Planner
from interp.solver.report import TOLERANCE
from interp.solver.size import ProblemSize
from interp.solver.solution import Solution, solution_of
from interp.solver.system import EPS, Answer, Equations, System
from interp.tiles.grid import Grid


@dataclass(frozen=True)
class Options:
    """Where a system is solved, and by which methods."""

    backend: Backend
    memory: int | str | None = None
    places: Places = field(default_factory=Places)
    methods: Sequence[Method] | None = None

    def budget(self, held: int = 0) -> int:
        """`held` is the part of the problem's memory that is taken already."""
        return budget_for(self.backend, self.memory, held)

    def planner(self, size: ProblemSize, held: int = 0) -> Planner:
        resources = Resources(self.backend, self.budget(held), self.places)
        return Planner(Workspace(size, resources), self.methods)


class Factorization:
    """A system with its factor and K's kept tiles. The factor is made when it is first needed.

    `demands` are fields of `ProblemSize`, such as `targets` and `reuse`.
    """

    system: System
    planner: Planner

    def __init__(self, equations: Equations, options: Options, **demands: Any) -> None:
        self.options, self._process = options, os.getpid()
        self._factor: Factor | None = None
        self._coming: Sequence[float] = ()
        # What the present factor last solved exactly: the system, the targets and the solution.
        self._settled: tuple[System, Array, Solution] | None = None
        self._set_up(equations, demands, None)

    @property
    def nbytes(self) -> int:
        """The memory that the factor and the kept tiles hold."""
        return self.system.matrix.kept_bytes + (self._factor.nbytes if self._factor else 0)

    def usable_with(self, options: Options) -> bool:
        # The threads that reach tiles elsewhere do not survive a fork.
        local = self._factor is None or self._factor.store == MEMORY
        own, reachable = self.options, local or self._process == os.getpid()
        homes = [(o.backend.name, o.places.client, o.places.device) for o in (own, options)]
        return reachable and homes[0] == homes[1] and own.methods == options.methods

    @contextmanager
    def working(self) -> Iterator[None]:
        """The context for work with the factor, which is given up if that work fails."""
        try:
            with self.options.backend.working():
                yield
        except BaseException:
            # A traceback would keep the scratch file, or the workers' tiles.
            self._discard()
            raise

    def solve(self, y: Any, *, exact: bool = False, weights: Array = None) -> Solution:
        """Solve for targets `y`, with no new factorisation if the present one will do.

        With fewer targets than rows, it solves on the leading rows, with these `weights`. With
        `exact`, it leaves an `exact_factor`, and room for a wide block of columns from now on.
        """
        started, system = time.perf_counter(), self.system
        if len(y) < len(system.repeats.group):
            system = system.leading(len(y), weights)
        targets = system.backend.asarray(target_columns(y, len(system.repeats.group)))
        if exact and not (self._factor and self._factor.exact(system)):
            self.demand(wide=True)
            self.planner.resized(exact=True).first()  # A refusal leaves the present factor.
            self._discard()
        with self._checkpointed() as checkpoint, self.working():
            solution = solution_of(
                system, targets, partial(self._answer, system, exact, checkpoint)
            )
        return solution.shaped_like(y, time.perf_counter() - started)

    def settled(self, targets: Array) -> tuple[Solution, ExactFactor]:
        """An `exact` solve, for reading only. A series of queries pays for it once."""
        if self._settled:
            system, known, solution = self._settled
            if system is self.system and known.shape == targets.shape and (known == targets).all():
                return solution, self.exact_factor()
        solution = self.solve(targets, exact=True)
        self._settled = self.system, targets.copy(), solution
        return solution, self.exact_factor()

    def exact_factor(self) -> ExactFactor:
        """That of the last solve, which must have been `exact`."""
        exact = self._factor and self._factor.exact(self.system)
        assert exact
        return exact

    def cut_by_rounding(self) -> bool:
        """Whether the present factor shows that the system is singular, with no clear rank."""
        return bool(self._factor and self._factor.cut_by_rounding(self.system))

    def demand(self, **changes: Any) -> None:
        """Change fields of `ProblemSize` for the factors that are made from now on."""
        self.planner = self.planner.resized(**changes)

    def require(self, more: int, what: str) -> None:
        """Refuse work that has no room for `more` bytes, and drop K's tiles to make that room."""
        space, matrix = self.planner.space, self.system.matrix
        held = space.base_bytes + space.overhead_bytes(space.tile)
        needed = held + (self._factor.nbytes if self._factor else 0) + more
        if (room := space.resources.budget - needed) < 0:
            raise self.planner.no_memory(needed, what)
        if matrix.kept_bytes > room:
            matrix.keep(room)

    def set_ridge(self, ridge: float) -> None:
        """K's tiles stay, and the factor does while it is worth using."""
        check_number("ridge", ridge, least=0)
        if ridge != self.system.equations.ridge:
            self.system = self.system.with_ridge(ridge)
            self.demand(ridge=self.system.penalty)
            if self._factor and not self._serves(self._factor, self.system, self.planner):
                self._discard()

    def path(self, ridges: Collection[float]) -> Iterator[float]:
        """Take each ridge in turn. The first factor is planned for all of them.

        They fall, so that a factor that serves many is not lost to a singular one on the way.
        """
        falling = sorted(ridges, reverse=True)
        for k, ridge in enumerate(falling):
            self._coming = falling[k + 1 :]
            self.set_ridge(ridge)
            self.demand(ridges=1 if k else len(ridges))
            yield ridge

    def extend(self, equations: Equations) -> None:
        """Move to equations that have these as their leading block, in O(n²m)."""
        if self._factor and self._factor.store in (HOST, DISK):
            self._discard()  # It cannot grow, and the next factor needs its room.
        targets = self.planner.space.size.targets
        self._set_up(equations, {"targets": targets, "reuse": True}, self.system)
        leading, self._factor, self._settled = self._factor, None, None
        if leading and self.planner.fits(leading.method):
            try:
                with self.working():
                    site = self._site(self.planner, leading.method, None)
                    self._factor = leading.grown(self.system, site)
            except FailedError:
                self._factor = None

    def _set_up(
        self, equations: Equations, demands: dict[str, Any], smaller: System | None
    ) -> None:
        """Plan, which may refuse; read the data; then plan again with what that showed."""
        gram, backend, places = equations.gram, self.options.backend, self.options.places
        held = gram.held_bytes(backend) + (self.nbytes if smaller else 0)
        size = replace(gram.size(backend), ridge=equations.ridge, **demands)
        if not isinstance(gram, KernelGram):
            # Only from rows and a kernel can a worker prepare K for its GPU.
            places = replace(places, device="cpu")
        planner = replace(self.options, places=places).planner(size, held)
        planner.first()
        with backend.working():
            self.system = System.of(equations, backend, planner.space.matrix_tile, smaller, places)
        size = replace(gram.size(backend), n=self.system.size, ridge=self.system.penalty, **demands)
        self.planner = replace(planner, space=replace(planner.space, size=size))
        self.planner.first()

    def _answer(
        self,
        system: System,
        exact: bool,
        checkpoint: Checkpoint | None,
        targets: Array,
        goals: Array,
    ) -> tuple[Answer, Factor]:
        planner = self.planner.resized(exact=True) if exact else self.planner
        method = self._factor.method if self._factor else self._opening(planner, checkpoint)
        if system is not self.system and (own := planner.estimates.get(method)) and not own.nested:
            return self._answer_afresh(system, targets, goals)
        while True:
            try:
                if self._factor is None:
                    self._factor = method.factor(
                        self.system, self._site(planner, method, checkpoint)
                    )
                factor = self._factor
                if system is not self.system and not self._serves(factor, system, planner):
                    return self._answer_apart(system, targets, goals)
                patience, factor.coming = self._patience(factor, planner), self._coming
                return factor.solve(system, targets, goals, patience), factor
            except FailedError as error:
                failure = error.failure
            if system is not self.system and self._factor:
                return self._answer_apart(system, targets, goals)
            stale = self._factor and not self._factor.made_for(self.system)
            factor = None  # type: ignore[assignment]
            self._discard()
            if stale and failure is Failure.TOO_SLOW:
                method = planner.first()
            else:
                method = self._successor(planner, method, failure)

    def _answer_afresh(self, system: System, targets: Array, goals: Array) -> tuple[Answer, Factor]:
        """Leading rows are solved as a system of their own, in the room of the present factor."""
        self.release()
        own = copy.copy(self)
        own.demand(n=system.size, reuse=False, ridges=1)
        grid = Grid.of(system.size, own.planner.space.matrix_tile)
        own.system = replace(system, matrix=system.matrix.on_grid(grid))
        try:
            return own._answer(own.system, False, None, targets, goals)
        finally:
            own.release()

    def _answer_apart(self, system: System, targets: Array, goals: Array) -> tuple[Answer, Factor]:
        """Leading rows that the factor cannot serve get a rank-revealing one of their own."""
        planner = self.planner.resized(n=system.size)
        method = next((m for m in planner.estimates if Failure.SINGULAR in m.mends), None)
        if method is None:
            raise NoMethodError(
                f"none of the given methods can solve on the first {system.size} rows"
            )
        factor = method.factor(system, self._site(planner, method, None))
        return factor.solve(system, targets, goals, 0), factor

    def _opening(self, planner: Planner, checkpoint: Checkpoint | None) -> Method:
        if checkpoint is None or checkpoint.method is None:
            return planner.first()
        method = next((m for m in planner.estimates if m.name == checkpoint.method), None)
        if method is None:
            raise InputError(
                f"the checkpoint is of the method {checkpoint.method!r}, which this fit does not "
                "have: name another folder, or delete this one to start afresh"
            )
        if not planner.fits(method):
            raise planner.refusal([method], "the factorisation in this checkpoint")
        return method

    def _successor(self, planner: Planner, failed: Method, failure: Failure) -> Method:
        method = planner.after(failed, failure)
        if method and not (planner.space.size.full_rank and Failure.SINGULAR in method.mends):
            return method
        raise NoMethodError(f"{failure.value} with {failed.name}, and no other method is left")

    def _patience(self, factor: Factor, planner: Planner) -> int:
        fresh = factor.made_for(self.system)
        instead = planner.surely_after(factor.method) if fresh else planner.first()
        return planner.patience(factor.method, instead)

    def _serves(self, factor: Factor, system: System, planner: Planner) -> bool:
        return factor.serves(system, self._patience(factor, planner))

    def _site(self, planner: Planner, method: Method, checkpoint: Checkpoint | None) -> Site:
        estimate = planner.estimates[method]
        self.system.matrix.keep(estimate.kept_bytes)
        reserve, last = (
            partial(self._reserve, planner, method),
            not planner.after(method, Failure.TOO_SLOW),
        )
        return Site(planner.space, estimate, reserve, checkpoint, last)

    def _reserve(self, planner: Planner, method: Method, factor_bytes: int) -> None:
        what = "K is too ill-conditioned for float32, and its float64 factor"
        try:
            self.require(factor_bytes, what)
        except NotEnoughMemoryError as error:
            # If such a factor was passed over for lack of room, that is the smaller thing to ask.
            peers = [m for m in planner.estimates if m.precision == method.precision]
            passed = [m for m in peers if Failure.TOO_SLOW in m.mends and not planner.fits(m)]
            refusal = planner.refusal(passed, what) if passed else error
            # With less, the rounding of Kα for noisy targets would be above the tolerance.
            least = EPS * math.sqrt(self.system.size) * self.system.scale / TOLERANCE
            ridge = 10.0 ** math.ceil(math.log10(least))
            remedy = f". A ridge of {ridge:g} would make K regular" * (ridge > self.system.penalty)
            raise type(refusal)(f"{refusal}{remedy}") from None

    @contextmanager
    def _checkpointed(self) -> Iterator[Checkpoint | None]:
        """The first solve saves its tiles, and goes on from those that were saved before."""
        if (folder := self.options.places.checkpoint) is None:
            yield None
            return
        space = self.planner.space
        with checkpoint_in(folder, self.system) as saved:
            if saved.method:
                resumed = replace(space, resumed={saved.method: saved.tile})
                self.planner = replace(self.planner, space=resumed)
            yield saved
            # Windows cannot remove a file that is open.
            if self._factor and not self._factor.leave_checkpoint():
                self._discard()
        self.options = replace(self.options, places=replace(self.options.places, checkpoint=None))
        resources = replace(space.resources, places=self.options.places)
        self.planner = replace(self.planner, space=replace(space, resources=resources))

    def release(self) -> None:
        """Give up the factor and K's tiles."""
        self._discard()
        self.system.matrix.keep(0)

    def _discard(self) -> None:
        factor, self._factor, self._settled = self._factor, None, None
        if factor:
            factor.close()
