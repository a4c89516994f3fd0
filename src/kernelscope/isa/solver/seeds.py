"""Words for the solver to start from: those of compiled code, of nv_isa_solver's cache, and crossovers."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kernelscope.isa.bits import BODY_MASK, from_hex, mask_of, opcode_of
from kernelscope.isa.solver.oracle import base_word, is_valid
from kernelscope.isa.solver.session import Session
from kernelscope.isa.syntax import mnemonic_of, parse

# Words that agree in these bits are of one kind: they differ mostly in their operands.
_OPCODE_AND_MODIFIERS = mask_of((*range(12), *range(72, 105)))
_SEEDS_PER_KIND = 3


def _normalised(word: int) -> int:
    return base_word(opcode_of(word)) | word & BODY_MASK


def add_compiled(session: Session, batches: Iterable[Sequence[int]]) -> int:
    """Keep a few compiled words of each kind. Returns how many words there were."""
    kinds: dict[int, Counter[int]] = defaultdict(Counter)
    total = 0
    for words in batches:
        total += len(words)
        for word in words:
            kind = kinds[word & _OPCODE_AND_MODIFIERS]
            if word in kind or len(kind) < _SEEDS_PER_KIND:
                kind[word] += 1
    session.cache.add_seeds({_normalised(word): n for kind in kinds.values() for word, n in kind.items()})
    return total


def add_nv_isa_solver_cache(session: Session, path: Path, texts: Mapping[int, str]) -> None:
    """Keep a word of each form. The file names no target or nvdisasm, so its texts are only checked."""
    forms: dict[tuple[int, str], int] = {}
    for word, text in texts.items():
        if is_valid(text):
            bare = text.partition(" ")[2] if text.startswith("@") else text
            forms.setdefault((opcode_of(word), parse(bare.strip()).shape), _normalised(word))
    answers = session.ask(list(forms.values()))
    agreed = {
        word: 0
        for ((_, shape), word), answer in zip(forms.items(), answers, strict=True)
        if is_valid(answer) and mnemonic_of(parse(answer).shape) == mnemonic_of(shape)
    }
    if len(agreed) < len(forms):
        logging.getLogger(__name__).warning(
            "%d of the %d forms in %s are not in %s as nvdisasm %s knows it, and were left out. "
            "Is that cache of another target?",
            *(len(forms) - len(agreed), len(forms), path, session.prober.arch, session.prober.version),
        )
    session.cache.add_seeds(agreed)


def add_crossovers(session: Session) -> int:
    """Give each opcode a body of each known mnemonic, and keep the new forms. Returns the number of words tried."""
    infos = [task.info for task in session.discover()]
    known = {(info.opcode, shape) for info in infos for shape in info.examples}
    examples = {mnemonic_of(shape): word for info in infos for shape, word in info.examples.items()}
    bodies = sorted({from_hex(word) & BODY_MASK for word in examples.values()})
    words = [base_word(info.opcode) | body for info in infos if not info.pc_relative for body in bodies]
    session.progress(f"Trying {len(words):,} crossovers")
    answers = zip(words, session.ask(words), strict=True)
    forms = {(opcode_of(word), parse(text).shape): word for word, text in answers if is_valid(text)}
    session.cache.add_seeds({word: 0 for form, word in forms.items() if form not in known})
    return len(words)
