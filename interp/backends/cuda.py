"""The GPU back end: cuBLAS and cuSOLVER through CuPy's bindings, which work in place."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from interp.backends.arrays import Array, on_gpu
from interp.backends.base import Backend
from interp.errors import DeviceError, require

_OPERATION = {"N": "CUBLAS_OP_N", "T": "CUBLAS_OP_T"}
_TRIANGLE = {"U": "CUBLAS_FILL_MODE_UPPER"}
_SIDE = {"L": "CUBLAS_SIDE_LEFT", "R": "CUBLAS_SIDE_RIGHT"}
_DIAGONAL = {"N": "CUBLAS_DIAG_NON_UNIT"}
# What each routine's leading letter arguments mean.
_LETTERS = {
    "gemm": (_OPERATION, _OPERATION),
    "syrk": (_TRIANGLE, _OPERATION),
    "trsm": (_SIDE, _TRIANGLE, _OPERATION, _DIAGONAL),
}


def _prefix(dtype: np.dtype[Any]) -> str:
    return "s" if dtype == np.float32 else "d"


class CudaBackend(Backend):
    """CuPy's current device. Making one proves that the device can factor a matrix."""

    name = "cuda"
    workers = 1

    def __init__(self) -> None:
        self.xp = require("cupy", "cuda12] or [cuda13")
        try:
            self._cublas = importlib.import_module("cupy_backends.cuda.libs.cublas")
            self._cusolver = importlib.import_module("cupy_backends.cuda.libs.cusolver")
            device = self.xp.cuda.Device()
            ratio = device.attributes["SingleToDoublePrecisionPerfRatio"]
            # Data-centre cards since Ampere multiply float64 on tensor cores, as fast as float32.
            level = ratio <= 2 and int(device.compute_capability) >= 80
            self.float32_speedup = 1.0 if level else float(ratio)
            square = self.xp.eye(2) * 4.0
            self.gemm(square, self.xp.eye(2), self.xp.eye(2), 5.0)
            works = self.potrf(square) and float(square[1, 1]) == 3.0
        # A missing driver, library or compiler each raises a class of its own.
        except Exception as error:
            raise DeviceError(f"no working CUDA device ({error}): use device='cpu'") from error
        if not works:
            raise DeviceError("the CUDA device gave a wrong answer to a test: use device='cpu'")

    def tile_size(self, n: int) -> int:
        return 4096

    def available_bytes(self) -> int:
        free, _ = self.xp.cuda.runtime.memGetInfo()
        pool = self.xp.get_default_memory_pool()
        available = free + pool.free_bytes()
        if limit := pool.get_limit():
            available = min(available, limit - pool.used_bytes())
        return int(available)

    def float64_rate(self) -> float:
        square, out = self.xp.ones((1024, 1024)), self.xp.zeros((1024, 1024))
        for _ in range(2):
            self.xp.cuda.Device().synchronize()
            start = time.perf_counter()
            self.gemm(out, square, square)
            self.xp.cuda.Device().synchronize()
        return 2 * 1024**3 / (time.perf_counter() - start)

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def copying_thread(self) -> Callable[[], None]:
        cuda, device = self.xp.cuda, self.xp.cuda.Device()

        def begin() -> None:
            # The device and the stream are each thread's own. A blocking stream would take turns
            # with the default one.
            device.use()
            cuda.Stream(non_blocking=True).use()

        return begin

    def fill(self, tile: Array, read: Callable[..., Array]) -> None:
        tile.set(host := read())
        self.synchronize()
        del host

    def _blas(self, name: str, dtype: np.dtype[Any], *arguments: object) -> None:
        cublas, letters = self._cublas, _LETTERS[name]
        flags = [
            getattr(cublas, meaning[str(letter)])
            for meaning, letter in zip(letters, arguments, strict=False)
        ]
        # The list keeps the host copies of the scalars alive during the call.
        values: list[Any] = [
            np.array(value, dtype) if isinstance(value, float) else value
            for value in arguments[len(letters) :]
        ]
        addresses = [
            value.data.ptr if on_gpu(value) else value.ctypes.data if scalar else value
            for value, scalar in ((value, isinstance(value, np.ndarray)) for value in values)
        ]
        handle = self.xp.cuda.device.get_cublas_handle()
        mode = cublas.getPointerMode(handle)
        cublas.setPointerMode(handle, cublas.CUBLAS_POINTER_MODE_HOST)
        try:
            getattr(cublas, _prefix(dtype) + name)(handle, *flags, *addresses)
        finally:
            cublas.setPointerMode(handle, mode)

    def _potrf(self, size: int, matrix: Array, leading: int) -> int:
        name = _prefix(matrix.dtype) + "potrf"
        handle = self.xp.cuda.device.get_cusolver_handle()
        common = (handle, self._cublas.CUBLAS_FILL_MODE_UPPER, size, matrix.data.ptr, leading)
        length = getattr(self._cusolver, name + "_bufferSize")(*common)
        workspace = self.xp.empty(length, dtype=matrix.dtype)
        status = self.xp.empty(1, dtype=np.int32)
        getattr(self._cusolver, name)(*common, workspace.data.ptr, length, status.data.ptr)
        return int(status[0])
