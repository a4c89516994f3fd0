"""Runs nvdisasm on batches of raw words, through its documented options."""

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
from kernelscope.isa.bits import FIRST_128_BIT_SM, WORD_BYTES, opcode_of, to_bytes
from kernelscope.isa.syntax import tidy

# The texts for a word that nvdisasm reports as an error, and for one that it silently skips.
REJECTED, DROPPED = "!", ""
_TIMEOUT_SECONDS = 600
_MAX_FAILED_RUNS = 64
# Spares nvdisasm most of its page faults, which are a tenth of its time.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864"}
# With fewer safe words than this, screening the error-prone ones in a run of their own costs more than it saves.
_MIN_WORDS_TO_PRESCREEN = 4000
_LISTING_LINE = re.compile(r"/\*([0-9a-f]+)\*/ +(?! )([^;\n]*[^;\s])")
_ERROR_ADDRESS = re.compile(r"at address 0x([0-9a-f]+)")
_AMBIGUOUS = "More than one pattern matched"
_ILLEGAL_WORD = 0x7FFF
_HEX = re.compile(r"(-?0x[0-9a-f]+)")


@dataclass(frozen=True)
class Prober:
    """One nvdisasm, set to one target."""

    program: Path
    version: str
    arch: str

    def ask(self, words: Sequence[int], error_prone: Collection[int] | None = None) -> list[str]:
        """Return each word's text. Code addresses count from the word's position among those accepted.

        One illegal word makes nvdisasm print nothing, so the `error_prone` words, all by default, are screened first.
        """
        answers = dict.fromkeys((word for word in words if not word & 0xFFF), REJECTED)
        first = [w for w in words if (error_prone is None or w in error_prone) and w not in answers]
        budget = [_MAX_FAILED_RUNS]
        if first and len(words) - len(first) - len(answers) > _MIN_WORDS_TO_PRESCREEN:
            answers.update((first[at], REJECTED) for at in self._run(first)[1] or ())
        left = [at for at, word in enumerate(words) if word not in answers]
        texts = [REJECTED] * len(words)
        for at, text in zip(left, self._disassemble([words[at] for at in left], budget), strict=True):
            texts[at] = text
        return texts

    def _disassemble(self, words: list[int], budget: list[int]) -> list[str]:
        if not words:
            return []
        printed, failed, error = self._run(words)
        texts = [DROPPED] * len(words)
        if failed is None:
            for address, text in _LISTING_LINE.findall(tidy(printed)):
                texts[self.position(address, len(words))] = text
            return texts
        budget[0] -= 1
        if budget[0] < 0:
            raise KernelscopeError(f"{self.program} keeps failing, and names no word: {error}")
        if failed:
            rest = iter(self._disassemble([w for at, w in enumerate(words) if at not in failed], budget))
            return [REJECTED if at in failed else next(rest) for at in range(len(words))]
        # The error names no address, so bisect. Even halves keep the two copies of a PC-relative word together.
        half = (len(words) + 2) // 4 * 2
        if len(words) <= 2 and words[0] == words[-1]:
            return [REJECTED] * len(words)
        half = half if len(words) > 2 else 1
        return self._disassemble(words[:half], budget) + self._disassemble(words[half:], budget)

    def position(self, address: str, count: int) -> int:
        """Give the index, among `count` words, of an address that nvdisasm printed."""
        if (at := int(address, 16) // WORD_BYTES) >= count:
            raise KernelscopeError(
                f"{self.program} lists the address {address[:40]}, past the code that it was given"
            )
        return at

    def _run(self, words: Sequence[int]) -> tuple[str, set[int] | None, str]:
        """Return the listing, or else the positions that the errors name and the last error."""
        code, listing, stderr = self._call(to_bytes(words), *self._raw_options)
        if not code:
            return listing, None, ""
        failed = self._ambiguous(words) if _AMBIGUOUS in stderr else _positions(stderr)
        return "", failed, stderr[-300:].strip()

    def _ambiguous(self, words: Sequence[int]) -> set[int]:
        """Find the words of the first opcode that matches two of nvdisasm's patterns, as ALD does on sm_75.

        That aborts the run and reports a wrong address. So an illegal word goes before each opcode as a marker,
        and the last marker reported tells how far the run came.
        """
        marked = [word for _, some in groupby(words, opcode_of) for word in (_ILLEGAL_WORD, *some)]
        output = self._call(to_bytes(marked), *self._raw_options)[2].partition(_AMBIGUOUS)[0]
        after = marked[max(_positions(output), default=len(marked)) + 1 :]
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
            with out.open("wb") as printed, err.open("wb") as stderr:
                process = programs.start(
                    [self.program, *options, given], env=_HUGE_PAGES, stdout=printed, stderr=stderr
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
        self, words: Sequence[int], pc_relative: Collection[int], error_prone: Collection[int] | None = None
    ) -> list[str]:
        """Like `ask`, but the `pc_relative` words are given twice in a row, to write their targets as `.+0x20`."""
        doubled = [word for word in words if word in pc_relative for _ in range(2)]
        texts = self.ask([*doubled, *(word for word in words if word not in pc_relative)], error_prone)
        relative, address = {}, 0
        for word, first, second in zip(doubled[::2], texts[::2], texts[1::2], strict=False):
            relative[word] = _relative(first, second, address)
            address += 2 * WORD_BYTES * (first != REJECTED)
        rest = iter(texts[len(doubled) :])
        return [relative[word] if word in relative else next(rest) for word in words]


def _positions(stderr: str) -> set[int]:
    return {int(address, 16) // WORD_BYTES for address in _ERROR_ADDRESS.findall(stderr)}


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
    output = programs.run([program, "--version"], timeout=_TIMEOUT_SECONDS, check=False).stdout
    version = re.search(r"\bV(\d+\.\d+\.\d+)", output)
    usage = programs.run([program, "--help"], timeout=_TIMEOUT_SECONDS, check=False).stdout if version else ""
    known = {(int(number), letter) for number, letter in re.findall(r"'SM(\d+)([a-z]?)'", usage)}
    if not version or not known:
        raise InputError(f"{program} does not answer --version and --help as nvdisasm does")
    targets = [f"sm_{number}{letter}" for number, letter in sorted(known) if number >= FIRST_128_BIT_SM]
    if target not in targets:
        raise InputError(
            f"{target} is not among the 128-bit targets of nvdisasm {version[1]}: {', '.join(targets)}"
        )
    return Prober(program.absolute(), version[1], target)
