"""RPD files, as rocmProfileData writes them."""

import numpy as np

from kernelscope.profile.arrays import integers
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
_LAUNCHES = """
SELECT link.op_id AS id, api.pid AS process, k.groupSegmentSize AS shared_bytes,
       k.gridX AS grid_x, k.gridY AS grid_y, k.gridZ AS grid_z,
       k.workgroupX AS block_x, k.workgroupY AS block_y, k.workgroupZ AS block_z,
       called.string LIKE 'hip___ModuleLaunchKernel' AS in_items
FROM rocpd_kernelapi k
JOIN rocpd_api api ON api.id = k.api_ptr_id
JOIN rocpd_api_ops link ON link.api_id = api.id
JOIN rocpd_string called ON called.id = api.apiName_id
"""


def read_database(database: Database) -> Capture:
    """Read the kernels, with their grids where the launches were traced."""
    import pyarrow.compute as pc

    columns = database.query(_OPERATIONS)
    if len(columns["id"]) and database.tables >= {"rocpd_kernelapi", "rocpd_api", "rocpd_api_ops"}:
        launches = database.query(_LAUNCHES)
        if len(launches["id"]):
            in_items = integers(launches.pop("in_items")) == 1
            for axis in "xyz":
                grid, block = integers(launches[f"grid_{axis}"]), integers(launches[f"block_{axis}"])
                launches[f"grid_{axis}"] = np.where(in_items, -(-grid // np.maximum(block, 1)), grid)
            rows = pc.index_in(columns["id"], launches.pop("id").combine_chunks())
            columns.update({name: pc.take(values, rows) for name, values in launches.items()})
    return Capture(CaptureInfo(source="RPD"), make_table(DISPATCHES, columns))
