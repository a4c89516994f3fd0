"""A command line on the samples for each kind of `--json` output, and the keys that it has.

A class stands for its fields, which tests/interface.txt pins.
"""

import typing

import msgspec

from kernelscope import Gemm, Kernel
from kernelscope import results as r

from support.interface import our_types


def _beside(kind, flattened=None, inner=None, **more):
    fields = typing.get_type_hints(kind) | (typing.get_type_hints(inner) if inner else {}) | more
    return {name: hint for name, hint in fields.items() if name != flattened}


def _row_of(kind, field):
    return next(our_types(typing.get_type_hints(kind)[field]))


def _keys(names):
    return dict.fromkeys(names.split())


_LISTING = _beside(r.Listing, "kernel", Kernel)
_DIFF = _keys("same removed added") | {"other": _LISTING, "steps": [_row_of(r.ListingDifference, "steps")]}
_GEMM_ROW = _beside(_row_of(r.GemmRanking, "gemms"), "gemm", Gemm)

SHAPES = {
    "optimize --runs 2 -- ./program": r.Optimization,
    "demo": r.Optimization,
    "doctor": r.Checkup,
    "record -o new-run -- ./program": _keys(
        "capture exit_code dispatch_count gemm_call_count partial dropped_records notes"
    ),
    "analyze sweep.csv -d 5": r.Analysis,
    "analyze run run": r.Analysis,
    "analyze --list-metrics gfx942": r.MetricList,
    "apply winners -- ./program": r.Applied,
    "which --arch MI250X --asm -- rocblas-bench -f gemm -m 8 -n 8 -k 8": _beside(
        r.Calls, listings=[_LISTING]
    ),
    "kernels libmine.so": {"kernels": [Kernel], "extracted": None},
    "asm amd.co -k xorwow": _LISTING,
    "asm old/libmine.so -k softmax --diff new/libmine.so": _LISTING | {"diff": _DIFF},
    "gemm list gemms_1.log": _beside(r.GemmRanking, gemms=[_GEMM_ROW]),
    "gemm tune gemms_1.log -o tuning": r.HipblasltTuning,
    "gemm tensile --hipblaslt-log gemms_1.log": r.TensilePlan,
    "gemm merge base incremental merged": r.MergeResult,
    "gemm merge winners winners both": r.Tuning,
    "isa encode --spec toy lines.sass": {"refused": None, "lines": [_keys("hex error")]},
    "isa decode --spec toy words.txt": {"refused": None, "lines": [_keys("text error")]},
    "isa verify --spec toy toy/toy.cubin": r.Verification,
    "isa diff toy toy": r.SpecDifference,
    "isa disassemble toy/toy.cubin --spec toy": _keys("file text"),
    "isa assemble toy/toy.sass --spec toy -o new.cubin": r.Assembled,
    "isa check old/libmine.so --spec toy": r.Checked,
    "experiment new first": _keys("folder"),
    "experiment build sizes": {"images": [r.BuiltImage]},
    "experiment build sizes --dry-run": _keys("builds"),
    "experiment run sizes": r.Findings,
    "experiment run sizes --dry-run": r.ExperimentPlan,
    "experiment report examples/blas-experiment": r.Findings,
    "experiment compare stored stored": r.Compared,
    "experiment import llama.log": r.Imported,
}
# These ask nvdisasm for minutes, or need a GPU, so tests/isa checks their keys.
SOLVING = (
    "isa solve --arch sm_90a",
    "isa scan --arch sm_90a old/libmine.so",
    "isa populate-cache --arch sm_90a",
    "isa mutate --arch sm_90a",
    "isa measure --spec toy",
)


def misfits(value, shape, path=""):
    """Name the keys that a value has too few or too many, at any depth."""
    options = typing.get_args(shape)
    if isinstance(value, list):
        inner = shape[0] if isinstance(shape, list) else shape
        return [one for item in value for one in misfits(item, inner, path)]
    if not isinstance(value, dict) or shape is None:
        return [path] if isinstance(shape, dict) else []
    if typing.get_origin(shape) is dict:
        return misfits(list(value.values()), options[1], path)
    if options:
        return min((misfits(value, one, path) for one in options if one not in (type(None), ...)), key=len)
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        config = shape.__struct_config__
        shape = {
            field.name: field.type
            for field in msgspec.structs.fields(shape)
            if field.required or field.name in value or not config.omit_defaults
        } | ({config.tag_field: None} if config.tag else {})
    if not isinstance(shape, dict):
        return [path]
    inside = (
        one for key in shape if key in value for one in misfits(value[key], shape[key], f"{path}.{key}")
    )
    return [*(f"{path}.{key}" for key in shape.keys() ^ value.keys()), *inside]
