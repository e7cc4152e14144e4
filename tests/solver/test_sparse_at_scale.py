"""The sparse methods with a checkpoint, and on Dask workers."""

import os
import shutil
import signal
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from interp.backends.cluster import connect
from interp.jobs.survey import survey
from interp.progress import listen
from interp.tiles import sparse_inverse as sparse
from interp.tiles.cluster_inverse import ClusterShares, dealt
from interp.tiles.grid import Grid
from tests.cluster import local_client
from tests.reference import assert_close, cloud, interrupting, plain_regressor, rbf
from tests.solver.test_cluster import eventually
from tests.solver.test_sparse_inverse import MATRIX_FREE, SPARSE, K, X, Y, sparse_first  # noqa: F401

pytestmark = pytest.mark.usefixtures("sparse_first")
ALPHA = np.linalg.solve(K, Y)
both_methods = pytest.mark.parametrize("method", [SPARSE, MATRIX_FREE])


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr("interp.solver.checkpoint._SAVING_SHARE", np.inf)
    return plain_regressor(gamma=0.2, device="cpu", methods=[SPARSE])


def passes(model, x=X, y=Y):
    """How often the fit looks at its residual: before each iteration, and after a run's last."""
    seen = []
    with listen(lambda label, _: nullcontext(lambda _: seen.append(label))):
        model.fit(x, y)
    return seen.count("Refining")


def stop(model, steps, x=X, y=Y):
    with (
        listen(interrupting("Refining", steps, KeyboardInterrupt)),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(x, y)


def shares_held(client):
    return [[key for key in keys if "built" in str(key)] for keys in client.has_what().values()]


@pytest.mark.parametrize(
    ("method", "device"),
    [(SPARSE, "cpu"), (SPARSE, "stand-in"), (MATRIX_FREE, "cpu")],
    indirect=["device"],
)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_stopped_iteration_goes_on_where_it_was(model, method, device, share, tmp_path):
    whole = passes(model.set_params(methods=[method], device=device))
    iterations, done = model.report_.iterations, int(share * whole)
    stop(model.set_params(checkpoint=tmp_path), done)
    assert passes(model) <= whole - done + 2
    assert (model.report_.method, model.report_.iterations) == (method, iterations)
    assert_close(model.dual_coef_, ALPHA, 1e-7)
    assert not list(tmp_path.iterdir())


def test_it_goes_on_with_the_rows_in_another_order(model, tmp_path, monkeypatch):
    whole = passes(model)
    stop(model.set_params(checkpoint=tmp_path), whole // 2)
    monkeypatch.setattr(sparse, "SMALLEST_GROUP", 25)
    assert passes(model) <= 0.7 * whole
    assert_close(model.dual_coef_, ALPHA, 1e-7)


@pytest.mark.parametrize("columns", [slice(None, None, -1), slice(1)])
def test_other_targets_start_afresh(model, columns, tmp_path):
    whole = passes(model)
    stop(model.set_params(checkpoint=tmp_path), whole // 2, y=Y[:, columns])
    assert passes(model) == whole
    assert_close(model.dual_coef_, ALPHA, 1e-7)


@pytest.mark.parametrize("damage", [lambda x: x[:9999], lambda x: x[:999] + b"x" * 8 + x[1007:]])
def test_a_damaged_iterate_is_computed_again(model, damage, tmp_path):
    whole = passes(model)
    stop(model.set_params(checkpoint=tmp_path), 5)
    (saved,) = tmp_path.glob("*.npz")
    saved.write_bytes(damage(saved.read_bytes()))
    assert passes(model) == whole


def test_a_version_2_checkpoint_resumes(model, tmp_path):
    x, y = cloud(160, 6, targets=1)
    whole = passes(model, x, y)
    shutil.copytree(Path(__file__).parent / "version-2-checkpoint", tmp_path, dirs_exist_ok=True)
    assert passes(model.set_params(checkpoint=tmp_path, methods=None), x, y) < whole
    assert_close(model.dual_coef_, np.linalg.solve(rbf(x, x, 0.2), y), 1e-6)


@both_methods
@pytest.mark.parametrize("ridge", [0, 0.01])
def test_the_workers_hold_it_all_and_then_let_go(model, method, ridge, client, monkeypatch):
    alone = model.set_params(methods=[method], ridge=ridge).fit(X, Y).report_.iterations
    # The workers are other processes, so this is only the client's loss.
    monkeypatch.setattr(sparse.Builder, "_fill", None)
    report = model.set_params(client=client).fit(X, Y).report_
    assert (report.method, report.store) == (method, "cluster")
    assert abs(report.iterations - alone) <= 2
    assert_close(model.dual_coef_, np.linalg.solve(K + ridge * np.eye(len(K)), Y), 1e-7)
    eventually(lambda: not any(shares_held(client)))


def test_a_stopped_client_frees_the_workers_and_goes_on(model, client, tmp_path):
    whole = passes(model)
    stop(model.set_params(client=client, checkpoint=tmp_path), whole - 5)
    eventually(lambda: not any(shares_held(client)))
    assert passes(model) <= 10
    assert_close(model.dual_coef_, ALPHA, 1e-7)


def tasks_done(client, name):
    """Since the last call. The log drops its oldest entries, so two counts cannot be subtracted."""
    story = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.transition_log))
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_log.clear())
    return sum(name in str(t[0]) and t[1:3] == ("processing", "memory") for t in story)


@pytest.mark.parametrize("reachable", [True, False])
def test_vectors_pass_the_scheduler_only_if_they_must(model, client, reachable, monkeypatch):
    connect, homes = client.rpc.connect, set(client.nthreads())

    async def firewall(address, **options):
        if address in homes and not reachable:
            raise OSError("no route")
        return await connect(address, **options)

    monkeypatch.setattr(client.rpc, "connect", firewall)
    tasks_done(client, "called")
    assert_close(model.set_params(client=client).fit(X, Y).dual_coef_, ALPHA, 1e-7)
    assert (tasks_done(client, "called") == 0) == reachable


def test_workers_without_room_make_their_tiles_again(model, client, monkeypatch):
    held = []

    def tiles(dask_worker):
        shares = [value for key, value in dask_worker.data.items() if "built" in str(key)]
        return sum(each.made().store.nbytes for each in shares)

    def listener(label, _):
        if label == "Refining":
            held.append(sum(client.run(tiles).values()))
        return nullcontext(abs)

    with listen(listener):
        model.set_params(client=client).fit(X, Y)
        eventually(lambda: not any(client.run(tiles).values()))
        small = [replace(worker, memory=10**6) for worker in survey(client, "cpu")]
        monkeypatch.setattr("interp.tiles.cluster_matrix.survey", lambda *_: small)
        assert_close(model.fit(X, Y).dual_coef_, ALPHA, 1e-7)
    assert held[0] > 2 * 860**2 > 10**6 > held[-1]


@pytest.mark.parametrize("ridge", [0, 0.01])
def test_the_workers_keep_their_shares_for_a_killed_client(model, client, ridge, tmp_path):
    model.set_params(client=client.scheduler.address, checkpoint=tmp_path)
    with pytest.MonkeyPatch.context() as dead:
        # A killed process cleans nothing up, and then its connection closes.
        dead.setattr(ClusterShares, "close", lambda _: None)
        stop(model, 10)
        connect(model.client).close()
    assert client.list_datasets() == (f"interp-checkpoint {tmp_path}",)
    tasks_done(client, "built")
    for path in tmp_path.iterdir() if ridge else ():
        path.unlink()
    model.set_params(ridge=ridge, keep_factor=True).fit(X, Y)
    assert tasks_done(client, "built") == (2 if ridge else 0)
    assert_close(model.dual_coef_, np.linalg.solve(K + ridge * np.eye(len(K)), Y), 1e-7)
    assert not client.list_datasets()
    model.set_params(keep_factor=False).fit(X, Y)
    eventually(lambda: not any(shares_held(client)))


def test_a_killed_worker_costs_its_own_share(model):
    with local_client() as client:
        victim, count = min(client.run(os.getpid).values()), []

        def advance(_):
            count.append(shares_held(client))
            if len(count) == 5:
                os.kill(victim, signal.SIGKILL)

        with listen(lambda label, _: nullcontext(advance if label == "Refining" else print)):
            model.set_params(client=client).fit(X, Y)
        assert tasks_done(client, "built") == 3
    assert list(map(len, count[4])) == [1, 1]
    assert_close(model.dual_coef_, ALPHA, 1e-7)


def test_a_worker_may_retire_in_the_middle(model):
    with local_client() as client:
        passes = []

        def advance(_):
            passes.append(1)
            if len(passes) == 5:
                assert client.retire_workers([min(client.nthreads())])

        with listen(lambda label, _: nullcontext(advance if label == "Refining" else abs)):
            model.set_params(client=client).fit(X, Y)
    assert_close(model.dual_coef_, ALPHA, 1e-7)


def test_a_long_iteration_does_not_look_idle(model, client, monkeypatch):
    monkeypatch.setattr("interp.jobs.residents._SIGN_SECONDS", 0.001)
    counts = []

    def advance(_):
        counts.append(client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks))

    with listen(lambda label, _: nullcontext(advance if label == "Refining" else abs)):
        model.set_params(client=client).fit(X, Y)
    assert counts[8] > counts[2]


def test_a_survey_waits_for_a_worker():
    with local_client(workers=0) as client:
        client.cluster.adapt(maximum=1, interval="50ms", wait_count=100)
        assert len(survey(client, "cpu")) == 1


def test_rows_are_dealt_by_the_threads():
    grid = Grid.of(100_000, 1920)
    rows, spans = dealt(grid, [1, 3, 4]), grid.spans()
    assert sorted(i for own in rows for i in own) == list(range(len(spans)))
    for home, expected in enumerate((1 / 8, 3 / 8, 1 / 2)):
        area = sum(spans[i].stop ** 2 - spans[i].start ** 2 for i in rows[home])
        assert area / 100_000**2 == pytest.approx(expected, rel=0.02)
