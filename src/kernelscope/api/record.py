"""Record an unmodified program."""

import logging
from collections.abc import Sequence
from pathlib import Path

from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.programs import Stream
from kernelscope.launch.counter_request import CounterRequest
from kernelscope.launch.cupti import recorder
from kernelscope.launch.ncu import record_counters
from kernelscope.launch.program import check_program, run_program
from kernelscope.launch.rocprofv3 import record_amd
from kernelscope.launch.signals import postponing_signals
from kernelscope.launch.vendor import choose_vendor
from kernelscope.profile.capture import Capture, check_output, is_capture, read_capture, write_capture


def record(
    command: Sequence[str],
    output: StrPath,
    *,
    skip: float = 0,
    duration: float | None = None,
    keep_running: bool = False,
    counters: bool | Sequence[str] = False,
    kernel: str | None = None,
    launch_count: int | None = None,
    stdout: Stream = None,
    progress: Progress = silent,
) -> Capture:
    """Run a program, and store what it ran on its GPUs in the folder `output`.

    Recording starts `skip` seconds after the program does. After `duration` more, the capture is written
    and the program is stopped, unless `keep_running`. `stdout` takes the program's standard output.

    `counters` collects the usual hardware counters or the named ones, for the kernels that match the
    regular expression `kernel` and for at most `launch_count` launches.
    """
    folder = Path(output)
    check_program(command)
    check_output(folder)
    names = () if isinstance(counters, bool) else (counters,) if isinstance(counters, str) else counters
    request = CounterRequest(tuple(names), kernel, launch_count) if counters else None
    if not request and (kernel or launch_count):
        raise InputError("--kernel and --launch-count choose where counters are collected. Add --counters")
    machine = choose_vendor("record")
    if (request or isinstance(machine, Path)) and (skip or duration is not None):
        raise InputError("--skip and --duration work only on NVIDIA, and without --counters")
    if isinstance(machine, Path):
        return _store(record_amd(machine, command, request, stdout, progress), folder)
    if request:
        return _store(record_counters(command, request, machine, stdout), folder)
    with recorder(folder, skip=skip, duration=duration) as recording:
        saved = False

        def should_stop() -> bool:
            nonlocal saved
            if saved or not recording.is_over():
                return False
            if keep_running:
                write_capture(recording.capture(command, None, machine), folder)
                saved = True
            return not keep_running

        ending = run_program(command, recording.variables, stdout=stdout, should_stop=should_stop)
        with postponing_signals():
            return _store(recording.capture(command, ending, machine), folder)


def _store(capture: Capture, folder: Path) -> Capture:
    if capture.info.exit_code and not len(capture.dispatches) and is_capture(folder):
        logging.getLogger(__name__).warning(
            f"the program failed and ran no kernel, so {folder} stays as it was"
        )
        return capture
    write_capture(capture, folder)
    capture = read_capture(folder)
    for note in capture.info.notes:
        logging.getLogger(__name__).warning(note)
    return capture
