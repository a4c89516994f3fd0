"""rocprofv3's JSON output: its kernels, copies, HIP and RCCL calls, ROCTx ranges and PC samples."""

from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from kernelscope.core.errors import InputError
from kernelscope.core.files import read_text, sniff_encoding
from kernelscope.profile import events
from kernelscope.profile.capture import Capture, make_table
from kernelscope.profile.readers.amd_specs import Hardware, describe_gpu
from kernelscope.profile.readers.nccl_calls import NCCL_CALLS
from kernelscope.profile.readers.passes import Pass
from kernelscope.profile.readers.rocm_events import Events, copy_table, message_bytes, with_events
from kernelscope.profile.readers.rocprof_samples import Sample, reason_of, with_samples
from kernelscope.profile.readers.rocprof_tables import amd_dispatches
from kernelscope.profile.readers.source import Source

_LIMIT_MIB = 2048
_GPU = 2  # an agent's type


class _Handle(msgspec.Struct, frozen=True, gc=False):
    handle: int | None = None


class _Correlation(msgspec.Struct, frozen=True, gc=False):
    internal: int | None = None


class _Sizes(msgspec.Struct, gc=False):
    x: int
    y: int
    z: int


class _Record(msgspec.Struct, gc=False, kw_only=True):
    start_timestamp: int
    end_timestamp: int
    kind: int = 0
    operation: int = 0
    thread_id: int | None = None
    correlation_id: _Correlation = _Correlation()
    stream_id: _Handle = _Handle()


class _DispatchInfo(msgspec.Struct, gc=False):
    agent_id: _Handle
    kernel_id: int
    dispatch_id: int
    workgroup_size: _Sizes
    grid_size: _Sizes
    queue_id: _Handle = _Handle()
    private_segment_size: int | None = None
    group_segment_size: int | None = None


class _Dispatch(_Record, gc=False, kw_only=True):
    dispatch_info: _DispatchInfo


class _Copy(_Record, gc=False, kw_only=True):
    src_agent_id: _Handle
    dst_agent_id: _Handle
    bytes: int | None = None


class _Argument(msgspec.Struct, gc=False):
    name: str = ""
    value: str | int = ""


class _RcclCall(_Record, gc=False, kw_only=True):
    args: list[_Argument] = []


class _Pc(msgspec.Struct, gc=False):
    code_object_id: int
    code_object_offset: int


class _Snapshot(msgspec.Struct, frozen=True, gc=False):
    stall_reason: str = ""


class _SampleRecord(msgspec.Struct, gc=False):
    pc: _Pc
    dispatch_id: int
    wave_issued: int | bool = 0
    snapshot: _Snapshot = _Snapshot()


class _Sample(msgspec.Struct, gc=False):
    record: _SampleRecord
    inst_index: int = -1


class _Records(msgspec.Struct):
    kernel_dispatch: list[_Dispatch] = []
    memory_copy: list[_Copy] = []
    hip_api: list[_Record] = []
    marker_api: list[_Record] = []
    rccl_api: list[_RcclCall] = []
    pc_sample_host_trap: list[_Sample] = []
    pc_sample_stochastic: list[_Sample] = []


class _Symbol(msgspec.Struct):
    kernel_id: int
    kernel_name: str = ""
    code_object_id: int | None = None
    arch_vgpr_count: int | None = None
    accum_vgpr_count: int | None = None
    sgpr_count: int | None = None


class _Kind(msgspec.Struct):
    operations: list[str] = []


class _Message(msgspec.Struct):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_Kind] = []
    marker_api: list[_Message] = []
    pc_sample_instructions: list[str] = []


class _Metadata(msgspec.Struct):
    pid: int | None = None


class _Callbacks(msgspec.Struct):
    counter_collection: list[msgspec.Raw] = []


class _Process(msgspec.Struct):
    buffer_records: _Records
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    agents: list[dict[str, Any]] = []
    kernel_symbols: list[_Symbol] = []
    strings: _Strings = msgspec.field(default_factory=_Strings)
    callback_records: _Callbacks = msgspec.field(default_factory=_Callbacks)

    def devices(self) -> dict[int | None, int]:
        """Number the agents by their handles, as the CSV files do."""
        return {a["id"]["handle"]: a.get("logical_node_id", at) for at, a in enumerate(self.agents)}


class _File(msgspec.Struct):
    processes: list[_Process] = msgspec.field(name="rocprofiler-sdk-tool")


def read(source: Source) -> Capture | None:
    """Read the file whole."""
    if '"rocprofiler-sdk-tool"' not in source.start.decode(sniff_encoding(source.start[:4]), "replace")[:100]:
        return None
    try:
        text = read_text(source.path, _LIMIT_MIB, "rocprofv3's JSON. Ask for --output-format csv or rocpd")
        processes = msgspec.json.decode(text, type=_File).processes
        dispatches = pa.concat_tables(map(_dispatches, processes)).unify_dictionaries()
        counted = any(one.callback_records.counter_collection for one in processes)
        notes = ["Counters are not read from JSON. Ask for --output-format csv or rocpd."] * counted
        capture = _hardware(processes[0]).capture("rocprofv3 JSON", Pass(source.path.name, dispatches), notes)
        capture = with_samples(capture, (one for process in processes for one in _samples(process)))
        return with_events(capture, map(_events, processes))
    except (
        LookupError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
        msgspec.DecodeError,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{source.path} is truncated or damaged: {error}") from None


def _common(process: _Process, records: list[Any]) -> dict[str, list[Any]]:
    return {
        "start_ns": [one.start_timestamp for one in records],
        "end_ns": [one.end_timestamp for one in records],
        "process": [process.metadata.pid] * len(records),
        "thread": [one.thread_id for one in records],
        "correlation": [one.correlation_id.internal for one in records],
        "stream": [one.stream_id.handle for one in records],
    }


def _integers(columns: dict[str, list[Any]]) -> dict[str, pa.ChunkedArray]:
    return {name: pa.chunked_array([values], pa.int64()) for name, values in columns.items()}


def _texts(values: list[str]) -> pa.ChunkedArray:
    return pa.chunked_array([values], pa.string()).dictionary_encode()


def _dispatches(process: _Process) -> pa.Table:
    records = sorted(process.buffer_records.kernel_dispatch, key=lambda one: one.dispatch_info.dispatch_id)
    known, devices = {one.kernel_id: one for one in process.kernel_symbols}, process.devices()
    infos = [one.dispatch_info for one in records]
    symbols = [known.get(one.kernel_id) or _Symbol(0, f"unnamed kernel {one.kernel_id}") for one in infos]
    columns = _common(process, records)
    columns |= {
        "id": [one.dispatch_id for one in infos],
        "device": [devices.get(one.agent_id.handle) for one in infos],
        "shared_bytes": [one.group_segment_size for one in infos],
        "scratch_bytes": [one.private_segment_size for one in infos],
        "registers": [one.arch_vgpr_count for one in symbols],
        "accumulator_registers": [one.accum_vgpr_count for one in symbols],
        "scalar_registers": [one.sgpr_count for one in symbols],
    }
    if all(stream is None for stream in columns["stream"]):
        columns["stream"] = [one.queue_id.handle for one in infos]
    for axis in "xyz":
        columns[f"items_{axis}"] = [getattr(one.grid_size, axis) for one in infos]
        columns[f"block_{axis}"] = [getattr(one.workgroup_size, axis) for one in infos]
    return amd_dispatches({"kernel": _texts([one.kernel_name for one in symbols]), **_integers(columns)})


def _events(process: _Process) -> Events:
    records, strings, devices = process.buffer_records, process.strings, process.devices()

    def operations(records: list[Any]) -> pa.ChunkedArray:
        return _texts([strings.buffer_records[one.kind].operations[one.operation] for one in records])

    messages = {one.key: one.value for one in strings.marker_api}
    ranges = [one for one in records.marker_api if one.correlation_id.internal in messages]
    names = _texts([messages[one.correlation_id.internal or 0] for one in ranges])
    calls = {"name": operations(records.hip_api), **_integers(_common(process, records.hip_api))}
    found = {
        "api_calls": make_table(events.API_CALLS, calls),
        "ranges": make_table(events.RANGES, {"name": names, **_integers(_common(process, ranges))}),
    }
    if rccl := records.rccl_api:
        sizes = [message_bytes({one.name: one.value for one in call.args}) for call in rccl]
        numbers = _integers(_common(process, rccl) | {"bytes": sizes})
        found["rccl"] = make_table(NCCL_CALLS, {"name": operations(rccl), **numbers})
    if copies := records.memory_copy:
        columns = _common(process, copies) | {
            "bytes": [one.bytes for one in copies],
            "source": [devices.get(one.src_agent_id.handle) for one in copies],
            "destination": [devices.get(one.dst_agent_id.handle) for one in copies],
        }
        found["copies"] = copy_table({"kind": operations(copies), **_integers(columns)})
    return found


def _samples(process: _Process) -> Iterator[Sample]:
    """An offset from a code object's load base is an address in its ELF file, whose first segment lies at 0."""
    records, texts = process.buffer_records, dict(enumerate(process.strings.pc_sample_instructions))
    objects = {one.kernel_id: one.code_object_id for one in process.kernel_symbols}
    kernels = {one.dispatch_info.dispatch_id: one.dispatch_info.kernel_id for one in records.kernel_dispatch}
    for one in (*records.pc_sample_host_trap, *records.pc_sample_stochastic):
        record, pc = one.record, one.record.pc
        is_own = objects.get(kernels.get(record.dispatch_id, -1)) == pc.code_object_id
        address, text = (pc.code_object_offset, texts.get(one.inst_index)) if is_own else (None, None)
        reason = reason_of(bool(record.wave_issued), record.snapshot.stall_reason)
        yield Sample(process.metadata.pid, record.dispatch_id, address, reason, text, None)


def _hardware(process: _Process) -> Hardware:
    used = {one.dispatch_info.agent_id.handle for one in process.buffer_records.kernel_dispatch}
    gpus = [agent for agent in process.agents if agent.get("type") == _GPU]
    return (
        describe_gpu(min(gpus, key=lambda agent: agent["id"]["handle"] not in used)) if gpus else Hardware()
    )
