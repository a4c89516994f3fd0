"""Runs the solvers of many opcodes in lockstep rounds, so that each nvdisasm process serves them all."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from kernelscope.isa import control
from kernelscope.isa.solver.cache import Cache
from kernelscope.isa.solver.oracle import Oracle, Probing
from kernelscope.isa.solver.prober import REJECTED, Prober

T = TypeVar("T")


def run_rounds(prober: Prober, cache: Cache, solvers: Mapping[Oracle, Probing[T]]) -> Iterator[dict[int, T]]:
    """After each round, yield the results that are new, by opcode. The cache gets every answer."""
    running = dict(solvers)
    cached = {oracle: cache.answers(oracle.opcode, oracle.pc_relative) for oracle in solvers}
    while running:
        wanted: dict[Oracle, list[int]] = {}
        done: dict[int, T] = {}
        for oracle, solver in list(running.items()):
            try:
                wanted[oracle] = _next_unknown(oracle, solver, cached[oracle])
            except StopIteration as stop:
                done[oracle.opcode] = stop.value
                del running[oracle], cached[oracle]
                oracle.texts.clear()
        yield done
        if wanted:
            cache.add_answers(_ask(prober, wanted))


def _next_unknown(oracle: Oracle, solver: Probing[T], cached: Mapping[int, str]) -> list[int]:
    """Feed a solver only the cached texts that it asks for, so that a resumed solve takes the same path."""
    while True:
        words = dict.fromkeys(next(solver))
        if cached:
            oracle.texts.update((word, cached[word]) for word in words if word in cached)
        if unknown := [word for word in words if word not in cached]:
            return unknown


def _ask(prober: Prober, wanted: Mapping[Oracle, list[int]]) -> Iterator[tuple[int, bool, dict[int, str]]]:
    relative = {word for oracle, words in wanted.items() if oracle.pc_relative for word in words}
    error_prone = {w for o, words in wanted.items() for w in words if o.error_prone or not _is_default(w)}
    texts = iter(prober.read([word for words in wanted.values() for word in words], relative, error_prone))
    for oracle, words in wanted.items():
        new = dict(zip(words, texts, strict=False))
        oracle.texts.update(new)
        oracle.error_prone |= any(text == REJECTED and _is_default(word) for word, text in new.items())
        yield oracle.opcode, oracle.pc_relative, new


def _is_default(word: int) -> bool:
    """Tell whether a word has the default control fields, which every instruction accepts."""
    return word >> control.STALL_SHIFT == control.DEFAULT >> control.STALL_SHIFT
