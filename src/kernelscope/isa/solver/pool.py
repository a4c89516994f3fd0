"""Partitions the opcodes among worker processes."""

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
_MIN_TASKS_PER_WORKER = 8
# The hardest quarter of the opcodes is about half of the work.
_HARD_FRACTION = 0.25


def _partition(tasks: Sequence[worker.OpcodeTask], cores: int) -> list[list[worker.OpcodeTask]]:
    """Keep the opcodes that take many rounds together, so that only half of the workers run that many."""
    count = min(cores, -(-len(tasks) // _MIN_TASKS_PER_WORKER))
    if count < 2:
        return [list(tasks)] * count
    ranked = sorted(tasks, key=lambda task: -task.info.invalid_count)
    cut = math.ceil(len(tasks) * _HARD_FRACTION * (count // 2) * 2 / count)
    halves = (ranked[:cut], count // 2), (ranked[cut:], count - count // 2)
    return [some[at::workers] for some, workers in halves for at in range(workers)]


def run_workers(prober: Prober, cache: Path, tasks: Sequence[worker.OpcodeTask], cores: int) -> Iterator[int]:
    """Solve tasks into the cache. Yields how many more are done, whenever a worker ends a round."""
    command = programs.our_function(worker.__name__, "main")
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for partition in _partition(tasks, cores):
            stdin, stderr = stack.enter_context(TemporaryFile()), stack.enter_context(TemporaryFile())
            job = worker.WorkerJob(str(prober.program), prober.version, prober.arch, str(cache), partition)
            stdin.write(to_json(job))
            stdin.seek(0)
            process = programs.start(command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
            stack.enter_context(process)
            stack.callback(process.terminate)
            assert process.stdout
            selector.register(process.stdout, selectors.EVENT_READ, (process, stderr))
        while selector.get_map():
            for key, _ in selector.select():
                if lines := os.read(key.fd, 1 << 16):
                    yield sum(map(int, lines.split()))
                    continue
                selector.unregister(key.fileobj)
                process, stderr = key.data
                if code := process.wait():
                    stderr.seek(0)
                    message = stderr.read().decode(errors="replace").strip()[-2000:]
                    raise KernelscopeError(
                        f"a worker stopped: {message or programs.describe_exit(code)}. The work so far is in "
                        f"{cache}: run the command again to resume"
                    )
