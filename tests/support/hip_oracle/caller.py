"""Makes the calls on stdin, a JSON object a line, in the real rocBLAS or hipBLASLt. No matrix is ever read."""

import ctypes as c
import json
import struct
import sys

TRANSPOSES = {"N": 111, "T": 112, "C": 113}
ROCBLAS_TYPES = {
    "f16": 150,
    "f32": 151,
    "f64": 152,
    "c32": 154,
    "c64": 155,
    "i8": 160,
    "i32": 162,
    "bf16": 168,
}
HIP_TYPES = {
    "f32": 0,
    "f64": 1,
    "f16": 2,
    "i8": 3,
    "i32": 10,
    "bf16": 14,
    "f8": 28,
    "bf8": 29,
    "f8n": 1000,
    "f4": 33,
}
HIP_COMPUTE_TYPES = {"f32": 2, "f32_bf16": 5, "tf32": 6, "f64": 7, "i32": 9}
A, B, C, D, BIAS, WORKSPACE = (c.c_void_p(number << 40) for number in range(1, 7))
long = c.c_int64


def scalar(kind, value):
    layout = {"f16": "ee", "f32": "ff", "c32": "ff", "f64": "dd", "c64": "dd", "i32": "ii"}[kind]
    return struct.pack(layout, value, 0)


def rocblas(
    library,
    handle,
    *,
    form,
    trans,
    m,
    n,
    k,
    batch,
    types,
    ld,
    alpha,
    beta,
    atomics,
    xf32,
    flags,
    apart,
    index,
):
    source, result, compute = types
    library.rocblas_set_atomics_mode(handle, atomics)
    library.rocblas_set_math_mode(handle, xf32)

    def matrix(pointer, kind, leading):
        return pointer, ROCBLAS_TYPES[kind], leading, *[long(leading * max(m, n, k))] * ("strided" in form)

    return getattr(library, f"rocblas_gemm{form}_ex")(
        *(handle, TRANSPOSES[trans[0]], TRANSPOSES[trans[1]], m, n, k, scalar(compute, alpha)),
        *(*matrix(A, source, ld[0]), *matrix(B, source, ld[1]), scalar(compute, beta)),
        *(*matrix(C, result, ld[2]), *matrix(D if apart else C, result, ld[2]), *[batch] * bool(form)),
        *(ROCBLAS_TYPES[compute], int(bool(index)), index, flags),
    )


def hipblaslt(library, handle, *, trans, m, n, k, batch, types, ld, beta, epilogue, workspace):
    source, result, compute = types

    def make(kind, *arguments, settings):
        made = c.c_void_p()
        getattr(library, f"hipblasLt{kind}Create")(c.byref(made), *arguments)
        for name, value in settings.items():
            getattr(library, f"hipblasLt{kind}SetAttribute")(
                made, name, c.byref(value), long(c.sizeof(value))
            )
        return made

    def layout(kind, shape, leading):
        settings = {0: c.c_int(batch), 1: long(leading * shape[1])}
        return make("MatrixLayout", HIP_TYPES[kind], *map(long, (*shape, leading)), settings=settings)

    a = layout(source, (m, k) if trans[0] == "N" else (k, m), ld[0])
    b = layout(source, (k, n) if trans[1] == "N" else (n, k), ld[1])
    d = layout(result, (m, n), ld[2])
    settings = {0: c.c_int(TRANSPOSES[trans[0]]), 1: c.c_int(TRANSPOSES[trans[1]]), 2: c.c_int(epilogue)}
    settings |= {3: BIAS} if epilogue & 4 else {}
    scale = compute if compute in HIP_TYPES else "f32"
    product = make("MatmulDesc", HIP_COMPUTE_TYPES[compute], HIP_TYPES[scale], settings=settings)
    preference = make("MatmulPreference", settings={1: long(workspace)})
    found, count = c.create_string_buffer(256), c.c_int()
    library.hipblasLtMatmulAlgoGetHeuristic(handle, product, a, b, d, d, preference, 1, found, c.byref(count))
    return not count.value or library.hipblasLtMatmul(
        *(handle, product, scalar(scale, 1), A, a, B, b, scalar(scale, beta), C, d, C, d),
        *(found, WORKSPACE, long(workspace), None),
    )


def main(path):
    library, handle = c.CDLL(path), c.c_void_p()
    lt = "hipblaslt" in path.rpartition("/")[2]
    (library.hipblasLtCreate if lt else library.rocblas_create_handle)(c.byref(handle))
    for line in sys.stdin:
        print("status", int((hipblaslt if lt else rocblas)(library, handle, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
