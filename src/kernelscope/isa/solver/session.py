"""A solve from start to end: opcodes, their encodings, then the registers' roles."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from kernelscope.core.errors import Progress
from kernelscope.isa.bits import opcode_of, to_bytes, to_hex
from kernelscope.isa.solver import discovery, roles
from kernelscope.isa.solver.cache import Cache, key_of
from kernelscope.isa.solver.pool import run_workers
from kernelscope.isa.solver.prober import Prober
from kernelscope.isa.solver.worker import OpcodeTask
from kernelscope.isa.spec import Encoding, Spec

T = TypeVar("T")
U = TypeVar("U")
_MIN_BATCH_WORDS, _MAX_BATCH_WORDS = 10_000, 250_000


@dataclass
class Session:
    """One nvdisasm and target, with their cache."""

    prober: Prober
    cache: Cache
    cores: int
    progress: Progress

    def ask(self, words: Sequence[int], pc_relative: bool = False) -> list[str]:
        """Disassemble words on all cores, or take their texts from the cache."""
        key = key_of("answers", to_bytes(words), pc_relative)
        texts = self.cache.result(key, list[str])
        if texts is None:
            size = min(max(-(-len(words) // self.cores), _MIN_BATCH_WORDS), _MAX_BATCH_WORDS)
            # An opcode's words stay in one batch: if one is ambiguous, nvdisasm fails and all count as rejected.
            batches: list[list[int]] = [[]]
            for _, some in groupby(words, opcode_of):
                batches += [[]] * (len(batches[-1]) >= size)
                batches[-1] += some
            answers = self._map(lambda b: self.prober.read(b, set(b) if pc_relative else ()), batches)
            texts = [text for some in answers for text in some]
            self.cache.add_results({key: texts})
        return texts

    def _map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        with ThreadPoolExecutor(self.cores) as threads:
            return list(threads.map(function, items))

    def discover(self) -> list[OpcodeTask]:
        """Find the opcodes, by random words and by the cache's seeds."""
        self.progress("Finding opcodes")
        seeds = self.cache.seeds()
        key = key_of("opcodes", list(seeds))
        infos = self.cache.result(key, list[discovery.OpcodeInfo])
        if infos is None:
            infos = discovery.discover(self.ask, list(seeds))
            self.cache.add_results({key: infos})
        by_opcode: dict[int, dict[str, int]] = defaultdict(dict)
        for word, count in seeds.items():
            by_opcode[opcode_of(word)][to_hex(word)] = count
        named = (info for info in infos if info.mnemonics)
        return [OpcodeTask(i, by_opcode[i.opcode], key_of(i, by_opcode[i.opcode])) for i in named]

    def solve(self, wanted: Callable[[str], bool]) -> Spec:
        """Solve the opcodes that are `wanted`, which is asked with names such as `1057.FADD`."""
        everything = self.discover()
        tasks = [
            t for t in everything if any(wanted(f"{t.info.opcode & 0xFFF}.{m}") for m in t.info.mnemonics)
        ]
        encodings = self._encodings(tasks)
        self.progress("Finding what each operand reads and writes")
        key = key_of("roles", [task.key for task in tasks])
        done = self.cache.result(key, list[Encoding])
        if done is None:
            exit_opcode = next((task.info.opcode for task in everything if "EXIT" in task.info.mnemonics), 0)
            done = roles.add_roles(self.prober, encodings, exit_opcode, self._map)
            self.cache.add_results({key: done})
        return Spec(self.prober.arch, self.prober.version, tuple(done))

    def _encodings(self, tasks: list[OpcodeTask]) -> list[Encoding]:
        left = [task for task in tasks if self.cache.result(task.key, list[Encoding]) is None]
        done = len(tasks) - len(left)
        doing = f"Solving {len(tasks):,} opcodes" + (f" ({done:,} were in the cache)" if done else "")
        self.progress(doing, done, len(tasks))
        for more in run_workers(self.prober, self.cache.path, left, self.cores):
            done += more
            self.progress(doing, done, len(tasks))
        return [encoding for task in tasks for encoding in self.cache.result(task.key, list[Encoding]) or ()]
