"""A process that solves some opcodes. It reads a Job, and prints a line a round: how many it has finished."""

import gc
import signal
import sys
from pathlib import Path

import msgspec

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.stored import from_json
from kernelscope.isa.bits import from_hex
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver.cache import open_cache
from kernelscope.isa.solver.discovery import Find
from kernelscope.isa.solver.ignored_bits import add_idle_bits
from kernelscope.isa.solver.opcode import Search
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import Prober
from kernelscope.isa.solver.round_trip import prove
from kernelscope.isa.solver.rounds import run_rounds
from kernelscope.isa.solver.samples import plainest
from kernelscope.isa.solver.scheduling import add_descriptors, add_scheduling
from kernelscope.isa.spec import Encoding


class Task(msgspec.Struct):
    """One opcode, and its seeds in hex, each with how often compiled code had it."""

    find: Find
    seeds: dict[str, int]
    # Where the cache keeps its encodings.
    key: str


class Job(msgspec.Struct):
    """All that a worker is told."""

    program: str
    version: str
    arch: str
    cache: str
    tasks: list[Task]


def _solve(oracle: Oracle, task: Task) -> Probing[list[Encoding]]:
    seeds = {from_hex(word): count for word, count in task.seeds.items()}
    examples = filter(None, [*task.find.examples.values(), task.find.flawed])
    layouts = yield from Search(oracle).run([*map(from_hex, examples), *seeds])
    encodings = add_idle_bits(add_descriptors([Layout(plainest(layout)) for layout in layouts]), seeds)
    return (yield from prove(oracle, (yield from add_scheduling(oracle, encodings))))


def _work(job: Job) -> None:
    prober = Prober(Path(job.program), job.version, job.arch)
    with open_cache(Path(job.cache), prober) as cache:
        keys, steps = {}, {}
        for task in job.tasks:
            find = task.find
            oracle = Oracle(find.opcode, find.moving, find.doubtful)
            keys[find.opcode], steps[oracle] = task.key, _solve(oracle, task)
        for done in run_rounds(prober, cache, steps):
            cache.add_results({keys[opcode]: encodings for opcode, encodings in done.items()})
            print(len(done), flush=True)


def main() -> None:
    """Work on the job on stdin. SIGTERM ends it as Ctrl-C does, so that nvdisasm and its files go too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Millions of answers stay alive, and hardly anything forms a cycle.
    gc.disable()
    try:
        _work(from_json(sys.stdin.buffer.read(), msgspec.json.Decoder(Job)))
    except KernelscopeError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit("it was interrupted")
