"""Record an unmodified program."""

import logging
from collections.abc import Sequence
from pathlib import Path

from kernelscope.core.files import StrPath, check_replaceable
from kernelscope.core.programs import Stream
from kernelscope.launch.cupti import recorder, require_nvidia_gpu
from kernelscope.launch.program import check_program, run_program
from kernelscope.profile.capture import MANIFEST, Capture, read_capture, write_capture


def record(
    command: Sequence[str],
    output: StrPath,
    *,
    skip: float = 0,
    duration: float | None = None,
    keep_running: bool = False,
    stdout: Stream = None,
) -> Capture:
    """Run a program, and store what it ran on its GPUs in the folder `output`.

    Recording starts `skip` seconds after the program does. After `duration` more, the capture is written
    and the program is stopped, unless `keep_running`. `stdout` takes the program's standard output.
    """
    folder = Path(output)
    check_program(command)
    check_replaceable(folder, MANIFEST, "capture")
    machine = require_nvidia_gpu("record")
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
        write_capture(recording.capture(command, ending, machine), folder)
    capture = read_capture(folder)
    for note in capture.info.notes:
        logging.getLogger(__name__).warning(note)
    return capture
