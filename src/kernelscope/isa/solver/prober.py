"""Asks nvdisasm about many words at once, through its documented options."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelscope.binary.nvdisasm import find_nvdisasm
from kernelscope.core import programs
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.files import StrPath
from kernelscope.core.targets import parse_arch
from kernelscope.isa.bits import FIRST_TARGET, WORD_BYTES, opcode_of, to_bytes
from kernelscope.isa.syntax import tidy

# The answers for a word that nvdisasm calls an error, and for one that it passes over in silence.
REJECTED, DROPPED = "!", ""
_TIMEOUT = 600
_MOST_RUNS = 64
# Spares nvdisasm most of its page faults, which are a tenth of its time.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}
# With fewer sure words than this, a first run for the doubtful ones alone costs more than it may save.
_WORTH_A_RUN = 4000
_PRINTED = re.compile(r"/\*([0-9a-f]+)\*/ +(?! )([^;\n]*[^;\s])")
_NAMED = re.compile(r"at address 0x([0-9a-f]+)")
_AMBIGUOUS = "More than one pattern matched"
_ILLEGAL = 0x7FFF
_HEX = re.compile(r"(-?0x[0-9a-f]+)")


@dataclass(frozen=True)
class Prober:
    """One nvdisasm, set to one target."""

    program: Path
    version: str
    arch: str

    def ask(self, words: Sequence[int], doubtful: Collection[int] | None = None) -> list[str]:
        """Return each word's text. Code addresses count from the word's place among those accepted.

        One error spoils a whole run, so the `doubtful` words, all by default, are tried first.
        """
        answers = dict.fromkeys((word for word in words if not word & 0xFFF), REJECTED)
        first = [word for word in words if (doubtful is None or word in doubtful) and word not in answers]
        budget = [_MOST_RUNS]
        if first and len(words) - len(first) - len(answers) > _WORTH_A_RUN:
            answers.update((first[at], REJECTED) for at in self._run(first)[1] or ())
        left = [at for at, word in enumerate(words) if word not in answers]
        texts = [REJECTED] * len(words)
        for at, text in zip(left, self._settle([words[at] for at in left], budget), strict=True):
            texts[at] = text
        return texts

    def _settle(self, words: list[int], budget: list[int]) -> list[str]:
        if not words:
            return []
        printed, named, complaint = self._run(words)
        texts = [DROPPED] * len(words)
        if named is None:
            for address, text in _PRINTED.findall(tidy(printed)):
                texts[self.position(address, len(words))] = text
            return texts
        budget[0] -= 1
        if budget[0] < 0:
            raise KernelscopeError(f"{self.program} keeps failing, and names no word: {complaint}")
        if named:
            rest = iter(self._settle([word for at, word in enumerate(words) if at not in named], budget))
            return [REJECTED if at in named else next(rest) for at in range(len(words))]
        # Halves of an even length keep a word beside its twin.
        half = (len(words) + 2) // 4 * 2
        if len(words) <= 2 and words[0] == words[-1]:
            return [REJECTED] * len(words)
        half = half if len(words) > 2 else 1
        return self._settle(words[:half], budget) + self._settle(words[half:], budget)

    def position(self, address: str, count: int) -> int:
        """Give the place, among `count` words, of an address that nvdisasm printed."""
        if (at := int(address, 16) // WORD_BYTES) >= count:
            raise KernelscopeError(
                f"{self.program} lists the address {address[:40]}, past the code that it was given"
            )
        return at

    def _run(self, words: Sequence[int]) -> tuple[str, set[int] | None, str]:
        """Return the listing, or else the positions that the errors name and the last complaint."""
        done = self._call(to_bytes(words), *self._raw_options)
        if not done[0]:
            return done[1], None, ""
        named = self._ambiguous(words) if _AMBIGUOUS in done[2] else _positions(done[2])
        return "", named, done[2][-300:].strip()

    def _ambiguous(self, words: Sequence[int]) -> set[int]:
        """Give up on the first opcode for which nvdisasm has two readings, as it has for ALD on sm_75.

        That ends a run, with a false address. So an illegal word goes before each opcode, and the last error
        tells how far the run came.
        """
        marked = [word for _, some in groupby(words, opcode_of) for word in (_ILLEGAL, *some)]
        said = self._call(to_bytes(marked), *self._raw_options)[2].partition(_AMBIGUOUS)[0]
        after = marked[max(_positions(said), default=len(marked)) + 1 :]
        opcode = opcode_of(after[0]) if after else None
        return {at for at, word in enumerate(words) if opcode_of(word) == opcode}

    @property
    def _raw_options(self) -> tuple[str, ...]:
        return "--binary", self.arch.replace("sm_", "SM"), "--print-raw"

    def list_life_ranges(self, cubin: bytes) -> str | None:
        """Return a cubin's listing with the registers' life ranges, unless nvdisasm refuses it."""
        code, listing, _ = self._call(cubin, "--print-code", "--life-range-mode", "narrow")
        return None if code else listing

    def _call(self, content: bytes, *options: str) -> tuple[int, str, str]:
        with TemporaryDirectory(prefix="kernelscope-") as folder:
            given, out, err = (Path(folder) / name for name in ("words", "out", "err"))
            given.write_bytes(content)
            # nvdisasm writes a few bytes at a time, which a pipe makes slow.
            with out.open("wb") as printed, err.open("wb") as complaints:
                process = programs.start(
                    [self.program, *options, given], env=_HUGE_PAGES, stdout=printed, stderr=complaints
                )
            with process:
                try:
                    code = process.wait()
                finally:
                    process.kill()
            if code < 0:
                raise KernelscopeError(f"{self.program} {programs.describe_exit(code)}")
            return code, out.read_text(errors="replace"), err.read_text(errors="replace")

    def read(
        self, words: Sequence[int], moving: Collection[int], doubtful: Collection[int] | None = None
    ) -> list[str]:
        """Like `ask`, with the code addresses of the `moving` words as distances, such as `.+0x20`."""
        twins = [word for word in words if word in moving for _ in range(2)]
        texts = self.ask([*twins, *(word for word in words if word not in moving)], doubtful)
        relative, address = {}, 0
        for word, first, second in zip(twins[::2], texts[::2], texts[1::2], strict=False):
            relative[word] = _relative(first, second, address)
            address += 2 * WORD_BYTES * (first != REJECTED)
        rest = iter(texts[len(twins) :])
        return [relative[word] if word in relative else next(rest) for word in words]


def _positions(complaints: str) -> set[int]:
    return {int(address, 16) // WORD_BYTES for address in _NAMED.findall(complaints)}


def _relative(first: str, second: str, address: int) -> str:
    """Rewrite the numbers that differ between a word's text at an address and at the next one."""
    if first == second:
        return first
    parts = _HEX.split(first)
    for at, other in enumerate(_HEX.split(second)[: len(parts)]):
        if at % 2 and parts[at] != other:
            distance = (int(parts[at], 16) - address + (1 << 63)) % (1 << 64) - (1 << 63)
            parts[at] = f".{distance:+#x}"
    return "".join(parts)


def open_prober(arch: str, nvdisasm: StrPath | None = None) -> Prober:
    """Find nvdisasm, and make sure that it knows the target."""
    target = parse_arch(arch)
    program = find_nvdisasm() if nvdisasm is None else programs.find_program(str(nvdisasm))
    if program is None:
        raise InputError(f"--nvdisasm {nvdisasm} is no program. Give its path, or leave the flag out")
    said = programs.run([program, "--version"], timeout=_TIMEOUT, check=False).stdout
    version = re.search(r"\bV(\d+\.\d+\.\d+)", said)
    usage = programs.run([program, "--help"], timeout=_TIMEOUT, check=False).stdout if version else ""
    known = {(int(number), letter) for number, letter in re.findall(r"'SM(\d+)([a-z]?)'", usage)}
    if not version or not known:
        raise InputError(f"{program} does not answer --version and --help as nvdisasm does")
    targets = [f"sm_{number}{letter}" for number, letter in sorted(known) if number >= FIRST_TARGET]
    if target not in targets:
        raise InputError(
            f"{target} is not among the 128-bit targets of nvdisasm {version[1]}: {', '.join(targets)}"
        )
    return Prober(program.absolute(), version[1], target)
