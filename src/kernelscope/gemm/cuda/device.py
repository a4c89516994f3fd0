"""The thin edge to the CUDA driver: memory, one stream, and graphs that time themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cuda.bindings import driver as cu

from kernelscope.core.errors import KernelscopeError
from kernelscope.gemm.cuda.candidates import Refused


class OutOfMemory(KernelscopeError):
    """The GPU has no room for an allocation."""


def _checked(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemory("the GPU has too little free memory")
    if int(status):
        raise KernelscopeError(f"CUDA reports {status.name}")
    return values[0] if values else None


class Device:
    """One GPU's primary context, current on this thread."""

    def __init__(self, ordinal: int) -> None:
        _checked(cu.cuInit(0))
        device = _checked(cu.cuDeviceGet(ordinal))
        _checked(cu.cuCtxSetCurrent(_checked(cu.cuDevicePrimaryCtxRetain(device))))
        self._stream = _checked(cu.cuStreamCreate(int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        self._events = [_checked(cu.cuEventCreate(0)) for _ in range(2)]
        self.stream = int(self._stream)
        self.l2_bytes, self.shared_limit = (
            int(_checked(cu.cuDeviceGetAttribute(getattr(cu.CUdevice_attribute, name), device)))
            for name in (
                "CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE",
                "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        )

    @contextmanager
    def memory(self, size: int) -> Iterator[int]:
        """Allocate for the length of a `with`."""
        address = _checked(cu.cuMemAlloc(max(size, 1)))
        try:
            yield int(address)
        finally:
            cu.cuMemFree(address)

    def set_bytes(self, address: int, value: int, size: int) -> None:
        """Fill memory, in stream order."""
        _checked(cu.cuMemsetD8Async(address, value, size, self._stream))

    def upload(self, address: int, data: bytes) -> None:
        """Copy to the GPU, in stream order."""
        _checked(cu.cuMemcpyHtoDAsync(address, data, len(data), self._stream))
        self.wait()

    def download(self, address: int, size: int) -> bytes:
        """Copy from the GPU, in stream order."""
        data = bytearray(size)
        _checked(cu.cuMemcpyDtoHAsync(data, address, size, self._stream))
        self.wait()
        return bytes(data)

    def wait(self) -> None:
        """Wait for the stream. A kernel's fault surfaces here."""
        _checked(cu.cuStreamSynchronize(self._stream))

    @contextmanager
    def stopwatch(
        self, prepare: Callable[[], None], work: Callable[[], None]
    ) -> Iterator[Callable[[], float]]:
        """Capture both functions' launches, and give a function that replays them and times `work` in ns.

        The events lie inside the graph, so the host's speed plays no part.
        """
        external = int(cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
        _checked(cu.cuStreamBeginCapture(self._stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            for launch, event in zip((prepare, work), self._events, strict=True):
                launch()
                _checked(cu.cuEventRecordWithFlags(event, self._stream, external))
        finally:
            ended, graph = cu.cuStreamEndCapture(self._stream)
            made, executable = (ended, None) if int(ended) else cu.cuGraphInstantiate(graph, 0)
            if not int(ended):
                cu.cuGraphDestroy(graph)
        if int(made):
            raise Refused(f"its launches make no CUDA graph: {made.name}")

        def replay() -> float:
            _checked(cu.cuGraphLaunch(executable, self._stream))
            self.wait()
            return float(_checked(cu.cuEventElapsedTime(*self._events))) * 1e6

        try:
            yield replay
        finally:
            cu.cuGraphExecDestroy(executable)
