"""The way to a Dask cluster. Dask is imported only here, and only when it is asked for."""

import pickle
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeAlias

from interp.errors import DeviceError, InputError, require

# A `distributed.Client`, which cannot be named without importing Dask.
Client: TypeAlias = Any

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


@contextmanager
def cluster_errors() -> Iterator[None]:
    """Name the cause when it is the cluster that fails, and not the work."""
    try:
        yield
    except require("distributed", "cluster").KilledWorker as error:
        raise DeviceError(
            "one task has killed several Dask workers: they probably need more memory"
        ) from error
    except CancelledError as error:
        raise DeviceError(f"the Dask cluster has dropped the work: {error}") from error


def share(client: Client, value: object) -> Any:
    """A future of `value`, for many tasks to use.

    The scheduler keeps it as a task. Scattered data would be lost with the worker that held it.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(unpacked, packed(value), pure=False)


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
