"""A strict stand-in for CuPy, so that the GPU's own logic and kernels run without a GPU.

As in CuPy, reductions give device scalars, and a failed factorisation is silent. Only the names
listed here exist. The `ledger` counts the work, and is the clock of the card that it plays.
"""

from functools import wraps
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.fake_cupy import arrays, libraries
from tests.fake_cupy.arrays import Stream, downloads, ndarray, on_device, uploads
from tests.fake_cupy.kernels import RawKernel
from tests.fake_cupy.ledger import ledger

FUNCTIONS = """
abs add arange arctan2 argsort array_equal ascontiguousarray clip concatenate copyto diag einsum exp
eye floor full hypot isfinite log matmul maximum median minimum multiply nonzero ones rint sort sqrt
stack take_along_axis tril where zeros zeros_like
"""


class Event:
    def record(self):
        self.time, ledger.timing = ledger.clock, True

    def synchronize(self):
        ledger.timing = False


def _silent(function):
    @wraps(function)
    def call(*matrices):
        try:
            return function(*matrices)
        except np.linalg.LinAlgError:
            if matrices[0].ndim == 2:
                return np.full_like(matrices[-1], np.nan)
            return np.stack([call(*each) for each in zip(*matrices, strict=True)])

    return call


def _by_columns(function):
    """cuSOLVER's results are column-major, where NumPy's are row-major."""

    @wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        return tuple(map(np.asfortranarray, result)) if isinstance(result, tuple) else result

    return call


def modules(card="RTX 4090", detailed=False):
    """What to put in `sys.modules`."""
    downloads.clear()
    uploads.clear()
    ledger.reset(card, detailed)
    device = SimpleNamespace(
        id=0, pci_bus_id="0000:01:00.0", synchronize=lambda: None, use=lambda: None
    )
    pool = SimpleNamespace(
        free_bytes=lambda: 0,
        used_bytes=lambda: ledger.held,
        total_bytes=lambda: ledger.peak,
        free_all_blocks=lambda: None,
        limit=0,
        get_limit=lambda: pool.limit,
        set_limit=lambda size: setattr(pool, "limit", size),
    )
    linalg = {name: _by_columns(getattr(np.linalg, name)) for name in ("eigh", "qr", "svd")}
    linalg["norm"] = np.linalg.norm
    linalg |= {name: _silent(getattr(np.linalg, name)) for name in ("cholesky", "inv", "solve")}
    cupy = ModuleType("cupy")
    vars(cupy).update({name: on_device(getattr(np, name)) for name in FUNCTIONS.split()})
    vars(cupy).update(
        ndarray=ndarray,
        asarray=arrays.asarray,
        empty=on_device(arrays.empty),
        RawKernel=RawKernel,
        linalg=SimpleNamespace(**{name: on_device(call) for name, call in linalg.items()}),
        get_default_memory_pool=lambda: pool,
        lib=SimpleNamespace(
            stride_tricks=SimpleNamespace(
                sliding_window_view=on_device(np.lib.stride_tricks.sliding_window_view)
            )
        ),
        cuda=SimpleNamespace(
            Device=lambda: device,
            Event=Event,
            Stream=Stream,
            get_current_stream=lambda: arrays.thread.stream,
            get_elapsed_time=lambda start, end: 1e3 * (end.time - start.time),
            runtime=SimpleNamespace(
                memGetInfo=lambda: (ledger.card["bytes"] - ledger.held, ledger.card["bytes"])
            ),
            device=SimpleNamespace(
                get_cublas_handle=lambda: "cublas", get_cusolver_handle=lambda: "cusolver"
            ),
        ),
    )
    cupy.add.at = on_device(np.add.at)
    return {"cupy": cupy} | libraries.modules()
