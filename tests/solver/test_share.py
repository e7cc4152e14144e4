"""Tiles of the sparse method that are kept, read from the disk, or made again."""

import os
import threading

import numpy as np
import pytest

from interp import backends
from interp.solver.places import Places
from interp.tiles import sparse_inverse as sparse
from interp.tiles.grid import Grid
from interp.tiles.matrix import TiledMatrix
from interp.tiles.spill import HostSpill, scratch_spill
from interp.tiles.store import LocalStore
from tests.reference import assert_close, planner_for
from tests.solver.test_sparse_inverse import SPARSE, K, sparse_first  # noqa: F401

RIDGES, VECTORS = np.linspace(0, 1, 900), np.random.default_rng(0).standard_normal((860, 3))
TILES = 2 * 860 * (860 + 150)


class Clock:
    """Reading a byte takes `read` seconds, and computing an entry four."""

    def __init__(self, monkeypatch, read):
        self.read, self.bytes_read, self.entries = read, 0, 0
        monkeypatch.setattr("time.perf_counter", self)

    def __call__(self):

        moving = threading.current_thread().name.startswith("interp-mover")
        return self.read * self.bytes_read if moving else 4.0 * self.entries


def inverse_with(room=np.inf, spill_room=0, clock=None):
    backend, spill = backends.CpuBackend(2), HostSpill()

    def entries(rows, columns):
        if clock:
            clock.entries += len(rows) * len(columns)
        return K[np.ix_(rows, columns)]

    def read(key, out):
        if clock:
            clock.bytes_read += out.nbytes
        out[...] = HostSpill.read(spill, key)

    spill.read = read
    store = LocalStore(backend, spill, room, 2**17, spill_room)
    matrix = TiledMatrix(entries, Grid.of(900, 150), backend)
    return sparse.sparse_inverse(matrix, K.diagonal(), RIDGES, store, 150, 80), store, spill


@pytest.mark.parametrize(("kept", "spilled"), [(0, 0), (0.3, 0), (0.3, 0.4), (0.8, 1), (0, 1)])
def test_every_mix_gives_the_same_products(sparse_first, kept, spilled):  # noqa: F811
    whole, _, _ = inverse_with()
    mixed, store, spill = inverse_with(kept * TILES, spilled * TILES)
    assert store.nbytes == pytest.approx(kept * TILES, abs=0.06 * TILES)
    written = sum(entry.nbytes for entry in spill.entries.values())
    assert written == pytest.approx(min(spilled, 1 - kept) * TILES, abs=0.1 * TILES)
    assert_close(mixed.products.precondition(VECTORS), whole.products.precondition(VECTORS), 1e-4)
    rows = mixed.others
    complement = (K + np.diag(RIDGES))[np.ix_(rows, rows)] - mixed.links @ mixed.links.T
    for _ in range(3):
        assert_close(mixed.products.times(VECTORS), complement @ VECTORS, 1e-6)


@pytest.mark.parametrize("read", [0.25, 1, 4])
def test_the_disk_and_the_cores_come_to_finish_together(sparse_first, monkeypatch, read):  # noqa: F811
    clock = Clock(monkeypatch, 1 / read)
    inverse, _, spill = inverse_with(0, np.inf, clock)
    for clock.read in (1 / read, read):
        for _ in range(4):
            before = clock.bytes_read
            inverse.products.times(VECTORS)
    share = (clock.bytes_read - before) / sum(entry.nbytes for entry in spill.entries.values())
    assert share == pytest.approx(1 / (1 + read), abs=0.08)


@pytest.mark.parametrize("refused", [False, True])
def test_tiles_are_read_past_the_systems_cache(tmp_path, monkeypatch, refused):
    if not hasattr(os, "O_DIRECT"):
        pytest.skip("this system has no direct reads")
    counts, preadv, random = [], os.preadv, np.random.default_rng(0)

    def counted(*arguments):
        counts.append(1)
        return preadv(-1 if refused else arguments[0], *arguments[1:])

    monkeypatch.setattr(os, "preadv", counted)
    store = LocalStore(backends.CpuBackend(), scratch_spill(tmp_path, cached=False), 0, 2**23)
    shapes = (777, 801), (1024, 512), (5, 3), (901, 703)
    tiles = {(k, 0): random.random(shape, np.float32) for k, shape in enumerate(shapes)}
    for key, tile in tiles.items():
        store.add(key, tile, stays=False)
    store.settle(tiles)
    found = {}
    store.visit(
        list(tiles), lambda key: [key], lambda run, at: found.update({k: at[k].copy() for k in run})
    )
    store.close()
    assert len(counts) >= 2
    assert all(np.array_equal(found[key], tile) for key, tile in tiles.items())


def test_the_plan_spills_only_what_is_worth_it_and_has_room(monkeypatch):
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 1e11)
    monkeypatch.setattr("interp.backends.cpu.cores", lambda: 2)

    def plan(memory, disk):
        monkeypatch.setattr(Places, "free_disk", lambda *_: disk)
        plan = planner_for(100_000, 784, int(memory * 1e9)).plan()
        return plan.method, plan.store, round(plan.stored_bytes / 1e9)

    assert plan(12, 10**12)[:2] == (SPARSE, "disk")
    assert plan(12, 10**10) == (SPARSE, "disk", 9)
    assert plan(18, 0) == (SPARSE, "memory", 0)
