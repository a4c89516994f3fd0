"""Shares opcodes out among worker processes."""

import math
import os
import selectors
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

from kernelscope.core import programs
from kernelscope.core.errors import KernelscopeError
from kernelscope.core.stored import to_json
from kernelscope.isa.solver import worker
from kernelscope.isa.solver.prober import Prober

# Each worker starts nvdisasm dozens of times, however little it has to do.
_FEWEST_TASKS = 8
# The hardest quarter of the opcodes is about half of the work.
_HARD_SHARE = 0.25


def _share_out(tasks: Sequence[worker.Task], cores: int) -> list[list[worker.Task]]:
    """Keep the opcodes that take many rounds together, so that only half of the workers run that many."""
    count = min(cores, -(-len(tasks) // _FEWEST_TASKS))
    if count < 2:
        return [list(tasks)] * count
    ranked = sorted(tasks, key=lambda task: -task.find.misses)
    cut = math.ceil(len(tasks) * _HARD_SHARE * (count // 2) * 2 / count)
    halves = (ranked[:cut], count // 2), (ranked[cut:], count - count // 2)
    return [some[at::workers] for some, workers in halves for at in range(workers)]


def run_workers(prober: Prober, cache: Path, tasks: Sequence[worker.Task], cores: int) -> Iterator[int]:
    """Solve tasks into the cache. Yields how many more are done, whenever a worker ends a round."""
    command = programs.our_function(worker.__name__, "main")
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for share in _share_out(tasks, cores):
            given, complaints = stack.enter_context(TemporaryFile()), stack.enter_context(TemporaryFile())
            job = worker.Job(str(prober.program), prober.version, prober.arch, str(cache), share)
            given.write(to_json(job))
            given.seek(0)
            process = programs.start(command, stdin=given, stdout=subprocess.PIPE, stderr=complaints)
            stack.enter_context(process)
            stack.callback(process.terminate)
            assert process.stdout
            selector.register(process.stdout, selectors.EVENT_READ, (process, complaints))
        while selector.get_map():
            for key, _ in selector.select():
                if lines := os.read(key.fd, 1 << 16):
                    yield sum(map(int, lines.split()))
                    continue
                selector.unregister(key.fileobj)
                process, complaints = key.data
                if code := process.wait():
                    complaints.seek(0)
                    said = complaints.read().decode(errors="replace").strip()[-2000:]
                    raise KernelscopeError(
                        f"a worker stopped: {said or programs.describe_exit(code)}. The work so far is in "
                        f"{cache}: run the command again to go on"
                    )
