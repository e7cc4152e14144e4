"""The evidence that an answer is right."""

from dataclasses import dataclass

# The relative residual that every solve aims at, and the misfit that counts as interpolation.
TOLERANCE = 1e-9
INTERPOLATION = 1e-8


@dataclass(frozen=True)
class Report:
    """Norms are Frobenius norms, computed in float64 against the true kernel.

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
