"""What an export of Nsight Systems holds besides its kernels."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.arrays import integers, map_texts, matching
from kernelscope.profile.capture import Capture, make_table, recorded
from kernelscope.profile.readers.sqlite import Database

GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_SPAN = {"start_ns": "start", "end_ns": "end", "correlation": "correlationId"}
_ON_GPU = {**_SPAN, "device": "deviceId", "stream": "streamId", "process": "globalPid"}
# By CUpti_ActivityMemcpyKind. Arrays count as device memory, and 11 to 13 are managed memory's.
_COPY_KINDS = {
    **dict.fromkeys((1, 3, 11), "HtoD"),
    **dict.fromkeys((2, 4, 12), "DtoH"),
    **dict.fromkeys((5, 6, 7, 8, 13), "DtoD"),
    9: "HtoH",
    10: "PtoP",
}
_PAGEABLE = 0
_PUSH_POP, _START_END = 59, 60
# What emit_nvtx adds to an operator's name.
_OPERATOR = ", (op_id|seq|sizes) = "
_SIZES = re.compile(r", sizes = (\[[][\d, ]*\])")


def with_events(capture: Capture, database: Database) -> Capture:
    """Add them. A table is absent where it has no rows, and copies are traced whenever kernels are."""
    overhead = make_table(events.OVERHEAD, _on_host(database, "CUPTI_ACTIVITY_KIND_OVERHEAD"))
    calls = _on_host(database, "CUPTI_ACTIVITY_KIND_RUNTIME")
    if calls:
        calls["name"] = map_texts(calls["name"], lambda name: re.sub(r"_v\d{4,}$", "", name))
    ranges, operators = _nvtx(database)
    return replace(
        capture,
        copies=_copies(database),
        api_calls=recorded(make_table(events.API_CALLS, calls)),
        ranges=ranges,
        operators=operators,
        overhead=recorded(overhead.filter(~matching(overhead["name"], events.PROGRAM_OVERHEAD))),
        whole_graphs=recorded(make_table(events.WHOLE_GRAPHS, _on_gpu(database, GRAPHS))),
    )


def process_ids(column: pa.ChunkedArray) -> Any:
    """Take the pid out of a globalPid or globalTid."""
    return integers(column, 0) >> 24 & 0xFFFFFF


def _on_gpu(database: Database, table: str, **more: str) -> dict[str, Any]:
    if not database.columns(table) >= {"start", "end"}:
        return {}
    columns = database.select(table, _ON_GPU | more)
    return columns | ({"process": process_ids(columns["process"])} if "process" in columns else {})


def _copies(database: Database) -> pa.Table:
    copies = _on_gpu(
        database, "CUPTI_ACTIVITY_KIND_MEMCPY", bytes="bytes", kind="copyKind", a="srcKind", b="dstKind"
    )
    if "kind" in copies:
        copies["kind"] = pa.array(map(_COPY_KINDS.get, copies["kind"].to_pylist()), pa.string())
    if "a" in copies and "b" in copies:
        copies["pageable"] = (integers(copies["a"]) == _PAGEABLE) | (integers(copies["b"]) == _PAGEABLE)
    if memsets := _on_gpu(database, "CUPTI_ACTIVITY_KIND_MEMSET", bytes="bytes"):
        count = len(memsets["start_ns"])
        memsets |= {"kind": ["memset"] * count, "pageable": np.zeros(count, bool)}
    return pa.concat_tables(
        make_table(events.COPIES, part) for part in (copies, memsets)
    ).unify_dictionaries()


def _on_host(database: Database, table: str, key: str = "nameId", where: str = "") -> dict[str, Any]:
    present = database.columns(table)
    if not present >= {"start", "end", "globalTid"} or not present & {key, "text"}:
        return {}
    names = ["text"] * ("text" in present) + [f"(SELECT value FROM StringIds WHERE id = {key})"] * (
        key in present
    )
    correlation = "correlationId" if "correlationId" in present else "NULL"
    columns: dict[str, Any] = database.query(
        f"""SELECT CAST(coalesce({", ".join(names)}, '') AS TEXT) AS name, start AS start_ns, "end" AS end_ns,
        globalTid AS thread, {correlation} AS correlation FROM {table} {where}"""
    )
    if not len(ids := columns["thread"]):
        return {}
    return columns | {"process": process_ids(ids), "thread": integers(ids, 0) & 0xFFFFFF}


def _nvtx(database: Database) -> tuple[pa.Table | None, pa.Table | None]:
    """Give the ranges, and those of them that are PyTorch's operators."""
    if "eventType" not in database.columns("NVTX_EVENTS"):
        return None, None
    columns = _on_host(database, "NVTX_EVENTS", "textId", f"WHERE eventType IN ({_PUSH_POP}, {_START_END})")
    if not columns:
        return None, None

    def shapes(text: str) -> str | None:
        found = _SIZES.search(text)
        return found[1].replace(" ", "") if found else None

    texts = columns["name"]
    is_operator = matching(texts, _OPERATOR)
    columns["name"] = map_texts(texts, lambda text: re.split(_OPERATOR, text)[0])
    operators = make_table(events.OPERATORS, columns | {"shapes": map_texts(texts, shapes)})
    return recorded(make_table(events.RANGES, columns).filter(~is_operator)), recorded(
        operators.filter(is_operator)
    )
