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
from kernelscope.isa.solver.worker import Task
from kernelscope.isa.spec import Encoding, Spec

T = TypeVar("T")
U = TypeVar("U")
_FEWEST_WORDS, _MOST_WORDS = 10_000, 250_000


@dataclass
class Session:
    """One nvdisasm and target, with their cache."""

    prober: Prober
    cache: Cache
    cores: int
    progress: Progress

    def ask(self, words: Sequence[int], moving: bool = False) -> list[str]:
        """Have words answered on all cores, or recall the answers."""
        key = key_of("answers", to_bytes(words), moving)
        texts = self.cache.result(key, list[str])
        if texts is None:
            size = min(max(-(-len(words) // self.cores), _FEWEST_WORDS), _MOST_WORDS)
            # An opcode's words stay together, because they can spoil each other's answers.
            batches: list[list[int]] = [[]]
            for _, some in groupby(words, opcode_of):
                batches += [[]] * (len(batches[-1]) >= size)
                batches[-1] += some
            answers = self._map(lambda batch: self.prober.read(batch, set(batch) if moving else ()), batches)
            texts = [text for some in answers for text in some]
            self.cache.add_results({key: texts})
        return texts

    def _map(self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        threads = ThreadPoolExecutor(self.cores)
        try:
            return list(threads.map(function, items))
        finally:
            threads.shutdown(cancel_futures=True)

    def discover(self) -> list[Task]:
        """Find the opcodes, by random words and by the cache's seeds."""
        self.progress("Finding opcodes")
        seeds = self.cache.seeds()
        key = key_of("finds", list(seeds))
        finds = self.cache.result(key, list[discovery.Find])
        if finds is None:
            finds = discovery.discover(self.ask, list(seeds))
            self.cache.add_results({key: finds})
        own: dict[int, dict[str, int]] = defaultdict(dict)
        for word, count in seeds.items():
            own[opcode_of(word)][to_hex(word)] = count
        return [
            Task(find, own[find.opcode], key_of(find, own[find.opcode])) for find in finds if find.mnemonics
        ]

    def solve(self, wanted: Callable[[str], bool]) -> Spec:
        """Solve the opcodes that are `wanted`, which is asked with names such as `1057.FADD`."""
        everything = self.discover()
        tasks = [
            t for t in everything if any(wanted(f"{t.find.opcode & 0xFFF}.{m}") for m in t.find.mnemonics)
        ]
        encodings = self._encodings(tasks)
        self.progress("Finding what each operand reads and writes")
        key = key_of("roles", [task.key for task in tasks])
        done = self.cache.result(key, list[Encoding])
        if done is None:
            end = next((task.find.opcode for task in everything if "EXIT" in task.find.mnemonics), 0)
            done = roles.add_roles(self.prober, encodings, end, self._map)
            self.cache.add_results({key: done})
        return Spec(self.prober.arch, self.prober.version, tuple(done))

    def _encodings(self, tasks: list[Task]) -> list[Encoding]:
        left = [task for task in tasks if self.cache.result(task.key, list[Encoding]) is None]
        done = len(tasks) - len(left)
        doing = f"Solving {len(tasks):,} opcodes" + (f" ({done:,} were in the cache)" if done else "")
        self.progress(doing, done, len(tasks))
        for more in run_workers(self.prober, self.cache.path, left, self.cores):
            done += more
            self.progress(doing, done, len(tasks))
        return [encoding for task in tasks for encoding in self.cache.result(task.key, list[Encoding]) or ()]
