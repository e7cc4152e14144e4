"""A folder from which a killed fit resumes.

A manifest names the problem and the method. A factor's tiles follow each other in one file, in the
order in which they were finished, and each run of an iteration has a file of its own. All have
checksums, so that what a kill or a power cut left unfinished is found and computed again.
"""

import hashlib
import json
import struct
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from scipy import sparse

from interp.atomic import replacing
from interp.backends.arrays import Array, like, row_chunks, to_host
from interp.errors import (
    InputError,
    NoMethodError,
    NotPositiveSemidefiniteError,
    OtherCheckpointError,
)
from interp.records import Record, check_format, write_json
from interp.solver.cg import Iterate, Journal, norms
from interp.solver.places import SAVED_TILES
from interp.solver.system import EPS, System
from interp.tiles.cluster_inverse import Label
from interp.tiles.grid import Grid, Key
from interp.tiles.spill import FileSpill, disk_errors

FORMAT_VERSION = 2
MANIFEST, _LOCK = "interp-checkpoint.json", "interp-checkpoint.lock"
_ITERATE = "interp-checkpoint.iterate-{}.npz"
# Saving an iterate takes at most this share of the time.
_SAVING_SHARE = 0.02
# Before each tile: its row, its column and its checksum.
_HEADER = struct.Struct("<III")
_OTHERS = {"data": "other data", "kernel": "another kernel", "ridge": "another ridge"}


class Checkpoint:
    """`method` and `tile` are those of the factorisation that the folder holds, if there is one."""

    def __init__(self, folder: Path, system: System) -> None:
        self._folder, self._system = folder, system
        self._problem = _describe(system)
        self.method: str | None = None
        self.tile = self._runs = 0
        with disk_errors(folder):
            if (folder / MANIFEST).exists():
                self._read_manifest(folder / MANIFEST)

    def begin(self, method: str, tile: int) -> None:
        """Give up what another method saved, and tiles of another size."""
        if (method, tile) == (self.method, self.tile):
            return
        with disk_errors(self._folder):
            (self._folder / SAVED_TILES).unlink(missing_ok=True)
            for path in _iterates(self._folder) if method != self.method else ():
                path.unlink()
            manifest = {"format": FORMAT_VERSION, "method": method, "tile": tile}
            write_json(self._folder / MANIFEST, manifest | self._problem)
        self.method, self.tile = method, tile

    @property
    def label(self) -> Label:
        """For what a cluster keeps if this process is killed."""
        return Label(f"interp-checkpoint {self._folder}", json.dumps(self._problem))

    def journal(self, rows: Array) -> Journal:
        """For the next run of the iteration, whose vectors have these `rows` of the system."""
        self._runs += 1
        return _SavedIterate(self._folder / _ITERATE.format(self._runs), rows)

    def tiles(self, method: str, precision: str, tile: int) -> FileSpill:
        """The saved tiles, or none if they were made in another way."""
        self.begin(method, tile)
        path, grid = self._folder / SAVED_TILES, Grid.of(self._system.size, tile)
        with disk_errors(self._folder):
            path.touch()
            # Seeded with all this, a checksum also rejects the tiles of any other factor.
            identity = [self._problem[key] for key in _OTHERS]
            seed = zlib.crc32(json.dumps([*identity, method, grid.edges]).encode())
            return _SavedTiles(path, grid, precision, seed)

    def _read_manifest(self, path: Path) -> None:
        remedy = "name another folder, or delete this one to start afresh"
        try:
            saved = json.loads(path.read_bytes())
            check_format(path, saved, FORMAT_VERSION)
            other = self._adopt(saved)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {remedy}") from error
        if other:
            raise OtherCheckpointError(f"the checkpoint in {path.parent} is of {other}: {remedy}")

    def _adopt(self, saved: Record) -> str:
        """Take over a manifest's method, and say what else it is of, if not this problem."""
        self.method, self.tile = saved["method"], saved["tile"]
        if not isinstance(self.method, str) or not isinstance(self.tile, int) or self.tile < 1:
            raise ValueError("no such method or tile")
        for key, other in _OTHERS.items():
            if saved[key] != self._problem[key]:
                return f"{other}, {saved[key]}" if saved[key] and key != "data" else other
        # Another processor rounds these differently.
        noise = 100 * EPS * self._system.size * self._system.scale
        pairs = zip(saved["projections"], self._problem["projections"], strict=True)
        return "" if all(abs(a - b) <= noise for a, b in pairs) else _OTHERS["kernel"]


@contextmanager
def checkpoint_in(folder: Path, system: System) -> Iterator[Checkpoint]:
    """Hold the folder against other fits. Its files stay only if there is a fit to resume."""
    lock = FileLock(folder / _LOCK, timeout=0)
    with disk_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(
                f"another fit is using the checkpoint in {folder}: each needs a folder of its "
                "own, so leave `checkpoint` out in a search or a cross-validation"
            ) from error
    try:
        with system.backend.working():
            checkpoint = Checkpoint(folder, system)
        yield checkpoint
    except (NoMethodError, NotPositiveSemidefiniteError):
        _clear(folder)
        raise
    else:
        _clear(folder)
    finally:
        lock.release()


def _clear(folder: Path) -> None:
    # On Windows the lock, which is open, goes when it is released.
    for path in (*_iterates(folder), *(folder / name for name in (MANIFEST, SAVED_TILES, _LOCK))):
        with suppress(FileNotFoundError, PermissionError):
            path.unlink()


def _iterates(folder: Path) -> list[Path]:
    return list(folder.glob(_ITERATE.format("*")))


def _describe(system: System) -> Record:
    gram = system.gram
    rows, weights = gram.rows, to_host(system.weights)
    arrays = [rows.data, rows.indices, rows.indptr] if sparse.issparse(rows) else [rows]
    digest = hashlib.sha256(str(rows.shape).encode())
    for array in arrays + [weights] * bool((weights != 1).any()):
        for part in row_chunks(array):
            digest.update(np.ascontiguousarray(to_host(array[part]), "<f8").data)
    (settled, kernel), projections = gram.identity(), []
    if not settled:
        # There is no name to compare, so all of K is read. Unlike the newer generators, this one
        # is promised to give the same numbers in every NumPy.
        vectors = np.random.RandomState(0).standard_normal((system.size, 4))
        product = to_host(system.matrix.multiply(system.backend.asarray(vectors)))
        projections = (vectors * product).sum(axis=0).tolist()
    return {
        "data": digest.hexdigest(),
        "kernel": kernel,
        "ridge": system.penalty,
        "projections": projections,
    }


class _SavedIterate:
    """Its rows are saved in the system's order, since their own order depends on the memory."""

    def __init__(self, path: Path, rows: Array) -> None:
        self._path, self._order, self._due = path, np.argsort(rows), 0.0

    def read(self, targets: Array, goals: Array) -> Iterate | None:
        names, back = ("targets", *Iterate._fields[:-1]), np.argsort(self._order)
        try:
            with self._path.open("rb") as source, np.load(source) as file:
                saved, *vectors = (like(file[name][back], targets) for name in names)
                excesses = file["excesses"].tolist()
        except (EOFError, IndexError, KeyError, OSError, ValueError, zipfile.BadZipFile):
            return None
        # Right-hand sides that were computed again may be rounded in another way.
        same = saved.shape == targets.shape and (norms(saved - targets) <= goals / 8).all()
        return Iterate._make([*vectors, excesses]) if same else None

    def write(self, targets: Array, iterate: Iterate, last: bool) -> None:
        if (started := time.monotonic()) < self._due and not last:
            return
        vectors = {"targets": targets} | iterate._asdict()
        excesses = vectors.pop("excesses")
        arrays: Any = {name: to_host(array)[self._order] for name, array in vectors.items()}
        with disk_errors(self._path.parent), replacing(self._path) as scratch:
            np.savez(scratch, excesses=excesses, **arrays)
        self._due = started + (time.monotonic() - started) / _SAVING_SHARE


class _SavedTiles(FileSpill):
    durable = True

    def __init__(self, path: Path, grid: Grid, precision: str, seed: int) -> None:
        super().__init__(path.open("r+b"), path.parent)
        self._seed = seed
        heights = [span.stop - span.start for span in grid.spans()]
        while len(header := self._file.read(_HEADER.size)) == _HEADER.size:
            i, j, _ = _HEADER.unpack(header)
            if not j <= i < len(heights):
                break
            tile = np.empty((heights[i], heights[j]), precision if j else np.float64)
            if self._file.readinto(tile.data) != tile.nbytes or header != self._header(
                (i, j), tile
            ):
                break
            self._note((i, j), tile, _HEADER.size)
        self._file.truncate(self._end)

    def _header(self, key: Key, tile: NDArray[Any]) -> bytes:
        place = zlib.crc32(_HEADER.pack(*key, self._seed))
        return _HEADER.pack(*key, zlib.crc32(tile.data, place))
