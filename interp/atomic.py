"""Write a file so that a failure leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from interp.errors import InputError


def nearest_existing(path: Path) -> Path:
    """The absolute `path` if it exists, or else the parent in which it would be made."""
    return next(level for level in (path, *path.parents) if level.exists())


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse a destination that cannot be written. Call it before long work."""
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {target.parent} is read-only")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` when the block ends well."""
    target = check_writable(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".interp-") as folder:
        scratch = Path(folder, target.name)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
