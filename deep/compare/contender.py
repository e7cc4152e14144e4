"""What the study asks of each model in its tables."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, NamedTuple

from interp.deep.compare.answer import printable
from interp.deep.compare.splits import Cell, Design, Split
from interp.deep.module_hash import module_hash
from interp.deep.results import FAILED
from interp.errors import InterpError
from interp.measures.result import Measures
from interp.records import Record

# The study has its own errors, and the margin's definition fixes the margin loss.
_NOT_OF_COMPLEXITY = ("train_error", "test_error", "gap", "margin_loss")


class Cost(NamedTuple):
    """Seconds: a guess, and the guess if no network stops before its last epoch."""

    likely: float
    longest: float


@dataclass(frozen=True, eq=False)
class Contender(ABC):
    """A row of the tables. A `multiple` scales the usual value of the one setting that is tuned.

    Attributes:
        beside: The name of the model that it is derived from.
        regularised: Whether it is that model at its regularised best.
        inherited: The multiple that that model chose, if it has run first.
    """

    name: str
    design: Design
    sizes: tuple[int, ...]
    device: str
    _: KW_ONLY
    side: str
    beside: str | None = None
    regularised: bool = False
    inherited: float | None = None

    @property
    @abstractmethod
    def tuned(self) -> str | None:
        """The name of the setting that is tuned."""

    @property
    @abstractmethod
    def interpolant(self) -> bool:
        """Whether it has no regulariser. Tuning then prefers settings that fit."""

    @property
    def step(self) -> float:
        """The factor between neighbouring trials."""
        return 3.0

    @property
    def builds_on_parent(self) -> bool:
        """Whether it uses work that the model `beside` it did, and so is charged that too."""
        return False

    @abstractmethod
    def described(self) -> Record:
        """In words: its `description`, every step to its `inputs`, and its `augment`."""

    @abstractmethod
    def settings(self, split: Split, cell: Cell) -> Record:
        """All that decides a run, besides the rows, their labels, the device and the multiples."""

    @abstractmethod
    def run(self, split: Split, cells: Sequence[Cell], multiple: float, test: bool) -> list[Record]:
        """The outcomes of cells of one size. Without `test` they are trials."""

    @abstractmethod
    def cost(self, split: Split, cells: Sequence[Cell], test: bool) -> Cost:
        """The time of that call to `run`. It refuses what is sure to fail."""

    def cut_short(self, n: int, outcome: Record) -> bool:
        """Whether training was to converge, and came to its last epoch first."""
        return False


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def measured(measure: Callable[[], Measures]) -> Record:
    try:
        measures = measure()
    # A user's module may defeat the measures in any way, and it still has its errors.
    except Exception as error:
        return {"measures": {}, "unmeasured": failure(error)["note"]}
    kept = {k: v for k, v in measures.as_record().items() if k not in _NOT_OF_COMPLEXITY}
    parts = ("value", "log10", "kind", "meaning", "reason")
    return {"measures": {name: {key: own[key] for key in parts} for name, own in kept.items()}}


def failure(error: Exception | str) -> Record:
    own = isinstance(error, InterpError | str)
    note = str(error) if own else f"{type(error).__name__}: {error}"
    return {"status": FAILED, "note": " ".join(printable(note).split())[:400]}


def identity(value: Any) -> Any:
    """Plain values that differ whenever two transformers, kernels or modules may differ."""
    if isinstance(value, str | bool | None):
        return value
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, list | tuple):
        return [identity(item) for item in value]
    if isinstance(value, dict):
        return {str(key): identity(item) for key, item in value.items()}
    if hasattr(value, "get_params") and not isinstance(value, type):
        kind = type(value)
        known = kind.__module__.partition(".")[0] in ("sklearn", "interp")
        parameters = value.get_params(deep=False)
        # To scikit-learn, 1 and 1.0 can be a count and a share.
        types = [type(item).__name__ for item in parameters.values()]
        return [kind.__name__ if known else module_hash(kind), identity(parameters), types]  # type: ignore[arg-type]
    return module_hash(value)
