"""How much memory a job may take."""

import ctypes
import math
import numbers
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from interp.errors import InputError

# Where each cgroup version is mounted, and its names for the limit, the use and the page cache.
_CGROUP_V2 = ("", "memory.max", "memory.current", "inactive_file")
_CGROUP_V1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")
# From glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


@cache
def _containers(root: Path) -> list[tuple[Path, Path, str]]:
    """For this process's cgroup and each parent: the files of its limit and use, and a word."""
    membership, found = root / "proc/self/cgroup", []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, reclaimable = _CGROUP_V1 if controllers else _CGROUP_V2
        own = Path(group.lstrip("/"))
        folders = [root / "sys/fs/cgroup" / mount / level for level in (own, *own.parents)]
        found += [(at / limit, at / used, reclaimable) for at in folders if (at / limit).exists()]
    return found


def _container_headroom(root: Path, free: int) -> Iterator[int]:
    """What is left under each limit that may matter beside the `free` RAM."""
    for limit, used, reclaimable in _containers(root):
        text = limit.read_text().strip()
        if text != "max" and (left := int(text) - int(used.read_text())) < free:
            stat = limit.with_name("memory.stat")
            words = stat.read_text().split() if stat.exists() else []
            yield left + int(dict(zip(words[::2], words[1::2], strict=True)).get(reclaimable, 0))


def available_host_bytes(root: Path = Path("/")) -> int:
    """Free RAM, within container limits and `ulimit -v`."""
    free = int(psutil.virtual_memory().available)
    limits = [free, *_container_headroom(root, free)]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (address_space := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return max(min(limits), 0)


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Dask's nanny has glibc return each freed array to the system, which then clears the next.

    That takes a quarter of a worker's time, so within this block glibc has its usual limits.
    """
    setting = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not setting.isdecimal() or (glibc := _glibc()) is None:
        yield
        return
    glibc.mallopt(_MMAP_THRESHOLD, 2**25)
    glibc.mallopt(_TRIM_THRESHOLD, 2**28)
    try:
        yield
    finally:
        glibc.mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
        glibc.mallopt(_TRIM_THRESHOLD, int(setting))


def return_freed_memory() -> None:
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def parse_bytes(memory: int | float | str) -> int:
    """Bytes from a number, or from text such as "4GB" (10⁹) or "4GiB" (2³⁰)."""
    amount = math.nan
    if isinstance(memory, numbers.Real) and not isinstance(memory, bool):
        amount = float(memory)
    elif match := re.fullmatch(
        r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) *(?:([kmgt])(i?))?b?", str(memory).strip().lower()
    ):
        number, prefix, binary = match.groups()
        amount = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if not 1 <= amount < math.inf:
        raise InputError(f"memory must be a number of bytes or text such as '4GB', not {memory!r}")
    return int(amount)


def format_bytes(amount: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if amount < 999.5:
            return f"{amount:.3g} {unit}"
        amount /= 1000
    return f"{amount:.3g} PB"
