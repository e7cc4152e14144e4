"""Fits on Dask workers."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import clone

import interp
from interp.backends import cluster
from interp.errors import (
    DeviceError,
    InputError,
    InterpWarning,
    NotEnoughMemoryError,
    SingularWarning,
)
from interp.jobs.survey import Worker
from interp.progress import listen
from interp.solver.layout import Resources
from interp.tiles.matrix import TiledMatrix
from tests.cluster import local_client
from tests.reference import (
    assert_close,
    cloud,
    interrupting,
    peak_bytes,
    plain_regressor,
    rbf,
)

X, Y = cloud(1300, 10)
K = rbf(X, X, 0.2)
ALPHA = np.linalg.solve(K, Y)


@pytest.fixture
def model(client):
    return plain_regressor(gamma=0.2, client=client)


def tiles_held(client):
    """How many of the factor's tiles each worker has."""
    return [sum("factor_tile" in str(key) for key in keys) for keys in client.has_what().values()]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_workers_make_every_tile_and_then_let_go(model, client, monkeypatch):
    # The workers are other processes, so this is only the client's loss.
    monkeypatch.setattr(TiledMatrix, "tile", None)
    monkeypatch.setattr("interp.tiles.cluster._PANEL", 2)
    assert model.plan(X, Y).store == "cluster"
    report = model.fit(X, Y).report_
    assert report.store == "cluster"
    assert_close(model.dual_coef_, ALPHA)
    eventually(lambda: not any(tiles_held(client)))


def test_tiles_stay_on_the_workers(model, client):
    x, y = cloud(4000, 20, targets=1)
    # The automatic kernel would be chosen on the client, from blocks of its own.
    model.set_params(kernel="rbf", gamma="scale", keep_factor=True)
    assert peak_bytes(lambda: model.fit(x, y)) < 4000**2
    assert min(tiles_held(client)) >= 20
    assert_close(model.predict(x[:50]), y[:50])


def test_the_factor_is_used_again(model):
    model.set_params(keep_factor=True).fit(X[:1250], Y[:1250])
    assert_close(model.partial_fit(X[1250:], Y[1250:]).dual_coef_, ALPHA)
    assert_close(model.loo_predict(), Y - ALPHA / np.linalg.inv(K).diagonal()[:, None])
    (point,) = model.learning_curve(X, Y, [700])
    expected = K[:, :700] @ np.linalg.solve(K[:700, :700], Y[:700])
    assert point.error == pytest.approx(np.mean((expected - Y) ** 2))
    assert model.set_params(client=None).refit().report_.store == "memory"


def test_the_workers_predict_for_many_rows(model, monkeypatch):
    model.fit(X[:200], Y[:200])
    monkeypatch.setattr("interp.solver.queries.predict", None)
    new = cloud(2100, 10, seed=3)[0]
    assert_close(model.predict(new), rbf(new, X[:200], 0.2) @ model.dual_coef_)


def test_a_breakdown_moves_on_to_the_next_method(model):
    with pytest.warns(SingularWarning):
        report = model.fit(X[:, :1], np.sin(X[:, 0])).report_
    assert (report.method, report.store) == ("pivoted-cholesky", "memory")
    assert report.residual < 1e-4


@pytest.mark.parametrize("stage", ["Factoring", "Multiplying"])
def test_ctrl_c_frees_the_workers(model, client, stage):
    with (
        listen(interrupting(stage, 2, KeyboardInterrupt)),
        pytest.raises(KeyboardInterrupt) as caught,
    ):
        model.fit(X, Y)
    eventually(lambda: not any(tiles_held(client)))
    assert caught.traceback


def test_a_killed_worker_loses_nothing(float32_first):
    with local_client() as client:
        for stage in ("Factoring", "Multiplying"):
            client.wait_for_workers(2)
            victim, killed = min(client.run(os.getpid).values()), []

            def listener(label, total, stage=stage, victim=victim, killed=killed):
                def advance(_):
                    if label.startswith(stage) and not killed and all(tiles_held(client)):
                        killed.append(os.kill(victim, signal.SIGKILL))

                return nullcontext(advance)

            with listen(listener):
                model = plain_regressor(gamma=0.2, client=client).fit(X, Y)
            assert killed
            assert_close(model.dual_coef_, ALPHA)


def test_copies_and_files_of_a_model(model, client, tmp_path):
    model.fit(X[:50], Y[:50])
    assert clone(model).client is client
    assert pickle.loads(pickle.dumps(model)).client == client.scheduler.address
    model.save(tmp_path / "model")
    assert interp.load(tmp_path / "model").client is None


def test_the_commands_take_an_address(cli, client):
    status, text, _ = cli("fit", "--scheduler", client.scheduler.address, "--json")
    report = json.loads(text)["report"]
    assert (status, report["store"], report["interpolates"]) == (0, "cluster", True)
    assert (
        "on the Dask workers"
        in cli("plan", "--n", 5000, "--scheduler", client.scheduler.address)[1]
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scratch": "tiles"}, "cannot be used on a Dask cluster"),
        ({"kernel": "precomputed", "gamma": "scale"}, "pass the rows"),
        ({"client": 8786}, "Client or a scheduler's address"),
    ],
)
def test_what_a_cluster_cannot_do(model, changes, message):
    with pytest.raises(InputError, match=message):
        model.set_params(**changes).fit(K[:9, :9], Y[:9])


def test_a_checkpoint_that_cannot_hold_the_factor_says_so(model, tmp_path):
    with pytest.warns(InterpWarning, match="stays on the Dask workers"):
        model.set_params(checkpoint=tmp_path).fit(X[:50], Y[:50])


def test_a_kernel_that_cannot_travel(model):
    lock = threading.Lock()
    model.set_params(kernel=lambda a, b: lock and rbf(a, b, 0.2), gamma="scale")
    with pytest.raises(InputError, match="cannot be pickled"):
        model.fit(X[:9], Y[:9])


def test_a_job_too_large_for_the_workers_is_refused(model):
    x = np.arange(2e6)[:, None]
    with pytest.raises(NotEnoughMemoryError, match="the Dask workers can hold"):
        model.set_params(methods=["cholesky-float32"]).fit(x, x[:, 0])


def test_a_cluster_without_workers_or_a_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.3)
    with local_client(workers=0) as client:
        address = client.scheduler.address
        with pytest.raises(DeviceError, match="no workers"):
            plain_regressor(client=client).fit(X, Y)
    with pytest.raises(DeviceError, match="client is closed"):
        plain_regressor(client=client).fit(X, Y)
    with pytest.raises(DeviceError, match="no Dask scheduler answers"):
        plain_regressor(client=address).fit(X, Y)


def test_dask_is_not_needed_until_it_is_used():
    script = """
import sys, interp
model = interp.InterpolatingRegressor().fit([[0], [1]], [0, 1])
assert not {"dask", "distributed"} & set(sys.modules)
sys.modules["distributed"] = None
model.set_params(client="unused").fit([[0], [1]], [0, 1])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stderr.strip().endswith("install interp with its extra [cluster]")


def test_large_fits_take_the_sparse_methods(model, monkeypatch):
    def method(gigabytes):
        monkeypatch.setattr(Resources, "workers", [Worker("", 16, gigabytes * 6e8)] * 4)
        return model.plan_for_size(300_000, 50, 1).method

    assert method(200) == "sparse-inverse-cholesky"
    assert method(16) == "sparse-inverse-matrix-free"
    with pytest.raises(NotEnoughMemoryError, match="add workers"):
        method(0.5)
