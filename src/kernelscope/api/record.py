"""Record an unmodified program."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath
from kernelscope.core.programs import Stream
from kernelscope.launch.program import ExitStatus, check_program, run_program
from kernelscope.profile.capture import Capture, check_output, is_capture, read_capture, write_capture
from kernelscope.recording.choice import choose_recorder
from kernelscope.recording.recorder import CounterRequest, Window


def record(
    command: Sequence[str],
    output: StrPath,
    *,
    skip: float = 0,
    duration: float | None = None,
    keep_running: bool = False,
    counters: bool | Sequence[str] = False,
    sample: bool = False,
    kernel: str | None = None,
    launch_count: int | None = None,
    python: bool = True,
    stdout: Stream = None,
    progress: Progress = silent,
) -> Capture:
    """Run a program, and store what it ran on its GPUs in the folder `output`.

    Recording starts `skip` seconds after the program does. After `duration` more, the capture is written
    and the program is stopped, unless `keep_running`. `stdout` takes the program's standard output.
    With `python`, a PyTorch program's operators, modules and source lines are recorded too.

    `counters` collects the usual hardware counters or the named ones, for the kernels that match the
    regular expression `kernel` and for at most `launch_count` launches. `sample` collects, on NVIDIA and
    for the same launches, each instruction's samples and stall reasons.
    """
    folder = Path(output)
    check_program(command)
    check_output(folder)
    names = () if isinstance(counters, bool) else (counters,) if isinstance(counters, str) else counters
    request = (
        CounterRequest(tuple(names), kernel, launch_count, sample, not counters)
        if counters or sample
        else None
    )
    if not request and (kernel or launch_count):
        raise InputError(
            "--kernel and --launch-count choose where counters are collected. Add --counters or --sample"
        )
    window = Window(skip, duration, partial(write_capture, folder=folder) if keep_running else None)
    recorder = choose_recorder(window, request, progress, python=python)

    def start(
        words: Sequence[str], variables: Mapping[str, str], is_over: Callable[[], bool] | None
    ) -> ExitStatus:
        return run_program(words, variables, stdout=stdout, should_stop=is_over)

    with recorder.record(command, start, folder.absolute().parent) as capture:
        return _store(capture, folder)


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
