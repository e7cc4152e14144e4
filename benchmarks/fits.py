"""One fit of the RBF kernel on MNIST by each tool, and what it took."""

from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from sklearn.metrics.pairwise import rbf_kernel

import interp
from benchmarks import common
from interp.backends.arrays import chunks

# Takes the rows and their labels, and gives α and, from interp, the report.
Solver = Callable[[Any, Any], tuple[Any, Any]]

_CHECKED_ROWS = 2000


def with_interp(**options: Any) -> Solver:
    model = interp.InterpolatingClassifier(gamma=common.GAMMA, device="cpu", **options)
    return lambda x, y: (model.fit(x, y).dual_coef_, model.report_)


def with_kernel_ridge() -> Solver:
    from sklearn.kernel_ridge import KernelRidge

    model = KernelRidge(alpha=0, kernel="rbf", gamma=common.GAMMA)
    return lambda x, y: (model.fit(x, np.eye(10)[y]).dual_coef_, None)


def with_torch() -> Solver:
    import torch

    def solve(x: Any, y: Any) -> tuple[Any, Any]:
        x, targets = torch.from_numpy(x), torch.from_numpy(np.eye(10)[y])
        squares = (x * x).sum(dim=1)
        gram = (x @ x.T).mul_(-2).add_(squares).add_(squares[:, None]).mul_(-common.GAMMA).exp_()
        # Given in column-major order, K is factored in place. `cholesky_solve` would copy it.
        lower = torch.linalg.cholesky(gram.T, out=gram.T)
        half = torch.linalg.solve_triangular(lower, targets, upper=False)
        return torch.linalg.solve_triangular(lower.T, half, upper=True).numpy(), None

    return solve


def with_himalaya() -> Solver:
    from himalaya.kernel_ridge import KernelRidge

    model = KernelRidge(alpha=0, kernel="rbf", kernel_params={"gamma": common.GAMMA})
    return lambda x, y: (model.fit(x, np.eye(10)[y]).dual_coef_, None)


TOOLS = {
    "interp": with_interp,
    "KernelRidge": with_kernel_ridge,
    "torch": with_torch,
    "himalaya": with_himalaya,
}


def measure(tool: str, folder: str | None, n: int, options: dict | None = None) -> dict:
    """Imports and data are not timed. The residual is checked by scikit-learn, on a sample."""
    solve = TOOLS[tool](**options or {})
    x, y, x_test, y_test = common.mnist(folder, n)
    before = psutil.Process().memory_info().rss / 1e9
    seconds, (alpha, report) = common.timed(solve, x, y)
    peak = common.peak_gigabytes()

    def scores(rows: Any) -> Any:
        parts = chunks(len(rows), 500)
        return np.vstack([rbf_kernel(rows[part], x, gamma=common.GAMMA) @ alpha for part in parts])

    sample = np.random.default_rng(0).permutation(n)[:_CHECKED_ROWS]
    misfit = np.linalg.norm(scores(x[sample]) - np.eye(10)[y[sample]]) / len(sample) ** 0.5
    return {
        "tool": tool,
        "n": n,
        "seconds": seconds,
        "peak": peak,
        "before": before,
        "residual": float(misfit),
        "errors": int((scores(x_test).argmax(axis=1) != y_test).sum()),
        "report": report,
    }


def summary(run: dict) -> str:
    line = (
        f"n={run['n']} {run['tool']}: {run['seconds']:.2f} s, {run['peak']:.2f} GB "
        f"({run['peak'] - run['before']:.2f} above the data), "
        f"residual {run['residual']:.1e}, {run['errors']} errors"
    )
    return f"{line}\n    {run['report']}" if run["report"] else line
