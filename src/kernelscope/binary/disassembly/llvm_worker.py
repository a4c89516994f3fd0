"""Decodes AMD machine code with LLVM's C interface. It runs as a child process, because LLVM can crash.

Usage: llvm_worker.py LIBRARY PROCESSOR FEATURES < CODE. Prints a line an instruction: its size, then its text
if it has one. It imports nothing of kernelscope, so that it starts quickly.
"""

import ctypes
import sys
from collections.abc import Callable

_MAX_INSTRUCTION_BYTES = 24
_EXEC = 0x7E
_SPECIAL_PAIRS = {0x66: "flat_scratch", 0x68: "xnack_mask", 0x6A: "vcc"}

Decode = Callable[[bytes], tuple[int, str]]


def _decoder(library: str, processor: str, features: str) -> Decode:
    llvm = ctypes.CDLL(library)
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        llvm[f"LLVMInitializeAMDGPU{part}"]()
    create, step = llvm.LLVMCreateDisasmCPUFeatures, llvm.LLVMDisasmInstruction
    create.restype, step.restype = ctypes.c_void_p, ctypes.c_size_t
    step.argtypes = [
        ctypes.c_void_p,
        ctypes.c_char_p,
        *[ctypes.c_uint64] * 2,
        ctypes.c_char_p,
        ctypes.c_size_t,
    ]
    context = create(b"amdgcn-amd-amdhsa", processor.encode(), features.encode(), None, 0, None, None)
    if not context:
        sys.exit("no disassembler for this processor")
    text = ctypes.create_string_buffer(1024)

    def decode(window: bytes) -> tuple[int, str]:
        size = step(context, window, len(window), 0, text, len(text))
        return size, " ".join(text.value.decode().split()) if size else ""

    return decode


def _compare_and_mask(decode: Decode, window: bytes) -> tuple[int, str]:
    """Decode a v_cmpx whose destination is not EXEC, which GPUs take and AMD's LLVM build rejects."""
    size, text = decode(bytes([_EXEC]) + window[1:])
    if not text.startswith("v_cmpx"):
        return 0, ""
    pair = _SPECIAL_PAIRS.get(window[0], f"s[{window[0]}:{window[0] + 1}]")
    opcode, _, operands = text.partition(" ")
    return size, f"{opcode} {pair}{operands[4:]}" if operands.startswith("exec,") else text


def main(library: str, processor: str, features: str) -> None:
    decode, code = _decoder(library, processor, features), sys.stdin.buffer.read()
    at, lines = 0, []
    while at < len(code):
        window = code[at : at + _MAX_INSTRUCTION_BYTES]
        size, text = decode(window)
        if not size:
            size, text = _compare_and_mask(decode, window)
        lines.append(f"{size or 4} {text}")
        at += size or 4
    print("\n".join(lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
