"""The Gram matrix of a kernel whose entries are so dear that each is computed once.

A new matrix first takes what is known: from the matrices that this process still holds, and from a
folder. The rest is computed on all cores or on a cluster, and the solver only ever reads it.
"""

import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from interp.backends import Backend
from interp.backends.arrays import Array, chunks, row_chunks, to_host
from interp.backends.checks import check_finite, check_symmetric
from interp.backends.cluster import Client, cancel, cancelled_on_error, share, workers
from interp.backends.memory import format_bytes
from interp.backends.threads import single_threaded_blas
from interp.errors import InputError, NotEnoughDiskError, require
from interp.jobs import ask_workers
from interp.kernels.base import Kernel, Rows, RowShape
from interp.progress import track
from interp.solver.entry_files import Block, EntryFiles, kernel_key, row_keys
from interp.solver.gram import Batches, KernelGram, blocks_of
from interp.solver.layout import Resources
from interp.solver.places import Places
from interp.solver.plan import Plan
from interp.solver.size import KEPT_IN_MEMORY
from interp.tiles.matrix import Entries
from interp.tiles.spill import disk_errors

# The numbers of some rows and columns. They are one array for a block on the diagonal.
Job = tuple[Array, Array]

# A job is about two seconds' work for a core. Its edge is a multiple of the widest vector.
_JOB_COST, _GPU_GAIN, _LANES = 2e11, 256, 16
_JOBS_AT_ONCE = 2048

# The finished matrices that somebody still holds, each with its kernel's key.
_known: WeakKeyDictionary[Block, str] = WeakKeyDictionary()
_holders: dict[object, list[Block]] = {}
_lock = threading.Lock()


@contextmanager
def sharing_entries() -> Iterator[None]:
    """Until it ends, dear entries outlive their model, and so serve the next."""
    _holders[token := object()] = []
    try:
        yield
    finally:
        del _holders[token]


class KeptGram(KernelGram):
    """Whoever asks for its entries first says in which `places` they are made and kept."""

    def __init__(self, rows: Array, kernel: Kernel) -> None:
        super().__init__(rows, kernel)
        self._cost, self.places = kernel.cost(RowShape.of(rows)), Places()
        self.rounding = self._cost.rounding
        self._square: Block | None = None
        self._latest: Block | None = None

    @property
    def built(self) -> bool:
        return self._square is not None

    def entries(self, backend: Backend) -> tuple[Entries, Array]:
        if self._square is None:
            self._square = self._block(self._keys, self._own(backend), backend)
        read = _reader(self._square, self._keys, self._keys, backend)
        places = _places(self._square.rows, self._keys)
        return read, backend.asarray(self._square.values[places, places])

    def against(self, new: Array, backend: Backend) -> Batches:
        for batch, rows in self._batches(new, backend):
            keys = row_keys(new[batch])
            # It is held for the next question about these rows, such as their deviation.
            self._latest = block = self._block(keys, rows, backend)
            yield batch, _reader(block, keys, self._keys, backend)

    @cached_property
    def _keys(self) -> list[bytes]:
        return row_keys(self.rows)

    def _block(self, keys: list[bytes], rows: Rows, backend: Backend) -> Block:
        """Between the distinct ones of these rows and of the training rows."""
        name, folder = kernel_key(self.kernel), self.places.cache or self.places.checkpoint
        if name is None and self.places.cache:
            raise InputError(
                f"`cache` cannot tell when the code of {self.kernel!r:.60} changes: "
                "give each kernel of your own a `fingerprint`"
            )
        files = EntryFiles(folder, name) if folder and name else None
        down, across = _numbered(keys), _numbered(self._keys)
        with _lock:
            held = [other for other, its in _known.items() if its == name]
        same = (each for each in held if (each.rows, each.columns) == (list(down), list(across)))
        if files or not (block := next(same, None)):
            block = Block(list(down), list(across), _unknown(len(down), len(across), self.places))
            sources = (np.array(list(each.values())) for each in (down, across))
            compute = _Compute(self.kernel, rows, self._own(backend), *sources)
            self._fill(block, held, files, compute, backend)
        with _lock:
            if name:
                _known[block] = name
            for holder in list(_holders.values()):
                holder.append(block)
        return block

    def _fill(
        self,
        block: Block,
        held: list[Block],
        files: EntryFiles | None,
        compute: "_Compute",
        backend: Backend,
    ) -> None:
        values, square = block.values, compute.left is compute.right
        jobs = partial(_jobs, values, _edge(self._cost.entry, len(block.columns), backend), square)

        def save(job: Job) -> None:
            if files and not np.isnan(part := values[np.ix_(*job)]).all():
                files.add(Block(_picked(block.rows, job[0]), _picked(block.columns, job[1]), part))

        def finish(job: Job, found: Array) -> None:
            values[np.ix_(*job)] = found
            if square:
                values.T[np.ix_(*job)] = found
            save(job)
            advance(found.size * (1 + (square and job[0] is not job[1])))

        _adopt(block, files.blocks() if files else ())
        # What only the memory has is saved too, with NaN where it has nothing.
        unsaved = list(jobs()) if files and held else []
        _adopt(block, held)
        for job in unsaved:
            save(job)
        if missing := sum(int(np.isnan(values[part]).sum()) for part in row_chunks(values)):
            with track("Kernel entries", missing) as advance:
                _run(compute, jobs(), finish, backend, self.places.builders)


@dataclass(frozen=True)
class _Compute:
    kernel: Kernel
    left: Rows
    right: Rows
    # Where the block's rows and columns are among those.
    rows: Array
    columns: Array

    def __call__(self, job: Job, diagonal: bool) -> Array:
        a = self.left[self.rows[job[0]]]
        values = to_host(self.kernel.values(a, a if diagonal else self.right[self.columns[job[1]]]))
        check_finite(values, f"the result of {self.kernel.name}")
        if not diagonal:
            return values
        check_symmetric(values.astype(np.float32), "the kernel's matrix")
        return np.tril(values) + np.tril(values, -1).T


def _run(
    compute: _Compute,
    jobs: Iterator[Job],
    finish: Callable[[Job, Array], None],
    backend: Backend,
    client: Client | None,
) -> None:
    if client is None:
        while some := list(islice(jobs, _JOBS_AT_ONCE)):
            backend.each(lambda job: finish(job, compute(job, job[0] is job[1])), some)
        return
    ask_workers(client, dict)
    remote, futures = share(client, compute), {}
    queue = require("distributed", "cluster").as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for job in islice(jobs, count):
            future = client.submit(_on_worker, remote, job, job[0] is job[1], pure=False)
            futures[future] = job
            queue.add(future)

    try:
        with cancelled_on_error(client):
            submit(_JOBS_AT_ONCE)
            for future in queue:
                finish(futures.pop(future), future.result())
                submit(1)
    finally:
        cancel(client, list(futures))


@single_threaded_blas()
def _on_worker(compute: _Compute, job: Job, diagonal: bool) -> Array:
    return compute(job, diagonal)


def _edge(entry: float, n: int, backend: Backend) -> int:
    edge = math.sqrt(_JOB_COST * (1 if backend.name == "cpu" else _GPU_GAIN) / max(entry, 1))
    shared = n / (3 * backend.workers - 2) + _LANES - 1
    return int(max(min(edge, shared, 2048) // _LANES, 1)) * _LANES


def _jobs(values: Array, edge: int, square: bool) -> Iterator[Job]:
    """Rectangles that cover each unknown entry once, or else its mirror image."""
    for down in chunks(len(values), edge):
        for across in chunks(down.stop if square else values.shape[1], edge):
            missing = np.isnan(values[down, across])
            while missing.any():
                wanted = missing[missing.any(axis=1).argmax()].copy()
                rows = np.flatnonzero((missing == wanted).all(axis=1))
                missing[rows], own = False, down.start + rows
                if square and down == across:
                    if wanted[rows[0]]:
                        yield own, own
                    missing[:, rows] = wanted[rows] = False
                if wanted.any():
                    yield own, across.start + np.flatnonzero(wanted)


def _adopt(block: Block, others: Iterable[Block]) -> None:
    down, across = _numbered(block.rows), _numbered(block.columns)
    for other in others:
        sides = (
            (other.rows, other.columns, other.values),
            (other.columns, other.rows, other.values.T),
        )
        for row_names, column_names, values in sides:
            rows = np.array([down.get(key, -1) for key in row_names])
            columns = np.array([across.get(key, -1) for key in column_names])
            shared, taken = np.flatnonzero(rows >= 0), np.flatnonzero(columns >= 0)
            for part in chunks(len(shared), 256):
                target = np.ix_(rows[shared[part]], columns[taken])
                found = values[np.ix_(shared[part], taken)]
                block.values[target] = np.where(np.isnan(found), block.values[target], found)


def _picked(keys: Sequence[bytes], places: Array) -> list[bytes]:
    return [keys[k] for k in places]


def _numbered(keys: Sequence[bytes]) -> dict[bytes, int]:
    return {key: k for k, key in enumerate(keys)}


def _places(distinct: Sequence[bytes], keys: Sequence[bytes]) -> Array:
    return np.array(list(map(_numbered(distinct).get, keys)))


def _reader(block: Block, down: list[bytes], across: list[bytes], backend: Backend) -> Entries:
    read = blocks_of(block.values, backend)
    if block.values.shape == (len(down), len(across)):
        return read
    rows, columns = _places(block.rows, down), _places(block.columns, across)
    return lambda i, j: read(rows[i], columns[j])


def scratch_bytes(height: int, width: int, places: Places) -> int:
    """What a matrix takes on the disk, which must have room; 0 if it stays in memory."""
    if (size := 8 * height * width) <= KEPT_IN_MEMORY:
        return 0
    if size > (free := places.free_disk(0)):
        raise NotEnoughDiskError(
            f"this kernel's entries are kept, which needs {format_bytes(size)}, but only "
            f"{format_bytes(free)} can be written in {places.folder}: put `scratch` on a larger "
            "disk, or use fewer rows"
        )
    return size


def _unknown(height: int, width: int, places: Places) -> Array:
    """A matrix of NaN."""
    if not scratch_bytes(height, width, places):
        return np.full((height, width), np.nan)
    with disk_errors(places.folder):
        places.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=places.folder) as file:
            # Written in full: a map of a sparse file would kill the process if the disk filled up.
            file.writelines([np.full(width, np.nan).tobytes()] * height)
            file.flush()
            return np.asarray(np.memmap(file, np.float64, "r+", shape=(height, width)))


def with_entries(plan: Plan, kernel: Kernel, sample: Array, resources: Resources) -> Plan:
    """A method's plan, with the time and the disk that making all entries takes before it."""
    backend, places, n = resources.backend, resources.places, plan.n
    stored = scratch_bytes(n, n, places)
    row, entry = seconds_for(kernel, sample, n, backend)
    if places.builders:
        entry *= backend.workers / sum(
            each["nthreads"] for each in workers(places.builders).values()
        )
    # Blocks on the diagonal fill whole vectors.
    seconds = plan.seconds + n * row + n * (n + _LANES) / 2 * entry
    return replace(
        plan,
        seconds=seconds,
        kept_share=1.0,
        entry_bytes=stored + 4 * n * n * bool(places.cache or places.checkpoint),
    )


def seconds_for(kernel: Kernel, sample: Array, n: int, backend: Backend) -> tuple[float, float]:
    """The time to prepare a row and that of an entry, measured with all cores at work."""
    kernel, cores = kernel.fitted(sample), backend.workers
    edge = _edge(kernel.cost(RowShape.of(sample)).entry, n, backend)

    def rows(count: int) -> Rows:
        return kernel.prepare(sample[np.arange(count) % sample.shape[0]], backend)

    def timed(work: Callable[[], Any]) -> float:
        start = time.perf_counter()
        backend.each(lambda _: work(), range(cores))
        backend.synchronize()
        return (time.perf_counter() - start) / cores

    kernel.values(rows(1), rows(1))  # It may have to compile.
    # A block's time is a part for its columns, such as their gradients, and one for each row.
    height, right = 1, rows(edge)
    first = last = timed(partial(kernel.values, rows(1), right))
    while last < first + max(first, 0.1) and height < edge:
        height = min(4 * height, edge)
        last = timed(partial(kernel.values, rows(height), right))
    block = first + max(last - first, 0) * (edge - 1) / (height - 1)
    return timed(partial(rows, _LANES)) / _LANES, block / edge**2
