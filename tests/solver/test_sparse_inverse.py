"""The method that factors only small blocks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import interp
from interp import backends
from interp.errors import NotPositiveSemidefiniteError, SingularWarning
from interp.progress import listen
from interp.solver.methods import METHODS, vecchia
from interp.solver.methods.vecchia import Vecchia
from interp.solver.places import Places
from interp.solver.plan import Planner
from interp.tiles import sparse_inverse as sparse
from interp.tiles.grid import Grid
from interp.tiles.grouping import nearby_groups
from interp.tiles.matrix import TiledMatrix
from interp.tiles.store import LocalStore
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

X, LABELS = load_digits(return_X_y=True)
X, Y = X[:900] / 16, np.eye(10)[LABELS[:900]]
K = rbf(X, X, 0.2)
SPARSE, MATRIX_FREE = "sparse-inverse-cholesky", "sparse-inverse-matrix-free"


class Favoured(Vecchia):
    def estimate(self, space):
        estimate = super().estimate(space)
        return estimate and replace(estimate, risk=1e-6, opens=True)


@pytest.fixture
def sparse_first(monkeypatch):
    """Small problems take the route of the largest, with as few neighbours for their size."""
    for name, value in (("LANDMARKS", 40), ("SMALLEST_GROUP", 16), ("FEWEST_NEIGHBOURS", 80)):
        monkeypatch.setattr(sparse, name, value)
    monkeypatch.setattr(backends.CpuBackend, "tile_size", lambda self, n: 150)
    monkeypatch.setitem(METHODS, SPARSE, Favoured())
    monkeypatch.setattr(Planner, "patience", lambda *_: 120)


def built(gram, added, neighbours=80):
    backend = backends.select("cpu")
    matrix = TiledMatrix(lambda r, c: gram[np.ix_(r, c)], Grid.of(len(gram), 150), backend)
    return sparse.sparse_inverse(
        matrix, gram.diagonal(), added, LocalStore(backend), 150, neighbours
    )


def test_with_every_neighbour_it_is_the_inverse(sparse_first):
    gram, added = K[:400, :400], np.linspace(0, 1, 400)
    assert_close(
        built(gram, added, 400).solve(Y[:400]),
        np.linalg.solve(gram + np.diag(added), Y[:400]),
        1e-5,
    )


def test_with_few_it_is_a_good_preconditioner(sparse_first):
    factor = built(K, np.zeros(900))
    values = np.linalg.eigvals(factor.solve(K)).real
    assert 0 < values.max() / values.min() < np.linalg.cond(K) / 500
    # Conditioning on fewer rows leaves each whitened row with unit variance.
    assert values.mean() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("scale", [1e-11, 1.0, 1e11])
def test_a_matrix_of_any_scale_is_left_as_it_is(sparse_first, scale):
    gram = scale * K
    gram.flags.writeable = False
    solution = interp.solve(gram, Y, device="cpu")
    assert solution.report.method == SPARSE
    assert residual(gram, solution.alpha, Y) <= 1e-9


@pytest.mark.parametrize("gamma", [0.2, 30.0, 1e6])
def test_sorted_and_repeated_rows_under_wide_and_narrow_kernels(sparse_first, gamma):
    order = np.argsort(np.r_[LABELS[:900], LABELS[:5]], kind="stable") % 900
    model = plain_regressor(gamma=gamma, device="cpu").fit(X[order], Y[order])
    assert model.report_.method == SPARSE
    assert residual(rbf(X[order], X[order], gamma), model.dual_coef_, Y[order]) <= 1e-9


def test_a_hard_problem_moves_on_to_a_whole_factor(sparse_first):
    x, y = cloud(900, 5)
    model = plain_regressor(gamma=0.3, device="cpu").fit(x, y)
    assert model.report_.method.startswith("cholesky")
    assert residual(rbf(x, x, 0.3), model.dual_coef_, y) <= 1e-9


@pytest.mark.parametrize("method", [SPARSE, MATRIX_FREE])
def test_a_kernel_that_is_too_smooth_is_found_before_any_tile_is_made(method):
    x, _ = cloud(3000, 5)

    def sets_up(ridge, *successors):
        model = plain_regressor(gamma=0.2, ridge=ridge, device="cpu", methods=[method, *successors])
        with listen(interrupting("Building K in float32", 1, KeyboardInterrupt)):
            try:
                model.fit(x, x[:, 0])
            except KeyboardInterrupt:
                return True
        return False

    assert not sets_up(1e-7, "cholesky-float64")
    assert sets_up(1e-3, "cholesky-float64")
    # With nothing to follow it, it is worth a try.
    assert sets_up(1e-7)


def test_uneven_weights_are_not_taken_for_smoothness(sparse_first):
    weights = np.where(np.arange(900) % 3, 1, 1e-6)
    model = plain_regressor(gamma=0.2, ridge=0.1, device="cpu").fit(X, Y, sample_weight=weights)
    assert model.report_.method == SPARSE
    assert_close(model.dual_coef_, np.linalg.solve(K + np.diag(0.1 / weights), Y), 1e-6)


def changed_along_one_direction(eigenvalue):
    """No small block of this shows that anything is wrong."""
    values, vectors = np.linalg.eigh(K + np.eye(900))
    values[450] = eigenvalue
    gram = (vectors * values) @ vectors.T
    return (gram + gram.T) / 2


def test_a_hidden_null_vector_is_found_though_the_targets_can_be_fitted(sparse_first):
    gram = changed_along_one_direction(0.0)
    assert built(gram, np.zeros(900)) is not None
    with pytest.warns(SingularWarning):
        solution = interp.solve(gram, gram @ Y, device="cpu")
    assert solution.report.rank == 899


def test_a_hidden_negative_eigenvalue_is_refused(sparse_first):
    with pytest.raises(NotPositiveSemidefiniteError):
        interp.solve(changed_along_one_direction(-0.01), Y, device="cpu")


def test_beyond_memory_it_keeps_to_the_budget_and_gives_the_same(
    sparse_first, memory_for, monkeypatch
):
    monkeypatch.setattr(backends.CpuBackend, "tile_size", lambda self, n: 192)
    monkeypatch.setattr(sparse, "SMALLEST_GROUP", 48)
    x, y = cloud(2400, 200, targets=1)
    model = plain_regressor(device="cpu").fit(x, y)
    expected, budget = model.dual_coef_, memory_for(model, x, y, 0.5)
    assert peak_bytes(lambda: model.set_params(memory=budget).fit(x, y)) <= budget
    assert (model.report_.method, model.report_.store) == (SPARSE, "disk")
    assert_close(model.dual_coef_, expected)


@pytest.mark.parametrize("ridge", [0.0, 0.1])
def test_without_room_or_disk_it_stores_no_tile(sparse_first, monkeypatch, ridge):
    monkeypatch.setattr(vecchia, "FEWEST_ROWS", 0)
    monkeypatch.setattr(Places, "free_disk", lambda *_: 0)
    monkeypatch.setitem(METHODS, SPARSE, Vecchia())
    (x, y), budget = cloud(3000, 4, targets=1), 3000**2
    model = plain_regressor("exponential", gamma=1.0, ridge=ridge, device="cpu", memory=budget)
    plan = model.fit(x, y).plan(x, y)
    assert (plan.method, plan.stored_bytes) == (model.report_.method, 0) == (MATRIX_FREE, 0)
    assert peak_bytes(lambda: model.fit(x, y)) <= plan.bytes <= budget
    gram = np.exp(-cdist(x, x)) + ridge * np.eye(3000)
    assert model.report_.residual == pytest.approx(residual(gram, model.dual_coef_, y), rel=1e-2)
    assert model.report_.residual <= 1e-9


def test_the_plan_recomputes_cheap_entries_and_spills_dear_ones(monkeypatch):
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 2e11)
    monkeypatch.setattr(Places, "free_disk", lambda *_: 10**12)
    assert planner_for(100_000, 7, 3 * 10**9).first().name == MATRIX_FREE
    assert planner_for(100_000, 7, 10**12).first().name == SPARSE
    assert planner_for(100_000, 784, 3 * 10**9).first().name == SPARSE


def test_what_needs_a_whole_factor_gets_one(sparse_first):
    model = plain_regressor(gamma=0.2, device="cpu").fit(X, Y)
    inverse = np.linalg.inv(K)
    assert_close(model.loo_predict(), Y - inverse @ Y / inverse.diagonal()[:, None])


@pytest.mark.parametrize("keep", [False, True])
def test_it_serves_curves_refits_and_more_rows(sparse_first, keep):
    def error(n, ridge):
        alpha = np.linalg.solve(K[:n, :n] + ridge * np.eye(n), Y[:n])
        return pytest.approx(np.mean((K[800:, :n] @ alpha - Y[800:]) ** 2), rel=1e-6)

    model = plain_regressor(gamma=0.2, device="cpu", keep_factor=keep).fit(X[:800], Y[:800])
    points = model.ridge_curve(X[800:], Y[800:], [0.1, 0.01])
    points += model.learning_curve(X[800:], Y[800:], [300, 700])
    for point in points:
        assert (point.error, point.report.method) == (error(point.n, point.ridge), SPARSE)
    assert_close(model.refit(-Y[:800]).predict(X[:800]), -Y[:800], 1e-7)
    assert model.partial_fit(X[800:], -Y[800:]).report_.method == SPARSE
    assert_close(model.dual_coef_, np.linalg.solve(K, -Y), 1e-7)


def test_the_plan_takes_it_for_large_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 1e11)

    def method(n, targets=10, **options):
        return planner_for(n, 784, 10**12, targets=targets, **options).first().name

    assert method(15_000) == method(60_000) == SPARSE
    assert method(8000) == method(20_000, targets=200) == "cholesky-float32"
    assert (method(20_000, reuse=True), method(100_000, reuse=True)) == ("cholesky-float32", SPARSE)
    assert method(60_000, places=Places(checkpoint=tmp_path)) == SPARSE
    monkeypatch.setattr(backends.CpuBackend, "float64_rate", lambda self: 3e12)
    assert (method(60_000), method(300_000)) == ("cholesky-float32", SPARSE)


def test_groups_are_a_partition_into_neighbours():
    random = np.random.default_rng(0)
    blobs = random.integers(4, size=400)
    points = (100 * np.eye(4)[blobs] + random.standard_normal((400, 4))).astype(np.float32)
    for rows in (points, 0 * points):
        groups = nearby_groups(rows, 20, 30, random)
        assert sorted(np.concatenate(groups)) == list(range(400))
        assert max(map(len, groups)) <= 30
    pure = [len(set(blobs[group])) == 1 for group in nearby_groups(points, 20, 30, random)]
    assert np.mean(pure) > 0.9


def test_dear_entries_are_computed_once(sparse_first):
    class Counted(interp.kernels.Kernel):
        entries = 0

        def block(self, a, b):
            Counted.entries += len(a) * len(b)
            return rbf(a, b, 0.2)

        def cost(self, shape, rows=None):
            return interp.kernels.Cost(1e4)

    model = plain_regressor(Counted(), device="cpu").fit(X, Y)
    assert model.report_.method == SPARSE
    assert model.report_.residual == pytest.approx(residual(K, model.dual_coef_, Y), rel=1e-2)
    # The triangle, and the blocks on the diagonal and of the checks.
    smoothness_sample = 16 * 900 + 96**2
    assert Counted.entries < 1.3 * 900**2 + smoothness_sample
