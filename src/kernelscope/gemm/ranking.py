"""Orders GEMMs by what they cost, and says how far each stands from the roofline."""

import msgspec

from kernelscope.core.gemm import Gemm
from kernelscope.core.targets import Device, device_for, devices, find_device
from kernelscope.gemm.workload import Workload
from kernelscope.profile.budget.arithmetic import of_gemm

# No call takes much less than this, however small its problem.
LAUNCH_NS = 2000


class RankedGemm(msgspec.Struct, frozen=True, kw_only=True):
    """A Gemm with its cost. `total_ns` is an estimate unless `measured`."""

    gemm: Gemm
    calls: int
    total_ns: float
    measured: bool
    floor_ns: float
    # One call's measured time over its floor. None unless both are this GPU's.
    roofline_distance: float | None


class Ranking(msgspec.Struct, frozen=True, kw_only=True):
    """GEMMs, costliest first. The floors are those of `device`, which may be an assumption."""

    gemms: list[RankedGemm]
    device: str
    device_assumed: bool
    unread_count: int


def floor_ns(gemm: Gemm, device: Device) -> float:
    """The least time for one call: its arithmetic or its memory traffic at the device's peak."""
    return of_gemm(gemm).floor_ns(device)


def _likely_device(workload: Workload) -> Device:
    usual = device_for("H100" if any(gemm.cublas for gemm in workload.gemms) else "MI300X")
    return next((device for device in devices() if device.arch == workload.arch), usual)


def rank(workload: Workload, device: Device | None = None) -> Ranking:
    """Rank a workload against `device`, else the GPU that it ran on, else its vendor's usual one."""
    gpus = workload.environment.gpus
    known = device or find_device(gpus[0].name if gpus else workload.device)
    device = known or _likely_device(workload)
    rows = []
    for gemm, usage in workload.gemms.items():
        floor = floor_ns(gemm, device)
        measured = usage.timed_calls > 0
        each = usage.mean_ns if measured else floor + LAUNCH_NS
        rows.append(
            RankedGemm(
                gemm=gemm,
                calls=usage.calls,
                total_ns=each * usage.calls,
                measured=measured,
                floor_ns=floor,
                roofline_distance=each / floor if measured and known and floor else None,
            )
        )
    rows.sort(key=lambda row: -row.total_ns)
    return Ranking(
        gemms=rows, device=device.name, device_assumed=not known, unread_count=workload.unread_count
    )
