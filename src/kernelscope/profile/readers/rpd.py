"""RPD files, as rocmProfileData writes them."""

from dataclasses import replace

import pyarrow as pa

from kernelscope.profile import events
from kernelscope.profile.arrays import map_texts, matching
from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table, recorded
from kernelscope.profile.readers.rocm_events import copy_kind
from kernelscope.profile.readers.sqlite import Database

TABLES = {"rocpd_op", "rocpd_string"}

# Copies, fills and barriers are operations too. Early tracers left a kernel's type empty.
_OPERATIONS = """
SELECT op.id AS id, name.string AS kernel, op.start AS start_ns, op."end" AS end_ns,
       op.gpuId AS device, op.queueId AS stream
FROM rocpd_op op
JOIN rocpd_string name ON name.id = op.description_id
JOIN rocpd_string kind ON kind.id = op.opType_id
WHERE kind.string LIKE 'Kernel%' OR (kind.string IN ('', 'Task') AND name.string != '')
ORDER BY op.start, op.id
"""
# hipExtModuleLaunchKernel and hipHccModuleLaunchKernel count work-items, and all others count blocks.
_GRID = """
CASE WHEN called.string LIKE 'hip___ModuleLaunchKernel' AND k.workgroup{0} > 0
THEN (k.grid{0} + k.workgroup{0} - 1) / k.workgroup{0} ELSE k.grid{0} END
"""
# A host call's id is its correlation id. A graph launch has no row in rocpd_kernelapi.
_LAUNCHES = f"""
SELECT link.op_id AS id, api.id AS correlation, api.pid AS process, k.groupSegmentSize AS shared_bytes,
       {_GRID.format("X")} AS grid_x, {_GRID.format("Y")} AS grid_y, {_GRID.format("Z")} AS grid_z,
       k.workgroupX AS block_x, k.workgroupY AS block_y, k.workgroupZ AS block_z
FROM rocpd_api_ops link
JOIN rocpd_api api ON api.id = link.api_id
JOIN rocpd_string called ON called.id = api.apiName_id
LEFT JOIN rocpd_kernelapi k ON k.api_ptr_id = api.id
"""
_COPIES = """
SELECT op.id AS id, kind.string AS kind, op.start AS start_ns, op."end" AS end_ns,
       op.gpuId AS device, op.queueId AS stream
FROM rocpd_op op JOIN rocpd_string kind ON kind.id = op.opType_id
WHERE kind.string LIKE 'Copy%' OR kind.string = 'FillBuffer'
"""
# `pinned` is 0 also where the tracer did not look, so it is left unread.
_COPY_CALLS = """
SELECT link.op_id AS id, api.id AS correlation, api.pid AS process,
       CASE WHEN typeof(copy.size) = 'integer' THEN copy.size END AS bytes
FROM rocpd_api_ops link
JOIN rocpd_api api ON api.id = link.api_id
LEFT JOIN rocpd_copyapi copy ON copy.api_ptr_id = api.id
"""
_CALLS = """
SELECT name.string AS api, CASE WHEN name.string = 'UserMarker' THEN args.string ELSE name.string END AS name,
       api.start AS start_ns, api."end" AS end_ns, api.pid AS process, api.tid AS thread, api.id AS correlation
FROM rocpd_api api
JOIN rocpd_string name ON name.id = api.apiName_id
LEFT JOIN rocpd_string args ON args.id = api.args_id
"""


def read_database(database: Database) -> Capture:
    """Read the run. Kernels have their grids, and copies their sizes, where the calls were traced."""
    kernels, copies = database.query(_OPERATIONS), database.query(_COPIES)
    linked = database.tables >= {"rocpd_api", "rocpd_api_ops"}
    if linked and "rocpd_kernelapi" in database.tables:
        kernels |= _joined(kernels, database.query(_LAUNCHES))
    if linked and "rocpd_copyapi" in database.tables:
        copies |= _joined(copies, database.query(_COPY_CALLS))
    if len(copies["id"]):
        copies["kind"] = map_texts(
            copies["kind"], lambda kind: "memset" if "Fill" in kind else copy_kind(kind)
        )
    capture = Capture(
        CaptureInfo(source="RPD"), make_table(DISPATCHES, kernels), copies=make_table(events.COPIES, copies)
    )
    if not database.columns("rocpd_api") >= {"tid", "args_id"} or not len(
        (calls := database.query(_CALLS))["api"]
    ):
        return capture

    def rows(schema: pa.Schema, pattern: str) -> pa.Table | None:
        return recorded(make_table(schema, calls).filter(matching(calls["api"].cast(events.TEXT), pattern)))

    return replace(
        capture,
        api_calls=rows(events.API_CALLS, "^(hip|cu)"),
        ranges=rows(events.RANGES, "^UserMarker$"),
        overhead=rows(events.OVERHEAD, "::writeRows$"),
    )


def _joined(
    work: dict[str, pa.ChunkedArray], calls: dict[str, pa.ChunkedArray]
) -> dict[str, pa.ChunkedArray]:
    import pyarrow.compute as pc

    if not len(work["id"]) or not len(calls["id"]):
        return {}
    rows = pc.index_in(work["id"], calls.pop("id").combine_chunks())
    return {name: pc.take(values, rows) for name, values in calls.items()}
