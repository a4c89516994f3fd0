"""The schemas of what a run did besides its kernels. All times are on the dispatches' clock.

Host events nest by time within a thread, so a recorder writes each with no reference to another.
"""

import pyarrow as pa

TEXT = pa.dictionary(pa.int32(), pa.string())

_SPAN = {"start_ns": pa.int64(), "end_ns": pa.int64(), "process": pa.int64()}
_ON_HOST = {**_SPAN, "thread": pa.int64()}
_ON_GPU = {**_SPAN, "device": pa.int64(), "stream": pa.int64(), "correlation": pa.int64()}

COPIES = pa.schema(
    {
        "kind": TEXT,  # HtoD, DtoH, DtoD, PtoP, HtoH or memset
        **_ON_GPU,
        "bytes": pa.int64(),
        "pageable": pa.bool_(),
    }
)
# Calls of CUDA or HIP. GPU work names the one that launched it by `process` and `correlation`.
API_CALLS = pa.schema({"name": TEXT, **_ON_HOST, "correlation": pa.int64()})
# NVTX, ROCTx and record_function. Steps are among them.
RANGES = pa.schema({"name": TEXT, **_ON_HOST})
OPERATORS = pa.schema(
    {
        "name": TEXT,
        **_ON_HOST,
        # JSON lists, with an item for each input.
        "shapes": TEXT,
        "strides": TEXT,
        "types": TEXT,
        "scalars": TEXT,
        "forward": pa.int64(),  # for a backward operator, the row of the one that it differentiates
    }
)
MODULES = pa.schema({"name": TEXT, **_ON_HOST})  # a call of an nn.Module, named by its class
FRAMES = pa.schema({"name": TEXT, "file": TEXT, "line": pa.int32(), **_ON_HOST})
COLLECTIVES = pa.schema(
    {
        "dispatch": pa.int64(),  # the id of its kernel
        "name": TEXT,
        "bytes": pa.int64(),  # the larger of one rank's input and output
        "group_size": pa.int32(),
    }
)
RANKS = pa.schema({"rank": pa.int32(), "world_size": pa.int32(), "process": pa.int64()})
# The profiler's own work on the host, which is not the program's fault.
OVERHEAD = pa.schema({"name": TEXT, **_ON_HOST})
# Graph launches that were traced without their kernels.
WHOLE_GRAPHS = pa.schema(_ON_GPU)
# PC sampling: a row for each dispatch, instruction and reason. Samples have no times.
SAMPLES = pa.schema(
    {
        "row": pa.int64(),  # of the dispatches
        "address": pa.int64(),  # as `asm` shows it
        "reason": TEXT,  # the vendor's name of the stall, or ISSUED
        "count": pa.int64(),
        # The instruction and its `file:line`, where the profiler gives them.
        "text": TEXT,
        "source": TEXT,
    }
)
# The reason of a sample that is no stall, in NVIDIA's word.
ISSUED = "selected"

# CUPTI files these as overhead, but the program has them without a profiler too.
PROGRAM_OVERHEAD = "(?i)Command Buffer Full|Module Loading|Function Loading|JIT|Compiler"
