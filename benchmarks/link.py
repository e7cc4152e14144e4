"""Two network namespaces, joined only by a link that delays each packet.

Not every kernel has netem, so the packets pass through this process.
"""

import fcntl
import os
import queue
import select
import struct
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

# From linux/if_tun.h: make a device for bare IP packets.
_TUNSETIFF, _BARE_PACKETS = 0x400454CA, 0x1001
_MTU = 65_000


class End(NamedTuple):
    name: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Of a command that is to run there."""
        return ["ip", "netns", "exec", self.name]


@dataclass
class Link:
    ends: list[End]
    # That each end has sent.
    gigabytes: list[float] = field(default_factory=lambda: [0.0, 0.0])


@contextmanager
def delayed_link(seconds: float) -> Iterator[Link]:
    link = Link([End(f"interp{os.getpid()}{'ab'[k]}", f"10.99.0.{k + 1}") for k in range(2)])
    with ExitStack() as stack:
        devices, closed = [_device(end, stack) for end in link.ends], threading.Event()

        def take(k: int, packets: queue.SimpleQueue) -> None:
            while not closed.is_set():
                if select.select([devices[k]], [], [], 0.1)[0]:
                    packets.put((time.monotonic() + seconds, packet := os.read(devices[k], _MTU)))
                    link.gigabytes[k] += len(packet) / 1e9
            packets.put(None)

        def deliver(k: int, packets: queue.SimpleQueue) -> None:
            for due, packet in iter(packets.get, None):
                if (early := due - time.monotonic()) > 0:
                    time.sleep(early)
                os.write(devices[1 - k], packet)

        for k in range(2):
            packets = queue.SimpleQueue()
            for work in (take, deliver):
                (thread := threading.Thread(target=work, args=(k, packets))).start()
                stack.callback(thread.join)
        stack.callback(closed.set)
        yield link


def _device(end: End, stack: ExitStack) -> int:
    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    name = end.name
    ip(f"netns add {name}")
    stack.callback(ip, f"netns delete {name}")
    stack.callback(os.close, device := os.open("/dev/net/tun", os.O_RDWR))
    fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH", name.encode(), _BARE_PACKETS))
    ip(f"link set {name} netns {name}")
    ip(f"-n {name} address add {end.address}/24 dev {name}")
    ip(f"-n {name} link set {name} mtu {_MTU} up")
    ip(f"-n {name} link set lo up")
    return device
