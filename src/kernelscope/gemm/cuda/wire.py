"""The binary forms that the C libraries use: a call's key, and the table of winners.

They mirror launch/native/key.h and interposer.h, and are never stored.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from kernelscope.core.environment import Gpu
from kernelscope.core.gemm import CublasCall, Gemm
from kernelscope.gemm.cuda.plan import Argument, Base, KernelStep, Plan, PlanStep, TensorMap

TYPE_CODES = {
    "f32": 0,
    "f64": 1,
    "f16": 2,
    "i8": 3,
    "c32": 4,
    "c64": 5,
    "i32": 10,
    "bf16": 14,
    "f8e4m3": 28,
    "f8e5m2": 29,
    "f4e2m1": 33,
}
COMPUTE_CODES = {"f16": 64, "f32": 68, "f64": 70, "i32": 72, "tf32": 77}
ACTIVATION_CODES = {None: 0, "relu": 2, "gelu": 32, "relu_aux": 130, "gelu_aux": 160}
_SCALE_CODES = {None: 0, "scalar": 1, "vector": 4}

KEY_WORDS = 38
_MAGIC = 0x31454C4241545F4B
_HEADER = struct.Struct("=8q128s")
_WINNER = struct.Struct(f"={KEY_WORDS}q10q")
_STEP = struct.Struct(f"={KEY_WORDS}q64s11q40q64s")
_MAP = struct.Struct("=9q")

WinnerState = Literal["unchecked", "verified", "differed", "failed"]


def encode_key(gemm: Gemm, workspace_bytes: int | None = None) -> tuple[int, ...]:
    """Give the key that the interposer makes of this call. All words but the last two decide a match."""
    call = gemm.cublas or CublasCall()
    return (
        *(gemm.m, gemm.n, gemm.k, gemm.batch, gemm.trans_a == "T", gemm.trans_b == "T"),
        *(TYPE_CODES[name] for name in (gemm.a_type, gemm.b_type, gemm.c_type, gemm.d_type)),
        COMPUTE_CODES[gemm.compute_type],
        *(gemm.lda, gemm.ldb, gemm.ldc, gemm.ldd, gemm.stride_a, gemm.stride_b, gemm.stride_c, gemm.stride_d),
        gemm.beta_zero,
        TYPE_CODES[gemm.bias_type] if gemm.bias_type else -1,
        ACTIVATION_CODES[gemm.activation],
        *(_SCALE_CODES[gemm.scale_a], _SCALE_CODES[gemm.scale_b]),
        call.api == "cublaslt",
        *call.alignment,
        *(call.math_mode, call.pointer_mode, call.sm_count_target, call.fast_accumulate),
        *(call.out_of_place, call.special, call.algo_restricted),
        call.workspace_bytes if workspace_bytes is None else workspace_bytes,
    )


def decode_key(words: Sequence[int]) -> Gemm:
    """Make the Gemm of a key. Codes that we have no name for keep their number."""
    types = {code: name for name, code in TYPE_CODES.items()}
    computes = {code: name for name, code in COMPUTE_CODES.items()}
    activations = {code: name for name, code in ACTIVATION_CODES.items()}
    scales = {code: name for name, code in _SCALE_CODES.items()}
    a_type, b_type, c_type, d_type = (types.get(code, f"type{code}") for code in words[6:10])
    m, n, k, batch, lda, ldb, ldc, ldd = (_size(word) for word in (*words[:4], *words[11:15]))
    return Gemm(
        m=m,
        n=n,
        k=k,
        batch=batch,
        trans_a="T" if words[4] else "N",
        trans_b="T" if words[5] else "N",
        a_type=a_type,
        b_type=b_type,
        c_type=c_type,
        d_type=d_type,
        compute_type=computes.get(words[10], f"compute{words[10]}"),
        lda=lda,
        ldb=ldb,
        ldc=ldc,
        ldd=ldd,
        stride_a=words[15],
        stride_b=words[16],
        stride_c=words[17],
        stride_d=words[18],
        beta_zero=bool(words[19]),
        bias_type=None if words[20] < 0 else types.get(words[20], f"type{words[20]}"),
        activation=activations.get(words[21], f"epilogue{words[21]}"),
        scale_a=scales.get(words[22], "block"),
        scale_b=scales.get(words[23], "block"),
        cublas=CublasCall(
            api="cublaslt" if words[24] else "cublas",
            alignment=(words[25], words[26], words[27], words[28], words[29]),
            math_mode=words[30],
            pointer_mode=words[31],
            sm_count_target=words[32],
            fast_accumulate=bool(words[33]),
            out_of_place=bool(words[34]),
            special=bool(words[35]) or min(*words[:4], *words[11:15]) < 0,
            algo_restricted=bool(words[36]),
            workspace_bytes=_size(words[37]),
        ),
    )


def _size(word: int) -> int:
    # cuBLASLt allows negative leading dimensions. Such a call is marked special, and never tuned.
    return min(abs(word), (1 << 62) - 1)


def encode_table(
    winners: Sequence[tuple[Gemm, Plan]],
    read_code: Callable[[str], bytes],
    gpu: Gpu,
    library_version: int,
    *,
    verify: bool = False,
) -> bytes:
    """Lay winners out for the interposer: the header, the winners sorted by size, the cubins, the plans."""
    start = _HEADER.size + len(winners) * _WINNER.size
    rest = bytearray()
    code_offsets = {}
    for digest in sorted({digest for _, plan in winners for digest in plan.codes}):
        rest += bytes(-(start + len(rest)) % 16)
        code_offsets[digest] = start + len(rest)
        rest += read_code(digest)
    rest += bytes(-len(rest) % 8)
    rows = []
    min_ns: dict[int, int] = {}
    # Of the winners that serve a call, the interposer takes the first: the one tuned nearest to its n.
    order = sorted(enumerate(winners), key=lambda w: (w[1][0].m, w[1][0].n, bool(w[1][1].least_n)))
    for number, (gemm, plan) in reversed(order):
        min_n = min_ns[gemm.m] = min(min_ns.get(gemm.m, gemm.n), plan.least_n or gemm.n)
        maps = []
        for step in plan.steps:
            maps.append(start + len(rest))
            rest += b"".join(map(_encode_map, step.maps if isinstance(step, KernelStep) else ()))
        words = (plan.least_n or 0, min_n, 0, plan.scratch_bytes, start + len(rest), len(plan.steps), number)
        rows.append(_WINNER.pack(*encode_key(gemm), *words, 0, 0, 0))
        rest += b"".join(
            _encode_step(step, code_offsets, at) for step, at in zip(plan.steps, maps, strict=True)
        )
    header = _HEADER.pack(
        _MAGIC, verify, library_version, gpu.compute_units, len(winners), 0, 0, 0, gpu.name.encode()
    )
    return b"".join([header, *reversed(rows), rest])


def _words(*arguments: Argument) -> list[int]:
    return [word for base, offset in arguments for word in (get_args(Base).index(base), offset)]


def _encode_map(x: TensorMap) -> bytes:
    return _MAP.pack(*_words(x.start, x.columns), x.rows, x.items, x.pitch, x.stride, x.box_columns)


def _encode_step(step: PlanStep, code_offsets: dict[str, int], maps_offset: int) -> bytes:
    arguments = _words(*step.arguments)
    counted = [len(step.arguments), *arguments, *[0] * (40 - len(arguments))]
    if isinstance(step, KernelStep):
        code_id = hash((step.code, step.name))
        launch = (
            code_offsets[step.code],
            code_id,
            *step.grid,
            step.threads,
            step.shared_bytes,
            step.overlaps,
            maps_offset,
            len(step.maps),
        )
        return _STEP.pack(*[0] * KEY_WORDS, b"", *launch, *counted, step.name.encode())
    key = encode_key(step.gemm, step.workspace_bytes)
    return _STEP.pack(*key, bytes.fromhex(step.algo), *[0] * 10, *counted, b"")


@dataclass(frozen=True)
class WinnerCounts:
    """What the interposer noted of one winner. `declined` calls matched, and went to cuBLAS all the same."""

    state: WinnerState
    rerouted: int
    declined: int


@dataclass(frozen=True)
class TableCounts:
    """What the interposer noted in a table. `mismatched` is set by another GPU or library version."""

    calls: int
    mismatched: bool
    # Calls that have a winner, and whose program restricts cuBLAS's algorithms.
    restricted: int
    # In the order in which they were given.
    winners: list[WinnerCounts]


def decode_counts(table: bytes) -> TableCounts:
    """Read the counters of a table that a program has used."""
    *_, count, calls, mismatched, restricted, _ = _HEADER.unpack_from(table)
    rows = _WINNER.iter_unpack(table[_HEADER.size : _HEADER.size + count * _WINNER.size])
    tails = sorted(row[-4:] for row in rows)
    winners = [WinnerCounts(get_args(WinnerState)[state], *counts) for _, state, *counts in tails]
    return TableCounts(calls, bool(mismatched), restricted, winners)
