"""Where an edit has put each instruction of the original, and each place that is reached by its address."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import count, groupby, takewhile

from kernelscope.binary.difference import align
from kernelscope.isa import Refused, control
from kernelscope.isa.analysis.program import Landmarks
from kernelscope.isa.bits import WORD_BYTES, opcode_of


class Moves:
    """Maps old addresses to new ones.

    `origins` has the old address that each new line names, if any. `anchors` has the new address of each `.at`.
    """

    def __init__(
        self,
        old: Sequence[int],
        new: Sequence[int],
        origins: Sequence[int | None],
        anchors: Mapping[int, int],
    ) -> None:
        self.old_size, self.new_size = len(old) * WORD_BYTES, len(new) * WORD_BYTES
        self._anchors = anchors
        self.origins = _completed(old, new, origins)
        self.copies: dict[int, list[int]] = {}
        for at, origin in enumerate(self.origins):
            if origin is not None:
                self.copies.setdefault(origin, []).append(at * WORD_BYTES)
        self._kept = sorted(self.copies)
        self._places = sorted(min(copies) for copies in self.copies.values())

    @property
    def is_still(self) -> bool:
        """Whether every offset in the cubin still holds."""
        stays = all(copies == [old] for old, copies in self.copies.items())
        return (
            stays and self.old_size == self.new_size and all(old == new for old, new in self._anchors.items())
        )

    def instruction(self, old: int, why: str) -> int:
        """Follow an instruction that must still be there, once. `why` says what depends on it."""
        copies = self.copies.get(old, [])
        if len(copies) != 1:
            how = "once" if copies else f"with the /*{old:04x}*/ before it"
            raise Refused(f"{why} the instruction that was at {old:#x}. Keep that instruction, {how}")
        return copies[0]

    def entry(self, old: int) -> int:
        """Follow the start of a subroutine, or the target of a jump table."""
        new = self._anchors.get(old, self.copies.get(old, [None])[0]) if old else 0
        if new is None or new >= self.new_size:
            raise Refused(
                f"the code that was at {old:#x} is reached by its address. Put `.at {old:#x}` before it"
            )
        return new

    def return_address(self, old: int) -> int:
        """Follow the end of a call."""
        return self.instruction(old - WORD_BYTES, "a return address names") + WORD_BYTES

    def boundary(self, old: int) -> int:
        """Follow the start or end of a range of code. Reordered lines keep their places, so ranges stay in order."""
        if old <= 0:
            return old
        if old in self._anchors:
            return self._anchors[old]
        rank = bisect_left(self._kept, old)
        return self._places[rank] if rank < len(self._places) else self.new_size

    def landmarks(self, old: Landmarks) -> Landmarks:
        """Move what the analyses know of the cubin."""
        tables = {
            new: [self.entry(target) for target in targets]
            for branch, targets in old.jump_tables.items()
            for new in self.copies.get(branch, ())
        }
        relocated = frozenset(new for address in old.relocated for new in self.copies.get(address, ()))
        return Landmarks(old.target, frozenset(map(self.entry, old.functions)), tables, relocated)


def _completed(old: Sequence[int], new: Sequence[int], origins: Sequence[int | None]) -> list[int | None]:
    """Match the lines that have no address with the instructions that are missing at their place.

    Those that are the same but for their control fields are matched first, and then those with the same opcode.
    """
    addresses = range(0, len(old) * WORD_BYTES, WORD_BYTES)
    done = [origin if origin is not None and origin in addresses else None for origin in origins]
    done += [None] * (len(new) - len(done))
    for essence in (control.without_fields, opcode_of):
        lost = {*addresses}.difference(done)
        gaps = [list(run) for is_gap, run in groupby(range(len(new)), lambda at: done[at] is None) if is_gap]
        for gap in gaps:
            start = (done[gap[0] - 1] or 0) + WORD_BYTES if gap[0] else 0
            missing = list(takewhile(lost.__contains__, count(start, WORD_BYTES)))
            sides = ([old[address // WORD_BYTES] for address in missing], [new[at] for at in gap])
            for step in align(*([str(essence(word)) for word in side] for side in sides)) if missing else ():
                if step.a is not None and step.b is not None:
                    done[gap[step.b]] = missing[step.a]
                    lost.remove(missing[step.a])
    return done
