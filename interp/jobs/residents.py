"""Objects that stay on Dask's workers, and that are called again and again with vectors.

Tasks would take each vector through the scheduler and its bookkeeping, so the client speaks to the
workers itself. Where it cannot, as behind a firewall or after a worker's death, it sends a task,
and Dask makes the object again if it has to.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from interp.backends.arrays import Array
from interp.backends.cluster import Client, Future, cancelled_on_error, packed, submit, unpacked
from interp.errors import require
from interp.jobs.worker import tile_work

# Takes the resident and the vectors.
Call = Callable[[Any, Array], Array]

_CONNECT_SECONDS, _POLL_SECONDS, _SIGN_SECONDS = 2, 0.05, 2


class Residents:
    def __init__(self, client: Client, futures: Sequence[Future]) -> None:
        self.client, self.futures = client, list(futures)
        self._homes: dict[int, str] = {}
        self._unreachable: set[str] = set()
        self._next_sign = 0.0

    def settle(self) -> Iterator[None]:
        """Wait for each whose worker is not known, and yield when it is there."""
        with cancelled_on_error(self.client) as asked:
            unknown = [k for k in range(len(self.futures)) if k not in self._homes]
            for k in unknown:
                while not (homes := self._holders(self.futures[k])):
                    time.sleep(_POLL_SECONDS)
                asked.append(submit(self.client, _open_door, self.futures[k], home=homes[0]))
                self._homes[k] = asked[-1].result()
                yield

    def ask(self, calls: Sequence[tuple[Call, Array]]) -> Iterator[Array]:
        """The replies of all, in their order, to a call for each."""
        list(self.settle())
        client, loop = self.client, self.client.loop.asyncio_loop
        with cancelled_on_error(client) as tasks:

            def by_task(k: int) -> Future:
                # With no home, Dask would take this for a task that any worker may have.
                home = self._homes[k]
                tasks.append(submit(client, _called, self.futures[k], *calls[k], home=home))
                return tasks[-1]

            replies = [
                by_task(k)
                if client.direct_to_workers is False or self._homes[k] in self._unreachable
                else asyncio.run_coroutine_threadsafe(self._directly(k, *call), loop)
                for k, call in enumerate(calls)
            ]
            for k, reply in enumerate(replies):
                if (value := self._awaited(reply)) is None:
                    del self._homes[k]
                    list(self.settle())
                    value = by_task(k).result()
                yield value

    def _awaited(self, reply: Any) -> Array | None:
        while True:
            if time.monotonic() > self._next_sign:
                # A scheduler that sees no task takes its cluster for idle, and may shut it down.
                self._sign = submit(self.client, int)
                self._next_sign = time.monotonic() + _SIGN_SECONDS
            with suppress(TimeoutError):
                return reply.result(_SIGN_SECONDS)
            if reply.done():
                return reply.result()

    def _holders(self, future: Future) -> list[str]:
        """None just after a worker's death, until the client has heard of it."""
        if error := future.exception():
            raise error
        if future.cancelled():
            raise CancelledError(future.key)
        return list(self.client.who_has([future]).get(future.key, []))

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

    async def answer(key: str, call: bytes, vectors: Array) -> Any:
        work = partial(_called, worker.data[key], unpacked(call), vectors)
        return _sent(await asyncio.get_running_loop().run_in_executor(worker.executor, work))

    worker.handlers["interp_call"] = answer
    return str(worker.address)


@tile_work()
def _called(resident: object, call: Call, vectors: Array) -> Array:
    # What arrives may be read-only, for which Numba would compile its loops anew.
    return call(resident, np.require(vectors, requirements=["C", "A", "W"]))


def _sent(array: Array) -> Any:
    return require("distributed.protocol", "cluster").to_serialize(array)
