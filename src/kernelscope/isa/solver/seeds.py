"""Words for the solver to start from: compiled code's, the peer's cache's, and crosses of known ones."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from kernelscope.isa.bits import from_hex, mask_of, opcode_of
from kernelscope.isa.solver.discovery import FILLED
from kernelscope.isa.solver.oracle import blank, is_valid
from kernelscope.isa.solver.session import Session
from kernelscope.isa.syntax import mnemonic_of, parse

# Words that agree in the bits where modifiers lie tell the solver much the same.
_TELLING = mask_of((*range(12), *range(72, 105)))
_FEW = 3


def _plain(word: int) -> int:
    return blank(opcode_of(word)) | word & FILLED


def add_compiled(session: Session, batches: Iterable[Sequence[int]]) -> int:
    """Keep a few compiled words of each kind. Returns how many words there were."""
    kinds: dict[int, Counter[int]] = {}
    total = 0
    for words in batches:
        total += len(words)
        for word in words:
            kind = kinds.get(word & _TELLING) or kinds.setdefault(word & _TELLING, Counter())
            if word in kind or len(kind) < _FEW:
                kind[word] += 1
    session.cache.add_seeds({_plain(word): count for kind in kinds.values() for word, count in kind.items()})
    return total


def add_peer_cache(session: Session, path: Path, texts: Mapping[int, str]) -> None:
    """Keep a word of each form. The file names no target or nvdisasm, so its texts are only checked."""
    forms: dict[tuple[int, str], int] = {}
    for word, text in texts.items():
        if is_valid(text):
            bare = text.partition(" ")[2] if text.startswith("@") else text
            forms.setdefault((opcode_of(word), parse(bare.strip()).shape), _plain(word))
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


def add_crosses(session: Session) -> int:
    """Cross each known opcode with a body of each known mnemonic, and keep the new forms. Returns the probes."""
    finds = [task.find for task in session.discover()]
    known = {(find.opcode, shape) for find in finds for shape in find.examples}
    bodies = {
        mnemonic_of(shape): from_hex(word) & FILLED for find in finds for shape, word in find.examples.items()
    }
    words = [
        blank(find.opcode) | body for find in finds if not find.moving for body in sorted({*bodies.values()})
    ]
    session.progress(f"Trying {len(words):,} crosses")
    answers = zip(words, session.ask(words), strict=True)
    forms = {(opcode_of(word), parse(text).shape): word for word, text in answers if is_valid(text)}
    session.cache.add_seeds({word: 0 for form, word in forms.items() if form not in known})
    return len(words)
