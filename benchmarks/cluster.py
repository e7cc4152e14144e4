"""MNIST on two Dask workers: beside one process, with kills, and across a slow link."""

import argparse
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import Client, LocalCluster

from benchmarks import common, fits
from benchmarks.link import delayed_link
from interp.progress import listen

# The pass of the iteration at which something is killed.
_KILL_AT = 20
_ROUNDS = 5
_DELAY_SECONDS = 0.005


class Fits:
    """Each is set beside that of one process."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.x, self.y, _, _ = common.mnist(options.data_dir, options.n)
        self.seconds, (self.alpha, report) = _timed_fit(self.x, self.y)
        print(f"One process: {self.seconds:.1f} s\n    {report}")

    def fit(self, title: str, kill: Callable[[], None] | None = None, **parameters: Any) -> None:
        with _counted(kill) as steps:
            seconds, found = _timed_fit(self.x, self.y, **parameters)
        self.show(f"{title}, {steps['Refining']} passes", seconds, *found)

    def show(self, title: str, seconds: float, alpha: Any, report: Any) -> None:
        gap = np.linalg.norm(alpha - self.alpha) / np.linalg.norm(self.alpha)
        ratio = seconds / self.seconds
        print(f"{title}: {seconds:.1f} s, {ratio:.2f}x, α differs by {gap:.1e}\n    {report}")


@contextmanager
def _counted(kill: Callable[[], None] | None) -> Iterator[Counter[str]]:
    steps = Counter[str]()

    def step(label: str) -> None:
        steps[label] += 1
        if kill and (label, steps[label]) == ("Refining", _KILL_AT):
            kill()

    with listen(lambda label, _: nullcontext(lambda _: step(label))):
        yield steps


@contextmanager
def _two_workers() -> Iterator[Client]:
    with (
        LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        Client(workers) as client,
    ):
        client.run(_import_interp)
        yield client


def _import_interp() -> None:
    import interp.estimators  # noqa: F401


def workers(runs: Fits) -> None:
    """One ratio can be off by a fifth, so the two ways take turns, each in new processes."""
    rounds = np.array(
        [
            [common.isolated(_two_fits, runs.options, shared) for shared in (False, True)]
            for _ in range(_ROUNDS)
        ]
    )
    for title, seconds in zip(("First", "Second"), rounds.transpose(2, 1, 0), strict=True):
        (alone, shared), ratios = np.median(seconds, axis=1), seconds[1] / seconds[0]
        print(
            f"{title} fits: one process {alone:.1f} s, two workers {shared:.1f} s, "
            f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        )
    with _two_workers() as client:
        before = psutil.net_io_counters().bytes_sent
        runs.fit("Two workers", client=client)
        print(f"    {(psutil.net_io_counters().bytes_sent - before) / 1e9:.2f} GB travelled")


def _two_fits(options: argparse.Namespace, shared: bool) -> list[float]:
    x, y, _, _ = common.mnist(options.data_dir, options.n)
    with _two_workers() if shared else nullcontext() as client:
        return [_timed_fit(x, y, client=client)[0] for _ in range(2)]


def _timed_fit(x: Any, y: Any, **parameters: Any) -> tuple[float, Any]:
    fit = fits.with_interp(**parameters)
    # A virtual machine's host takes idle pages away, and either side might be the one to wait.
    np.ones(min(6 * len(x) ** 2, psutil.virtual_memory().available // 2), np.uint8)
    return common.timed(fit, x, y)


def kills(runs: Fits) -> None:
    with _two_workers() as client, tempfile.TemporaryDirectory() as folder:
        parameters = {"client": client.scheduler.address, "checkpoint": folder}
        spawn = multiprocessing.get_context("spawn")
        doomed = spawn.Process(target=_fit_and_die, args=(runs.options, parameters))
        doomed.start()
        doomed.join()
        runs.fit("After the client's death", client=client, checkpoint=folder)
        print(f"    {_shares_made(client)} shares were made by the two clients")
        victim = min(client.run(os.getpid).values())
        runs.fit("A worker killed", lambda: os.kill(victim, signal.SIGKILL), client=client)
        print(f"    {_shares_made(client)} shares were made")


def _fit_and_die(options: argparse.Namespace, parameters: dict[str, Any]) -> None:
    with _counted(lambda: os.kill(os.getpid(), signal.SIGKILL)):
        fits.with_interp(**parameters)(*common.mnist(options.data_dir, options.n)[:2])


def _shares_made(client: Client) -> int:
    """Since the last call. The log drops its oldest entries, so two counts cannot be subtracted."""
    story = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.transition_log))
    client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.transition_log.clear())
    return sum("built" in str(t[0]) and t[1:3] == ("processing", "memory") for t in story)


def network(runs: Fits) -> None:
    """The client and the scheduler are on one side, and both workers on the other."""
    with delayed_link(_DELAY_SECONDS) as link, ExitStack() as stack:
        (near, far), dask = link.ends, [sys.executable, "-m", "dask"]
        address, quiet = f"tcp://{near.address}:8786", ["--no-dashboard"]
        scheduler = [*near.prefix, *dask, "scheduler", "--host", near.address, *quiet]
        worker = [*far.prefix, *dask, "worker", address, "--host", far.address, *quiet]
        for command in (scheduler, [*worker, "--nworkers", "2", "--nthreads", "1"]):
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(process.terminate)
        result = Path(stack.enter_context(tempfile.TemporaryDirectory()), "result")
        arguments = address, runs.options.data_dir, runs.options.n, str(result)
        script = f"from benchmarks.cluster import _fit_at; _fit_at(*{arguments!r})"
        subprocess.run([*near.prefix, sys.executable, "-c", script], check=True)
        runs.show(
            f"Across {2e3 * _DELAY_SECONDS:g} ms there and back", *pickle.loads(result.read_bytes())
        )
        print("    {:.2f} GB went to the workers, and {:.2f} GB came back".format(*link.gigabytes))


def _fit_at(address: str, folder: str | None, n: int, result: str) -> None:
    x, y, _, _ = common.mnist(folder, n)
    with Client(address) as client:
        client.wait_for_workers(2)
        client.run(_import_interp)
        seconds, found = _timed_fit(x, y, client=client)
    Path(result).write_bytes(pickle.dumps((seconds, *found)))


PARTS = {part.__name__: part for part in (workers, kills, network)}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS, help="network needs Linux and root")
    parser.add_argument("-n", type=int, default=30_000)
    options = parser.parse_args()
    print(common.hardware())
    runs = Fits(options)
    for name in options.parts:
        PARTS[name](runs)


if __name__ == "__main__":
    main()
