"""Writes a kernel as the text that source.py reads, with notes for whoever edits it."""

import json
import re

from kernelscope.isa import Refused, registers
from kernelscope.isa.analysis.calls import return_addresses
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.liveness import free_registers
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES, to_hex
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.source import Origin, header

_TEXT_WIDTH, _CONTROL_WIDTH = 60, 30
_DISTANCE = re.compile(r"\.[-+]0x[0-9a-f]+$")


def free_before_each(codec: Codec, image: Image) -> list[str | None]:
    """Write the registers that are free before each instruction, or None for one that never runs."""
    free = free_registers(Flow(Program(codec, image.words, image.landmarks)), image.registers)
    return [None if some is None else registers.describe(some) or "none" for some in free]


def write_source(codec: Codec, image: Image, origin: Origin) -> tuple[str, int]:
    """Return the text, and how many words had to stay bytes."""
    program, landmarks = Program(codec, image.words, image.landmarks), image.landmarks
    addresses = range(0, len(image.words) * WORD_BYTES, WORD_BYTES)
    targets = {
        address: address + op.distance
        for address, op in zip(addresses, program.operations, strict=True)
        if op.distance is not None
        and address + op.distance in addresses
        and address not in landmarks.relocated
    }
    labels = {address: f".L{number}" for number, address in enumerate(sorted({*targets.values()}))}
    anchors = {
        target: "a jump table leads here" for table in landmarks.jump_tables.values() for target in table
    }
    anchors |= {start: f"the function {json.dumps(name[:200])}" for start, name in image.functions.items()}
    notes = dict.fromkeys(landmarks.relocated, "the loader puts an address into this instruction")
    notes |= {
        at * WORD_BYTES: "a return address, which follows its CALL"
        for makers in return_addresses(program).values()
        for at in makers
    }
    lines, raw = [*header(origin), ""], 0
    for address, word, free in zip(addresses, image.words, free_before_each(codec, image), strict=True):
        remarks = [free and f"free: {free}", notes.get(address)]
        try:
            text, _, fields = codec.decode_compiled(word).partition(" ; ")
        except Refused as why:
            text, fields, remarks, raw = f".bytes {to_hex(word)}", "", [str(why), *remarks[1:]], raw + 1
        if address in targets:
            text = _DISTANCE.sub(labels[targets[address]], text)
        if address in anchors:
            lines.append(f".at {address:#x}  // {anchors[address]}")
        if address in labels:
            lines.append(f"{labels[address]}:")
        if remark := ". ".join(filter(None, remarks)):
            fields = f"{fields:{_CONTROL_WIDTH}}  // {remark}"
        lines.append(f"    /*{address:04x}*/  {text:{_TEXT_WIDTH}} ; {fields}")
    return "\n".join(lines) + "\n", raw
