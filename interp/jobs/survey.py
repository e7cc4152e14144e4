"""What each Dask worker offers a fit: its cores and memory, or its GPU."""

import math
import socket
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from interp.backends import Backend, cluster, select
from interp.backends.cluster import Client
from interp.backends.cpu import CpuBackend
from interp.jobs.client import ask_workers

# Past this share of its limit, a Dask worker starts to move data to its disk.
WORKER_SHARE = 0.6
CARD_SHARE = 0.8


class Card(NamedTuple):
    """A GPU's bytes that may be used, and its float32 operations a second."""

    name: str
    room: float
    rate: float


@dataclass(frozen=True)
class Worker:
    address: str
    threads: int
    # The bytes of RAM that may be used.
    memory: float
    # Its share of a GPU.
    card: Card | None = None

    @property
    def room(self) -> float:
        """On the device that it computes on."""
        return self.card.room if self.card else self.memory

    @property
    def speed(self) -> float:
        """In cores like the client's."""
        if self.card is None:
            return self.threads
        return self.card.rate / (2 * CpuBackend(1).float64_rate())


def survey(client: Client, device: str) -> list[Worker]:
    """With "cuda" every worker must have a GPU. Workers that see the same one split it."""
    while not (workers := cluster.workers(client)):
        # This waits for a worker, and has an adaptive cluster start one.
        cluster.submit(client, int).result()
    cards = ask_workers(client, partial(_card, device))
    users, found = Counter(card.name for card in cards.values() if card), []
    for address, known in workers.items():
        memory = WORKER_SHARE * (known["memory_limit"] or math.inf)
        worker = Worker(address, known["nthreads"], memory)
        if card := cards.get(address):
            split = users[card.name]
            worker = replace(worker, card=Card(card.name, card.room / split, card.rate / split))
        found.append(worker)
    return found


def worker_backend(device: str, threads: int) -> Backend:
    """A task that has moved from a lost worker may find no GPU."""
    backend = select("cpu" if device == "cpu" else "auto")
    return backend if backend.rates else CpuBackend(threads)


def _card(device: str) -> Card | None:
    backend = select(device)
    if backend.rates is None:
        return None
    name = f"{socket.gethostname()} {backend.xp.cuda.Device().pci_bus_id}"
    # The shares that a killed client left are no obstacle to the fit that resumes them.
    own = backend.xp.get_default_memory_pool().used_bytes()
    return Card(name, CARD_SHARE * (backend.available_bytes() + own), backend.rates.float32)
