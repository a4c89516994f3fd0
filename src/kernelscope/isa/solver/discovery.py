"""Finds the opcodes that nvdisasm knows, with no code to learn from."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from random import Random

import msgspec

from kernelscope.isa.bits import BODY_MASK, OPERATION_MASK, opcode_of, to_hex
from kernelscope.isa.solver.oracle import base_word, is_valid
from kernelscope.isa.solver.prober import REJECTED
from kernelscope.isa.syntax import parse, split_guard

# A conversion such as FRND accepts only 3% of random words.
_FIRST_SAMPLES, _RETRY_SAMPLES = 40, 32
_ENDS_IN_NUMBER = re.compile(r" -?0x\w+$")

# Disassembles words. With the flag, code addresses are written relative to the PC.
Ask = Callable[[Sequence[int], bool], list[str]]


class OpcodeInfo(msgspec.Struct, array_like=True):
    """What the first probes tell about an opcode."""

    opcode: int
    # Whether it can have a PC-relative operand, and whether some of its words make nvdisasm fail.
    pc_relative: bool = False
    error_prone: bool = False
    # How many random words were invalid. With many, it takes more rounds to solve.
    invalid_count: int = 0
    # A valid word for each shape that was seen, and the mnemonics, those of near misses included.
    examples: dict[str, str] = {}
    mnemonics: list[str] = []
    # A word whose text has placeholders. Hill climbing starts there if no random word is valid.
    near_miss: str = ""


def random_words(opcode: int, count: int, salt: int = 0) -> list[int]:
    """Give an opcode's base word, then words whose body bits are set with probability 1/2, 1/4 or 3/4."""
    random, words = Random(opcode << 8 | salt), [base_word(opcode)]
    for number in range(count - 1):
        a, b = random.getrandbits(105), random.getrandbits(105)
        words.append(words[0] | (a, a & b, a, a | b)[number % 4] & BODY_MASK)
    return words


def discover(ask: Ask, seeds: Sequence[int]) -> list[OpcodeInfo]:
    """Try every opcode with random words, and some again. The `seeds` may add more."""
    opcodes = [opcode for opcode in range(1 << 13) if opcode & 0xFFF]
    words = [word for opcode in opcodes for word in random_words(opcode, _FIRST_SAMPLES, 1)]
    answers = dict(zip(words, ask(words, False), strict=True))
    words = _retry_words(opcodes, answers)
    for batch in (words, seeds):
        answers.update(zip(batch, ask(batch, False), strict=True))
    return _summarise(answers.items(), ask)


def _retry_words(opcodes: list[int], answers: dict[int, str]) -> list[int]:
    """Retry opcodes with no valid word, with more random bodies and those that their family's others accept."""
    accepted = [word for word, text in answers.items() if text != REJECTED]
    counts = Counter(map(opcode_of, accepted))
    bodies: dict[int, list[int]] = {}
    for word in accepted:
        if counts[opcode_of(word)] < _FIRST_SAMPLES:
            bodies.setdefault(word & OPERATION_MASK, []).append(word & BODY_MASK)
    found, words = {opcode_of(word) for word in accepted if is_valid(answers[word])}, []
    for opcode in opcodes:
        if opcode not in found and (some := bodies.get(opcode & OPERATION_MASK)):
            words += random_words(opcode, _RETRY_SAMPLES, 2)
            borrowed = Random(opcode).sample(some, min(len(some), _RETRY_SAMPLES))
            words += [base_word(opcode) | body for body in borrowed]
    return words


def _summarise(answers: Iterable[tuple[int, str]], ask: Ask) -> list[OpcodeInfo]:
    """Group texts by opcode. A word that ends in a number is tried at two addresses, in case it is a branch."""
    infos: dict[int, OpcodeInfo] = {}
    rejected: set[int] = set()
    invalid_count: Counter[int] = Counter()
    may_branch: dict[tuple[int, str], int] = {}
    for word, text in answers:
        opcode = opcode_of(word)
        invalid_count[opcode] += not is_valid(text)
        if text == REJECTED:
            rejected.add(opcode)
        elif text:
            info = infos.setdefault(opcode, OpcodeInfo(opcode))
            head = split_guard(text)[2].partition(" ")[0]
            if (mnemonic := head.partition(".")[0]) not in info.mnemonics:
                info.mnemonics.append(mnemonic)
            if is_valid(text):
                info.examples.setdefault(parse(text).shape, to_hex(word))
            else:
                info.near_miss = to_hex(word)
            if _ENDS_IN_NUMBER.search(text):
                may_branch[opcode, head] = word
    for (opcode, _), text in zip(may_branch, ask(list(may_branch.values()), True), strict=True):
        infos[opcode].pc_relative |= ".+0x" in text or ".-0x" in text
    for opcode, info in infos.items():
        info.error_prone, info.invalid_count = opcode in rejected, invalid_count[opcode]
    return [infos[opcode] for opcode in sorted(infos)]
