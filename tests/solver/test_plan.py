"""The plan, and the memory that a fit really takes."""

import numpy as np
import pytest

from interp.backends import select
from interp.backends.memory import available_host_bytes, parse_bytes
from interp.errors import InputError, NotEnoughMemoryError, SingularWarning
from tests.reference import assert_close, cloud, peak_bytes, plain_regressor, planner_for, rbf


def test_large_problems_start_in_float32_and_small_ones_in_float64():
    def method(n, **changes):
        return planner_for(n, 784, 10**11, **changes).plan().method

    assert method(500) == "cholesky-float64"
    assert method(8000, targets=10) == "cholesky-float32"
    assert method(20_000, targets=5000) == "cholesky-float64"


def test_a_job_too_large_is_refused_before_anything_is_allocated(device):
    x = np.arange(2e6)[:, None]
    select(device).float64_rate()  # It is measured once, on blocks of a fixed size.

    def fit():
        with pytest.raises(NotEnoughMemoryError, match=r"needs 8(\.\d+)? TB \(8,0[\d,]+ bytes\)"):
            plain_regressor(device=device, methods=["cholesky-float32"]).fit(x, x[:, 0])
        # The sparse methods can do without tiles.
        with pytest.raises(NotEnoughMemoryError, match=r"needs [1-3]\d\.?\d* GB"):
            plain_regressor(device=device, memory="4GB").fit(x, x[:, 0])

    assert peak_bytes(fit) < 3 * x.nbytes


@pytest.mark.parametrize(
    ("kernel", "memory", "all_kept"),
    [("rbf", 30e6, False), ("ntk", 45e6, False), ("rbf", 90e6, True)],
)
def test_a_fit_stays_within_its_budget(kernel, memory, all_kept):
    x, y = cloud(3000, 20)
    model = plain_regressor(kernel, device="cpu", memory=memory)
    plan = model.plan(x, y)
    assert plan.bytes / 2 < peak_bytes(lambda: model.fit(x, y)) <= plan.bytes <= memory
    assert (plan.kept_share == 1) == all_kept
    assert_close(model.predict(x[:50]), y[:50])


def test_leave_one_out_and_the_deviation_stay_within_the_budget():
    x, y = cloud(2500, 20)
    model = plain_regressor(device="cpu", memory=50e6).fit(x, y)
    assert peak_bytes(model.loo_predict) <= 50e6
    assert peak_bytes(lambda: model.predict_std(x[:600])) <= 50e6
    with pytest.raises(NotEnoughMemoryError, match="a float64 factor needs"):
        model.set_params(memory=11e6).loo_predict()


def test_a_low_rank_is_found_where_only_float32_would_fit():
    x = np.linspace(0, 1, 3000)[:, None]
    model = plain_regressor(gamma=10.0, device="cpu", memory=30e6)
    with pytest.warns(SingularWarning):
        assert peak_bytes(lambda: model.fit(x, np.sin(x))) <= 30e6
    assert_close(rbf(x[:9], x, 10.0) @ model.dual_coef_, np.sin(x[:9]), 1e-2)
    assert model.report_.residual < 1e-5


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("4GB", 4 * 10**9),
        ("1.5 gib", 3 * 2**29),
        ("500M", 5 * 10**8),
        ("123", 123),
        (2e9, 2 * 10**9),
    ],
)
def test_amounts_of_memory(text, amount):
    assert parse_bytes(text) == amount


@pytest.mark.parametrize("text", ["", "GB", "4,5GB", "-1GB", 0, True, float("inf")])
def test_bad_amounts_of_memory(text):
    with pytest.raises(InputError, match="such as '4GB'"):
        parse_bytes(text)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/jobs/mine\n",
            "sys/fs/cgroup/jobs/mine/memory.max": "max\n",
            "sys/fs/cgroup/jobs/memory.max": "5000\n",
            "sys/fs/cgroup/jobs/memory.current": "3000\n",
            "sys/fs/cgroup/jobs/memory.stat": "anon 2500\ninactive_file 500\n",
        },
        {
            "proc/self/cgroup": "3:cpu:/docker/abc\n2:memory:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "3000\n",
            "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 500\n",
        },
    ],
)
def test_container_limits_count(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_host_bytes(tmp_path) == 2500
