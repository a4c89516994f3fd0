"""Kernels with calls, jump tables, spills and mbarriers, and random lines for them that change no result."""

import re
from pathlib import Path
from random import Random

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
