"""Prints, as JSON, the Gemm that the interposer makes of each call, on a real cuBLASLt and with no GPU.

Arguments: the library and the interposer. Each call is made in a child that ends before the library gets it.
"""

import ctypes
import json
import os
import sys
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import msgspec

from kernelscope.gemm.cuda.wire import COMPUTE_CODES, KEY_WORDS, TYPE_CODES, decode_key

lt, interposer = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
lt.cublasLtGetVersion.restype = c_size_t
dlvsym = ctypes.CDLL(None).dlvsym
dlvsym.restype = c_void_p
version = f"libcublasLt.so.{lt.cublasLtGetVersion() // 10000}".encode()
matmul = ctypes.CFUNCTYPE(ctypes.c_int)(dlvsym(c_void_p(interposer._handle), b"cublasLtMatmul", version))
reading, writing = os.pipe()


@ctypes.CFUNCTYPE(None, ctypes.POINTER(c_int64))
def call_begins(key):
    os.write(writing, msgspec.json.encode(decode_key(key[:KEY_WORDS])))
    os._exit(0)


observer = (c_void_p * 5)(ctypes.cast(call_begins, c_void_p))
interposer.ks_observe(observer)


def descriptors(inputs="bf16", output="bf16", compute="f32", b_columns=32):
    made = [c_void_p() for _ in range(5)]
    lt.cublasLtMatmulDescCreate(byref(made[0]), COMPUTE_CODES[compute], TYPE_CODES["f32"])
    matrices = [(inputs, 64, 128), (inputs, 128, b_columns), (output, 64, 32), (output, 64, 32)]
    for layout, (dtype, rows, columns) in zip(made[1:], matrices, strict=True):
        lt.cublasLtMatrixLayoutCreate(byref(layout), TYPE_CODES[dtype], *map(c_int64, (rows, columns, rows)))
    return made


def flip(kind, descriptor, attribute, bits):
    """Change an attribute, and tell whether the library has it and takes the value."""
    size, value = c_size_t(), c_int64()
    get, put = (getattr(lt, f"cublasLt{kind}{verb}Attribute") for verb in ("Get", "Set"))
    if get(descriptor, attribute, None, c_size_t(0), byref(size)) or size.value > 8:
        return False
    get(descriptor, attribute, byref(value), size, byref(size))
    return not put(descriptor, attribute, byref(c_int64(value.value ^ bits)), size)


def gemm_of(made):
    operation, la, lb, lc, ld = made
    a, b, d, workspace = (c_void_p(number << 30) for number in range(1, 5))
    if not (child := os.fork()):
        scalars = byref(c_float(1)), byref(c_float(0))
        matmul(
            a,
            operation,
            scalars[0],
            a,
            la,
            b,
            lb,
            scalars[1],
            d,
            lc,
            d,
            ld,
            None,
            workspace,
            c_size_t(1 << 25),
            None,
        )
        os._exit(1)
    assert not os.waitpid(child, 0)[1]
    return json.loads(os.read(reading, 1 << 16))


found = {"plain": gemm_of(descriptors()), "small B": gemm_of(descriptors(b_columns=16))}
for inputs, output in (
    ("f8e4m3", "f32"),
    ("f8e4m3", "f16"),
    ("f8e4m3", "bf16"),
    ("f16", "f16"),
    ("bf16", "f32"),
):
    made = descriptors(inputs, output)
    flip("MatmulDesc", made[0], 7, 5)
    flip("MatmulDesc", made[0], 8, 256)
    found[f"bias {inputs} to {output}"] = gemm_of(made)
for kind, place in (("MatmulDesc", 0), ("MatrixLayout", 2)):
    for attribute in range(64):
        made = descriptors()
        if flip(kind, made[place], attribute, 1) or flip(kind, made[place], attribute, 256):
            found[f"{kind} {attribute}"] = gemm_of(made)
print(json.dumps(found))
