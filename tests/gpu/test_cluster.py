"""Dask workers that have a GPU, which is the stand-in."""

import os
import signal
from contextlib import nullcontext

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from interp.errors import DeviceError
from interp.jobs.survey import survey
from interp.progress import listen
from tests.cluster import local_client
from tests.gpu.test_fits import ROWS, SPARSE
from tests.reference import assert_close, plain_regressor, rbf

X = ROWS["pixels"][:600]
Y = np.sin(3 * X[:, :2])


def plug_in(bus):
    import sys

    from tests import fake_cupy

    sys.modules.update(fake_cupy.modules())
    sys.modules["cupy"].cuda.Device().pci_bus_id = bus


def used():
    from interp.backends.device.card import card

    passed = {key[0] for key in card().passed}
    card().passed &= {"BLAS"}
    return passed


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in {"LANDMARKS": 48, "SMALLEST_GROUP": 40, "FEWEST_NEIGHBOURS": 150}.items():
        monkeypatch.setattr(f"interp.tiles.sparse_inverse.{name}", value)
    monkeypatch.setattr("interp.tiles.sparse_inverse.LARGEST_TILE", 200)
    monkeypatch.setattr("interp.solver.methods.vecchia._CARD_TILE", 200)


@pytest.fixture(scope="module")
def cards():
    with local_client() as client:
        for bus, worker in enumerate(client.nthreads()):
            client.run(plug_in, bus, workers=[worker])
        yield client


def fit(client, x=X, y=Y, **parameters):
    model = plain_regressor(gamma=0.1, client=client, methods=[SPARSE]).set_params(**parameters)
    return model.fit(x, y)


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_each_worker_uses_its_card(cards, ridge):
    model = fit(cards, np.r_[X, X], np.r_[Y, Y], ridge=2 * ridge)
    assert (model.report_.device, model.plan(X, Y).device) == ("cuda", "cuda")
    alpha = np.linalg.solve(rbf(X, X, 0.1) + ridge * np.eye(600), Y)
    assert_close(2 * model.dual_coef_[:600], alpha, 1e-7)
    assert all({"multiplying by tiles", "preconditioning"} <= u for u in cards.run(used).values())


def test_cards_predict_and_can_be_declined(cards):
    model, new = fit(cards, device="cpu"), np.tile(X[::-1], (4, 1))
    assert model.report_.device == "cpu"
    cards.run(used)
    expected = rbf(new, X, 0.1) @ model.dual_coef_
    assert_close(model.predict(new), expected)
    assert all(each <= {"B"} for each in cards.run(used).values())
    assert_close(model.set_params(device="cuda").predict(new), expected)
    assert any("squared distances (int8)" in each for each in cards.run(used).values())


def test_cards_multiply_for_the_spatial_method_and_check_a_whole_factor(cards):
    x = np.random.default_rng(0).random((600, 2))
    for method, device in (("sparse-inverse-spatial", "cuda"), ("cholesky-float64", "cpu")):
        model = fit(cards, x, kernel="exponential", gamma=3.0, methods=[method])
        assert model.report_.device == device
        assert_close(model.dual_coef_, np.linalg.solve(np.exp(-3 * cdist(x, x)), Y), 1e-6)


def test_a_mixed_cluster_loses_its_only_card():
    with local_client() as client:
        (first, victim), (second, _) = client.run(os.getpid).items()
        client.run(plug_in, 0, workers=[first])
        with pytest.raises(DeviceError, match=f"on the worker {second}, device='cuda' needs a GPU"):
            fit(client, device="cuda")
        passes = []

        def advance(_):
            passes.append(1)
            if len(passes) == 4:
                os.kill(victim, signal.SIGKILL)

        with listen(lambda label, _: nullcontext(advance if label == "Refining" else abs)):
            assert_close(fit(client).dual_coef_, np.linalg.solve(rbf(X, X, 0.1), Y), 1e-7)

        client.wait_for_workers(2)
        client.run(plug_in, 0)
        rooms = [worker.card.room for worker in survey(client, "cuda")]
    assert sum(rooms) == pytest.approx(0.8 * 24e9, rel=0.1)
