"""Predictions, leave-one-out predictions and the power function."""

import warnings
from functools import partial

from interp.backends import Backend
from interp.backends.arrays import Array, chunks
from interp.backends.threads import Task
from interp.errors import SingularWarning
from interp.progress import Advance, track
from interp.solver.factorization import Factorization
from interp.solver.gram import Batches
from interp.tiles.factor import WIDE_BLOCK, Triangle
from interp.tiles.matrix import Entries

# A row whose unit vector lies closer than this to K's range is in the range, up to rounding.
_IN_RANGE = 1e-7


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


def leave_one_out(factorization: Factorization, targets: Array) -> Array:
    """What a fit on all the other rows predicts for each row.

    With A = K + ridge·I the error is αᵢ / (A⁻¹)ᵢᵢ. Where A is singular, by a repeat or otherwise,
    it is the limit of that as the ridge goes to zero.
    """
    backend, xp = factorization.backend, factorization.backend.xp
    targets = backend.asarray(targets)
    factor = factorization.exact_factor()
    solution, system = factorization.solve(targets), factorization.system
    with factorization.working():
        if isinstance(factor, Triangle):
            inverse, unreachable = factor.inverse_diagonal(), xp.zeros(system.size)
        else:
            inverse, unreachable = factor.diagonals()
            if factor.rank < system.size <= system.gram.job(backend).rank_bound:
                warnings.warn(
                    f"K has the numerical rank {factor.rank:,} with {system.size:,} distinct rows. "
                    "Leave-one-out is that of K cut to this rank, and can be far from real refits, "
                    "which cut it elsewhere: raise gamma or the ridge.",
                    SingularWarning,
                    stacklevel=3,
                )
            unreachable = xp.where(unreachable > _IN_RANGE**2, unreachable, 0.0)

    group, counts = system.repeats.group, system.counts
    alone = ((counts == 1) & (unreachable == 0))[group, None]
    # 1 less the leverage of each copy of a row.
    freedom = (unreachable + system.added * inverse) / counts + (1 - 1 / counts)
    errors = xp.where(alone, solution.alpha, targets - solution.fitted)
    return targets - errors / xp.where(alone, inverse[group, None], freedom[group, None])


def standard_deviation(factorization: Factorization, new: Array) -> Array:
    """√(k(x, x) − kₓᵀ(K + ridge·I)⁻¹kₓ) for each new row."""
    backend, system = factorization.backend, factorization.system
    xp, first, tile = backend.xp, system.repeats.first, factorization.tile
    variance = system.gram.self_values(new, backend).copy()
    factor = factorization.exact_factor()

    def fill(block: Entries, columns: Array, rows: slice, part: slice) -> None:
        columns[part] = block(rows, first[part]).T

    with factorization.working(), track("Standard deviation", len(new)) as advance:
        for batch, block in system.gram.against(new, backend):
            for rows in chunks(batch.stop - batch.start, min(WIDE_BLOCK, tile)):
                columns = xp.empty((system.size, rows.stop - rows.start))
                backend.each(partial(fill, block, columns, rows), chunks(system.size, tile))
                if isinstance(factor, Triangle):
                    factor.forward(columns)
                else:
                    columns = factor.whiten(columns)
                columns *= columns
                variance[batch][rows] -= columns.sum(axis=0)
                advance(rows.stop - rows.start)
    return xp.sqrt(xp.maximum(variance, 0.0))
