"""NVIDIA machine code, through nvdisasm."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from kernelscope.binary import cubin
from kernelscope.binary.disassembly.instruction import Disassembler, Instruction, Unsuitable, add_labels
from kernelscope.binary.nvdisasm import find_all_nvdisasm
from kernelscope.core import programs
from kernelscope.core.kernel import Kernel

_TIMEOUT = 300
_LINE = re.compile(
    r"^(?:\s+/\*(?P<address>[0-9a-f]{4,})\*/\s+(?P<text>[^\s;][^;\n]*)"
    r"|(?P<label>[^\s/].*):$"
    r'|\s*//## File "(?P<file>.*?)", line (?P<line>\d+)'
    r"|\s+\.section\s+(?P<section>[^,\n]+))",
    re.MULTILINE,
)
_NOTE = re.compile(r"\(\*.*?\*\)")
_REFERENCE = re.compile(r"`\(([^()]+)\)$")


def disassemblers(kernel: Kernel, data: memoryview) -> Iterator[Disassembler]:
    """Yield the tools to try, the most trusted first."""
    code = cubin.open_cubin(data)
    symbol, section = cubin.find_kernel(code, kernel.name)
    code.contents(section)
    for program in find_all_nvdisasm():
        yield Disassembler(str(program), partial(_run, program, data, symbol, code.section_names()[section]))


def _run(program: Path, data: memoryview, symbol: int, section: str) -> list[Instruction]:
    options = ["--print-code", "--print-line-info", "--no-dataflow", "--no-vliw"]
    with TemporaryDirectory(prefix="kernelscope-") as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(data)
        done = programs.run([program, *options, "-fun", str(symbol), path], timeout=_TIMEOUT, check=False)
    if done.returncode:
        reason = [" ".join(line.split()) for line in done.stderr.strip().splitlines()[-1:]]
        raise Unsuitable(": ".join([programs.describe_exit(done.returncode), *reason]))
    instructions = parse_listing(done.stdout, section)
    if not instructions:
        raise Unsuitable("listed no instruction")
    return instructions


def parse_listing(listing: str, section: str) -> list[Instruction]:
    """Read one section of nvdisasm's output. Branches get their targets as addresses, as in cuobjdump's."""
    instructions: list[Instruction] = []
    positions: dict[str, int] = {}
    inside, source = False, None
    for line in _LINE.finditer(listing):
        if line["section"]:
            inside = line["section"] == section
        elif not inside:
            continue
        elif line["text"]:
            text = " ".join(_NOTE.sub("", line["text"]).split())
            instructions.append(Instruction(int(line["address"], 16), text or "?", source=source))
        elif line["label"]:
            positions[line["label"]] = len(instructions)
        else:
            source = f"{line['file']}:{line['line']}"
    addresses = {label: instructions[at].address for label, at in positions.items() if at < len(instructions)}
    for instruction in instructions:
        reference = _REFERENCE.search(instruction.text)
        if reference and reference[1] in addresses:
            instruction.target = addresses[reference[1]]
            instruction.text = f"{instruction.text[: reference.start()]}{instruction.target:#x}"
    # Inlined subroutines are named `$kernel$function`.
    functions = {address: label.rpartition("$")[2] for label, address in addresses.items() if label[0] == "$"}
    add_labels(instructions, functions)
    return instructions
