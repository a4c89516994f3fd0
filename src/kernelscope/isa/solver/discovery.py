"""Finds the opcodes that nvdisasm knows, with no code to learn from."""

import re
from collections.abc import Callable, Iterable, Sequence
from random import Random

import msgspec

from kernelscope.isa.bits import BODY_BITS, mask_of, opcode_of
from kernelscope.isa.solver.oracle import blank, is_valid
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import parse

FILLED = mask_of(BODY_BITS)
_FIRST_FILLS, _KIN_FILLS = 6, 28
# Opcodes that agree in these bits are one operation with other kinds of operands.
_FAMILY = 0x1FF

# Answers words. With the flag, code addresses come as distances.
Ask = Callable[[Sequence[int], bool], list[str]]


class Find(msgspec.Struct, array_like=True):
    """What the first probes tell about an opcode."""

    opcode: int
    # Whether its text can hold a code address, and whether nvdisasm calls some of its words errors.
    moving: bool = False
    doubtful: bool = False
    # A valid word for each shape that was seen.
    examples: dict[str, str] = {}


def fills(opcode: int, count: int, salt: int = 0) -> list[int]:
    """Give an opcode's word with zeros, then with random bits: even, sparse and dense ones."""
    random, words = Random(opcode << 8 | salt), [blank(opcode)]
    for number in range(count - 1):
        a, b = random.getrandbits(105), random.getrandbits(105)
        words.append(words[0] | (a, a & b, a, a | b)[number % 4] & FILLED)
    return words


def discover(ask: Ask) -> list[Find]:
    """Try every opcode a few times, and the kin of those that answer many times."""
    opcodes = [opcode for opcode in range(1 << 13) if opcode & 0xFFF]
    words = [word for opcode in opcodes for word in fills(opcode, _FIRST_FILLS, 1)]
    answers = dict(zip(words, ask(words, False), strict=True))
    live = {opcode_of(word) for word, text in answers.items() if text != REJECTED}
    families = {opcode & _FAMILY for opcode in live}
    kin = [opcode for opcode in opcodes if opcode & _FAMILY in families and opcode not in live]
    words = [word for opcode in kin for word in fills(opcode, _KIN_FILLS, 2)]
    answers.update(zip(words, ask(words, False), strict=True))
    return describe(answers.items(), ask)


def describe(answers: Iterable[tuple[int, str]], ask: Ask) -> list[Find]:
    """Sum up answers by opcode. Words with a number are asked again, to see whether it follows their place."""
    finds: dict[int, Find] = {}
    rejected, numbered = set(), []
    for word, text in answers:
        opcode = opcode_of(word)
        if text == REJECTED:
            rejected.add(opcode)
            continue
        find = finds.setdefault(opcode, Find(opcode))
        if is_valid(text):
            find.examples.setdefault(parse(text).shape, f"{word:x}")
        if re.search(r" -?0x\w+$", text):
            numbered.append(word)
    for word, text in zip(numbered, ask(numbered, True), strict=True):
        finds[opcode_of(word)].moving |= bool(re.search(r"\.[-+]0x", text))
    for opcode in rejected & finds.keys():
        finds[opcode].doubtful = True
    return [finds[opcode] for opcode in sorted(finds)]
