"""Finds the opcodes that nvdisasm knows, with no code to learn from."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from random import Random

import msgspec

from kernelscope.isa.bits import BODY_BITS, mask_of, opcode_of, to_hex
from kernelscope.isa.solver.oracle import blank, is_valid
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import parse, split_guard

FILLED = mask_of(BODY_BITS)
# A conversion such as FRND accepts only 3% of random words.
_FIRST_FILLS, _KIN_FILLS = 40, 32
# Opcodes that agree in these bits are one operation with other kinds of operands.
_FAMILY = 0x1FF
_ENDS_IN_NUMBER = re.compile(r" -?0x\w+$")

# Answers words. With the flag, code addresses come as distances.
Ask = Callable[[Sequence[int], bool], list[str]]


class Find(msgspec.Struct, array_like=True):
    """What the first probes tell about an opcode."""

    opcode: int
    # Whether its text can hold a code address, and whether nvdisasm calls some of its words errors.
    moving: bool = False
    doubtful: bool = False
    # How many random words it did not accept. With many, it takes more rounds to solve.
    misses: int = 0
    # A valid word for each shape that was seen, and the mnemonics, even of flawed texts.
    examples: dict[str, str] = {}
    mnemonics: list[str] = []
    # A word with a flawed text, to climb from where no fill is valid.
    flawed: str = ""


def fills(opcode: int, count: int, salt: int = 0) -> list[int]:
    """Give an opcode's word with zeros, then with random bits: even, sparse and dense ones."""
    random, words = Random(opcode << 8 | salt), [blank(opcode)]
    for number in range(count - 1):
        a, b = random.getrandbits(105), random.getrandbits(105)
        words.append(words[0] | (a, a & b, a, a | b)[number % 4] & FILLED)
    return words


def discover(ask: Ask, seeds: Sequence[int]) -> list[Find]:
    """Try every opcode with random words, and some again. The `seeds` may add more."""
    opcodes = [opcode for opcode in range(1 << 13) if opcode & 0xFFF]
    words = [word for opcode in opcodes for word in fills(opcode, _FIRST_FILLS, 1)]
    answers = dict(zip(words, ask(words, False), strict=True))
    words = _for_kin(opcodes, answers)
    for batch in (words, seeds):
        answers.update(zip(batch, ask(batch, False), strict=True))
    return _sum_up(answers.items(), ask)


def _for_kin(opcodes: list[int], answers: dict[int, str]) -> list[int]:
    """Where a picky opcode's kin has no valid word yet, try more fills, and what the family accepts."""
    accepted = [word for word, text in answers.items() if text != REJECTED]
    counts = Counter(map(opcode_of, accepted))
    bodies: dict[int, list[int]] = {}
    for word in accepted:
        if counts[opcode_of(word)] < _FIRST_FILLS:
            bodies.setdefault(word & _FAMILY, []).append(word & FILLED)
    found, words = {opcode_of(word) for word in accepted if is_valid(answers[word])}, []
    for opcode in opcodes:
        if opcode not in found and (some := bodies.get(opcode & _FAMILY)):
            words += fills(opcode, _KIN_FILLS, 2)
            words += [
                blank(opcode) | body for body in Random(opcode).sample(some, min(len(some), _KIN_FILLS))
            ]
    return words


def _sum_up(answers: Iterable[tuple[int, str]], ask: Ask) -> list[Find]:
    """Group answers by opcode. Words that end in a number are asked again, to see if it follows their place."""
    finds: dict[int, Find] = {}
    rejected: set[int] = set()
    misses: Counter[int] = Counter()
    numbered: dict[tuple[int, str], int] = {}
    for word, text in answers:
        opcode = opcode_of(word)
        misses[opcode] += not is_valid(text)
        if text == REJECTED:
            rejected.add(opcode)
        elif text:
            find = finds.setdefault(opcode, Find(opcode))
            head = split_guard(text)[2].partition(" ")[0]
            if (mnemonic := head.partition(".")[0]) not in find.mnemonics:
                find.mnemonics.append(mnemonic)
            if is_valid(text):
                find.examples.setdefault(parse(text).shape, to_hex(word))
            else:
                find.flawed = to_hex(word)
            if _ENDS_IN_NUMBER.search(text):
                numbered[opcode, head] = word
    for (opcode, _), text in zip(numbered, ask(list(numbered.values()), True), strict=True):
        finds[opcode].moving |= ".+0x" in text or ".-0x" in text
    for opcode, find in finds.items():
        find.doubtful, find.misses = opcode in rejected, misses[opcode]
    return [finds[opcode] for opcode in sorted(finds)]
