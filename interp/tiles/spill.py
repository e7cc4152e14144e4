"""Places for tiles that do not fit in the device's memory: the host's RAM, or a file."""

import errno
import mmap
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from interp.backends.memory import format_bytes
from interp.errors import DiskError, NotEnoughDiskError
from interp.tiles.grid import Key

# A read that passes the system's cache by has its place and its length in multiples of this.
PAGE = 4096
# Smaller tiles gain more from the system's reading ahead.
_WORTH_DIRECT = 2**21


class Entry(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int


class SpillStore(ABC):
    """Only one thread uses it."""

    # Whether the tiles outlive the process, so that every one is worth writing.
    durable = False

    def __init__(self) -> None:
        self.entries: dict[Key, Entry] = {}

    @abstractmethod
    def write(self, key: Key, tile: NDArray[Any]) -> None: ...

    @abstractmethod
    def read(self, key: Key, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The tile, in `out` if it has to be copied anyway."""

    @abstractmethod
    def close(self) -> None: ...

    def _list(self, key: Key, tile: NDArray[Any]) -> None:
        self.entries[key] = Entry(tile.shape, tile.dtype, tile.nbytes)


class HostSpill(SpillStore):
    """RAM, behind a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._tiles: dict[Key, NDArray[Any]] = {}

    def write(self, key: Key, tile: NDArray[Any]) -> None:
        self._tiles[key] = tile
        self._list(key, tile)

    def read(self, key: Key, out: NDArray[Any] | None = None) -> NDArray[Any]:
        return self._tiles[key]

    def close(self) -> None:
        self._tiles.clear()


class FileSpill(SpillStore):
    """Tiles one after another in an open file, which it now owns."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        super().__init__()
        self._file: Any = file
        self._folder, self._end = folder, 0
        self._offsets: dict[Key, int] = {}
        self._close = weakref.finalize(self, _close_quietly, file)

    def write(self, key: Key, tile: NDArray[Any]) -> None:
        header = self._header(key, tile)
        with disk_errors(self._folder, self._end):
            self._file.seek(self._end)
            self._file.write(header)
            self._file.write(tile.data)
            self._file.flush()
        self._note(key, tile, len(header))

    def read(self, key: Key, out: NDArray[Any] | None = None) -> NDArray[Any]:
        entry = self.entries[key]
        out = np.empty(entry.shape, entry.dtype) if out is None else out
        with disk_errors(self._folder, self._end):
            self._file.seek(self._offsets[key])
            if self._file.readinto(out.data) != entry.nbytes:
                raise OSError("the file was cut short")
        return out

    def close(self) -> None:
        self._close()

    def _header(self, key: Key, tile: NDArray[Any]) -> bytes:
        return b""

    def _note(self, key: Key, tile: NDArray[Any], header_bytes: int) -> None:
        self._offsets[key] = self._end + header_bytes
        self._end += header_bytes + tile.nbytes
        self._list(key, tile)


class DirectSpill(FileSpill):
    """For more tiles than the system can cache. Copying them through it would take a core."""

    def read(self, key: Key, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is not None and out.ctypes.data % PAGE == 0 and out.nbytes >= _WORTH_DIRECT:
            # Some file systems refuse. Any other error comes again in the plain way.
            with suppress(OSError):
                if self._read_directly(out.reshape(-1).view(np.uint8), self._offsets[key]):
                    return out
        return super().read(key, out)

    def _read_directly(self, out: NDArray[np.uint8], offset: int) -> bool:
        import fcntl

        file, whole = self._file.fileno(), len(out) // PAGE * PAGE
        last, flags = mmap.mmap(-1, PAGE), fcntl.fcntl(file, fcntl.F_GETFL)
        fcntl.fcntl(file, fcntl.F_SETFL, flags | os.O_DIRECT)
        try:
            count = os.preadv(file, [out[:whole].data, last], offset)
        finally:
            fcntl.fcntl(file, fcntl.F_SETFL, flags)
        out[whole:] = np.frombuffer(last[: len(out) - whole], np.uint8)
        return count >= len(out)

    def _header(self, key: Key, tile: NDArray[Any]) -> bytes:
        return bytes(-self._end % PAGE)


def scratch_spill(folder: Path, cached: bool) -> FileSpill:
    """The file has no name, so the system removes it however the process ends."""
    kind = FileSpill if cached or not hasattr(os, "O_DIRECT") else DirectSpill
    with disk_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        return kind(tempfile.TemporaryFile(dir=folder, prefix="interp-"), folder)


def _close_quietly(file: IO[bytes]) -> None:
    # After a failed write, closing tries the same bytes again. That error has been raised once.
    with suppress(OSError):
        file.close()


@contextmanager
def disk_errors(folder: Path, written: int = 0) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise NotEnoughDiskError(
                f"the disk of {folder} is full after {format_bytes(written)} of tiles "
                f"({error.strerror}): free some space, or name a folder on another disk"
            ) from error
        raise DiskError(f"cannot keep tiles in {folder}: {error}") from error
