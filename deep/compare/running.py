"""From a study to its tasks: what they will cost, and running them here or on workers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, product
from pathlib import Path
from typing import Any

from torch import nn

from interp import backends
from interp.backends.cluster import Client, connect
from interp.backends.memory import parse_bytes
from interp.datasets.dataset import PathLike
from interp.datasets.messages import quoted
from interp.deep.compare.answer import counted, duration
from interp.deep.compare.comparison import Comparison
from interp.deep.compare.contender import Contender, Cost, failure
from interp.deep.compare.kernel_side import KernelFit, OwnKernel
from interp.deep.compare.network_side import NetworkFit
from interp.deep.compare.report import NETWORKS, RECORDS, files_in, write_report
from interp.deep.compare.search import PENDING, Family, Rows, Task
from interp.deep.compare.splits import Cell, Design, Split
from interp.deep.compare.statistics import KERNEL, LAST_LAYER, NETWORK, TRAINED
from interp.deep.compare.study import KernelModel, NetworkModel, Study, as_model
from interp.deep.executor import Executor, executor
from interp.deep.hardware import select_device
from interp.deep.own_networks import for_each_seed, own_hash
from interp.deep.store import Store
from interp.errors import DeviceError, InputError, InterpWarning
from interp.jobs import ask_workers
from interp.progress import track
from interp.records import Record, fingerprint

# A linear read-out cannot interpolate more rows than the layer has units, and a trained layer's
# rows lie so close together that a Gaussian kernel is nearly singular on them.
_LAST_LAYER_KERNEL = "exponential"
# With those past an edge, a search took about this many times its first trials.
_WITH_FURTHER = 1.3
_REPORT_SECONDS = 3.0

# A call of `run` that is still to be made: the model's name, its cells, and `test`.
Call = tuple[str, tuple[Cell, ...], bool]


@dataclass
class ModelCost:
    """What is left. `longest` is if no network stops before its last epoch."""

    model: str
    finished: int = 0
    runs: int = 0
    trials: int = 0
    seconds: float = 0.0
    longest: float = 0.0


@dataclass(frozen=True)
class CostEstimate:
    """A guess from one machine's speed. The epochs that a network needs are its weakest part."""

    models: tuple[ModelCost, ...]

    @property
    def runs(self) -> int:
        return sum(model.runs for model in self.models)

    @property
    def trials(self) -> int:
        return sum(model.trials for model in self.models)

    @property
    def seconds(self) -> float:
        work = sum(model.seconds for model in self.models)
        return work and work + _REPORT_SECONDS

    def __str__(self) -> str:
        finished = counted(sum(model.finished for model in self.models), "run")
        if not self.runs + self.trials:
            return f"Nothing to do: {finished} finished."
        longest = sum(model.longest for model in self.models) + _REPORT_SECONDS
        worst = f", or {duration(longest)} if no network stops early" * (longest > self.seconds + 1)
        return (
            f"{counted(self.runs, 'run')} and {counted(self.trials, 'tuning trial')} to do, "
            f"{finished} finished: about {duration(self.seconds)}{worst}."
        )


def estimate(
    study: Study,
    folder: PathLike,
    *,
    device: str = "auto",
    memory: int | str | None = None,
    client: Client | str | None = None,
) -> CostEstimate:
    """What `run` has left to do. It writes nothing, and refuses what `run` would."""
    with planned(study, folder, device, memory, client) as plan:
        return plan.cost


def run(
    study: Study,
    folder: PathLike,
    *,
    device: str = "auto",
    memory: int | str | None = None,
    client: Client | str | None = None,
    announce: Callable[[CostEstimate], object] | None = print,
) -> Comparison:
    """Do the runs that `folder` lacks, and write the report there.

    A run that fails gives a warning and stays in the tables, and the next call tries it again.
    Earlier results in `folder` that these do not include are kept, in the result's `earlier`.

    Args:
        device: "cpu", "cuda", or "auto" for a GPU wherever CuPy or torch finds one.
        memory: What a kernel fit may use: bytes, or text such as "4GB".
        client: A Dask client, or a scheduler's address. Each worker does one job at a time, and
            must see `folder` at the same path. `device` and `memory` are then each worker's.
        announce: Gets the estimated cost before the work starts. None is silent.
    """
    with planned(study, folder, device, memory, client) as plan, files_in(plan.folder).held():
        if announce:
            announce(plan.cost)
        comparison = plan.execute()
        return replace(comparison, earlier=write_report(comparison))


class StudyPlan:
    """Each task with the rows that its records give, and the seconds of what it has left."""

    def __init__(self, families: list[Family], folder: Path, jobs: Executor) -> None:
        self._families, self.folder, self._jobs = families, folder, jobs
        self._tasks: list[tuple[Task, Rows, list[Call]]] = []
        totals = {each.name: ModelCost(each.name) for family in families for each in family}
        for task in _tasks(families, Store(folder / RECORDS)):
            calls: list[Call] = []
            self._tasks.append((task, task.rows(partial(_noted, calls), families), calls))
        # Seeds differ little in cost, so each kind of call is priced once.
        kinds = list(dict.fromkeys(call for *_, calls in self._tasks for call in calls))
        self._prices = dict(zip(kinds, jobs.call(partial(_prices, kinds)), strict=True))
        for _, rows, calls in self._tasks:
            for row in rows.runs:
                totals[row["model"]].finished += row["status"] != PENDING
            for call in calls:
                (name, cells, test), price = call, self._prices[call]
                totals[name].runs += len(cells) * test
                totals[name].trials += len(cells) * (not test)
                totals[name].seconds += price.likely * (1 if test else _WITH_FURTHER)
                totals[name].longest += price.longest * (1 if test else _WITH_FURTHER)
        self.cost = CostEstimate(tuple(totals.values()))

    def execute(self) -> Comparison:
        found = [rows for _, rows, _ in self._tasks]
        seconds = [sum(self._prices[call].likely for call in calls) for *_, calls in self._tasks]
        with track("Study", sum(seconds)) as advance:

            def keep(index: int, rows: Rows) -> None:
                found[index] = rows
                advance(seconds[index])

            for index, (task, _, calls) in enumerate(self._tasks):
                if calls:
                    work, lost = partial(task.rows, _attempted), partial(self._lost, task)
                    # Twin models share records.
                    first = next(iter(task.settings.values()))
                    same = fingerprint({"task": [task.seed, task.cells, first]})
                    self._jobs.add(work, partial(keep, index), if_fatal=lost, uses=same)
            self._jobs.finish()
        contenders = [each for family in self._families for each in family]
        runs, trials = (list(chain(*parts)) for parts in zip(*found, strict=True))
        return Comparison.of(self.folder, contenders, runs, trials)

    def _lost(self, task: Task, error: DeviceError) -> Rows:
        return task.rows(partial(_failed, error), self._families)


@contextmanager
def planned(
    study: Study, folder: PathLike, device: str, memory: int | str | None, client: Any
) -> Iterator[StudyPlan]:
    """It reads the data and checks the study, and writes nothing."""
    if not isinstance(study, Study):
        raise InputError(f"study must be a Study, or come from read_study, not {study!r:.60}")
    if memory is not None:
        parse_bytes(memory)
    (files := files_in(folder)).check()
    design, client = Design.of(study), None if client is None else connect(client)
    place = files.folder if client is None else files.folder.resolve()
    families = _line_up(design, place, cache(partial(_resolved, device, client)), memory)
    with executor(client, families, place) as jobs:
        yield StudyPlan(families, place, jobs)


def _tasks(families: list[Family], store: Store) -> Iterator[Task]:
    """Seed by seed, so that a stopped study has whole repetitions."""
    design = families[0][0].design
    for seed, (index, family) in product(design.study.seeds, enumerate(families)):
        for n in family[0].sizes:
            cells = tuple(Cell(n, noise) for noise in design.noise)
            settings = {each.name: each.settings(design.split(seed), cells[0]) for each in family}
            for some in zip(cells) if family[0].side == NETWORK else [cells]:
                yield Task(index, seed, some, settings, store)


def _noted(calls: list[Call], own: Any, _: Split, cells: Any, __: float, test: bool) -> Any:
    calls.append((own.name, tuple(cells), test))
    return [{"status": PENDING, "validation_error": float("inf"), "test_error": None}] * len(cells)


def _prices(calls: list[Call], families: list[Family]) -> list[Cost]:
    named = {each.name: each for family in families for each in family}
    design = families[0][0].design
    split = design.split(design.study.seeds[0])
    return [named[name].cost(split, cells, test) for name, cells, test in calls]


def _attempted(
    own: Contender, split: Split, cells: Sequence[Cell], multiple: float, test: bool
) -> list[Record]:
    try:
        return own.run(split, cells, multiple, test)
    # A user's network, kernel or transformer can fail in any way, and the other models go on.
    except Exception as error:
        return _failed(error, own, split, cells)


def _failed(error: Exception, own: Contender, split: Split, cells: Any, *_: Any) -> list[Record]:
    outcome, levels = failure(error), ", ".join(f"{cell.noise:g}" for cell in cells)
    where = f"n = {cells[0].n:,}, noise {levels}, seed {split.seed}"
    warnings.warn(f"{own.name} failed at {where}: {outcome['note']}", InterpWarning, stacklevel=2)
    return [outcome] * len(cells)


def _line_up(design: Design, folder: Path, resolved: Any, memory: Any) -> list[Family]:
    """Each model with those that are derived from it. A device is asked for only if needed."""
    study = design.study
    usual = ["rbf", *["rbf+gabor"] * (design.data.x_train.ndim > 2), "mlp-2x256"]
    fits: list[Any] = []
    for model in study.models or map(as_model, usual):
        if not (sizes := tuple(n for n in design.sizes if n <= (model.max_size or n))):
            raise InputError(f"the max_size of {model.label} is below every size of the study")
        if isinstance(model, KernelModel):
            place = resolved(KERNEL)
            fits.append(KernelFit(model.label, design, sizes, place, model, memory, side=KERNEL))
            continue
        name, place = model.label, resolved(NETWORK)
        if isinstance(model.network, nn.Module) and len(study.seeds) > 1:
            model = replace(model, network=for_each_seed(model.network, name))
        own = model, folder / NETWORKS / place, own_hash(model.network)
        fits.append(NetworkFit(name, design, sizes, place, *own, side=NETWORK))
    families = []
    for fit in _on_the_same_tokens(fits):
        families.append([fit, *[_regularised(fit)] * bool(study.regularize and design.validation)])
        kernels = list(_own_kernels(fit, resolved, memory)) if fit.side == NETWORK else []
        families[-1] += [kernel for kernel in kernels if kernel.side != KERNEL]
        families += [[kernel] for kernel in kernels if kernel.side == KERNEL]
    names = [each.name for family in families for each in family]
    if names.count(twice := max(names, key=names.count)) > 1:
        raise InputError(f"two models are called {quoted(twice)}: give one of them a name")
    return families


def _on_the_same_tokens(fits: list[Any]) -> Iterator[Any]:
    """Where a network looks the numbers up, no other model may take them for quantities."""
    reader = next((fit for fit in fits if fit.side == NETWORK and fit.takes_tokens), None)
    for fit in fits:
        if reader and fit.side == KERNEL:
            kernel = fit.model.kernel
            plain = isinstance(kernel, str) or (hasattr(kernel, "built_in") and kernel.built_in)
            coded = reader if plain and fit.model.features is None else None
            fit = replace(fit, model=replace(fit.model, standardize=False), network=coded)
        elif reader and not fit.takes_tokens:
            raise InputError(
                f"{reader.name} takes the inputs as tokens, but {fit.name} would take them as "
                "quantities: give it an embedding, or leave it out"
            )
        yield fit


def _regularised(fit: Any) -> Any:
    model, augment = fit.model, fit.design.study.augment
    if augment and isinstance(model, NetworkModel):
        model = replace(model, options={**model.options, "augment": augment})
    elif augment:
        model = replace(model, augment=augment)
    name = f"{fit.name} regularised"
    return replace(fit, model=model, name=name, beside=fit.name, regularised=True)


def _own_kernels(network: NetworkFit, resolved: Any, memory: Any) -> Iterator[Contender]:
    model, design = network.model, network.design

    def beside(name: str, side: str, kind: Any = OwnKernel, **keys: Any) -> Any:
        kernel = KernelModel(**keys, augment=model.options.get("augment"))
        first = f"{network.name} {name}", design, network.sizes, resolved(KERNEL)
        return kind(*first, kernel, memory, network, side=side, beside=network.name)

    if model.last_layer and not network.ends_in_dense_layer:
        raise InputError(f"{network.name} does not end in a dense layer: leave out last_layer")
    if model.last_layer is not False and network.ends_in_dense_layer:
        name = model.last_layer if isinstance(model.last_layer, str) else _LAST_LAYER_KERNEL
        yield beside("last layer", LAST_LAYER, kernel=name)
    if design.study.empirical_ntk if model.empirical_ntk is None else model.empirical_ntk:
        yield beside("trained NTK", TRAINED)
        yield beside("initial NTK", KERNEL)
    for name in ("ntk", "nngp") if model.depth and model.infinite_width is not False else ():
        yield beside(name.upper(), KERNEL, KernelFit, kernel=name, depth=model.depth)


def _device(device: str, side: str) -> str:
    return select_device(device).type if side == NETWORK else backends.select(device).name


def _resolved(device: str, client: Client | None, side: str) -> str:
    """The device where the work is done. Records are named after it, so workers must agree."""
    if client is None:
        return _device(device, side)
    answers = ask_workers(client, partial(_device, device, side))
    workers = {found: address for address, found in answers.items()}
    if len(workers) > 1:
        raise InputError(
            f"the worker {workers['cuda']} has a GPU to use and {workers['cpu']} has none, but a "
            "study runs on one kind of device: use device='cpu', or only workers with a GPU"
        )
    return next(iter(workers))
