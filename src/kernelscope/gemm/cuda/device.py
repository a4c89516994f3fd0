"""The CUDA driver API, through ctypes: memory, one stream, and graphs that time themselves."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.cuda.candidates import Refused

CUDA_ERROR_OUT_OF_MEMORY = 2
CU_STREAM_NON_BLOCKING = 1
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CU_EVENT_RECORD_EXTERNAL = 1
CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38
CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class OutOfMemory(KernelscopeError):
    """The GPU has no room for an allocation."""


@cache
def _cuda() -> ctypes.CDLL:
    # Not cuda-bindings: PyTorch pins that, and each release of it serves the drivers of one CUDA only.
    return ctypes.CDLL("libcuda.so.1")


def _name(status: int) -> str:
    name = c_char_p()
    _cuda().cuGetErrorName(status, byref(name))
    return name.value.decode() if name.value else f"error {status}"


def _call(function: str, *arguments: object) -> None:
    status = getattr(_cuda(), function)(*arguments)
    if status == CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory("the GPU has too little free memory")
    if status:
        raise KernelscopeError(f"CUDA reports {_name(status)}")


def _get(kind: Callable[[], Any], function: str, *arguments: object) -> Any:
    """Call a function whose first parameter takes its result."""
    result = kind()
    _call(function, byref(result), *arguments)
    return result


class Device:
    """One GPU's primary context, current on this thread."""

    def __init__(self, ordinal: int) -> None:
        _call("cuInit", 0)
        device = _get(c_int, "cuDeviceGet", ordinal)
        _call("cuCtxSetCurrent", _get(c_void_p, "cuDevicePrimaryCtxRetain", device))
        self._stream = _get(c_void_p, "cuStreamCreate", CU_STREAM_NON_BLOCKING)
        self._events = [_get(c_void_p, "cuEventCreate", 0) for _ in range(2)]
        self.stream = int(self._stream.value)
        self.l2_bytes, self.shared_limit = (
            int(_get(c_int, "cuDeviceGetAttribute", attribute, device).value)
            for attribute in (
                CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )
        )

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        """Allocate for the length of a `with`."""
        address = _get(c_uint64, "cuMemAlloc_v2", c_size_t(max(size, 1)))
        try:
            yield address.value
        finally:
            _cuda().cuMemFree_v2(address)

    def set_bytes(self, address: int, value: int, size: int) -> None:
        """Fill memory, in stream order."""
        _call("cuMemsetD8Async", c_uint64(address), value, c_size_t(size), self._stream)

    def upload(self, address: int, data: bytes) -> None:
        """Copy to the GPU, in stream order."""
        _call("cuMemcpyHtoDAsync_v2", c_uint64(address), data, c_size_t(len(data)), self._stream)
        self.wait()

    def download(self, address: int, size: int) -> bytes:
        """Copy from the GPU, in stream order."""
        data = ctypes.create_string_buffer(size)
        _call("cuMemcpyDtoHAsync_v2", data, c_uint64(address), c_size_t(size), self._stream)
        self.wait()
        return data.raw

    def run_block(self, cubin: bytes, name: str, threads: int, address: int, shared_bytes: int = 0) -> None:
        """Load a cubin, and run one block of a kernel whose only parameter is a pointer."""
        module, pointer = _get(c_void_p, "cuModuleLoadData", cubin), c_uint64(address)
        try:
            kernel = _get(c_void_p, "cuModuleGetFunction", module, name.encode())
            parameters = (c_void_p * 1)(ctypes.addressof(pointer))
            _call(
                "cuLaunchKernel", kernel, 1, 1, 1, threads, 1, 1, shared_bytes, self._stream, parameters, None
            )
            self.wait()
        finally:
            _cuda().cuModuleUnload(module)

    def wait(self) -> None:
        """Wait for the stream. A kernel's fault surfaces here."""
        _call("cuStreamSynchronize", self._stream)

    @contextmanager
    def timed_graph(
        self, prepare: Callable[[], None], work: Callable[[], None]
    ) -> Iterator[Callable[[], float]]:
        """Capture both functions' launches, and give a function that replays them and times `work` in ns.

        The events lie inside the graph, so the host's speed plays no part.
        """
        cuda, graph, executable = _cuda(), c_void_p(), c_void_p()
        _call("cuStreamBeginCapture_v2", self._stream, CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            for launch, event in zip((prepare, work), self._events, strict=True):
                launch()
                _call("cuEventRecordWithFlags", event, self._stream, CU_EVENT_RECORD_EXTERNAL)
        finally:
            if not (status := cuda.cuStreamEndCapture(self._stream, byref(graph))):
                status = cuda.cuGraphInstantiateWithFlags(byref(executable), graph, c_uint64(0))
                cuda.cuGraphDestroy(graph)
        if status:
            raise Refused(f"its launches make no CUDA graph: {_name(status)}")

        def replay() -> float:
            _call("cuGraphLaunch", executable, self._stream)
            self.wait()
            return float(_get(c_float, "cuEventElapsedTime", *self._events).value) * 1e6

        try:
            yield replay
        finally:
            cuda.cuGraphExecDestroy(executable)
