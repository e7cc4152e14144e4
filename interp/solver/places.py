"""Where tiles may go, besides the device's memory."""

import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil

from interp.atomic import nearest_existing
from interp.backends import Backend, select
from interp.backends.cluster import Client, connect
from interp.backends.memory import available_host_bytes
from interp.errors import InputError

Folder = str | os.PathLike[str]

MEMORY, HOST, DISK, CLUSTER = "memory", "host", "disk", "cluster"
# A checkpoint's tiles, within its folder.
SAVED_TILES = "interp-checkpoint.tiles"


@dataclass(frozen=True)
class Places:
    """The workers of `client` hold tiles. Those of `builders` only compute dear entries."""

    scratch: Path | None = None
    checkpoint: Path | None = None
    client: Client | None = None
    cache: Path | None = None
    builders: Client | None = None
    # The device that the workers of `client` are to use.
    device: str = "cpu"

    @classmethod
    def of(
        cls,
        scratch: Folder | None,
        checkpoint: Folder | None,
        client: Client | str | None = None,
        device: str = "cpu",
    ) -> Self:
        """Check the user's choices. Nothing is written."""
        if client is not None and scratch is not None:
            raise InputError(
                "scratch cannot be used on a Dask cluster: its workers hold the tiles, and make "
                "again those that are lost"
            )
        scratch, checkpoint = _folder("scratch", scratch), _folder("checkpoint", checkpoint)
        if client is None:
            return cls(scratch, checkpoint)
        return cls(scratch, checkpoint, connect(client), device=device)

    def for_dear_entries(self, cache: Folder | None, client: Client | str | None) -> Self:
        builders = None if client is None else connect(client)
        return replace(self, cache=_folder("cache", cache), builders=builders)

    @property
    def folder(self) -> Path:
        """Where tiles are written. It may not exist yet."""
        return self.checkpoint or self.scratch or _default_scratch()

    def free_disk(self, budget: int) -> int:
        """The bytes that tiles may take in the folder, beside a `budget` of RAM."""
        existing, saved = nearest_existing(self.folder), self.folder / SAVED_TILES
        free = shutil.disk_usage(existing).free if os.access(existing, os.W_OK) else 0
        if _held_in_ram(existing):
            free = min(free, max(available_host_bytes() - budget, 0))
        return free + (saved.stat().st_size if self.checkpoint and saved.is_file() else 0)


def backend_for(device: str, client: Client | str | None) -> Backend:
    """That of this process. A cluster's client has only vectors to work on."""
    return select("cpu" if client is not None and device in ("auto", "cuda") else device)


def _default_scratch() -> Path:
    # /tmp is often held in RAM, which is the very thing that has run out.
    on_disk = Path("/var/tmp")
    if "TMPDIR" not in os.environ and os.access(on_disk, os.W_OK):
        return on_disk
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        return on_disk  # No folder can be written, which matters only to a fit that needs one.


def _held_in_ram(folder: Path) -> bool:
    kinds = {Path(part.mountpoint): part.fstype for part in psutil.disk_partitions(all=True)}
    mount = next((level for level in (folder, *folder.parents) if level in kinds), folder)
    return kinds.get(mount) in ("tmpfs", "ramfs")


def _folder(name: str, value: Folder | None) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be the path of a folder, not {value!r}")
    try:
        path = Path(value).expanduser().resolve()
        existing = nearest_existing(path)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{name} cannot be {value}: {error}") from error
    if not existing.is_dir():
        raise InputError(f"{name} must be a folder, but {existing} is a file")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{name} cannot be {path}: the folder {existing} is read-only")
    return path
