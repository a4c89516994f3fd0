"""Runs the steps of many opcodes side by side, so that each start of nvdisasm serves them all."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from kernelscope.isa import control
from kernelscope.isa.solver.cache import Cache
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import REJECTED, Prober

T = TypeVar("T")


def run_rounds(prober: Prober, cache: Cache, steps: Mapping[Oracle, Probing[T]]) -> Iterator[dict[int, T]]:
    """After each round, yield the results that are new, by opcode. The cache gets every answer."""
    running = dict(steps)
    recalled = {oracle: cache.answers(oracle.opcode, oracle.moving) for oracle in steps}
    while running:
        wanted: dict[Oracle, list[int]] = {}
        done: dict[int, T] = {}
        for oracle, step in list(running.items()):
            try:
                wanted[oracle] = _next_unknown(oracle, step, recalled[oracle])
            except StopIteration as stop:
                done[oracle.opcode] = stop.value
                del running[oracle], recalled[oracle]
                oracle.texts.clear()
        yield done
        if wanted:
            cache.add_answers(_answer(prober, wanted))


def _next_unknown(oracle: Oracle, step: Probing[T], recalled: Mapping[int, str]) -> list[int]:
    """Feed a step from the cache, but only with what it asks for. So a resumed solve takes the same path."""
    while True:
        words = dict.fromkeys(next(step))
        if recalled:
            oracle.texts.update((word, recalled[word]) for word in words if word in recalled)
        if unknown := [word for word in words if word not in recalled]:
            return unknown


def _answer(prober: Prober, wanted: Mapping[Oracle, list[int]]) -> Iterator[tuple[int, bool, dict[int, str]]]:
    texts = iter(
        prober.read(
            [word for words in wanted.values() for word in words],
            moving={word for oracle, words in wanted.items() if oracle.moving for word in words},
            doubtful={w for o, words in wanted.items() for w in words if o.doubtful or not _is_plain(w)},
        )
    )
    for oracle, words in wanted.items():
        new = dict(zip(words, texts, strict=False))
        oracle.texts.update(new)
        oracle.doubtful = oracle.doubtful or any(t == REJECTED and _is_plain(w) for w, t in new.items())
        yield oracle.opcode, oracle.moving, new


def _is_plain(word: int) -> bool:
    """Tell whether a word has the control fields that every instruction accepts."""
    return word >> control.STALL_SHIFT == control.PLAIN >> control.STALL_SHIFT
