"""Predictions, leave-one-out predictions and their uncertainty."""

import math
import threading
from contextlib import nullcontext
from functools import partial

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks, like, to_host
from interp.backends.cluster import cancelled_on_error, share, submit
from interp.backends.threads import Task
from interp.errors import InputError, UndeterminedError
from interp.jobs.survey import survey, worker_backend
from interp.jobs.worker import tile_work
from interp.progress import Advance, track
from interp.solver.factorization import Factorization
from interp.solver.gram import Batches, Gram
from interp.solver.method import ExactFactor
from interp.solver.places import Places
from interp.solver.solution import Solution
from interp.solver.system import System
from interp.tiles.factor import log_product
from interp.tiles.matrix import Entries

# A row whose unit vector lies closer than this to K's range is in the range, up to rounding.
_IN_RANGE = 1e-7
# Fewer new rows are predicted sooner than the training rows are sent to a cluster.
WORTH_SPREADING = 2000
# A card has room for the tiles of one of a worker's threads.
_one_on_the_card = threading.Lock()


def predict(batches: Batches, count: int, weights: Array, backend: Backend, tile: int) -> Array:
    """k(new rows, training rows) @ weights for `count` new rows, a tile at a time."""
    weights = backend.asarray(weights)
    scores = backend.xp.zeros((count, weights.shape[1]))

    def add(block: Entries, out: Array, rows: slice, columns: slice, advance: Advance) -> None:
        backend.gemm(out[rows], block(rows, columns), weights[columns])
        advance((rows.stop - rows.start) * (columns.stop - columns.start))

    with backend.working(), track("Predicting", count * len(weights)) as advance:
        for batch, block in batches:
            out = scores[batch]
            height = min(max(-(-len(out) // backend.workers), 128), tile)
            backend.run(
                [
                    Task((i, j), partial(add, block, out, rows, columns, advance), [(i, j - 1)])
                    for j, columns in enumerate(chunks(len(weights), tile))
                    for i, rows in enumerate(chunks(len(out), height))
                ]
            )
    return scores


def predict_on(places: Places, gram: Gram, new: Array, weights: Array, tile: int) -> Array:
    """`predict` on Dask's workers, with a few parts of the new rows for each thread."""
    client = places.client
    count, threads = new.shape[0], sum(each.threads for each in survey(client, places.device))
    parts, scores = chunks(count, max(count // (4 * threads + 1), 256)), []
    with cancelled_on_error(client) as futures, track("Predicting", len(parts)) as advance:
        model = share(client, (gram, weights, tile, places.device))
        futures += [submit(client, _predict_part, model, share(client, new[p])) for p in parts]
        for future in futures:
            scores.append(future.result())
            advance(1)
    return np.concatenate(scores)


@tile_work()
def _predict_part(model: tuple[Gram, Array, int, str], new: Array) -> Array:
    gram, weights, tile, device = model
    backend = worker_backend(device, threads=1)
    with _one_on_the_card if backend.rates else nullcontext():
        return to_host(predict(gram.against(new, backend), new.shape[0], weights, backend, tile))


def leave_one_out(factorization: Factorization, targets: Array) -> tuple[Array, Solution]:
    """What a fit on all the other rows predicts for each row, and the fit on all rows."""
    solution, diagonals = _inverse_diagonals(factorization, targets)
    system = factorization.system
    return _left_out(system, solution, diagonals, targets, system.shares), solution


def as_new(factorization: Factorization, targets: Array, copies: Array) -> Array:
    """Leave-one-out predictions that no twin gives away, for rows that stand for `copies` each.

    Repeats with one target may be copies of one observation, and are left out together. Where
    their targets differ they are several, and one copy is left out.
    """
    solution, diagonals = _inverse_diagonals(factorization, targets)
    system = factorization.system
    xp, repeats, targets = system.backend.xp, system.repeats, system.backend.asarray(targets)
    differs = (targets != targets[repeats.first[repeats.group]]).any(axis=1)
    several = repeats.sums(differs[:, None].astype(float))[repeats.group] > 0
    shares = system.shares / (
        1 if copies is None else xp.maximum(like(copies, targets), 1)[:, None]
    )
    shares = xp.where(several | (shares == 0), shares, 1.0)
    return _left_out(system, solution, diagonals, targets, shares)


def exact_solution(factorization: Factorization, targets: Array) -> tuple[Solution, ExactFactor]:
    """The fit and its factor, if those settle the fits on fewer rows."""
    system = factorization.system
    if system.equations.intercept and system.rows < 2:
        raise InputError("leave-one-out with an intercept needs at least two rows")
    solution = None if factorization.cut_by_rounding() else factorization.solve(targets, exact=True)
    if solution is None or not (factor := factorization.exact_factor()).rank_is_clear:
        raise UndeterminedError(
            f"K is singular to float64 on its {system.size:,} distinct rows. Each refit would cut "
            "it elsewhere, so leave-one-out has no value: raise gamma or the ridge"
        )
    return solution, factor


def _inverse_diagonals(
    factorization: Factorization, targets: Array
) -> tuple[Solution, tuple[Array, Array]]:
    """The fit, and `ExactFactor.diagonals` with the intercept."""
    (solution, factor), system = exact_solution(factorization, targets), factorization.system
    with factorization.working():
        inverse, unreachable = factor.diagonals()
    unreachable = system.backend.xp.where(unreachable > _IN_RANGE**2, unreachable, 0.0)
    if solution.intercept:
        inverse, unreachable = solution.intercept.diagonals(inverse, unreachable)
    return solution, (inverse, unreachable)


def _left_out(
    system: System, solution: Solution, diagonals: tuple[Array, Array], y: Array, shares: Array
) -> Array:
    """The prediction for each row, without that share of its group's weight.

    With A = K + ridge·I the error is αᵢ / (A⁻¹)ᵢᵢ. Where A is singular, by a repeat or otherwise,
    it is the limit of that as the ridge goes to zero.
    """
    backend, group = system.backend, system.repeats.group
    xp, y, alpha, fitted = backend.xp, *map(backend.asarray, (y, solution.alpha, solution.fitted))
    inverse, unreachable, ridges = (a[group, None] for a in (*diagonals, system.ridge_diagonal))
    alone = (shares == 1) & (unreachable == 0)
    # 1 less the leverage of what is left out.
    freedom = (unreachable + ridges * inverse) * shares + (1 - shares)
    errors = xp.where(alone, alpha / xp.where(alone, system.shares, 1.0), y - fitted)
    return y - errors / xp.where(alone, inverse, freedom)


def log_likelihood(factorization: Factorization, targets: Array, fit_amplitude: bool) -> float:
    """The targets' log density under N(b, σ²(K + ridge / weights)), with any b integrated out."""
    system = factorization.system
    solution, factor = factorization.settled(targets)
    ridge, rank = system.penalty, solution.report.rank
    if rank < (system.rows if ridge else system.size):
        raise UndeterminedError(
            f"K is singular, of rank {rank:,}, so the targets have no density: add a ridge"
        )
    if solution.conflicts:
        return -math.inf
    with factorization.working():
        volume = factor.log_determinant()
    if ridge:
        # The differences within a group of repeats are noise alone.
        weights = system.weights[system.weights > 0]
        volume += (rank - system.size) * math.log(ridge)
        volume += log_product(system.totals) - log_product(weights)
    if solution.intercept:
        volume, rank = volume + math.log(solution.intercept.precision), rank - 1
    # Each target's yᵀA⁻¹y is `rank` times the square of its σ.
    sigmas = [float(sigma) for sigma in solution.deviations[0]]
    if fit_amplitude and not all(sigmas):
        return math.inf
    misfits = [1 + 2 * math.log(sigma) if fit_amplitude else sigma * sigma for sigma in sigmas]
    return -sum(rank * (misfit + math.log(2 * math.pi)) + volume for misfit in misfits) / 2


def power_function(factorization: Factorization, targets: Array, new: Array) -> Array:
    """√(k(x, x) − kₓᵀ(K + ridge·I)⁻¹kₓ) for each new row."""
    system, tile = factorization.system, factorization.planner.space.tile
    _, factor = factorization.settled(targets)
    with factorization.working():
        return factor.posterior(system, new, tile, None, False).variance ** 0.5


def standard_deviation(factorization: Factorization, targets: Array, new: Array) -> Array:
    """That of a new observation of each target, under a Gaussian process with this kernel."""
    system, tile = factorization.system, factorization.planner.space.tile
    solution, factor = factorization.settled(targets)
    xp, (signal, unfitted) = system.backend.xp, solution.deviations
    with factorization.working():
        variance, leverage = factor.posterior(
            system, new, tile, solution.intercept, bool(unfitted.any())
        )
    variance += system.equations.ridge
    if (noise := system.gram.noise(new, system.backend)) is not None:
        variance += xp.asarray(noise)
    return xp.hypot(variance[:, None] ** 0.5 * signal, (1 + leverage[:, None]) ** 0.5 * unfitted)
