"""Finds the base file that an incremental file belongs in. Names come last: they change with the version."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelscope.core.errors import InputError
from kernelscope.gemm.tensile.logic import Header
from kernelscope.gemm.tensile.target import architectures

# What sets problem types apart, with the value that holds in a version that lacks the key.
_TRAITS: dict[str, Any] = {
    **dict.fromkeys(("OperationType", "DataType", "DestDataType", "ComputeDataType")),
    **dict.fromkeys(("UseBeta", "StridedBatched"), True),
    **dict.fromkeys(("TransposeA", "TransposeB", "ComplexConjugateA", "ComplexConjugateB"), 0),
    **dict.fromkeys(("Batched", "GroupedGemm", "Sparse", "HighPrecisionAccumulate", "F32XdlMathOp"), 0),
    **dict.fromkeys(("UseBias", "UseE", "Gradient", "UseScaleCD", "UseScaleAlphaVec", "OutputAmaxD"), 0),
    **dict.fromkeys(("SwizzleTensorA", "SwizzleTensorB", "MXBlockA", "MXBlockB", "StochasticRounding"), 0),
    **dict.fromkeys(("UseGateResidual", "FusedGemmA2A", "UseInitialStridesAB", "UseInitialStridesCD"), 0),
    **dict.fromkeys(("ActivationNoGuard", "OutputPeerD", "ScaleZeroPointA"), 0),
    **dict.fromkeys(("MXBlockFreeA", "MXBlockFreeB"), 1),
    "FusedA2A": "Disabled",
    "Int4EncodingA": "Signed",
    "ScaleBlockSizesA": [],
}
_INT8 = 8
# The chip whose logic serves every gfx950.
_USUAL_CHIP = "75a0"


class Gpu(NamedTuple):
    """What decides which logic files a library uses."""

    arch: str
    cus: int | None
    chip: str | None

    @classmethod
    def of(cls, incremental: Header, library: Sequence[Header]) -> "Gpu":
        """Tell the GPU that a file was tuned on. Tensile does not always write its CU count."""
        facts, counts = architectures().get(incremental.arch), {header.cus for header in library}
        usual = min(counts, key=bool, default=None) or (facts.full_cus if facts else None)
        return cls(incremental.arch, incremental.cus or usual, min(_own_chips(incremental), default=None))

    def runs(self, header: Header) -> bool:
        """Tell whether a file serves this GPU."""
        chips = _own_chips(header)
        return (
            header.arch == self.arch and header.cus in (None, self.cus) and (not chips or self.chip in chips)
        )


def _own_chips(header: Header) -> frozenset[str]:
    return frozenset() if _USUAL_CHIP in header.chips else header.chips


def traits(header: Header) -> dict[str, Any]:
    """Give the parts of a problem type that decide which calls its solutions can serve."""
    given = header.problem_type
    found = {name: given.get(name, default) for name, default in _TRAITS.items()}
    for name in ("DataTypeA", "DataTypeB", "MacDataTypeA", "MacDataTypeB"):
        found[name] = given.get(name, found["DataType"])
    if found["DataType"] in (13, 14, 17, 18):
        # A mixed 8-bit type names both operands, and versions differ in how they repeat it.
        found |= dict.fromkeys(("DataTypeA", "DataTypeB", "MacDataTypeA", "MacDataTypeB"))
    scale = given.get("UseScaleAB") or ""
    found["UseScaleAB"] = "Scalar" if scale is True else scale
    found["BiasSrc"] = found["UseBias"] and given.get("BiasSrc", "D")
    usual = (found[name] for name in ("DataType", "ComputeDataType", "DestDataType") if found[name] != _INT8)
    listed = given.get("BiasDataTypeList")
    found["BiasDataTypeList"] = found["UseBias"] and sorted(
        {*map(str, listed if isinstance(listed, list) else usual)}
    )
    found["ActivationType"] = given.get("ActivationType", "none") != "none" and given["ActivationType"]
    activation_type = given.get("ActivationComputeDataType", found["ComputeDataType"])
    found["ActivationComputeDataType"] = activation_type if found["ActivationType"] else None
    # Only grouped calls need it. Elsewhere it changes no more than the order of the files.
    found["SupportUserArgs"] = bool(found["GroupedGemm"] and given.get("SupportUserArgs"))
    for side in "AB":
        found[f"DataTypeMXS{side}"] = found[f"MXBlock{side}"] and given.get(f"DataTypeMXS{side}")
    found["DataTypeE"] = found["UseE"] and given.get("DataTypeE", found["DestDataType"])
    return found


def check_belongs(incremental: Header, library: Sequence[Header]) -> None:
    """Refuse a file for another GPU or kind of table than the library's."""
    same_arch = [header for header in library if header.arch == incremental.arch]
    same_gpu = [header for header in same_arch if _same_cus(header, incremental)]
    counted = [header for header in same_arch if header.cus]
    if library and (
        not same_gpu or (counted and not any(_same_cus(header, incremental) for header in counted))
    ):
        other = (counted or library)[0]
        raise InputError(
            f"{incremental.path} is for {_gpu(incremental)}, and {other.path} is for {_gpu(other)}. "
            "Architectures cannot be mixed: merge into the logic folder of the GPU that was tuned"
        )
    if (
        incremental.chips
        and same_gpu
        and all(_own_chips(header) for header in same_gpu)
        and not any(header.chips & _own_chips(incremental) for header in same_gpu)
    ):
        raise InputError(
            f"{incremental.path} is for {_chips(incremental)}, and {same_gpu[0].path} is for {_chips(same_gpu[0])}. "
            "Merge into the logic folder of the chip that was tuned"
        )
    if same_gpu and all(header.library_type != incremental.library_type for header in same_gpu):
        raise InputError(
            f"{incremental.path} has a {incremental.library_type} table, and {same_gpu[0].path} has a "
            f"{same_gpu[0].library_type} one. Merge into the {incremental.library_type} folder"
        )
    if counted and not incremental.cus and 2 * len(counted) > len(same_arch):
        logging.getLogger(__name__).warning(
            f"{incremental.path} names no CU count, and this library is for {_gpu(counted[0])}. "
            "Check that it was tuned on that GPU"
        )


def partner(incremental: Header, library: Sequence[Header]) -> Header | None:
    """Find the library's file of the same GPU, table and problem type. None if the file is new to it."""
    wanted = traits(incremental)
    alike = [
        header
        for header in library
        if header.arch == incremental.arch
        and _same_cus(header, incremental)
        and header.library_type == incremental.library_type
        and (not _own_chips(header) or not incremental.chips or header.chips & incremental.chips)
        and header.metric == incremental.metric
        and not _would_hide(header, incremental)
        and traits(header) == wanted
    ]
    name = plain_name(incremental)
    if alike:
        found = min(alike, key=lambda header: (plain_name(header) != name, _remoteness(header, incremental)))
        _warn_of_differences(found, incremental)
        return found
    for header in library:
        if plain_name(header) == name:
            theirs = traits(header) | _place(header)
            ours = wanted | _place(incremental)
            differences = [f"{key} ({theirs[key]}, {ours[key]})" for key in ours if theirs[key] != ours[key]]
            raise InputError(
                f"{header.path} and {incremental.path} share a name but differ in {', '.join(differences)}. "
                "If both belong in this library, rename the second"
            )
    return None


def _would_hide(header: Header, incremental: Header) -> bool:
    """Winners that were tuned without user arguments are meant for a file that answers earlier."""
    return bool(header.problem_type.get("SupportUserArgs")) and not incremental.problem_type.get(
        "SupportUserArgs", True
    )


def _remoteness(header: Header, incremental: Header) -> tuple[bool, ...]:
    """Of two files that are otherwise alike, hipBLASLt looks first in the one without user arguments."""
    user_args = bool(header.problem_type.get("SupportUserArgs"))
    return header.chips != incremental.chips, header.cus != incremental.cus, user_args


def plain_name(header: Header) -> str:
    """Give the name that a file has in a library, where nothing is gzipped."""
    return header.path.name.removesuffix(".gz")


def _place(header: Header) -> dict[str, object]:
    chips = sorted(header.chips)
    return {
        "SupportUserArgs": header.problem_type.get("SupportUserArgs"),
        "the GPU": _gpu(header),
        "DeviceNames": chips,
        "LibraryType": header.library_type,
        "PerfMetric": header.metric,
    }


def _same_cus(first: Header, second: Header) -> bool:
    return not first.cus or not second.cus or first.cus == second.cus


def _gpu(header: Header) -> str:
    return f"{header.arch} with {header.cus} CUs" if header.cus else header.arch


def _chips(header: Header) -> str:
    return f"Device {', '.join(sorted(header.chips))}"


def _warn_of_differences(base: Header, incremental: Header) -> None:
    warn, facts = logging.getLogger(__name__).warning, architectures().get(base.arch)
    if not base.cus and incremental.cus and facts and incremental.cus != facts.full_cus:
        warn(f"{base.path} serves every {base.arch}, and gets sizes tuned on {incremental.cus} CUs")
    if _own_chips(incremental) and not _own_chips(base):
        warn(f"{base.path} serves every {base.arch}, and gets sizes tuned on {_chips(incremental)}")
    if base.version.partition(".")[0] != incremental.version.partition(".")[0]:
        warn(f"{base.path} is of Tensile {base.version}, and gets solutions of {incremental.version}")
