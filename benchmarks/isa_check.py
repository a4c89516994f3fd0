"""Runs `isa check` on compiled code, where it should be silent, and on faults that are planted in that code.

    python benchmarks/isa_check.py --spec SPEC [--instructions N] [--kernels N] [--faults N] LIBRARY...

It draws kernels evenly from the libraries' cubins, with a fixed seed.
"""

import argparse
import time
from itertools import zip_longest
from pathlib import Path
from random import Random

from kernelscope import open_isa
from kernelscope.binary.index import index_file
from kernelscope.binary.place import read_place
from kernelscope.isa import control
from kernelscope.isa.analysis.check import check_code, find_faults
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.code import same_encodings
from kernelscope.isa.image import functions_of

LONGEST_FOR_FAULTS = 3000


def kernels_of(library, arch, most, random):
    cubins = [code for code in index_file(library).objects if same_encodings(code.arch, arch)]
    for cubin in random.sample(cubins, len(cubins)):
        kernels = list(functions_of(read_place(library, cubin.place)))
        yield from random.sample(kernels, min(len(kernels), most))


def draw(libraries, arch, most, instructions, random):
    for some in zip_longest(*(kernels_of(library, arch, most, random) for library in libraries)):
        for kernel in filter(None, some):
            yield kernel
            instructions -= len(kernel.words)
        if instructions <= 0:
            return


def with_stall(word, stall):
    return word & ~(15 << control.STALL_SHIFT) | stall << control.STALL_SHIFT


def faults_in(flow):
    """Yield each fault that can be planted: its kind, an instruction's index, and its new word."""
    program = flow.program
    for at in flow.reached:
        word, op, stall = program.words[at], program.operations[at], control.stall_of(program.words[at])
        for barrier in range(control.BARRIERS):
            if control.waits_of(word) >> barrier & 1:
                yield "a wait is dropped", at, word & ~(1 << control.WAIT_SHIFT + barrier)
        if stall > 1 and any(op.writes & later.reads for later in program.operations[at + 1 : at + 2]):
            yield "the stall before a dependent instruction becomes 1", at, with_stall(word, 1)
            yield (
                "the stall before a dependent instruction is a cycle shorter",
                at,
                with_stall(word, stall - 1),
            )
        if stall >= 4:
            yield "any stall of 4 or more becomes 1", at, with_stall(word, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path)
    parser.add_argument("--spec", required=True)
    parser.add_argument("--instructions", type=int, default=10**6)
    parser.add_argument("--kernels", type=int, default=3, help="of each cubin")
    parser.add_argument("--faults", type=int, default=500, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    codec, random = open_isa(args.spec), Random(args.seed)
    kernels = list(draw(args.libraries, codec.arch, args.kernels, args.instructions, random))
    start, checked = time.process_time(), check_code(codec, kernels)
    seconds, warned = time.process_time() - start, {hazard.kernel for hazard in checked.hazards}
    print(f"{checked.instructions:,} instructions of {checked.kernels:,} kernels in {seconds:.0f} CPU s")
    print(
        f"{len(checked.hazards):,} hazards, in {len(warned):,} kernels",
        *checked.hazards[:10],
        *checked.left_out,
        sep="\n  ",
    )
    planted = {}
    for kernel in kernels if args.faults else ():
        if len(kernel.words) <= LONGEST_FOR_FAULTS and kernel.name not in warned:
            for kind, at, word in faults_in(Flow(Program(codec, kernel.words, kernel.landmarks))):
                planted.setdefault(kind, []).append((kernel, at, word))
    for kind, faults in sorted(planted.items()):
        drawn, found = random.sample(faults, min(len(faults), args.faults)), 0
        for kernel, at, word in drawn:
            words = [*kernel.words[:at], word, *kernel.words[at + 1 :]]
            found += bool(find_faults(Flow(Program(codec, words, kernel.landmarks))))
        print(f"{kind}: {found:,} of {len(drawn):,} found ({found / len(drawn):.1%})", flush=True)


if __name__ == "__main__":
    main()
