"""Objects that stay on Dask's workers, and that are called again and again with vectors.

Tasks would take each vector through the scheduler and its bookkeeping, so the client speaks to the
workers itself. Where it cannot, as behind a firewall or after a worker's death, it sends a task,
and Dask makes the object again if it has to.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from interp.backends.arrays import Array
from interp.backends.cluster import Client, Future, cancelled_on_error, packed, submit, unpacked
from interp.backends.threads import single_threaded_blas
from interp.errors import require

# Takes the resident and the vectors.
Call = Callable[[Any, Array], Array]

_CONNECT_SECONDS = 2


class Residents:
    def __init__(self, client: Client, futures: Sequence[Future]) -> None:
        self.client, self.futures = client, list(futures)
        self._homes: dict[int, str] = {}
        self._unreachable: set[str] = set()

    def settle(self) -> Iterator[None]:
        """Wait for each whose worker is not known, and yield when it is there."""
        with cancelled_on_error(self.client) as asked:
            unknown = [k for k in range(len(self.futures)) if k not in self._homes]
            asked += [submit(self.client, _open_door, self.futures[k]) for k in unknown]
            for k, home in zip(unknown, asked, strict=True):
                self._homes[k] = home.result()
                yield

    def ask(self, calls: Sequence[tuple[Call, Array]]) -> Iterator[Array]:
        """The replies of all, in their order, to a call for each."""
        list(self.settle())
        client, loop = self.client, self.client.loop.asyncio_loop
        with cancelled_on_error(client) as tasks:

            def by_task(k: int) -> Future:
                tasks.append(submit(client, _called, self.futures[k], *calls[k]))
                return tasks[-1]

            replies = [
                by_task(k)
                if client.direct_to_workers is False or self._homes[k] in self._unreachable
                else asyncio.run_coroutine_threadsafe(self._directly(k, *call), loop)
                for k, call in enumerate(calls)
            ]
            for k, reply in enumerate(replies):
                if (value := reply.result()) is None:
                    del self._homes[k]
                    value = by_task(k).result()
                yield value

    async def _directly(self, k: int, call: Call, vectors: Array) -> Array | None:
        pool, home, key = self.client.rpc, self._homes[k], self.futures[k].key
        try:
            pool.reuse(home, await pool.connect(home, timeout=_CONNECT_SECONDS))
        except (OSError, RuntimeError):
            self._unreachable.add(home)
            return None
        try:
            return await pool(home).interp_call(key=key, call=packed(call), vectors=_sent(vectors))
        # If it is the call itself that fails, the task raises that.
        except Exception:
            return None


def _open_door(_: object) -> str:
    worker = require("distributed", "cluster").get_worker()
    worker.handlers["interp_call"] = partial(_answer, worker)
    return str(worker.address)


async def _answer(worker: Any, key: str, call: bytes, vectors: Array) -> Any:
    work = partial(_called, worker.data[key], unpacked(call), vectors)
    return _sent(await asyncio.get_running_loop().run_in_executor(worker.executor, work))


@single_threaded_blas()
def _called(resident: object, call: Call, vectors: Array) -> Array:
    # What arrives may be read-only, for which Numba would compile its loops anew.
    return call(resident, np.require(vectors, requirements=["C", "A", "W"]))


def _sent(array: Array) -> Any:
    return require("distributed.protocol", "cluster").to_serialize(array)
