"""Time and memory of a fit on MNIST: beside other tools, and beside the float64 floor."""

import statistics
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import psutil
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from benchmarks import common, fits

SIZES = (2_000, 4_000, 8_000, 15_000, 30_000, 60_000)
# Shorter runs are repeated, and their median counts.
_BRIEF_SECONDS = 60


def obstacle(last: dict, n: int, patience: float) -> str:
    """Why a tool's run at one size shows that it should not be tried at the next."""
    growth = n / last["n"]
    memory = last["before"] + (last["peak"] - last["before"]) * growth**2
    if memory > psutil.virtual_memory().available / 1e9:
        return f"it would need about {memory:.0f} GB"
    seconds = last["seconds"] * growth**3
    return f"it would take about {seconds:,.0f} s" if seconds > patience else ""


def at_size(folder: str | None, n: int, tools: list[str], repeats: int) -> dict[str, dict]:
    runs: dict[str, list[dict]] = {tool: [] for tool in tools}
    # The tools take turns, so that a change in the machine's speed falls on all.
    for _ in range(repeats):
        for tool, own in list(runs.items()):
            if own and own[0]["seconds"] > _BRIEF_SECONDS:
                continue
            try:
                own.append(common.isolated(fits.measure, tool, folder, n))
            except BrokenProcessPool:
                print(f"n={n} {tool}: its process crashed")
                del runs[tool]
                continue
            print(fits.summary(own[-1]), flush=True)
    return {
        tool: own[0]
        | {key: statistics.median(run[key] for run in own) for key in ("seconds", "peak")}
        for tool, own in runs.items()
    }


def plot(curves: dict[str, list[dict]], rate: float, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    sizes = sorted({run["n"] for runs in curves.values() for run in runs})
    panels = figure.subplots(1, 2)
    panels[0].loglog(sizes, [n**3 / 3 / rate for n in sizes], "k:", label="float64 floor")
    for axes, key, label in zip(
        panels, ("seconds", "peak"), ("Time, s", "Peak memory, GB"), strict=True
    ):
        for (tool, runs), marker in zip(curves.items(), "os^D", strict=False):
            axes.loglog(
                [run["n"] for run in runs], [run[key] for run in runs], marker + "-", label=tool
            )
        axes.set(xlabel="MNIST images", ylabel=label)
        axes.set_xticks(sizes, [f"{n:,}" for n in sizes])
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_minor_formatter("")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    panels[0].legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--tools", nargs="+", choices=fits.TOOLS, default=list(fits.TOOLS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--patience", type=float, default=400, help="seconds, for another tool")
    parser.add_argument("--plot", type=Path, help="draw time and memory to this file")
    options = parser.parse_args()
    print(common.hardware())
    curves: dict[str, list[dict]] = {tool: [] for tool in options.tools}
    tools, rate = options.tools, common.isolated(common.dgemm_rate)
    for n in sorted(options.sizes):
        for tool in [tool for tool in tools if tool != "interp" and curves[tool]]:
            if reason := obstacle(curves[tool][-1], n, options.patience):
                print(f"n={n} {tool}: not run, as {reason}")
                tools = [other for other in tools if other != tool]
        medians = at_size(options.data_dir, n, tools, options.repeats)
        tools, rate = list(medians), max(rate, common.isolated(common.dgemm_rate))
        for tool, run in medians.items():
            curves[tool].append(run)
            floors = run["seconds"] / (n**3 / 3 / rate)
            print(
                f"median n={n} {tool}: {run['seconds']:.2f} s, {run['peak']:.2f} GB, {floors:.3f} "
                f"of the float64 floor at {rate / 1e9:.1f} GFLOP/s, the best dgemm so far"
            )
    if options.plot:
        plot(curves, rate, options.plot)


if __name__ == "__main__":
    main()
