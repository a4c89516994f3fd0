"""AMD machine code, through whichever LLVM knows its target."""

import os
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelscope.binary import amdgpu, elf
from kernelscope.binary.disassembly.dwarf import add_source_lines
from kernelscope.binary.disassembly.instruction import (
    UNDECODED,
    Disassembler,
    Instruction,
    Unsuitable,
    add_labels,
)
from kernelscope.binary.elf import Elf
from kernelscope.core import programs
from kernelscope.core.errors import install_hint
from kernelscope.core.kernel import Kernel

ADVICE = f"Install the `amd` extra, which has AMD's own LLVM. {install_hint('amd')}"

_TIMEOUT_SECONDS = 120
# Zeros, s_nop and s_code_end. No kernel ends in one: its last instruction ends it or jumps.
_PADDING = (b"\0\0\0\0", b"\0\0\x80\xbf", b"\0\0\x9f\xbf")
_BRANCH = re.compile(r"s_(?:branch|cbranch_(?!g_fork|join)|call_b64|subvector_loop)")
_OBJDUMP_LINE = re.compile(r"^\t(.*?)(?<! )\s*// [0-9A-F]{12}:((?: [0-9A-F]{8})+)", re.MULTILINE)
_UNKNOWN_PROCESSOR = "is not a recognized processor"

# Each instruction's size and text. The text is empty where it could not be decoded.
_Decoded = list[tuple[int, str]]


@dataclass(frozen=True)
class _Job:
    kernel: Kernel
    code_object: Elf
    code: bytes
    processor: str
    features: str


def find_llvm_library() -> Path | None:
    """Find the LLVM of the `amd` extra."""
    libraries = (folder / "llvm" / "librocmllvm.so" for folder in programs.package_folders("rocm"))
    return next((library for library in libraries if library.is_file()), None)


def advice(arch: str) -> str:
    """Say what to do when no disassembler can decode a target."""
    if re.fullmatch(r"gfx[67]..", arch.partition(":")[0]):
        return "LLVM cannot decode that target, nor any other before gfx8"
    if find_llvm_library():
        return "The LLVM of the installed `amd` extra cannot decode it. A newer release of that extra or of ROCm may"
    return ADVICE


def find_llvm_objdumps() -> list[Path]:
    """List every llvm-objdump: ROCm's own first, then those on the PATH from the newest down."""
    homes = [folder / below / "bin" for folder in amdgpu.rocm_folders() for below in ("llvm", "lib/llvm")]
    on_path = [path for folder in os.get_exec_path() for path in Path(folder).glob("llvm-objdump*")]
    numbered = [path for path in on_path if re.fullmatch(r"llvm-objdump-\d+", path.name)]
    numbered.sort(key=lambda path: -int(path.name.rpartition("-")[2]))
    plain = [path for path in on_path if path.name == "llvm-objdump"]
    found = [*(home / "llvm-objdump" for home in homes), *numbered, *plain]
    distinct: dict[Path, Path] = {}
    for path in found:
        if os.access(path, os.X_OK):
            distinct.setdefault(path.resolve(), path)
    return list(distinct.values())


def disassemblers(kernel: Kernel, data: memoryview) -> Iterator[Disassembler]:
    """Yield the tools to try, the most trusted first."""
    code_object = Elf(data)
    code = bytes(amdgpu.kernel_bytes(code_object, kernel.name, kernel.size))
    end = len(code) & ~3
    while end > 4 and code[end - 4 : end] in _PADDING:
        end -= 4
    # Where both wave sizes exist, the same bits name one register or a pair.
    wide = amdgpu.is_rdna(kernel.arch) and amdgpu.allocation(code_object, kernel.name).wave_size == 64
    features = "+wavefrontsize64" if wide else ""
    job = _Job(kernel, code_object, code[:end], kernel.arch.partition(":")[0], features)
    if library := find_llvm_library():
        yield Disassembler("AMD's LLVM from the `amd` extra", partial(_with_library, library, job))
    for program in find_llvm_objdumps():
        yield Disassembler(str(program), partial(_with_objdump, program, job))
    if program_of_gnu := programs.find_program("objdump"):
        yield Disassembler(str(program_of_gnu), _with_gnu_objdump)


def _with_library(library: Path, job: _Job) -> list[Instruction]:
    worker = Path(__file__).with_name("llvm_worker.py")
    said = _run([sys.executable, "-I", "-S", worker, library, job.processor, job.features], job, job.code)
    lines = (line.partition(" ") for line in said.splitlines() if line)
    return _instructions([(int(size), text) for size, _, text in lines], job)


def _with_objdump(program: Path, job: _Job) -> list[Instruction]:
    options = ["--triple=amdgcn-amd-amdhsa", "--disassemble", "--disassemble-zeroes"]
    with TemporaryDirectory(prefix="kernelscope-") as folder:
        # The kernel alone: a whole Tensile file is slow to read, and its labels would cut the listing up.
        path = Path(folder) / "kernel.o"
        path.write_bytes(_bare_object(job.code, job.code_object))
        said = _run([program, *options, f"--mcpu={job.processor}", f"--mattr={job.features}", path], job)
    return _instructions(parse_objdump(said), job)


def parse_objdump(listing: str) -> _Decoded:
    """Read llvm-objdump's lines."""
    return [
        (4 * len(words.split()), "" if text.startswith((".", "<unknown>")) else " ".join(text.split()))
        for text, words in _OBJDUMP_LINE.findall(listing)
    ]


def _with_gnu_objdump() -> list[Instruction]:
    raise Unsuitable("is GNU's, which cannot decode AMD GPU code")


def _run(command: Sequence[str | Path], job: _Job, feed: bytes = b"") -> str:
    done = programs.run(command, feed=feed, timeout=_TIMEOUT_SECONDS, check=False)
    if _UNKNOWN_PROCESSOR in done.stderr:
        raise Unsuitable(f"does not know {job.processor}")
    if done.returncode:
        reason = done.stderr.strip().splitlines()[-1:] if done.returncode > 0 else []
        raise Unsuitable(": ".join([programs.describe_exit(done.returncode), *reason]))
    return done.stdout


def _instructions(decoded: _Decoded, job: _Job) -> list[Instruction]:
    covered = sum(size for size, _ in decoded)
    if covered != len(job.code):
        raise Unsuitable(f"listed {covered:,} of the kernel's {len(job.code):,} bytes")
    instructions, at = [], 0
    for size, text in decoded:
        word, address = job.code[at : at + 4], job.kernel.address + at
        instruction = Instruction(address, text or f"{UNDECODED} 0x{word[::-1].hex()}")
        if _BRANCH.match(text):
            instruction.target = address + 4 + 4 * int.from_bytes(word[:2], "little", signed=True)
        instructions.append(instruction)
        at += size
    add_labels(instructions, amdgpu.labels(job.code_object, job.kernel.name, job.kernel.size))
    add_source_lines(instructions, job.code_object)
    return instructions


def _bare_object(code: bytes, like: Elf) -> bytes:
    """Wrap machine code in an ELF file with no symbols."""
    names = b"\0.text\0.shstrtab\0".ljust(24 + len(code) % 8, b"\0")
    section = struct.Struct("<IIQQQQIIQQ")
    tables_at = 64 + len(code) + len(names)
    header = struct.pack("<HHIQQQI6H", 1, elf.AMDGPU, 1, 0, 0, tables_at, like.flags, 64, 0, 0, 64, 3, 2)
    text = section.pack(1, elf.PROGBITS, 2 | elf.EXECUTABLE, 0, 64, len(code), 0, 0, 4, 0)
    strings = section.pack(7, elf.STRTAB, 0, 0, 64 + len(code), len(names), 0, 0, 1, 0)
    return b"".join((like.data[:16], header, code, names, bytes(section.size), text, strings))
