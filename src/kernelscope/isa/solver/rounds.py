"""Runs the steps of many opcodes side by side, so that each start of nvdisasm serves them all."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from kernelscope.isa.solver.cache import Cache
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import REJECTED, Prober

T = TypeVar("T")


def run_rounds(prober: Prober, cache: Cache, steps: Mapping[Oracle, Probing[T]]) -> Iterator[dict[int, T]]:
    """After each round, yield the results that are new, by opcode. The cache gets every answer."""
    running = dict(steps)
    while running:
        wanted: dict[Oracle, list[int]] = {}
        done: dict[int, T] = {}
        for oracle, step in list(running.items()):
            try:
                wanted[oracle] = list(dict.fromkeys(next(step)))
            except StopIteration as stop:
                done[oracle.opcode] = stop.value
                del running[oracle]
                oracle.texts.clear()
        yield done
        if wanted:
            cache.add_answers(_answer(prober, wanted))


def _answer(prober: Prober, wanted: Mapping[Oracle, list[int]]) -> Iterator[tuple[int, bool, dict[int, str]]]:
    texts = iter(
        prober.read(
            [word for words in wanted.values() for word in words],
            moving={word for oracle, words in wanted.items() if oracle.moving for word in words},
            doubtful={word for oracle, words in wanted.items() if oracle.doubtful for word in words},
        )
    )
    for oracle, words in wanted.items():
        new = dict(zip(words, texts, strict=False))
        oracle.texts.update(new)
        oracle.doubtful = oracle.doubtful or REJECTED in new.values()
        yield oracle.opcode, oracle.moving, new
