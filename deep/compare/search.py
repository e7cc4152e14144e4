"""One search for every model: its trials on the validation rows, and then its run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from interp.deep.compare.contender import Contender, failure
from interp.deep.compare.splits import Cell, Split
from interp.deep.compare.statistics import NETWORK
from interp.deep.results import FAILED
from interp.deep.store import Store
from interp.deep.trainer import FITTED
from interp.errors import InputError
from interp.records import Record
from interp.solver.kept import sharing_entries

# The most trials that follow while the best one is at an edge.
FURTHER = 5
# In every record's key. Under 1, a model was tuned once, and networks stopped at their first fit.
PROTOCOL = 2
# Of an outcome that stands for work still to be done. Like a failure, it gets no record.
PENDING = "pending"

# A model, and after it those that need its run.
Family = list[Contender]
# What to do for the outcomes that have no record. The arguments are those of `Contender.run`.
Compute = Callable[[Contender, Split, Sequence[Cell], float, bool], list[Record]]
# A cell's trials, by the power of the step that gives their multiple.
Trials = dict[int, Record]


class _Outcome(BaseModel, strict=True):
    """What the search needs of a record."""

    status: Literal["fitted", "not fitted", "regularised", "diverged"]
    validation_error: float | None = None
    fit_seconds: float


class Rows(NamedTuple):
    runs: list[Record]
    trials: list[Record]


@dataclass(frozen=True)
class Task:
    """A family's work for one seed, at cells that have one size and so can share a factor.

    It carries each member's `settings`, since pickling can change the hash of a user's code.
    """

    family: int
    seed: int
    cells: tuple[Cell, ...]
    settings: dict[str, Record]
    store: Store

    def rows(self, compute: Compute, families: list[Family]) -> Rows:
        """From the records, which `compute` completes."""
        first, *others = families[self.family]
        with sharing_entries():
            rows = self._search(first, compute)
            parents = list(rows.runs)
            for own in others:
                runs, trials = self._after(parents, own, compute)
                rows = Rows(rows.runs + runs, rows.trials + trials)
        return rows

    def _after(self, parents: list[Record], own: Contender, compute: Compute) -> Rows:
        """A network's task has one cell, and those who follow it take its learning rate."""
        if (parent := parents[0])["side"] == NETWORK:
            if "test_error" not in parent:
                lost = {"status": parent["status"], "note": f"{own.beside} {parent['status']}"}
                return Rows([self._place(own, self.cells[0]) | lost], [])
            own = replace(own, inherited=parent["multiple"])
        rows = self._search(own, compute)
        for run, parent in zip(rows.runs, parents, strict=True):
            if own.builds_on_parent and "predict_seconds" in run.keys() & parent.keys():
                run["network"] = parent.get("network")
                run["fit_seconds"] += parent["fit_seconds"]
                run["predict_seconds"] = max(run["predict_seconds"], parent["predict_seconds"])
        return rows

    def _search(self, own: Contender, compute: Compute) -> Rows:
        trials: dict[Cell, Trials] = {cell: {} for cell in self.cells}
        while wanted := _by_power({cell: _untried(own, tried) for cell, tried in trials.items()}):
            for power, cells in wanted.items():
                for cell, outcome in self._outcomes(own, compute, cells, power, False):
                    trials[cell][power] = outcome
        best = {cell: _best(own, tried) if tried else [0] for cell, tried in trials.items()}
        runs = {c: self._place(own, c) | failure("every trial failed or diverged") for c in best}
        for power, cells in _by_power(best).items():
            for cell, outcome in self._outcomes(own, compute, cells, power, True):
                edges = min(trials[cell], default=None), max(trials[cell], default=None)
                runs[cell] = outcome | {"at_edge": power in edges}
        marked = [t | {"chosen": [k] == best[c]} for c in trials for k, t in trials[c].items()]
        return Rows(list(runs.values()), marked)

    def _outcomes(
        self, own: Contender, compute: Compute, cells: list[Cell], power: int, test: bool
    ) -> Iterator[tuple[Cell, Record]]:
        design, multiple = own.design, own.step**power
        split, kind = design.split(self.seed), own.side.replace(" ", "-") + "-trial" * (not test)
        shared = {
            **{"protocol": PROTOCOL, "side": own.side, "settings": self.settings[own.name]},
            **{"multiple": multiple, "device": own.device, "seed": self.seed},
            **{"target_error": float(design.study.target_error), "white": design.data.pixel_max},
            **({"inherited": own.inherited} if own.inherited else {}),
            **({} if design.classes else {"variance": design.data.y_train.var(axis=0).tolist()}),
            "test": design.test_hash if test else None,
        }
        keys = {cell: shared | cell._asdict() | split.identity(cell) for cell in cells}
        found = {cell: self._recorded(kind, key) for cell, key in keys.items()}
        if missing := [cell for cell in cells if not found[cell]]:
            outcomes = compute(own, split, missing, multiple, test)
            for cell, new in zip(missing, outcomes, strict=True):
                if new["status"] not in (FAILED, PENDING):
                    self.store.put(kind, keys[cell], new)
                found[cell] = self._recorded(kind, keys[cell]) or new
        for cell, outcome in found.items():
            remarks = {"multiple": multiple, "cut_short": own.cut_short(cell.n, outcome)}
            yield cell, self._place(own, cell) | outcome | remarks

    def _recorded(self, kind: str, key: Record) -> Record:
        path, outcome = self.store.path(kind, key), self.store.get(kind, key)
        try:
            return outcome | {"record": path.name} if outcome and _Outcome(**outcome) else {}
        except ValidationError as error:
            raise InputError(f"{path} is damaged: delete it to run it again") from error

    def _place(self, own: Contender, cell: Cell) -> Record:
        return {"model": own.name, "side": own.side, "seed": self.seed, **cell._asdict()}


def _by_power(wanted: dict[Cell, list[int]]) -> dict[int, list[Cell]]:
    powers = dict.fromkeys(power for own in wanted.values() for power in own)
    return {power: [cell for cell, own in wanted.items() if power in own] for power in powers}


def _untried(contender: Contender, trials: Trials) -> list[int]:
    """The powers to try next: 0, −1, 1, −2, ... and then past an edge that is the best."""
    budget = contender.design.study.trials
    if not contender.tuned or budget == 1 or len(trials) >= budget + FURTHER:
        return []
    if not trials:
        return [(k + 1) // 2 * (-1) ** k for k in range(budget)]
    return [k + way for k in _best(contender, trials) for way in (-1, 1) if k + way not in trials]


def _best(contender: Contender, trials: Trials) -> list[int]:
    """The power with the least validation error, if any has one. Ties go to the nearest to 0.

    Not to fit, or not to converge, regularises. So for an interpolant it is the last resort.
    """

    def rank(power: int) -> tuple[float, ...]:
        trial = trials[power]
        short = (trial["status"] != FITTED, trial["cut_short"]) if contender.interpolant else ()
        return *short, trial["validation_error"], abs(power), power

    return sorted((k for k in trials if "validation_error" in trials[k]), key=rank)[:1]
