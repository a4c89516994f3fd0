"""A stand-in for the GPU that `isa measure` runs on. It follows a probe's lines, and delivers each result late."""

import re
import zlib

import numpy as np

from kernelscope.isa import control, registers
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.image import Image
from kernelscope.latency.bench import KERNEL, LANES, SLOT_BYTES


def timing_model(codec, latencies):
    """Give a `Run`. `latencies` has the cycles by mnemonic, or by a pair of them, and is 2 for the rest."""

    def run(cubin, size):
        image, stored = Image(cubin, KERNEL), np.zeros((size // SLOT_BYTES, LANES), np.uint32)
        program, now, released = Program(codec, image.words, image.landmarks), 0, [0] * control.BARRIERS
        # For each register: its old value, its new one, when that was issued, and by what.
        values = {}

        def read(register, reader):
            old, new, issued, writer = values.get(register, (0, 0, 0, ""))
            return new if now - issued >= latencies.get((writer, reader), latencies.get(writer, 2)) else old

        for at, (word, op) in enumerate(zip(program.words, program.operations, strict=True)):
            now = max(
                [now, *(end for barrier, end in enumerate(released) if control.waits_of(word) >> barrier & 1)]
            )
            sources = [read(register, op.mnemonic) for register in _each(op.reads)]
            if op.mnemonic == "STG" and op.operands[-1].first >= 32:
                offset = re.search(r"\+(0x\w+)\]", program.text(at))
                stored[int(offset[1], 16) // SLOT_BYTES if offset else 0] = read(
                    f"R{op.operands[-1].first}", "STG"
                )
            result = (
                now if op.mnemonic == "CS2R" else zlib.crc32(repr((word & ~control.MASK, sources)).encode())
            )
            values |= {
                register: (read(register, ""), result, now, op.mnemonic) for register in _each(op.writes)
            }
            if barrier := control.barrier_at(word, control.WRITE_SHIFT):
                released[barrier.bit_length() - 1] = now + latencies.get(op.mnemonic, 2)
            now += control.stall_of(word)
        return stored.tobytes()

    return run


def _each(some):
    return [f"{file}{number}" for file in registers.FILES for number in registers.numbers_in(some, file)]
