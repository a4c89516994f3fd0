"""Runs the steps of many opcodes side by side, so that each start of nvdisasm serves them all."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import REJECTED, Prober

T = TypeVar("T")
Answers = dict[int, dict[int, str]]


def run_rounds(
    prober: Prober, steps: Mapping[Oracle, Probing[T]], keep: Callable[[Answers], None]
) -> Iterator[dict[int, T]]:
    """After each round, hand its answers to `keep`, and yield the results that are new, by opcode."""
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
        yield done
        if wanted:
            keep(_answer(prober, wanted))


def _answer(prober: Prober, wanted: Mapping[Oracle, list[int]]) -> Answers:
    texts = iter(
        prober.read(
            [word for words in wanted.values() for word in words],
            moving={word for oracle, words in wanted.items() if oracle.moving for word in words},
            doubtful={word for oracle, words in wanted.items() if oracle.doubtful for word in words},
        )
    )
    answers = {}
    for oracle, words in wanted.items():
        answers[oracle.opcode] = new = dict(zip(words, texts, strict=False))
        oracle.texts.update(new)
        oracle.doubtful = oracle.doubtful or REJECTED in new.values()
    return answers
