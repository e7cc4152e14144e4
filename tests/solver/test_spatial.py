"""The sparse method for points in few dimensions."""

import re

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import interp
from interp import backends
from interp.errors import NotEnoughMemoryError
from interp.kernels import RBF, Exponential, Linear, Matern
from interp.progress import listen
from interp.solver.failure import Failure
from interp.tiles import sparse_inverse, spatial_inverse
from tests.reference import assert_close, interrupting, plain_regressor, planner_for

SPARSE, SPATIAL = "sparse-inverse-cholesky", "sparse-inverse-spatial"


@pytest.fixture(autouse=True)
def few_neighbours(monkeypatch):
    monkeypatch.setattr(sparse_inverse, "LANDMARKS", 16)
    monkeypatch.setattr(spatial_inverse, "GROUP", 16)
    monkeypatch.setattr(spatial_inverse, "NEAREST", 30)


def field(n, d=2):
    random = np.random.default_rng(0)
    x = random.random((n, d))
    return x, np.sin(6 * x.sum(axis=1)) + 0.1 * random.standard_normal(n)


def spatial(kernel, **options):
    return plain_regressor(kernel=kernel, device="cpu", methods=[SPATIAL], **options)


@pytest.mark.parametrize(("d", "ridge"), [(1, 0.01), (2, 0), (2, 0.1), (3, 0)])
def test_it_solves_with_repeats_and_far_from_the_origin(d, ridge):
    x, y = field(600, d)
    x += 1e3
    alpha = np.linalg.solve(np.exp(-3 * cdist(x, x)) + ridge * np.eye(600), y)
    model = spatial(Exponential(3.0), ridge=2 * ridge).fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert_close(2 * model.dual_coef_[:600], alpha, 1e-6)


@pytest.mark.parametrize("kernel", [Exponential(3.0), Matern(20.0, 1.5)])
def test_the_iterations_stay_level(kernel):
    few, many = (spatial(kernel).fit(*field(n)).report_ for n in (750, 3000))
    assert many.interpolates
    assert many.iterations <= few.iterations + 4 <= 18


def test_neighbours_are_near_in_the_kernels_own_metric():
    x, y = field(1000)
    plain = spatial(Exponential(3.0)).fit(x, y)
    kernel = 2.0 * Exponential(3.0).with_metric([1e-3, 1]).on([0, 2])
    stretched = spatial(kernel).fit(np.c_[1e3 * x[:, 0], y, x[:, 1]], y)
    assert abs(stretched.report_.iterations - plain.report_.iterations) <= 1
    assert_close(2 * stretched.dual_coef_, plain.dual_coef_, 1e-6)


def test_its_products_are_spread_over_a_cluster(client):
    x, y = field(900)
    model = spatial(Exponential(3.0), client=client).fit(x, y)
    assert model.report_.store == "cluster"
    assert_close(model.dual_coef_, np.linalg.solve(np.exp(-3 * cdist(x, x)), y), 1e-6)


def test_the_levels_cover_the_space_more_finely_than_chance():
    x, _ = field(4000)
    levels = spatial_inverse.max_min_levels(x[8:], x[:8])
    assert sorted(np.concatenate(levels)) == list(range(3992))
    coarse = np.concatenate([x[:8], *(x[8:][level] for level in levels[:5])])
    holes = [KDTree(some).query(x)[0].max() for some in (coarse, x[: len(coarse)])]
    assert holes[0] < 0.8 * holes[1]


def test_the_plan_takes_it_for_distances_in_few_dimensions(monkeypatch):
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 1e11)

    def method(kernel, d):
        return plain_regressor(kernel=kernel, device="cpu").plan_for_size(200_000, d, 1).method

    assert method(Matern(), 2) == method(Exponential().on([0, 1, 2]), 9) == SPATIAL
    assert SPATIAL not in (method(Matern(), 7), method(Matern() + Linear(), 2))


def test_it_follows_the_sparse_method_on_more_columns_but_does_not_hurry_it(monkeypatch):
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 1e11)
    planner = planner_for(200_000, 6, 10**12)
    first = planner.first()
    assert (first.name, planner.after(first, Failure.TOO_SLOW).name) == (SPARSE, SPATIAL)
    assert planner.surely_after(first).name == "cholesky-float32"


def test_a_singular_k_without_room_is_refused_with_a_ridge_that_serves(monkeypatch):
    # The work space of more cores would leave room for the pivoted factor.
    monkeypatch.setattr("interp.backends.cpu.cores", lambda: 1)
    x, y = field(3000)
    methods = [SPATIAL, "cholesky-float32", "cholesky-float64", "pivoted-cholesky"]
    model = interp.InterpolatingRegressor(RBF(300.0), methods=methods, device="cpu")
    model.set_params(memory=model.plan(x, y).minimum_bytes)
    with (
        listen(interrupting("Factoring in", 1, AssertionError)),
        pytest.raises(NotEnoughMemoryError, match="would make K regular") as caught,
    ):
        model.fit(x, y)
    ridge = float(re.search(r"ridge of (\S+)", str(caught.value))[1])
    assert model.set_params(ridge=ridge).fit(x, y).report_.residual < 1e-9


@pytest.mark.parametrize("stations", [3, 60])
def test_rows_that_differ_may_be_at_one_place(stations):
    places, y = field(stations)[0][np.arange(900) % stations], field(900)[1]
    assert len(spatial_inverse.max_min_levels(places[2:], places[:2])) < 15
    model = spatial(Exponential(3.0).on([0, 1]), ridge=0.1).fit(np.c_[places, y], y)
    alpha = np.linalg.solve(np.exp(-3 * cdist(places, places)) + 0.1 * np.eye(900), y)
    assert_close(model.dual_coef_, alpha, 1e-6)
