"""The evidence that an answer is right, and the words for one that is not what was hoped for."""

import math
from dataclasses import dataclass
from typing import Any

from interp.solver.method import Factor
from interp.solver.system import Answer, System

# The relative residual that every solve aims at, and the misfit that counts as interpolation.
TOLERANCE = 1e-9
INTERPOLATION = 1e-8


@dataclass(frozen=True)
class Report:
    """Norms are Frobenius norms, computed in float64 against the true kernel.

    With an intercept b, y stands for y − b in a residual, and for y less its mean below the line.
    With sample weights, so does ridge for ridge / weight, and the norms are weighted.

    Attributes:
        residual: ‖(K + ridge·I)α − y‖ / ‖y‖, and 0 for y = 0.
        misfit: ‖Kα − y‖ / ‖y‖.
        interpolates: Whether the misfit is at most 1e-8.
        rkhs_norm: √trace(αᵀKα).
        rank: The numerical rank of K + ridge·I, with the cut-off 4·n·eps·max Kᵢᵢ on pivots.
        condition: An estimate, from below, of its condition number; infinite if rank < n.
        method: The factorisation that gave the answer.
        iterations: How many times that factor was applied.
        device: "cpu" or "cuda".
        seconds: Wall-clock time.
        store: Where the tiles lived: "memory", "host" (RAM, behind a GPU), "disk" or "cluster".
    """

    residual: float
    misfit: float
    interpolates: bool
    rkhs_norm: float
    rank: int
    condition: float
    method: str
    iterations: int
    device: str
    seconds: float
    store: str = "memory"


def report_of(
    system: System, answer: Answer, factor: Factor, residual: float, misfit: float, norm: float
) -> Report:
    # Each repeat adds an eigenvalue that is the ridge.
    repeats, ridge = len(system.repeats.later), system.penalty
    rank = (system.size if answer.rank is None else answer.rank) + repeats * bool(ridge)
    smallest = min(ridge, answer.smallest) if repeats else answer.smallest
    return Report(
        residual=residual,
        misfit=misfit,
        interpolates=misfit <= INTERPOLATION,
        rkhs_norm=norm,
        rank=rank,
        condition=answer.largest / smallest if rank == system.rows and smallest > 0 else math.inf,
        method=factor.method.name,
        iterations=answer.iterations,
        device="cuda" if factor.on_cards else system.backend.name,
        seconds=0.0,
        store=factor.store,
    )


def name_rows(groups: list[Any], counted: str = "counted from 0") -> str:
    listed = "; ".join(
        ", ".join(map(str, rows[:6])) + (", …" if len(rows) > 6 else "") for rows in groups
    )
    return f"(rows {listed}, {counted})"


def caution_for(system: System, report: Report, deficient: bool, conflicts: list[Any]) -> str:
    causes = []
    more_ridge = "raise the ridge" if system.penalty else "add a ridge"
    bound = system.gram.size(system.backend).kernel.rank
    narrower = "raise gamma" if bound == math.inf else "standardise the columns"
    if conflicts:
        causes.append(
            f"Repeated rows have different targets {name_rows(conflicts)}, so the fit "
            f"takes their mean: correct or remove them, or {more_ridge}."
        )
    if deficient:
        start = f"K is singular, of rank {report.rank:,} with {len(system.repeats.group):,} rows"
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
