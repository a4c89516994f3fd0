"""RPD files, as rocmProfileData writes them."""

from kernelscope.profile.capture import DISPATCHES, Capture, CaptureInfo, make_table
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


def read_database(database: Database) -> Capture:
    """Read the kernels, with their grids where the launches were traced."""
    import pyarrow.compute as pc

    columns = database.query(_OPERATIONS)
    if len(columns["id"]) and database.tables >= {"rocpd_kernelapi", "rocpd_api", "rocpd_api_ops"}:
        launches = database.query(_LAUNCHES)
        if len(launches["id"]):
            rows = pc.index_in(columns["id"], launches.pop("id").combine_chunks())
            columns.update({name: pc.take(values, rows) for name, values in launches.items()})
    return Capture(CaptureInfo(source="RPD"), make_table(DISPATCHES, columns))
