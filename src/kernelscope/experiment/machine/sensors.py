"""Temperatures, throttling and other load during a run, read without starting any program."""

import ctypes
import os
from pathlib import Path

import msgspec

# Bits of nvmlClocksEventReasons. The others mean an idle GPU, or clocks that someone set.
_NVIDIA_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "temperature", 0x80: "power brake"}
_NVML_BUFFER_TOO_SMALL = 7


class Conditions(msgspec.Struct, omit_defaults=True):
    """What the machine went through during a run."""

    peak_celsius: float | None = None
    peak_watts: float | None = None
    throttled: list[str] = []
    # Other programs' threads that wanted a CPU both before and after the run.
    other_threads: int = 0
    shared_gpu: bool = False


class Sensors:
    """All GPUs of the machine, and its CPU."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._load = root / "proc/loadavg"
        self._amd = sorted(root.glob("sys/class/drm/card[0-9]*/device/hwmon/hwmon*"))
        self._cpu = root / "sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count"
        self._nvml, self._nvidia = _open_nvml()
        self.begin()

    def begin(self) -> None:
        """Start on a new run."""
        self._seen, self._sampled = Conditions(), False
        self._threads, self._cpu_throttles = self._running(), _number(self._cpu)

    def sample(self) -> None:
        """Look at the GPUs."""
        self._sampled = True
        for folder in self._amd:
            for sensor in folder.glob("temp*_input"):
                degrees, limit = (
                    _number(sensor),
                    _number(sensor.with_name(sensor.name.replace("input", "crit"))),
                )
                self._note(degrees / 1e3, 0, ["temperature"] if 0 < limit <= degrees + 2000 else [])
            self._note(0, (_number(folder / "power1_average") or _number(folder / "power1_input")) / 1e6, [])
        for gpu in self._nvidia if self._nvml else ():
            celsius, milliwatts, bits = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_ulonglong()
            self._call("nvmlDeviceGetTemperature", gpu, 0, ctypes.byref(celsius))
            self._call("nvmlDeviceGetPowerUsage", gpu, ctypes.byref(milliwatts))
            self._call("nvmlDeviceGetCurrentClocksThrottleReasons", gpu, ctypes.byref(bits))
            reasons = [reason for mask, reason in _NVIDIA_REASONS.items() if bits.value & mask]
            self._note(celsius.value, milliwatts.value / 1e3, reasons)

    def end(self) -> Conditions:
        """Close the run, once its processes are gone."""
        others = min(self._threads, self._running())
        if others >= max(1, (os.cpu_count() or 1) // 8):
            self._seen.other_threads = others
        if _number(self._cpu) > self._cpu_throttles:
            self._note(0, 0, ["CPU temperature"])
        if self._sampled and self._nvidia:
            self._seen.shared_gpu = all(map(self._has_processes, self._nvidia))
        return self._seen

    def _has_processes(self, gpu: ctypes.c_void_p) -> bool:
        room = ctypes.byref(ctypes.c_uint(0))
        return (
            self._call("nvmlDeviceGetComputeRunningProcesses_v3", gpu, room, None) == _NVML_BUFFER_TOO_SMALL
        )

    def _call(self, name: str, *arguments: object) -> int | None:
        function = getattr(self._nvml, name, None)
        return function(*arguments) if function else None

    def _note(self, celsius: float, watts: float, reasons: list[str]) -> None:
        seen = self._seen
        seen.peak_celsius = max(seen.peak_celsius or 0, celsius) or None
        seen.peak_watts = max(seen.peak_watts or 0, watts) or None
        seen.throttled = sorted({*seen.throttled, *reasons})

    def _running(self) -> int:
        try:
            return int(self._load.read_text().split()[3].partition("/")[0]) - 1
        except (OSError, ValueError, IndexError):
            return 0


def _open_nvml() -> tuple[ctypes.CDLL | None, list[ctypes.c_void_p]]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None, []
    count = ctypes.c_uint()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return None, []
    gpus = [ctypes.c_void_p() for _ in range(count.value)]
    return nvml, [
        gpu for at, gpu in enumerate(gpus) if not nvml.nvmlDeviceGetHandleByIndex_v2(at, ctypes.byref(gpu))
    ]


def _number(path: Path) -> int:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return 0
