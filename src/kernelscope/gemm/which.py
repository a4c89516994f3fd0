"""Finds the kernel and file behind each GEMM call of a log, a capture or a bench line."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kernelscope.core.errors import InputError
from kernelscope.core.files import open_text
from kernelscope.core.kernel import bare_name
from kernelscope.core.targets import devices, find_device, parse_arch
from kernelscope.gemm.call import Call, Calls
from kernelscope.gemm.logs.bench_lines import is_cut_short
from kernelscope.gemm.tensile.selection import chips, installed
from kernelscope.gemm.tensile.selection.answers import Answerer
from kernelscope.gemm.tensile.selection.library import Library
from kernelscope.gemm.tensile.selection.problem import Machine
from kernelscope.gemm.tensile.selection.trace import Sighting, Trace, is_gemm_kernel, read_trace

if TYPE_CHECKING:
    from kernelscope.profile.capture import Capture

_MAX_LINE = 1 << 20
_CUT = "The line seems cut short. What it lacks, such as a size or the types, is the bench's default."
_TIED = "The call is tied to its dispatch by order, and checked by the kernel's name and grid."


def explain_calls(
    log: Path,
    line: str | None,
    index: int | None,
    library: Sequence[Path],
    arch: str | None,
    cus: int | None,
    workspace_bytes: int | None,
) -> Calls:
    """Explain a solution `index`, else a pasted `line`, else the calls of a log or capture."""
    captured: list[Call] = []
    if index is not None:
        trace = Trace([Sighting(index=index)])
    elif line is not None:
        trace = _read_line(line)
    elif not (trace := _read_log(log)).calls:
        from kernelscope.gemm.captured_calls import captured_calls
        from kernelscope.profile.code import kernel_names

        capture = _open_instead(log)
        gpu = next(iter(capture.info.environment.gpus), None)
        arch, cus = arch or (gpu.arch if gpu else None), cus or (gpu.compute_units if gpu else None)
        if capture.gemm_calls["bench_line"].null_count < len(capture.gemm_calls):
            return _logged_calls(capture, library, arch, cus, workspace_bytes)
        captured = captured_calls(capture) if len(capture.gemm_calls) else []
        names = (
            [call.kernel or "" for call in captured if not call.file] if captured else kernel_names(capture)
        )
        symbols = dict.fromkeys(map(bare_name, names))
        trace = Trace([Sighting(kernel=name) for name in symbols if is_gemm_kernel(name)])
        trace.device = gpu.name if gpu else None
        if captured and not trace.calls:
            return Calls(arch=arch, compute_units=cus, libraries=[], calls=captured)
        if not trace.calls:
            raise InputError(f"{log} holds no GEMM call. List its kernels with: kernelscope analyze {log}")
    answerer, machine = _answerer(trace, library, arch, cus, workspace_bytes)
    calls = [answerer.answer(seen) for seen in trace.calls]
    if line is None:
        calls = list(map(_doubted_if_cut, trace.calls, calls))
    return _found(answerer, machine, _completed(captured, calls) if captured else calls)


def _doubted_if_cut(seen: Sighting, call: Call) -> Call:
    if seen.bench and is_cut_short(seen.bench):
        return replace(call, uncertain=True, doubts=(*call.doubts, _CUT))
    return call


def distinct_calls(capture: "Capture", library: Sequence[Path]) -> Calls:
    """Explain a capture of `record` on AMD: one call for each bench line, with the count of those like it."""
    from kernelscope.gemm.captured_calls import one_of_each

    sample, counts = one_of_each(capture)
    gpu = next(iter(capture.info.environment.gpus), None)
    found = _logged_calls(
        sample, library, gpu.arch if gpu else None, gpu.compute_units if gpu else None, None
    )
    return replace(found, calls=[replace(c, count=n) for c, n in zip(found.calls, counts, strict=True)])


def _answerer(
    trace: Trace, library: Sequence[Path], arch: str | None, cus: int | None, workspace: int | None
) -> tuple[Answerer, Machine]:
    named = [found for path in library for found in installed.libraries_at(path)]
    libraries = named or installed.installed_libraries(dict.fromkeys(path.parent for path in trace.loaded))
    machine = _machine(arch, cus, trace, libraries)
    return Answerer(libraries, machine, list(trace.loaded), workspace), machine


def _found(answerer: Answerer, machine: Machine, calls: list[Call]) -> Calls:
    return Calls(
        arch=machine.arch or None,
        compute_units=None if machine.units_assumed else machine.compute_units,
        libraries=answerer.folders_read,
        calls=calls,
    )


def _logged_calls(
    capture: "Capture", library: Sequence[Path], arch: str | None, cus: int | None, workspace: int | None
) -> Calls:
    """Answer from a call's dispatch where it has one, and else from its bench line alone."""
    from kernelscope.gemm.captured_calls import captured_calls
    from kernelscope.gemm.hipblaslt.served import read_bench_line
    from kernelscope.profile.code import kernel_names

    ran = set(kernel_names(capture))
    trace = Trace([Sighting(kernel=name) for name in ran if is_gemm_kernel(name)])
    trace.device = next((gpu.name for gpu in capture.info.environment.gpus), None)
    answerer, machine = _answerer(trace, library, arch, cus, workspace)

    @cache
    def look_up(line: str | None, kernel: str | None) -> Call:
        try:
            return answerer.answer(Sighting(bench=read_bench_line(line or ""), kernel=kernel))
        except InputError as error:
            return Call(kernel=kernel, source="capture", doubts=(f"{error}.",))

    def explain(call: Call, line: str | None) -> Call:
        known = look_up(line, call.kernel)
        if call.kernel:
            files = {helper.kernel: helper.file for helper in known.helpers}
            helpers = tuple(replace(helper, file=files.get(helper.kernel)) for helper in call.helpers)
            return replace(
                known,
                gemm=call.gemm,
                source=call.source,
                dispatch=call.dispatch,
                helpers=helpers,
                doubts=(*known.doubts, _TIED),
            )
        doubts = [*call.doubts, *known.doubts]
        if known.kernel:
            doubts[0] += (
                f" The library chooses this kernel, which the trace {'has' if known.kernel in ran else 'lacks'}."
            )
        elif known.doubts:
            doubts = [" ".join(doubts)]
        return replace(known, gemm=call.gemm, uncertain=True, doubts=tuple(doubts))

    lines = capture.gemm_calls["bench_line"].to_pylist()
    return _found(answerer, machine, list(map(explain, captured_calls(capture), lines)))


def _completed(captured: list[Call], looked_up: list[Call]) -> list[Call]:
    """Add what a library knows of each kernel to the calls of a profile that holds no code."""
    by_name = {call.kernel: call for call in looked_up}
    return [
        replace(known, gemm=call.gemm, source=call.source, dispatch=call.dispatch, helpers=call.helpers)
        if not call.file and (known := by_name.get(bare_name(call.kernel or "")))
        else call
        for call in captured
    ]


def _read_line(line: str) -> Trace:
    trace = read_trace(line.replace("\\\n", " ").splitlines())
    if not trace.calls:
        raise InputError(f"{line[:100]!r} is no GEMM call of rocblas-bench (-f gemm...) or hipblaslt-bench")
    if trace.calls[0].unread:
        raise InputError(f"cannot read the bench line: {trace.calls[0].unread.partition(': ')[2]}")
    return trace


def _read_log(path: Path) -> Trace:
    if path.is_dir():
        return Trace()
    with open_text(path) as stream:
        trace = read_trace(iter(lambda: stream.readline(_MAX_LINE), ""))
    if trace.calls and all(call.unread for call in trace.calls):
        raise InputError(f"{path} has no bench line that can be read: {trace.calls[0].unread}")
    return trace


def _open_instead(path: Path) -> "Capture":
    """Open what is no log as a capture or profile."""
    from kernelscope.profile.readers import open_capture

    try:
        return open_capture(path)
    except InputError:
        if path.is_dir():
            raise
    raise InputError(
        f"{path} names no GEMM call or kernel. Make such a log with ROCBLAS_LAYER=2, HIPBLASLT_LOG_MASK=32, "
        "TENSILE_DB=0x8000 or AMD_LOG_LEVEL=3. For NVIDIA, give a capture from: kernelscope record"
    )


def _machine(spelled: str | None, cus: int | None, trace: Trace, libraries: list[Library]) -> Machine:
    """Take the GPU from the user, else the log, else this machine, else the library."""
    here = installed.local_gpu()
    targets = sorted({target for library in libraries for target in library.targets()})
    logged = trace.arch() or next((one.arch for one in [find_device(trace.device or "")] if one), None)
    arch = parse_arch(spelled) if spelled else logged or (here.arch if here else None)
    if not arch and len(targets) != 1:
        if all(call.kernel for call in trace.calls):
            return Machine("", None)
        if not libraries:
            raise InputError(
                "no rocBLAS or hipBLASLt was found. Name its folder with --library, and the GPU with --arch"
            )
        raise InputError(
            f"no AMD GPU was found. Name one with --arch, such as MI250X or one of: {', '.join(targets)}"
        )
    machine = Machine(arch or targets[0], None)
    if not machine.arch.startswith("gfx"):
        raise InputError(
            "NVIDIA's libraries choose at run time. Give a capture: kernelscope record -o CAPTURE -- PROGRAM"
        )
    if here and here.processor != machine.processor:
        here = None
    named = ((text, find_device(text)) for text in (spelled or "", trace.device or ""))
    name, device = next(
        ((text, one) for text, one in named if one and one.arch == machine.processor), ("", None)
    )
    known = cus or (device and device.compute_units) or trace.compute_units() or (here and here.compute_units)
    chip = chips.chip_named(name) or (here.chip_id if here else None)
    usual = next((device.compute_units for device in devices() if device.arch == machine.processor), None)
    return Machine(machine.arch, known or usual, units_assumed=not known, chip_id=chip)
