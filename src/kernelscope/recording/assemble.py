"""Joins the spools of a program's processes into one Capture."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from kernelscope.binary.cubin import kernel_names
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.gemm import Gemm
from kernelscope.profile.capture import DISPATCHES, GEMM_CALLS, Capture, CaptureInfo, make_table
from kernelscope.profile.events import COPIES
from kernelscope.recording.host_events import read_host_events, with_host_events
from kernelscope.recording.spool import Spool
from kernelscope.recording.spool_files import Column

T = TypeVar("T")

# By CUpti_ActivityMemcpyKind, in which an array counts as the device.
_COPY_KINDS = {
    **{-1: "memset", 1: "HtoD", 2: "DtoH", 3: "HtoD", 4: "DtoH", 9: "HtoH", 10: "PtoP"},
    **dict.fromkeys(range(5, 9), "DtoD"),
}


def assemble(spools: Sequence[Spool], info: CaptureInfo, hidden: tuple[str, ...] = ()) -> Capture:
    """Number kernels, GEMMs, calls, GPUs and code across processes, and order the dispatches by start.

    Python frames from the `hidden` folders are left out.
    """
    kernels: dict[str, int] = {}
    gemms: dict[Gemm, int] = {}
    codes: dict[str, int] = {}
    code_files: dict[str, Path] = {}
    devices = {
        identity: gpu
        for spool in spools
        for ordinal, (identity, gpu) in spool.events.devices.items()
        if ordinal in spool.dispatches["device"] or ordinal in spool.copies["device"]
    }
    device_numbers = {identity: number for number, identity in enumerate(devices)}
    parts: dict[str, list[Column]] = defaultdict(list)
    calls: dict[str, list[Column]] = defaultdict(list)
    copies, call_count = [COPIES.empty_table()], 0
    starts = [work["start_ns"] for spool in spools for work in (spool.dispatches, spool.copies)]
    origin = min((int(own.min()) for own in starts if len(own)), default=0)
    for spool in spools:
        own, events = dict(spool.dispatches), spool.events
        own["code"] = _find_code(spool, codes, code_files)
        own["kernel"] = _renumber(own["kernel"], events.kernels, kernels)
        identities = {ordinal: identity for ordinal, (identity, _) in events.devices.items()}
        own["device"] = _renumber(own["device"], identities, device_numbers)
        own["gemm_call"] = np.where(own["gemm_call"] < 0, -1, own["gemm_call"] + call_count)
        own["process"] = np.full(len(own["kernel"]), spool.pid)
        for name, column in own.items():
            parts[name].append(column)
        calls["gemm"].append(_renumber(spool.call_gemms, events.gemms, gemms))
        calls["process"].append(np.full(len(spool.call_gemms), spool.pid))
        call_count += len(spool.call_gemms)
        copies.append(
            _copy_table(spool, _renumber(spool.copies["device"], identities, device_numbers), origin)
        )

    libraries = {library: None for spool in spools for library in spool.events.libraries.values()}
    environment = msgspec.structs.replace(
        info.environment, gpus=tuple(devices.values()) or info.environment.gpus, libraries=tuple(libraries)
    )
    call_columns = {"id": np.arange(call_count)} | {
        name: np.concatenate(part) for name, part in calls.items()
    }
    capture = Capture(
        msgspec.structs.replace(info, environment=environment, gemms=tuple(gemms)),
        _dispatch_table(
            {name: np.concatenate(part) for name, part in parts.items()}, list(kernels), list(codes), origin
        ),
        make_table(GEMM_CALLS, call_columns),
        code_files,
        copies=pa.concat_tables(copies).unify_dictionaries().sort_by("start_ns"),
    )
    hosts = [read_host_events(spool.folder, spool.pid, origin, hidden) for spool in spools]
    return with_host_events(capture, hosts, traced=("api_calls", "ranges", "overhead"))


def _copy_table(spool: Spool, devices: Column, origin: int) -> pa.Table:
    own, kinds = spool.copies, dict[str, int]()
    codes = _renumber(own["kind"], _COPY_KINDS, kinds)
    return make_table(
        COPIES,
        own
        | {name: own[name] - origin for name in ("start_ns", "end_ns")}
        | {
            "kind": pa.array(kinds, pa.string()).take(pa.array(codes, mask=codes < 0)).dictionary_encode(),
            "device": pa.array(devices, mask=devices < 0),
            "process": np.full(len(devices), spool.pid),
        },
    )


def _renumber(local: Column, meanings: dict[int, T], shared: dict[T, int]) -> Column:
    """Turn one process's numbers into those of `shared`, which grows. What has no meaning becomes -1."""
    distinct, index = np.unique(local, return_inverse=True)
    numbers = [
        shared.setdefault(meanings[n], len(shared)) if n in meanings else -1 for n in distinct.tolist()
    ]
    return np.array(numbers, np.int64)[index]


def _find_code(spool: Spool, codes: dict[str, int], files: dict[str, Path]) -> Column:
    ran = set(spool.events.kernels.values())
    holders: dict[str, list[int]] = defaultdict(list)
    for path in sorted(spool.folder.glob("*.cubin"), key=lambda path: int(path.stem)):
        try:
            for name in ran.intersection(kernel_names(path.read_bytes())):
                holders[name].append(int(path.stem))
        except InputError:
            continue  # A kill cut it short. Its kernels count as having no code.
    pairs = spool.dispatches["kernel"] << 32 | spool.dispatches["module"]
    names: dict[int, str] = {}
    chosen = {}
    for pair in np.unique(pairs).tolist():
        if modules := holders.get(spool.events.kernels.get(pair >> 32, "")):
            module = modules[max(bisect_right(modules, pair & 0xFFFFFFFF) - 1, 0)]
            if module not in names:
                path = spool.folder / f"{module}.cubin"
                names[module] = hashlib.sha256(path.read_bytes()).hexdigest()[:16] + ".cubin"
                files[names[module]] = path
            chosen[pair] = names[module]
    return _renumber(pairs, chosen, codes)


def _dispatch_table(
    columns: dict[str, Column], kernels: list[str], codes: list[str], origin: int
) -> pa.Table:
    if not kernels:
        return DISPATCHES.empty_table()
    order = np.argsort(columns["start_ns"], kind="stable")
    columns["start_ns"] -= origin
    columns["end_ns"] -= origin
    for name in ("graph_node", "captured_as"):
        columns[name][columns[name] == 0] = -1
    arrays = {name: pa.array(column[order], mask=column[order] < 0) for name, column in columns.items()}
    for name, texts in (("kernel", kernels), ("code", codes)):
        arrays[name] = pa.DictionaryArray.from_arrays(arrays[name], pa.array(texts, pa.string()))
    try:
        return make_table(DISPATCHES, {"id": np.arange(len(order)), **arrays})
    except pa.ArrowInvalid as error:
        raise KernelscopeError(f"the recording is damaged: {error}") from None
