"""Pairs the calls in one process's log with the Tensile kernels that it launched.

Neither side names the other. But a kernel's name and grid tell which calls it could serve, and a library
launches in the order in which it logs.
"""

import re
from collections.abc import Sequence

import numpy as np

from kernelscope.core.gemm import Gemm
from kernelscope.profile.arrays import Array, first_rows, row_codes

_LAYOUT = re.compile(r"Cijk_A(ilk|lik)C?_B(ljk|jlk)C?_(?:([HBSD])(?!8))?")
_TILE = re.compile(r"_MT([1-9]\d{0,3})x([1-9]\d{0,3})x")
_SPLITS = re.compile(r"_GSU([1-9]\d{0,3})_")
# Stream-K and persistent kernels size their grid by the GPU.
_OWN_GRID = re.compile(r"_(?:SK|PK)[1-9]\d*(?:_|$)")
_LETTERS = {"f16": "H", "bf16": "B", "f32": "S", "f64": "D"}

# An empty text and a 0 stand for what is not known, and fit everything.
_CALL = np.dtype([("layout", "U2"), ("letter", "U1"), ("m", "i8"), ("n", "i8"), ("batch", "i8")])
_LAUNCH = np.dtype(
    [("layout", "U2"), ("letter", "U1"), ("m", "i8"), ("n", "i8"), ("splits", "i8"), ("groups", "i8")]
)


def is_of_hipblaslt(kernel: str) -> bool:
    """Tell hipBLASLt's Tensile kernels from rocBLAS's."""
    return "_UserArgs" in kernel


def pair_calls(
    gemms: Sequence[Gemm], calls: Array, names: Sequence[str], kernels: Array, workgroups: Array
) -> tuple[Array, Array]:
    """Give each call the position of its launch or -1, and each call whether any launch could serve it.

    `calls` index `gemms` and `kernels` index `names`, both in their order. Calls and launches that could be
    mistaken for each other form a set. It is paired in order if it has as many of each and every pair fits.
    """
    paired = np.full(len(calls), -1)
    if not len(calls) or not len(kernels):
        return paired, np.zeros(len(calls), bool)
    kinds = row_codes(kernels, workgroups)
    launches = np.array([_launch(names[kernels[at]], workgroups[at]) for at in first_rows(kinds)], _LAUNCH)
    problems = np.array([_call(gemm) for gemm in gemms], _CALL)
    called = np.bincount(calls, minlength=len(gemms)) > 0
    set_of_gemm, served = np.arange(len(gemms)), np.zeros(len(gemms), bool)
    gemm_of_kind = np.full(len(launches), -1)
    for kind, launch in enumerate(launches):
        if (fitting := _fits(problems, launch) & called).any():
            gemm_of_kind[kind] = fitting.argmax()
            set_of_gemm[np.isin(set_of_gemm, set_of_gemm[fitting])] = set_of_gemm[gemm_of_kind[kind]]
            served |= fitting
    set_of_call = set_of_gemm[calls]
    set_of_launch = np.append(set_of_gemm, -1)[gemm_of_kind][kinds]
    for number in np.unique(set_of_gemm[served]):
        asked, ran = np.flatnonzero(set_of_call == number), np.flatnonzero(set_of_launch == number)
        if len(asked) == len(ran) and _fits(problems[calls[asked]], launches[kinds[ran]]).all():
            paired[asked] = ran
    return paired, served[calls]


def _call(gemm: Gemm) -> tuple[str, str, int, int, int]:
    letter = _LETTERS.get(gemm.a_type, "") if gemm.a_type == gemm.b_type else ""
    # The members of a grouped call share one launch, whose time cannot be divided among them.
    batch = 0 if gemm.hipblaslt and gemm.hipblaslt.grouped else gemm.batch
    return gemm.trans_a + gemm.trans_b, letter, gemm.m, gemm.n, batch


def _launch(name: str, workgroups: int) -> tuple[str, str, int, int, int, int]:
    layout, tile, splits = _LAYOUT.search(name), _TILE.search(name), _SPLITS.search(name)
    return (
        "NT"[layout[1] == "lik"] + "NT"[layout[2] == "jlk"] if layout else "",
        layout[3] or "" if layout else "",
        int(tile[1]) if tile else 1,
        int(tile[2]) if tile else 1,
        # hipBLASLt splits k by an argument, whatever the name says.
        int(splits[1]) if splits and not is_of_hipblaslt(name) else 0,
        workgroups if tile and not _OWN_GRID.search(name) else 0,
    )


def _fits(call: Array, launch: Array) -> Array:
    """A launch has the call's transposes and type, and a workgroup for each tile and each part of k."""
    tiles = -(-call["m"] // launch["m"]) * -(-call["n"] // launch["n"]) * call["batch"]
    splits, rest = np.divmod(launch["groups"], np.maximum(tiles, 1))
    fitting: Array = (
        (tiles > 0)
        & ((launch["layout"] == "") | (launch["layout"] == call["layout"]))
        & ((launch["letter"] == "") | (call["letter"] == "") | (launch["letter"] == call["letter"]))
        & ((launch["groups"] == 0) | (rest == 0) & ((launch["splits"] == 0) | (launch["splits"] == splits)))
    )
    return fitting
