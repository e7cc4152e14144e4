"""The answer on all rows, its report, and the warning that it may deserve."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from interp.backends.arrays import Array, like, namespace, on_gpu, to_host
from interp.errors import InputError, SingularWarning
from interp.solver.refine import Factor, Refined
from interp.solver.report import INTERPOLATION, TOLERANCE, Report
from interp.solver.singular import PseudoInverse
from interp.solver.system import System, not_semidefinite


@dataclass(frozen=True)
class Solution:
    """Arrays have the shape of y, and live where y does.

    Attributes:
        alpha: The coefficients.
        fitted: Kα.
        weights: α with each repeated row's share moved to the first of its kind. It predicts
            the same, without the cancellation between twins that a tiny ridge brings.
        caution: Why the answer is not what was hoped for, or "".
        conflicts: The groups of repeated rows that the caution names.
    """

    alpha: Array = field(repr=False)
    report: Report
    fitted: Array = field(repr=False)
    weights: Array = field(repr=False)
    caution: str = ""
    conflicts: list[Any] = field(default_factory=list, repr=False)

    def shaped_like(self, y: Any, seconds: float) -> Self:
        shape = y.shape if on_gpu(y) else np.shape(y)
        alpha, fitted, weights = (
            like(array, y).reshape(shape) for array in (self.alpha, self.fitted, self.weights)
        )
        report = replace(self.report, seconds=seconds)
        return replace(self, alpha=alpha, fitted=fitted, weights=weights, report=report)

    def stored_in(self, store: str) -> Self:
        return replace(self, report=replace(self.report, store=store))

    def warn(self, stacklevel: int) -> None:
        if self.caution:
            warning = SingularWarning(self.caution)
            warning.rows = self.conflicts
            warnings.warn(warning, stacklevel=stacklevel + 1)


def unit_columns(targets: Array) -> tuple[Array, Array]:
    """Each column divided by a power of two near its size, which is exact, and those powers."""
    xp = namespace(targets)
    peaks = to_host(xp.abs(targets).max(axis=0))
    # A zero column takes the largest size, so that it cannot outweigh tiny ones in a norm.
    sizes = xp.asarray(np.ldexp(0.5, np.frexp(np.where(peaks > 0, peaks, peaks.max()))[1]))
    return targets / sizes, sizes


def assemble(
    system: System,
    factor: Factor | None,
    method: str,
    answer: Refined,
    targets: Array,
    sizes: Array,
) -> Solution:
    """Undo the merging of repeats and the scaling of the targets, and measure the result."""
    xp, repeats, ridge = system.backend.xp, system.repeats, system.ridge
    beta, fitted = answer.coefficients, answer.fitted[repeats.group]
    alpha = (beta / system.counts[:, None])[repeats.group]
    measured = fitted
    conflicts = repeats.conflicts(targets)
    if ridge and conflicts:
        alpha += (targets - repeats.means(targets)[repeats.group]) / ridge
        # These large terms cancel only to rounding, which the residual must show.
        measured = system.kernel_times(repeats.sums(alpha))[repeats.group]

    shares = (sizes / sizes.max()) ** 2

    def total(products: Array) -> float:
        return float((products.sum(axis=0) * shares).sum())

    def relative(errors: Array) -> float:
        return math.sqrt(total(errors * errors) / (total(targets * targets) or 1.0))

    energy = total(beta * answer.fitted)
    if energy < 0 and -energy > system.negative_slack * total(beta * beta):
        raise not_semidefinite("αᵀKα is negative")
    if not math.isfinite(float(xp.abs(alpha).max()) * float(sizes.max()) + energy):
        raise InputError("the coefficients overflow float64: rescale K or y")

    n, misfit = len(targets), relative(fitted - targets)
    rank = factor.rank if isinstance(factor, PseudoInverse) else system.size
    deficient = rank < system.size
    rank += n - system.size if ridge else 0
    smallest = ridge if repeats else answer.smallest
    report = Report(
        residual=relative(measured + ridge * alpha - targets),
        misfit=misfit,
        interpolates=misfit <= INTERPOLATION,
        rkhs_norm=math.sqrt(max(energy, 0.0)) * float(sizes.max()),
        rank=rank,
        condition=answer.largest / smallest if rank == n and smallest > 0 else math.inf,
        method=method,
        iterations=answer.iterations,
        device=system.backend.name,
        seconds=0.0,
    )
    conflicts = [] if ridge else conflicts
    caution = _caution(system, report, deficient, conflicts)
    weights = system.on_all_rows(beta) * sizes
    return Solution(alpha * sizes, report, fitted * sizes, weights, caution, conflicts)


def name_rows(groups: list[Any], counted: str = "counted from 0") -> str:
    listed = "; ".join(
        ", ".join(map(str, rows[:6])) + (", …" if len(rows) > 6 else "") for rows in groups
    )
    return f"(rows {listed}, {counted})"


def _caution(system: System, report: Report, deficient: bool, conflicts: list[Any]) -> str:
    causes = []
    more_ridge = "raise the ridge" if system.ridge else "add a ridge"
    kernel = getattr(system.gram, "kernel", None)
    narrower = "raise gamma" if kernel is None or kernel.centred else "standardise the columns"
    if conflicts:
        causes.append(
            f"Repeated rows have different targets {name_rows(conflicts)}, so the fit "
            f"takes their mean: correct or remove them, or {more_ridge}."
        )
    if deficient:
        start = f"K is singular, of rank {report.rank:,} with {len(system.repeats.group):,} rows"
        bound = system.gram.job(system.backend).rank_bound
        if bound >= system.size:
            causes.append(
                f"{start}: the kernel is too wide for float64, or rows are nearly dependent. "
                f"{narrower.capitalize()}, remove near-duplicates, or {more_ridge}."
            )
        else:
            causes.append(
                f"{start}: this kernel has only {int(bound):,} features. "
                f"Use a kernel such as 'rbf', or {more_ridge}."
            )
            if report.rank < bound:
                causes.append(
                    "Some features are dependent, or too small beside the largest for float64; "
                    "if their scales differ, standardise the columns."
                )
    if causes:
        causes.append(
            f"The least-squares answer of least norm has the residual {report.residual:.1e}."
        )
    elif report.residual > TOLERANCE:
        causes.append(
            f"K is nearly singular (condition number {report.condition:.0e}), so float64 reaches "
            f"only the residual {report.residual:.1e}: {narrower}, or {more_ridge}."
        )
    return " ".join(causes)
