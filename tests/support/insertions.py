"""Kernels with calls, jump tables, spills and mbarriers, and random lines for them that change no result."""

import re
import struct
import subprocess
from functools import lru_cache
from pathlib import Path
from random import Random

from kernelscope.binary.nvdisasm import find_nvdisasm

from support.gpu_code import compile_cuda

KINDS = ("calls", "pointers", "jumps", "spills", "mbarriers", "warps")
KERNELS = [f"_Z{len(kind)}{kind}ILi{n}EEvPj" for kind in KINDS for n in range(4)]
# `f` is a free register, `p` a free predicate, and `x` a register that the next line names. None has control fields.
_LINES = (
    "NOP",
    "MOV {f}, 0xdeadbeef",
    "MUFU.RCP {f}, {x}",
    "S2R {f}, SR_TID.X",
    "ISETP.GT.AND {p}, PT, {x}, 0x7, PT",
    "MOV {f}, {x}\nMOV {x}, 0x0\nIMAD.MOV.U32 {x}, RZ, RZ, {f}",
    "BREV {f}, {x}\nBREV {x}, {f}",
    "ISETP.EQ.AND {p}, PT, {x}, {x}, PT\n@!{p} MOV {x}, 0x1",
)


def compile_kernels(arch, *options):
    return compile_cuda(
        arch, source=Path(__file__).with_name("moved_kernels.cu").read_text(), options=options
    )


def compile_alone(arch, kernel, option="-lineinfo"):
    """Compile one instance, such as `pointers<0>`. Alone in its module, it has function pointers of another kind."""
    templates = Path(__file__).with_name("moved_kernels.cu").read_text().partition("#define FOUR")[0]
    return compile_cuda(
        arch, source=f"{templates} template __global__ void {kernel}(u32*);", options=(option,)
    )


def with_insertions(text, seed, share=0.15):
    """Put lines before a share of the instructions, below their labels."""
    random, lines = Random(seed), []
    for line in text.splitlines():
        code, _, free = line.partition("// free: ")
        if free and random.random() < share:
            free = free.partition(".")[0]
            choices = {
                "f": re.findall(r"R\d+", free),
                "p": re.findall(r"P\d", free),
                "x": re.findall(r"\bR\d+", code),
            }
            names = {name: random.choice(some) for name, some in choices.items() if some}
            fitting = [new for new in _LINES if {*re.findall(r"{(.)}", new)} <= {*names}]
            lines.append(
                random.choice(fitting).format(**names) if names.get("f") != names.get("x") else "NOP"
            )
        lines.append(line)
    return "\n".join(lines) + "\n"


MARK = "MOV RZ, 0x5eed"


def with_marks(text, seed, share=0.3):
    """Put a line that does nothing, and is easy to find, before a share of the instructions."""
    random = Random(seed)
    return re.sub(
        r"(?m)^(?=    /\*.*// free)", lambda _: f"{MARK} ; stall=2\n" * (random.random() < share), text
    )


@lru_cache(4)
def _sections(cubin, _changed):
    listing = subprocess.check_output(
        [find_nvdisasm(), "--print-line-info", cubin], text=True, errors="replace"
    )
    return dict(re.findall(r"(?s)\t\.section\t([^,]+),(.*?)(?=\n//------|\Z)", listing))


def outline(cubin, kernel):
    """Give nvdisasm's view of a kernel without the marks: code, source lines and attributes.

    nvdisasm writes most offsets as labels. Those, and return addresses, become numbers of instructions here.
    """
    parts = _sections(cubin, Path(cubin).stat().st_mtime_ns)
    numbers, lines, source = {}, [], ""
    for line in parts[f".text.{kernel}"].splitlines():
        if instruction := re.fullmatch(r"\s+/\*(\w+)\*/\s+(.*?) *;.*", line):
            numbers[int(instruction[1], 16)] = len(lines)
            lines += [(int(instruction[1], 16), " ".join(instruction[2].split()), source)] * (
                MARK not in line
            )
        elif line.endswith(":"):
            numbers[line[:-1]] = len(lines)
        elif "//## File" in line:
            source = line.strip()
    while lines[-1][1] == "NOP":
        lines.pop()
    ends = {address + 16 for address, text, _ in lines if "CALL" in text}
    ends |= {address for address, text, _ in lines if re.fullmatch(r"LEPC R\d+", text)}

    def numbered(text, address=0):
        text = re.sub(r"\.L_x_\d+", lambda label: f"#{min(numbers.get(label[0], 0), len(lines))}", text)
        if (value := re.fullmatch(r"((?:@\S+ )?MOV R\d+), (0x\w+)", text)) and int(value[2], 16) in ends:
            return f"{value[1]}, #{numbers[int(value[2], 16)]}"
        return re.sub(r"(?<=BRX)(.*) (-0x\w+)", lambda jump: f"{jump[1]} {int(jump[2], 16) + address}", text)

    def offsets(table):
        """nvdisasm leaves these tables as bytes."""
        data = bytes(int(byte, 16) for byte in re.findall(r"\b0x(\w\w)\b", table))
        return [numbers.get(word, word) for (word,) in struct.iter_unpack("<I", data)]

    attributes = [
        offsets(text) if "INSTR_REG_MAP" in text else numbered(re.sub(r"/\*\w+\*/|\.L_\d+|\s+", " ", text))
        for text in parts[f".nv.info.{kernel}"].split("//----- nvinfo")
    ]
    code = [(numbered(text, address), source) for address, text, source in lines]
    return code, attributes, offsets(parts.get(f".nv.constant2.{kernel}", ""))
