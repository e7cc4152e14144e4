"""From a factor to an answer that has been checked against the true matrix in float64."""

import math
from dataclasses import dataclass, replace

import numpy as np

from interp.backends.arrays import Array, chunks, to_host
from interp.solver.gradients import SingularError, conjugate_gradients, norms, unit
from interp.solver.report import TOLERANCE
from interp.solver.singular import LowRankRidge, PseudoInverse
from interp.solver.system import EPS, System
from interp.tiles.factor import Triangle
from interp.tiles.sparse_inverse import SparseInverse

# What can precondition conjugate gradients.
Guide = Triangle | SparseInverse
Factor = Guide | PseudoInverse | LowRankRidge

# Right-hand sides that conjugate gradients takes together.
_BLOCK = 128
_ROUNDS = 3
# How far a round with the float32 copy of K goes: its rounding shows a little further on.
_FLOAT32_GAIN = 1e-5
# A random vector has about 1/√n of its length along any null vector, and no answer fits that
# part. Fitting it to this share of 1/√n therefore shows that K has full rank.
_PROBE_SHARE = 1e-5
# Past this relative residual, the least-squares answer at K's numerical rank is the better one.
_WORST_RESIDUAL = 1e-2


@dataclass(frozen=True)
class Refined:
    coefficients: Array
    # K @ coefficients.
    fitted: Array
    iterations: int
    # Rayleigh quotients, which bound the extreme eigenvalues from within.
    smallest: float
    largest: float


def _random(system: System, columns: int) -> Array:
    return system.backend.asarray(np.random.default_rng(1).standard_normal((system.size, columns)))


def _extreme_vectors(system: System, factor: Factor, start: Array, steps: int) -> Array:
    """Guesses at the eigenvectors of the least eigenvalue and, twice, of the largest."""
    xp, low, high = system.backend.xp, start, unit(_random(system, 1))
    for _ in range(steps):
        low = unit(factor.solve(unit(low)))
    if isinstance(factor, Guide):
        # The columns that were eliminated first hold most of the large eigenvalues.
        for _ in range(6):
            high = unit(factor.head_product(high))
    return xp.concatenate([low, high, unit(xp.ones((system.size, 1)))], axis=1)


def _check(system: System, coefficients: Array, guesses: Array, iterations: int) -> Refined:
    """One pass over K gives the fitted values and the Rayleigh quotients."""
    width = coefficients.shape[1]
    product = system.kernel_times(system.backend.xp.concatenate([coefficients, guesses], axis=1))
    images = product[:, width:] + system.added[:, None] * guesses
    quotients = to_host((guesses * images).sum(axis=0))
    largest = max(float(quotients.max()), float((system.diagonal + system.added).max()))
    return Refined(coefficients, product[:, :width], iterations, float(quotients.min()), largest)


def _residual(system: System, answer: Refined, targets: Array) -> Array:
    return targets - answer.fitted - system.added[:, None] * answer.coefficients


def solve_directly(system: System, factor: Factor, targets: Array) -> Refined | None:
    """Solve with a float64 factor of the system, and correct the answer while that helps."""
    xp = system.backend.xp
    guesses = _extreme_vectors(system, factor, _random(system, 1), 3 if system.size > 2000 else 8)
    answer = _check(system, factor.solve(targets), guesses, 1)
    if isinstance(factor, Triangle) and not answer.smallest > system.cutoff:
        raise SingularError

    def gaps(answer: Refined) -> Array:
        residual = _residual(system, answer, targets)
        return norms(factor.reachable(residual) if isinstance(factor, PseudoInverse) else residual)

    goals, before = TOLERANCE * norms(targets), gaps(answer)
    while (before > goals).any() and answer.iterations < 10:
        step = factor.solve(_residual(system, answer, targets))
        trial = _check(system, answer.coefficients + step, guesses, answer.iterations + 1)
        after = gaps(trial)
        better = after < before
        answer = Refined(
            xp.where(better, trial.coefficients, answer.coefficients),
            xp.where(better, trial.fitted, answer.fitted),
            *(trial.iterations, trial.smallest, trial.largest),
        )
        if not ((after < before / 2) & (before > goals)).any():
            break
        before = xp.minimum(before, after)

    if isinstance(factor, LowRankRidge):
        # Woodbury's identity is not backward stable, so its answer has to show that it is.
        floor = 100 * EPS * system.size * norms(system.scale * answer.coefficients)
        floor = xp.minimum(floor, _WORST_RESIDUAL * norms(targets))
        if not (gaps(answer) <= xp.maximum(goals, floor)).all():
            return None
    return answer


def solve_iteratively(system: System, factor: Guide, targets: Array, limit: int) -> Refined | None:
    """Solve with an approximate factor as the preconditioner; None if that is too slow."""
    xp, width = system.backend.xp, targets.shape[1]
    # BLAS works on four columns at a time, so the probes that fill the last four are free.
    probes = _random(system, 4 - width % 4)
    goals = xp.concatenate(
        [TOLERANCE * norms(targets), _PROBE_SHARE / math.sqrt(system.size) * norms(probes)]
    )
    residual = targets = xp.concatenate([targets, probes], axis=1)
    coefficients, iterations, guesses = xp.zeros(targets.shape), 0, None
    # The recurrence drifts from the true residual, and a float32 copy of K is not K.
    for _ in range(_ROUNDS):
        steps, counts = [], []
        for part in chunks(residual.shape[1], _BLOCK):
            found = _correction(system, factor, residual[:, part], goals[part], limit)
            if found is None:
                return None
            steps.append(found[0])
            counts.append(found[1])
        coefficients = coefficients + xp.concatenate(steps, axis=1)
        iterations += max(counts)
        if guesses is None:
            guesses = _extreme_vectors(system, factor, coefficients[:, -1:], 1)
        if isinstance(factor, Triangle):
            # These probes were fitted with K itself, so they have shown its rank already.
            coefficients, targets, goals = (
                coefficients[:, :width],
                targets[:, :width],
                goals[:width],
            )
        answer = _check(system, coefficients, guesses, iterations)
        if not answer.smallest > system.cutoff:
            raise SingularError
        residual = _residual(system, answer, targets)
        if (norms(residual) <= goals).all():
            fitted = answer.fitted[:, :width]
            return replace(answer, coefficients=coefficients[:, :width], fitted=fitted)
    return None


def _correction(
    system: System, factor: Guide, residual: Array, goals: Array, limit: int
) -> tuple[Array, int] | None:
    if isinstance(factor, Triangle):
        return conjugate_gradients(
            system.times, factor.solve, residual, goals, limit, system.cutoff
        )
    goals = np.maximum(goals, _FLOAT32_GAIN * norms(residual))
    reduced, head = factor.reduce(residual)
    try:
        # Two rounds share the limit, and the method that comes next is certain to be faster
        # than going on to twice the limit.
        found = conjugate_gradients(
            factor.times, factor.precondition, reduced, goals, limit // 3, system.cutoff
        )
    except SingularError:
        return None  # That is the float32 copy's fault, and says nothing of K.
    return found and (factor.complete(found[0], head), found[1])
