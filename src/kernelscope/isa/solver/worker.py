"""A process that solves some opcodes. It reads a WorkerJob, and prints how many it finished in each round."""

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
from kernelscope.isa.solver.discovery import OpcodeInfo
from kernelscope.isa.solver.ignored_bits import set_ignored_bits
from kernelscope.isa.solver.opcode import OpcodeSearch
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import Prober
from kernelscope.isa.solver.round_trip import mark_unproven
from kernelscope.isa.solver.rounds import run_rounds
from kernelscope.isa.solver.samples import with_shortest_example
from kernelscope.isa.solver.scheduling import add_descriptors, add_scheduling
from kernelscope.isa.spec import Encoding


class OpcodeTask(msgspec.Struct):
    """One opcode, and its seeds in hex, each with how often compiled code had it."""

    info: OpcodeInfo
    seeds: dict[str, int]
    # Where the cache keeps its encodings.
    key: str


class WorkerJob(msgspec.Struct):
    """All that a worker is told."""

    program: str
    version: str
    arch: str
    cache: str
    tasks: list[OpcodeTask]


def _solve(oracle: Oracle, task: OpcodeTask) -> Probing[list[Encoding]]:
    seeds = {from_hex(word): count for word, count in task.seeds.items()}
    examples = filter(None, [*task.info.examples.values(), task.info.near_miss])
    layouts = yield from OpcodeSearch(oracle).run([*map(from_hex, examples), *seeds])
    layouts = [Layout(with_shortest_example(layout)) for layout in layouts]
    encodings = set_ignored_bits(add_descriptors(layouts), seeds)
    return (yield from mark_unproven(oracle, (yield from add_scheduling(oracle, encodings))))


def _work(job: WorkerJob) -> None:
    prober = Prober(Path(job.program), job.version, job.arch)
    with open_cache(Path(job.cache), prober) as cache:
        keys, solvers = {}, {}
        for task in job.tasks:
            info = task.info
            oracle = Oracle(info.opcode, info.pc_relative, info.error_prone)
            keys[info.opcode], solvers[oracle] = task.key, _solve(oracle, task)
        for done in run_rounds(prober, cache, solvers):
            cache.add_results({keys[opcode]: encodings for opcode, encodings in done.items()})
            print(len(done), flush=True)


def main() -> None:
    """Work on the job on stdin. SIGTERM ends it as Ctrl-C does, so that nvdisasm and its files go too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Millions of answers stay alive, and hardly anything forms a cycle.
    gc.disable()
    try:
        _work(from_json(sys.stdin.buffer.read(), msgspec.json.Decoder(WorkerJob)))
    except KernelscopeError as error:
        sys.exit(str(error))
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit("it was interrupted")
