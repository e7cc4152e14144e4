"""Tiles that do not fit in memory."""

import errno
import json
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from sklearn.base import clone

import interp
from interp import backends
from interp.backends.arrays import to_host
from interp.errors import InputError, NotEnoughDiskError, NotEnoughMemoryError, SingularWarning
from interp.progress import listen
from interp.solver import layout, places
from interp.solver.failure import FailedError, Failure
from interp.solver.places import Places
from interp.tiles import spill
from interp.tiles.cholesky import cholesky
from interp.tiles.elimination import Elimination
from interp.tiles.grid import Grid
from interp.tiles.matrix import TiledMatrix
from interp.tiles.store import LocalStore
from tests import fake_cupy as stand_in
from tests.reference import (
    assert_close,
    cloud,
    interrupting,
    peak_bytes,
    plain_regressor,
    planner_for,
    rbf,
    residual,
)

X, Y = cloud(1200, 10)
K = rbf(X, X, 0.2)
ALPHA = np.linalg.solve(K, Y)


@pytest.fixture
def tight(monkeypatch, memory_for, tmp_path):
    """Makes a model whose memory holds about half of its factor."""
    for backend in (backends.CpuBackend, backends.CudaBackend):
        monkeypatch.setattr(backend, "tile_size", lambda self, n: 60)

    def make(device="cpu", share=0.5, **options):
        model = plain_regressor(gamma=0.2, device=device, scratch=tmp_path, **options)
        # The share is of the float32 factor, which is the smallest.
        smallest = clone(model).set_params(methods=["cholesky-float32"])
        return model.set_params(memory=memory_for(smallest, X, Y, share))

    return make


def open_in(folder):
    """The files, with or without a name, that this process holds in the folder."""
    if not psutil.LINUX:
        pytest.skip("files without a name are listed on Linux alone")
    links = [link.resolve() for link in list(Path("/proc/self/fd").iterdir())]
    return [link for link in links if folder in link.parents]


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_streamed_factor_is_the_resident_one_to_the_last_bit(device, precision, rows, tmp_path):
    backend, n = backends.select(device), 300
    whole, y = backend.asarray(K[:n, :n]), backend.asarray(Y[:n])
    matrix = TiledMatrix(lambda down, across: whole[down, across], Grid.of(n, 37), backend)
    steps = Elimination(backend.xp.zeros(n), precision, 1.0)
    row = steps.row_bytes(matrix, len(matrix.spans) - 2)
    store = LocalStore(backend, spill.scratch_spill(tmp_path, True), rows * row, row)
    streamed, resident = cholesky(matrix, steps, store), cholesky(matrix, steps)
    assert not store.all_resident
    for size in (n, 200, 20):
        answer = to_host(streamed.solve(y[:size]))
        assert np.array_equal(answer, to_host(resident.solve(y[:size])))
        expected = np.linalg.solve(K[:size, :size], Y[:size])
        assert_close(answer, expected, 1e-4 if precision == "float32" else 1e-11)


def test_a_gpu_copies_on_a_stream_of_its_own_and_goes_on_to_the_disk(fake_cupy, tight, monkeypatch):
    monkeypatch.setattr(layout, "available_host_bytes", lambda: 1000)
    model = tight("cuda").fit(X, Y)
    assert model.report_.store == "disk"
    assert_close(model.dual_coef_, ALPHA)
    assert stand_in.uploads
    assert all(stream.non_blocking for stream in stand_in.uploads)


def test_the_budget_and_the_planned_disk_space_hold(tmp_path, monkeypatch):
    x, y = cloud(4000, 20)
    model = plain_regressor(device="cpu", memory=24e6, scratch=tmp_path)
    planned, written, write = model.plan(x, y), [], spill.FileSpill.write
    monkeypatch.setattr(
        spill.FileSpill, "write", lambda s, k, t: written.append(t.nbytes) or write(s, k, t)
    )
    assert peak_bytes(lambda: model.fit(x, y)) <= 24e6 < 2 * 4000**2
    assert planned.stored_bytes / 2 < sum(written) <= planned.stored_bytes
    assert_close(model.predict(x[:50]), y[:50])


def test_reading_overlaps_the_arithmetic(tmp_path):
    shelf, reads = spill.scratch_spill(tmp_path, True), [threading.Event() for _ in range(4)]
    store = LocalStore(backends.select("cpu"), shelf, 0, 64)
    for i in range(4):
        store.add((i, 0), np.full((2, 4), float(i)), stays=False)
    store.settle(list(store.resident))
    read, seen = shelf.read, []
    shelf.read = lambda key, out: (read(key, out), reads[key[0]].set())

    def work(run, tiles):
        (i,) = run
        assert reads[min(i + 1, 3)].wait(10), "the next tile was not read during this one's work"
        seen.append(tiles[i, 0].sum())

    store.visit(range(4), lambda i: [(i, 0)], work)
    assert seen == [0, 8, 16, 24]


def test_a_streamed_factor_is_used_again(tight):
    model = tight(share=0.9, keep_factor=True).fit(X[:1190], Y[:1190])
    assert model.report_.store == "disk"
    assert_close(model.partial_fit(X[1190:], Y[1190:]).dual_coef_, ALPHA)
    assert_close(model.refit(Y[::-1]).dual_coef_, np.linalg.solve(K, Y[::-1]))
    (point,) = model.refit(Y).learning_curve(X, Y, [700])
    expected = K[:, :700] @ np.linalg.solve(K[:700, :700], Y[:700])
    assert point.error == pytest.approx(np.mean((expected - Y) ** 2))


def test_leave_one_out_beyond_memory(tight):
    model = tight(share=1.3).fit(X, Y)
    assert model.report_.store == "memory"
    assert_close(model.loo_predict(), Y - ALPHA / np.linalg.inv(K).diagonal()[:, None])


def test_a_singular_matrix_is_still_found_out(tight):
    with pytest.warns(SingularWarning):
        model = tight().fit(X[:, :1] * np.ones(10) / 10, np.sin(X[:, 0]))
    assert (model.report_.method, model.report_.store) == ("pivoted-cholesky", "memory")
    assert model.report_.residual < 1e-4


def test_solve_streams_too(tmp_path):
    x, y = cloud(2500, 10)
    gram = rbf(x, x, 0.2)
    solution = interp.solve(gram, y, device="cpu", memory="12MB", scratch=tmp_path / "new")
    assert solution.report.store == "disk"
    assert residual(gram, solution.alpha, y) <= 1e-9


def test_scratch_is_gone_after_success_and_kept_with_the_factor(tight, tmp_path):
    model = tight().fit(X, Y)
    assert not open_in(tmp_path)
    model.set_params(keep_factor=True).fit(X, Y)
    assert len(open_in(tmp_path)) == 1
    assert not list(tmp_path.iterdir())
    del model
    assert not open_in(tmp_path)


@pytest.mark.parametrize("stage", ["Factoring", "Multiplying"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_scratch_is_gone_though_the_traceback_lives(tight, tmp_path, stage, error):
    held = []

    def stop():
        held.extend(open_in(tmp_path))
        return error

    with listen(interrupting(stage, 100, stop)), pytest.raises(error) as caught:
        tight().fit(X, Y)
    assert held
    assert caught.traceback
    assert not open_in(tmp_path)


def test_too_little_disk_is_refused_first(tight, monkeypatch):
    model = tight()
    usage = shutil.disk_usage(".")._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for call in (model.plan, model.fit):
        with pytest.raises(
            NotEnoughDiskError, match=r"needs [\d.]+ MB .* only 100 kB can be written"
        ):
            call(X, Y)


def test_a_later_method_that_lacks_disk_says_so(tight, monkeypatch):
    model, too_slow = tight(share=1.1), Mock(side_effect=FailedError(Failure.TOO_SLOW))
    monkeypatch.setattr("interp.solver.methods.cholesky.solve_iteratively", too_slow)
    monkeypatch.setattr(Places, "free_disk", lambda *_: 10**5)
    with pytest.raises(NotEnoughDiskError, match="its float64 factor needs"):
        model.fit(X, Y)


def test_added_rows_can_use_the_old_scratch_file_s_room(tight, tmp_path, monkeypatch):
    model = tight(share=0.9, keep_factor=True).fit(X[:1190], Y[:1190])
    monkeypatch.setattr(Places, "free_disk", lambda *_: 0 if open_in(tmp_path) else 10**9)
    assert_close(model.partial_fit(X[1190:], Y[1190:]).dual_coef_, ALPHA)


def test_a_fit_in_memory_needs_no_folder(tight, monkeypatch):
    model = tight(share=1.1).set_params(scratch=None)
    monkeypatch.setattr(os, "access", lambda *_: False)
    monkeypatch.setattr(tempfile, "gettempdir", Mock(side_effect=FileNotFoundError))
    assert_close(model.fit(X, Y).dual_coef_, ALPHA)


def test_a_folder_in_ram_is_no_way_past_the_ram(tmp_path, monkeypatch):
    mounts = [SimpleNamespace(mountpoint=str(tmp_path), fstype="tmpfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(places, "available_host_bytes", lambda: 5000)
    assert Places(scratch=tmp_path / "tiles").free_disk(4000) == 1000


def test_another_process_makes_its_own_streamed_factor(tight, monkeypatch):
    model = tight(keep_factor=True).fit(X, Y)
    kept = model._transient.factorization
    assert model.refit()._transient.factorization is kept
    monkeypatch.setattr(kept, "_process", 0)
    assert model.refit()._transient.factorization is not kept


@pytest.mark.parametrize(("n", "d"), [(3000, 10), (60_000, 784)])
def test_a_refusal_names_about_the_least_memory_that_does(n, d, monkeypatch):
    monkeypatch.setattr(Places, "free_disk", lambda *_: 10**12)

    def planned(budget):
        return planner_for(n, d, budget).plan()

    with pytest.raises(NotEnoughMemoryError) as caught:
        planned(10**6)
    needed = int(re.search(r"\(([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
    assert planned(needed).store == "disk"
    with pytest.raises(NotEnoughMemoryError):
        planned(int(0.95 * needed))


def test_a_disk_that_fills_up_is_named(tight, tmp_path, monkeypatch):
    def header(shelf, key, tile):
        if len(shelf.entries) == 30:
            # Every write to this device fails as on a full disk.
            shelf._file = full
        return b""

    if not psutil.LINUX:
        pytest.skip("needs /dev/full")
    monkeypatch.setattr(spill.FileSpill, "_header", header)
    with (
        Path("/dev/full").open("wb", buffering=0) as full,
        pytest.raises(NotEnoughDiskError, match=f"the disk of {tmp_path} is full") as caught,
    ):
        tight().fit(X, Y)
    assert caught.value.__cause__.errno == errno.ENOSPC
    assert not open_in(tmp_path)


def test_a_budget_too_small_even_to_stream_is_refused():
    with pytest.raises(NotEnoughMemoryError, match="of cpu memory, but may use only 1 MB"):
        plain_regressor(device="cpu", memory="1MB").fit(X, Y)


@pytest.mark.parametrize("name", ["scratch", "checkpoint"])
def test_bad_folders(name, tmp_path):
    (file := tmp_path / "file").write_text("mine")
    for value, message in (
        (file, "is a file"),
        (file / "in", "is a file"),
        (True, "path"),
        ("", "path"),
    ):
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            plain_regressor(**{name: value}).fit(X[:9], Y[:9])
    assert file.read_text() == "mine"


def test_the_commands_say_where_the_tiles_go(cli, tmp_path):
    options = "--device", "cpu", "--scratch", tmp_path
    _, table, _ = cli("plan", "--n", 40_000, "--memory", "2GB", *options)
    assert "streamed from disk" in table
    status, text, _ = cli("fit", "--memory", "7MB", "--json", *options)
    assert (status, json.loads(text)["report"]["store"]) == (0, "disk")
