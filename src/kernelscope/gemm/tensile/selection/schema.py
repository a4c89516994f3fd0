"""What we read of a Tensile library file (`.dat`, msgpack). Raw parts are decoded when they are reached."""

from typing import Annotated, Any

import msgspec
from msgspec import Raw

_Positive = Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
_Triple = tuple[_Positive, _Positive, _Positive]


class Predicate(msgspec.Struct, gc=False):
    """A test of the problem or the GPU, or the name of a property of the problem."""

    type: str
    index: int = 0
    value: Any = None


class Row(msgspec.Struct):
    """A branch, taken if its predicate holds."""

    predicate: Predicate
    library: Raw


class TableRow(msgspec.Struct, gc=False):
    """A size that was tuned. The oldest files name its solution through a node, in `value`."""

    key: tuple[int, ...]
    index: int = -1
    speed: float = 0
    value: Predicate | None = None


class Listed(msgspec.Struct, gc=False):
    """Names one solution."""

    index: int


class Tree(msgspec.Struct, gc=False):
    """A decision tree, which says for which problems its solution is taken."""

    value: Listed


class Node(msgspec.Struct):
    """A node of the selection logic. Its type says which fields count."""

    type: str
    rows: list[Row] = []
    property: Predicate | None = None
    map: dict[str, Raw] = {}
    properties: list[Predicate] = []
    distance: Any = None
    table: Raw = Raw()
    # In place of `table`: five int32 a row, the key and the solution's index.
    table_bin: bytes | None = None
    use_kd_tree: bool = msgspec.field(default=False, name="useKdTree")
    value: Any = None
    index: int = -1
    # Of a DecisionTree, and of a GranularitySelection.
    trees: list[Tree] = []
    null_value: Listed | None = msgspec.field(default=None, name="nullValue")
    indices: list[int] = []


class SizeMapping(msgspec.Struct, rename="camel"):
    """How a solution divides a problem."""

    work_group: _Triple
    macro_tile: _Triple
    matrix_instruction: list[int] = []
    depth_u: int = 0
    # The split-K factor. -1 leaves it to run time.
    global_split_u: int = 1
    global_split_u_pgr: int = msgspec.field(default=16, name="globalSplitUPGR")
    # How partial sums are reduced: 0 by atomics in D, 1 in one buffer, 2 from several, 3 by the kernel itself.
    global_accumulation: int = 0
    workspace_size_per_elem_c: int = 0
    stream_k: int = 0
    # The newest files say StreamK or DataParallel here, in place of `stream_k`.
    tile_processing_strategy: str = "None"
    persistent_kernel: int = 0
    source_kernel: bool = False
    custom_kernel: str = msgspec.field(default="", name="CustomKernelName")
    work_group_mapping: int = 1
    occupancy: int = msgspec.field(default=1, name="CUOccupancy")
    non_temporal_a: int = 0
    non_temporal_b: int = 0
    synchronizer_size_per_wg: int = msgspec.field(default=0, name="synchronizerSizePerWG")

    @property
    def is_stream_k(self) -> bool:
        """Whether a grid of about the GPU's size shares out the tiles."""
        return bool(self.stream_k) or self.tile_processing_strategy != "None"


class ProblemType(msgspec.Struct, rename="camel"):
    """What a solution was built for, as far as it names the helper kernels."""

    strided_batched: bool = True
    grouped_gemm: bool = False
    use_bias: Any = 0
    use_e: bool = False
    use_gradient: bool = False
    activation_type: str = "None"
    use_scale_ab: Any = msgspec.field(default="", name="useScaleAB")
    use_scale_cd: bool = msgspec.field(default=False, name="useScaleCD")
    use_scale_alpha_vec: Any = 0


class Solution(msgspec.Struct, rename="camel"):
    """A kernel with its launch settings and the problems that it accepts."""

    index: int
    name: str
    size_mapping: SizeMapping
    kernel_name: str = ""
    library_logic_index: int | None = None
    problem_type: ProblemType = msgspec.field(default_factory=ProblemType)
    hardware_predicate: Predicate | None = None
    problem_predicate: Predicate | None = None
    task_predicate: Predicate | None = None

    @property
    def kernel(self) -> str:
        """The kernel's symbol. In hipBLASLt, several solutions share one."""
        return self.kernel_name or self.name


class Heading(msgspec.Struct, rename="camel", gc=False):
    """Just enough of a solution to find it."""

    index: int
    name: str = ""
    kernel_name: str = ""


class Contents(msgspec.Struct):
    """A whole file. An indexed one, of version 2, has its solutions end to end in `solutions_blob`."""

    library: Raw
    format_version: int = 1
    solutions: list[Raw] = []
    # For each solution its index, offset and length.
    solutions_index: list[Annotated[int, msgspec.Meta(ge=0)]] = []
    solutions_blob: memoryview = memoryview(b"")
