"""A factored Gram matrix, which takes the fastest method that works and can be used again."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from interp.arguments import check_number
from interp.backends import Backend
from interp.backends.arrays import Array
from interp.backends.cluster import Client
from interp.solver.checkpoint import Checkpoint, checkpoint_in
from interp.solver.checks import target_columns
from interp.solver.gradients import SingularError
from interp.solver.gram import Gram
from interp.solver.methods import CHOLESKYS, FLOAT64, LOW_RANK, PIVOTED, SHIFTED
from interp.solver.places import DISK, HOST, MEMORY, Places
from interp.solver.plan import Planner, budget_for
from interp.solver.refine import Factor, Guide, Refined, solve_directly, solve_iteratively
from interp.solver.singular import LowRankRidge, PseudoInverse
from interp.solver.solution import Solution, assemble, unit_columns
from interp.solver.system import System
from interp.solver.tiling import can_grow, tiled_factor
from interp.tiles.factor import Triangle
from interp.tiles.store import LocalStore

# The scales of K at which float32 neither overflows nor underflows.
_FLOAT32_SCALES = (1e-12, 1e12)


class Factorization:
    """K + ridge·I with its factor and kept tiles. The factor is made when it is first needed."""

    system: System
    _planner: Planner

    def __init__(
        self,
        gram: Gram,
        ridge: float,
        backend: Backend,
        memory: int | str | None = None,
        *,
        targets: int = 1,
        reuse: bool = False,
        places: Places | None = None,
    ) -> None:
        self.backend, self._memory = backend, memory
        self._set_up(gram, ridge, targets, reuse, places or Places(), None)
        self._checkpoint: Checkpoint | None = None
        self._factor: Factor | None = None
        # Of K, as the last solve estimated it.
        self._least_eigenvalue = 0.0
        # The factor's method, the ridge's diagonal that it was made with, and what to try next.
        self._method, self._added = "", self.system.added
        self._untried = self._planner.methods(ridge)
        self._store, self._process = MEMORY, os.getpid()

    @property
    def nbytes(self) -> int:
        """The memory that the factor and the kept tiles hold."""
        return self.system.matrix.kept_bytes + (self._factor.nbytes if self._factor else 0)

    @property
    def tile(self) -> int:
        """The edge of a block that this process has room to work on."""
        return self._planner.tile

    def serves(self, backend: Backend, client: Client | None) -> bool:
        # The threads that reach tiles elsewhere do not survive a fork.
        reachable = self._store == MEMORY or self._process == os.getpid()
        same_cluster = self._planner.places.client is client
        return reachable and same_cluster and self.backend.name == backend.name

    @contextmanager
    def working(self) -> Iterator[None]:
        """The context for work with the factor, which is given up if that work fails."""
        try:
            with self.backend.working():
                yield
        except BaseException:
            # A traceback would keep the scratch file, or the workers' tiles.
            self._discard()
            self._untried = self._planner.methods(self.system.ridge)
            raise

    def solve(self, y: Any) -> Solution:
        """Solve for targets `y`, with no new factorisation if the present one will do."""
        started = time.perf_counter()
        columns = target_columns(y, len(self.system.repeats.group))
        targets, sizes = unit_columns(self.backend.asarray(columns))
        means = self.system.repeats.means(targets)
        with self._checkpointed(), self.working():
            while (answer := self._attempt(means)) is None:
                self._discard()
            self._least_eigenvalue = max(answer.smallest - self.system.ridge, 0.0)
            solution = assemble(self.system, self._factor, self._method, answer, targets, sizes)
        solution = solution.stored_in(self._store)
        return solution.shaped_like(y, time.perf_counter() - started)

    def solve_leading(self, y: Any) -> Solution:
        """Solve on the first len(y) rows, from the leading block of the factor."""
        started, system = time.perf_counter(), self.system.leading(len(y))
        targets, sizes = unit_columns(self.backend.asarray(target_columns(y, len(y))))
        means = system.repeats.means(targets)
        with self.working():
            factor, method, answer = self._ready(), self._method, None
            if isinstance(factor, Triangle):
                try:
                    answer = self._refine(system, factor, means)
                except SingularError:
                    answer = None
            if answer is None:
                # A pivoted factor has no leading block to offer, so the rows get their own.
                answer, factor, method = self._solve_afresh(system, means)
            solution = assemble(system, factor, method, answer, targets, sizes)
        solution = solution.stored_in(self._store if isinstance(factor, Triangle) else MEMORY)
        return solution.shaped_like(y, time.perf_counter() - started)

    def set_ridge(self, ridge: float) -> None:
        """Change the ridge. The tiles stay, and the factor serves on while it is a fast guide."""
        check_number("ridge", ridge, least=0)
        if ridge != self.system.ridge:
            self.system = replace(self.system, ridge=float(ridge))
            self._untried = self._planner.methods(ridge)
            if not (isinstance(self._factor, Triangle) and self._still_a_guide(ridge)):
                self._discard()

    def extend(self, gram: Gram) -> None:
        """Move to a Gram matrix that has this one as its leading block, in O(n²m)."""
        if self._store in (HOST, DISK):
            self._discard()  # It cannot grow, and the next factor needs its room.
        old, leading = self.system, self._factor
        self._set_up(gram, old.ridge, self._planner.job.targets, True, self._planner.places, old)
        self._factor, self._untried = None, self._planner.methods(old.ridge)
        if isinstance(leading, Triangle) and can_grow(leading, self._method, self._planner):
            kept = leading.grid.edges[self.system.matrix.grid.shared_with(leading.grid)]
            added = [self._added[:kept], self.system.added[kept:]]
            self._added = self.backend.xp.concatenate(added)
            self._factor = tiled_factor(
                self.system, self._added, self._method, self._planner, leading=leading
            )

    def exact_factor(self) -> Triangle | PseudoInverse:
        """A float64 factor of this very system, for what refinement cannot correct."""
        factor = self._factor
        if isinstance(factor, PseudoInverse):
            return factor
        if isinstance(factor, Triangle) and self._is_exact(self.system):
            return factor
        del factor
        self._untried = self._planner.exact_methods(self.system.ridge)
        self._discard()
        with self.working():
            # A solve shows whether the factor is of a singular matrix.
            while self._attempt(self.backend.xp.zeros((self.system.size, 1))) is None:
                self._discard()
        return self.exact_factor()

    def _set_up(
        self,
        gram: Gram,
        ridge: float,
        targets: int,
        reuse: bool,
        places: Places,
        smaller: System | None,
    ) -> None:
        """Plan, which may refuse; read the data; then plan again with what that showed."""
        backend = self.backend
        held = gram.held_bytes(backend) + (self.nbytes if smaller else 0)
        job = replace(gram.job(backend), targets=targets)
        planner = Planner(job, backend, budget_for(backend, self._memory, held), reuse, places)
        planner.plan(ridge)
        with backend.working():
            self.system = System.of(
                gram, float(ridge), backend, planner.matrix_tile, smaller, places.client
            )
        planner.job = replace(gram.job(backend), n=self.system.size, targets=targets)
        self._planner = planner
        planner.plan(ridge)

    @contextmanager
    def _checkpointed(self) -> Iterator[None]:
        """The first solve saves its tiles, and goes on from those that were saved before."""
        planner = self._planner
        if planner.places.checkpoint is None:
            yield
            return
        with checkpoint_in(planner.places.checkpoint, self.system) as saved:
            self._checkpoint = saved
            if saved.method:
                planner.resumed = {saved.method: saved.tile}
                planner.require_room(saved.method, "the factorisation in this checkpoint")
                self._untried = [*CHOLESKYS[CHOLESKYS.index(saved.method) :], PIVOTED]
            yield
        self._checkpoint, planner.resumed = None, {}
        planner.places = replace(planner.places, checkpoint=None)
        if isinstance(self._factor, Triangle) and isinstance(self._factor.store, LocalStore):
            self._factor.store.drop_unneeded_shelf()

    def _discard(self) -> None:
        factor, self._factor = self._factor, None
        if isinstance(factor, Guide):
            factor.store.close()

    def _still_a_guide(self, ridge: float) -> bool:
        """Whether conjugate gradients would cross from the factor's ridge to this one in time."""
        ends = self._least_eigenvalue + float(self._added.max()), self._least_eigenvalue + ridge
        limit = self._planner.iteration_limit(self._method, self._untried[0])
        # They need about 10√κ steps, and are given up at twice the limit.
        return max(ends) <= (limit / 5) ** 2 * min(ends)

    def _is_exact(self, system: System) -> bool:
        same_ridge = (self._added[: system.size] == system.added).all()
        return self._method == FLOAT64 and bool(same_ridge)

    def _attempt(self, means: Array) -> Refined | None:
        try:
            return self._refine(self.system, self._ready(), means)
        except SingularError:
            self._untried = [PIVOTED]
            return None

    def _refine(self, system: System, factor: Factor, means: Array) -> Refined | None:
        if not isinstance(factor, Guide) or self._is_exact(system):
            return solve_directly(system, factor, means)
        instead = next((method for method in self._untried if method != SHIFTED), PIVOTED)
        limit = self._planner.iteration_limit(self._method, instead)
        answer = solve_iteratively(system, factor, means, limit)
        if answer is None and system is self.system and self._untried[:1] == [SHIFTED]:
            # A shift mends a breakdown; it does not make a weak factor stronger.
            self._untried = self._untried[1:]
        return answer

    def _ready(self) -> Factor:
        while self._factor is None:
            method = self._untried[0]
            self._method, self._added = method, self.system.added
            self._store = self._planner.layout(method).store
            self._factor = self._make(method)
            self._untried = self._untried[1:] or [PIVOTED]
        return self._factor

    def _make(self, method: str) -> Factor | None:
        system, planner = self.system, self._planner
        if method in (PIVOTED, LOW_RANK):
            system.matrix.keep(planner.kept_bytes(method))
            kind = PseudoInverse if method == PIVOTED else LowRankRidge
            return kind(system, planner.tile, self._reserve)
        if planner.job.rank_bound < system.size and system.ridge <= system.cutoff:
            return None  # The least eigenvalue is the ridge, so this factor would be refused.
        in_range = _FLOAT32_SCALES[0] < system.scale < _FLOAT32_SCALES[1]
        if (method != FLOAT64 and not in_range) or not planner.fits(method):
            return None
        return tiled_factor(system, self._added, method, planner, self._checkpoint)

    def _solve_afresh(self, system: System, means: Array) -> tuple[Refined, Factor, str]:
        if self._method == LOW_RANK:
            low_rank = LowRankRidge(system, self._planner.tile, self._reserve)
            if answer := solve_directly(system, low_rank, means):
                return answer, low_rank, LOW_RANK
        factor = PseudoInverse(system, self._planner.tile, self._reserve)
        answer = solve_directly(system, factor, means)
        assert answer is not None
        return answer, factor, PIVOTED

    def _reserve(self, factor_bytes: int) -> None:
        """Make room for a pivoted factor as it grows, by dropping tiles if need be."""
        held = self._factor.nbytes if self._factor else 0
        needed = self._planner.base_bytes() + held + factor_bytes
        what = "K is too ill-conditioned for float32, and its float64 factor"
        if needed > self._planner.budget and not self._planner.job.low_rank:
            # If a plain factor was passed over for lack of room, that is the smaller thing to ask.
            self._planner.require_room(FLOAT64, what)
        self._planner.require(needed, what)
        if self.system.matrix.kept_bytes > self._planner.budget - needed:
            self.system.matrix.keep(self._planner.budget - needed)
