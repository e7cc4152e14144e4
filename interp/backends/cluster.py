"""The way to a Dask cluster. Dask is imported only here, and only when it is asked for."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeAlias

from interp.errors import DeviceError, InputError, require

# Classes of `distributed`, which cannot be named without importing Dask.
Client: TypeAlias = Any
Future: TypeAlias = Any

_PATIENCE_SECONDS = 10
_clients: dict[str, Client] = {}


def connect(client: Client | str) -> Client:
    """The client itself, or one for a scheduler's address. The cluster must have a worker."""
    distributed = require("distributed", "cluster")
    if isinstance(client, str):
        if client not in _clients or _clients[client].status != "running":
            try:
                _clients[client] = distributed.Client(
                    client, timeout=_PATIENCE_SECONDS, set_as_default=False
                )
            except (OSError, ValueError) as error:
                raise DeviceError(f"no Dask scheduler answers at {client!r}: {error}") from error
        client = _clients[client]
    if not isinstance(client, distributed.Client):
        raise InputError(
            f"client must be a dask.distributed.Client or a scheduler's address, not {client!r:.60}"
        )
    if client.status != "running":
        raise DeviceError(f"the Dask client is {client.status}: connect a new one")
    try:
        client.wait_for_workers(1, timeout=_PATIENCE_SECONDS)
    except TimeoutError as error:
        address = client.scheduler.address
        raise DeviceError(f"the cluster has no workers: run `dask worker {address}`") from error
    return client


def workers(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address."""
    return dict(sorted(client.scheduler_info(n_workers=-1)["workers"].items()))


def submit(
    client: Client, work: Callable[..., Any], *arguments: Any, home: str | None = None, **more: Any
) -> Future:
    """A `home` that is lost is no obstacle."""
    place = {"workers": [home], "allow_other_workers": True} if home else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(work, *arguments, pure=False, **place, **more)


@contextmanager
def cancelled_on_error(client: Client) -> Iterator[list[Future]]:
    """A traceback would keep the futures alive, and the workers busy.

    It names the cause when it is the cluster that fails, and not the work.
    """
    futures: list[Future] = []
    try:
        yield futures
    except BaseException as error:
        cancel(client, futures)
        if isinstance(error, require("distributed", "cluster").KilledWorker):
            raise DeviceError(
                "one task has killed several Dask workers: they probably need more memory"
            ) from error
        if isinstance(error, CancelledError):
            raise DeviceError(f"the Dask cluster has dropped the work: {error}") from error
        raise


def cancel(client: Client, futures: list[Future]) -> None:
    if futures and client.status == "running":
        client.cancel(futures)


def share(client: Client, value: object) -> Future:
    """A future of `value`, for many tasks to use.

    The scheduler keeps it as a task. Scattered data would be lost with the worker that held it.
    """
    return submit(client, unpacked, packed(value))


def packed(value: object) -> bytes:
    try:
        return bytes(require("cloudpickle", "cluster").dumps(value))
    except (pickle.PicklingError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"the job cannot be pickled for the workers: {error}") from error


def unpacked(payload: bytes) -> Any:
    try:
        return pickle.loads(payload)
    except (AttributeError, ImportError) as error:
        raise InputError(
            f"a worker lacks code that the job needs ({error}): install it on every worker"
        ) from error
