"""Fits past the memory: in a small budget, of 120,000 images, and of a long table."""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
from scipy.spatial.distance import cdist

import interp
from benchmarks import common, fits, wide

_BUDGET = "2GB"
# With the rest of the RAM taken, this holds the data and the budget, and leaves the cache little.
_LEFT_BYTES = 3 * 10**9
_ballast = []


def run(options: argparse.Namespace, title: str, n: int, **parameters: object) -> None:
    print(title)
    print(fits.summary(common.isolated(fits.measure, "interp", options.data_dir, n, parameters)))


def budget(options: argparse.Namespace) -> None:
    run(options, "In memory", options.n or 60_000)
    run(options, f"Within {_BUDGET}", options.n or 60_000, memory=_BUDGET)


def uncached(options: argparse.Namespace) -> None:
    """Free RAM lets the system cache the scratch file, which flatters the disk."""
    taken = max(psutil.virtual_memory().available - _LEFT_BYTES, 0)
    with ProcessPoolExecutor(1) as holder:
        holder.submit(_hold, taken).result()
        before = psutil.disk_io_counters().read_bytes
        title = f"Within {_BUDGET}, while another process holds {taken / 1e9:.1f} GB"
        run(options, title, options.n or 60_000, memory=_BUDGET)
    print(f"{(psutil.disk_io_counters().read_bytes - before) / 1e9:.0f} GB came from the disk")


def _hold(size: int) -> None:
    _ballast.append(np.ones(size, np.uint8))


def shifted(options: argparse.Namespace) -> None:
    run(options, "MNIST, and each image shifted by a pixel", options.n or 120_000)


def table(options: argparse.Namespace) -> None:
    n, rate = options.n or 100_000, common.isolated(common.dgemm_rate)
    seconds = common.isolated(_fit_table, n, 30_000 * n)
    print(f"That is {seconds * rate / (n**3 / 3):.3f} of the float64 floor at {rate:.3g} FLOP/s")


def _fit_table(n: int, memory: int) -> float:
    x, y = wide.table("", n, 7)
    model = interp.InterpolatingRegressor("exponential", gamma=0.4, memory=memory, device="cpu")
    seconds, peak = common.timed(model.fit, x, y)[0], common.peak_gigabytes()
    sample = np.random.default_rng(0).permutation(n)[:500]
    fitted = np.exp(-0.4 * cdist(x[sample], x)) @ model.dual_coef_ + model.intercept_
    misfit = np.linalg.norm(fitted - y[sample]) / np.linalg.norm(y[sample] - y.mean())
    print(f"{n} rows of 7 columns: {seconds:.1f} s, {peak:.2f} GB, residual {misfit:.1e} by SciPy")
    print(f"    {model.report_}")
    return seconds


PARTS = {part.__name__: part for part in (budget, uncached, shifted, table)}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("-n", type=int, help="in place of each part's own size")
    options = parser.parse_args()
    print(common.hardware())
    for name in options.parts:
        PARTS[name](options)


if __name__ == "__main__":
    main()
