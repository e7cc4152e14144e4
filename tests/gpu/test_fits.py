"""Whole fits through the tuned operations, and what happens when one of those is wrong."""

import re
import sys
import warnings

import numpy as np
import pytest

from interp import InterpolatingRegressor
from interp.backends.cuda import CudaBackend
from interp.backends.device import libraries, pairs
from interp.backends.device.card import card
from interp.errors import DeviceError, InterpWarning
from interp.kernels import NTK, RBF, Cosine, Exponential, Laplacian, Matern, Polynomial, RowShape
from tests import fake_cupy as stand_in
from tests.reference import assert_close, cloud, plain_regressor, rbf

SPARSE = "sparse-inverse-cholesky"
BYTES = np.random.default_rng(0).integers(256, size=(900, 70))
ROWS = {
    "pixels": BYTES / 255,
    "signed": ((BYTES - 128) / 32).astype(np.float32),
    "floats": np.log1p(BYTES) + 1e4,
    "few": np.log1p(BYTES[:, :3]),
}


def used():
    return {key[0] for key in card().passed if key != "BLAS"}


@pytest.fixture
def small(monkeypatch):
    """Many tiles and groups, each with only some earlier rows as neighbours."""
    monkeypatch.setattr(CudaBackend, "tile_size", lambda self, n: 200)
    for name, value in {"LANDMARKS": 48, "SMALLEST_GROUP": 40, "FEWEST_NEIGHBOURS": 150}.items():
        monkeypatch.setattr(f"interp.tiles.sparse_inverse.{name}", value)


def fitted(x, method=SPARSE, **parameters):
    y = np.sin(x[:, :2] * 3.0)
    model = plain_regressor(gamma=0.1, device="cuda", methods=[method], **parameters).fit(x, y)
    expected = np.linalg.solve(rbf(x, x, 0.1) + model.ridge * np.eye(len(x)), y)
    assert model.report_.residual <= 1e-9
    assert_close(model.dual_coef_, expected, 1e-7)
    return model


@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        *((RBF(0.02), rows) for rows in ROWS),
        *((Laplacian(0.05), rows) for rows in ("pixels", "signed", "floats")),
        (Exponential(0.2), "floats"),
        (Matern(0.2, 2.5), "pixels"),
        (Matern(0.2, 0.8), "pixels"),
        (Polynomial(0.01, 5), "pixels"),
        (Cosine(), "signed"),
        (NTK(0.01, 3, bias_variance=0), "pixels"),
    ],
)
def test_tuned_values_are_those_of_the_cpu(xp, kernel, rows):
    x = ROWS[rows][:350].copy()
    x[1], x[2] = x[0], 0
    assert_close(kernel(xp.asarray(x), xp.asarray(x[:190])).get(), kernel(x, x[:190]), 1e-13)
    assert used()


@pytest.mark.parametrize("new", [ROWS["pixels"] * 0.9, -ROWS["pixels"], ROWS["pixels"] * 2])
def test_new_rows_that_are_not_bytes(xp, new):
    x = ROWS["pixels"][:200]
    assert_close(RBF(0.02)(xp.asarray(new), xp.asarray(x)).get(), rbf(new, x, 0.02), 1e-13)


@pytest.mark.parametrize(
    ("name", "kernel", "rows", "route"),
    [
        ("H100", RBF(), ROWS["pixels"], "squared distances (int8)"),
        ("H100", RBF(), ROWS["floats"], "squared distances (float64)"),
        ("RTX 4090", RBF(), np.tile(ROWS["floats"], 4), "squared distances (split int8)"),
        ("RTX 4090", RBF(), ROWS["few"], "squared distances (differences)"),
    ],
)
def test_the_rates_choose_the_route(fake_cupy, name, kernel, rows, route):
    stand_in.ledger.reset(name)
    kernel(fake_cupy.asarray(rows[:200]))
    assert used() == {route}


@pytest.mark.parametrize(("rows", "ridge"), [("pixels", 0), ("floats", 0.1)])
def test_the_sparse_method(xp, small, rows, ridge):
    first, second = (fitted(ROWS[rows], ridge=ridge) for _ in range(2))
    assert np.array_equal(first.dual_coef_, second.dual_coef_)
    assert {"gathering blocks", "factoring blocks", "multiplying by tiles"} <= used()


def test_the_sparse_method_with_many_targets(xp, small):
    x, y = ROWS["pixels"][:500], np.random.default_rng(1).standard_normal((500, 40))
    model = plain_regressor(gamma=0.1, device="cuda", methods=[SPARSE]).fit(x, y)
    assert_close(model.dual_coef_, np.linalg.solve(rbf(x, x, 0.1), y), 1e-7)


def test_an_iteration_waits_for_the_device_once(fake_cupy, small, monkeypatch):
    from interp.backends.device import sparse

    waits, product = [], sparse.outer_product
    monkeypatch.setattr(
        sparse, "outer_product", lambda *a: waits.append(stand_in.ledger.waits) or product(*a)
    )
    assert fitted(ROWS["pixels"]).report_.iterations > 15
    assert np.median(np.diff(waits)) == 1


@pytest.mark.parametrize(("speed", "store"), [(1e3, "memory"), (1e15, "host")])
def test_tiles_without_room_are_made_again_or_streamed(xp, small, monkeypatch, speed, store):
    monkeypatch.setattr("interp.solver.layout._HOST_SPEED", speed)
    monkeypatch.setattr(CudaBackend, "tile_size", lambda self, n: 96)
    x = np.vstack([ROWS["pixels"], ROWS["pixels"][:500, ::-1]])
    whole = plain_regressor(device="cuda", methods=[SPARSE]).plan(x, x[:, :2])
    # Room for about half of the tiles. A few would be made again, however fast the link.
    model = fitted(x, memory=whole.minimum_bytes - int(1.6 * len(x) ** 2))
    assert model.report_.store == store
    assert model.plan(x, x[:, :2]).bytes == model.memory


@pytest.mark.parametrize("share", [1.0, 0.8])
def test_the_sparse_method_keeps_to_its_plan(fake_cupy, small, monkeypatch, share):
    monkeypatch.setattr("interp.solver.layout._HOST_SPEED", 1e3)
    monkeypatch.setattr(CudaBackend, "tile_size", lambda self, n: 96)
    x = np.vstack([ROWS["pixels"], ROWS["pixels"][:500, ::-1]])
    # The checks on first use have a fixed size, which would outweigh so small a problem.
    least = fitted(x[:400]).plan(x, x[:, :2]).minimum_bytes
    stand_in.ledger.reset(detailed=True)
    fitted(x, memory=int(share * least))
    assert len(x) ** 2 < stand_in.ledger.peak <= share * least


def test_a_block_that_breaks_down_is_made_again_in_float64(xp, small, monkeypatch):
    from interp.backends.device import sparse

    before, gather = fitted(ROWS["pixels"]).report_.iterations, sparse.gather
    monkeypatch.setattr(sparse, "gather", lambda *arguments: -gather(*arguments))
    assert fitted(ROWS["pixels"]).report_.iterations <= before + 2


def test_tf32_needs_more_iterations_for_the_same_residual(fake_cupy, small):
    stand_in.ledger.reset("H100")
    coarse, fine = (fitted(ROWS["pixels"], f"cholesky-{kind}") for kind in ("tf32", "float32"))
    assert coarse.report_.iterations > fine.report_.iterations


def test_after_tf32_has_broken_down_a_finer_factor_takes_over(fake_cupy, small, monkeypatch):
    stand_in.ledger.reset("H100")
    monkeypatch.setattr(
        CudaBackend, "subtract_in_tf32", lambda self, out, a, b: self.gemm(out, a, b.T, -1e6)
    )
    model = plain_regressor(gamma=1.0, device="cuda", methods=["cholesky-tf32", "cholesky-float32"])
    report = model.fit(*cloud(500)).report_
    assert (report.method, report.residual <= 1e-9) == ("cholesky-float32", True)


@pytest.mark.parametrize(
    ("name", "n", "method"),
    [
        ("H100", 10_000, "cholesky-float64"),
        ("H100", 60_000, SPARSE),
        ("RTX 4090", 10_000, "cholesky-float32"),
        ("RTX 4090", 60_000, SPARSE),
    ],
)
def test_plans(fake_cupy, name, n, method):
    stand_in.ledger.reset(name)
    plan = plain_regressor(device="cuda").plan_for_size(n, 784, 10)
    assert plan.method == method


def test_the_laplacian_is_priced_at_two_instructions_for_each_column(fake_cupy):
    stand_in.ledger.reset("H100")
    seconds = Laplacian().cost(RowShape((10_000,))).seconds_at(card().rates)
    assert seconds == pytest.approx(2 * 10_000 / (34e12 / 2), rel=0.05)


def wrong_kernel(monkeypatch):
    source_of = pairs.source_of
    monkeypatch.setattr(
        pairs, "source_of", lambda f: source_of(f).replace("2 * sum;", "2.0000001 * sum;")
    )


def no_compiler(monkeypatch):
    monkeypatch.delattr("cupy.RawKernel")


def no_tensor_cores(monkeypatch):
    rates, product = card().rates, libraries.product

    def refusing(kind, *arguments):
        if kind == "int8" and rates.int8:
            raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
        product(kind, *arguments)

    monkeypatch.setattr(libraries, "product", refusing)


def idle_batches(monkeypatch):
    monkeypatch.setattr(
        sys.modules["cupy_backends.cuda.libs"].cublas, "strsmBatched", lambda *_: None
    )


@pytest.mark.parametrize(
    ("fault", "name"),
    [
        (wrong_kernel, "squared distances.*wrong answer"),
        (no_compiler, "squared distances.*RawKernel"),
        (no_tensor_cores, "squared distances.*NOT_SUPPORTED"),
        (idle_batches, "factoring blocks.*wrong answer"),
    ],
)
def test_a_faulty_operation_is_replaced_and_named_once(fake_cupy, small, monkeypatch, fault, name):
    fault(monkeypatch)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InterpWarning)
        fitted(ROWS["pixels"])
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == len(set(messages))
    assert any(re.search(name, message) for message in messages)


def test_a_card_whose_plain_product_is_wrong_is_not_used(fake_cupy, monkeypatch):
    cublas = sys.modules["cupy_backends.cuda.libs"].cublas
    monkeypatch.setattr(cublas, "dtrsm", lambda *_: None)
    with pytest.raises(DeviceError, match="wrong answer"):
        CudaBackend()


def test_the_automatic_kernel_is_that_of_the_cpu(xp):
    x, y = cloud(1500)
    for targets in (np.sin(x[:, 0]), y):
        cpu, gpu = (InterpolatingRegressor(device=name).fit(x, targets) for name in ("cpu", "cuda"))
        assert (type(gpu.kernel_), gpu.kernel_.gamma) == (
            type(cpu.kernel_),
            pytest.approx(cpu.kernel_.gamma),
        )
