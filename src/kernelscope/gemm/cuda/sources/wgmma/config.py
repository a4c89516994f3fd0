"""One build of the kernel, and what it takes of an SM."""

from typing import NamedTuple

from kernelscope.gemm.cuda.layout import ceil_div, round_up
from kernelscope.gemm.cuda.sources.wgmma.tensor_maps import Access, Skew

_MOST_CLUSTER = 8
_MOST_STAGES = 20
_BARRIER_BYTES = 1024
_SHARED_BYTES = 228 << 10
# How many sums a thread can hold, by warpgroups and by the blocks that share an SM.
_MOST_SUMS = {(1, 1): 200, (2, 1): 200, (3, 1): 96, (1, 2): 128, (2, 2): 56, (3, 2): 0}


class Config(NamedTuple):
    """The kernel's constants of these names. `residents` blocks share an SM."""

    groups: int
    repeats: int
    teams: int
    tile_n: int
    across_m: int = 1
    across_n: int = 1
    split: int = 1
    residents: int = 1
    parts: int = 0
    access: Access = Access()

    @property
    def tile_m(self) -> int:
        return 64 * self.groups // self.teams * self.repeats

    @property
    def kept_n(self) -> int:
        """The columns of a tile that are stored."""
        return self.tile_n - self.access.grain * (self.access.skew is Skew.B_T)

    @property
    def part_n(self) -> int:
        """The columns that are stored in one go."""
        return round_up(ceil_div(self.tile_n, self.parts or self.split), 8)

    @property
    def box_n(self) -> int:
        """The columns of a box of D. A box cannot be cut short for a last, narrower part."""
        return 8 if self.kept_n % self.part_n else self.part_n

    @property
    def cluster(self) -> int:
        return self.across_m * self.across_n * self.split

    @property
    def producers(self) -> int:
        """Threads that do not multiply. Only a whole warpgroup can give its registers away."""
        return 128 if self.groups == 2 and self.repeats * self.tile_n // 2 > 128 else 32

    @property
    def stages(self) -> int:
        # The driver keeps 1 KiB of each block's share.
        room = _SHARED_BYTES // self.residents - 1024 - self._other_bytes
        return min(room // self._stage_bytes, _MOST_STAGES)

    @property
    def shared_bytes(self) -> int:
        return self.stages * self._stage_bytes + self._other_bytes

    @property
    def fits(self) -> bool:
        """Whether an SM has the registers and the shared memory. Three stages also hold any finished tile."""
        return (
            self.repeats * self.tile_n // 2 <= _MOST_SUMS[self.groups, self.residents]
            and self.cluster <= _MOST_CLUSTER
            and (self.teams == 1 or self.parts > 0)
            and self.stages >= 3
        )

    @property
    def _stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * 128

    @property
    def _other_bytes(self) -> int:
        staging, inbox = 2 * self.teams * bool(self.parts), 4 * (self.split - 1)
        return _BARRIER_BYTES + self.tile_m * self.part_n * (staging + inbox)

    def __str__(self) -> str:
        words = {
            f"{self.tile_m}x{self.tile_n}": True,
            f"{self.groups} warpgroups{' in turns' * (self.teams > 1)}": self.groups > 1,
            f"{self.stages} stages": True,
            f"cluster {self.across_m}x{self.across_n}": self.across_m * self.across_n > 1,
            f"split {self.split}": self.split > 1,
            f"{self.residents} to an SM": self.residents > 1,
            f"persistent in {self.parts}": self.parts,
            f"skewed by {self.access.grain}": self.access.skew,
        }
        return ", ".join(word for word, applies in words.items() if applies)
