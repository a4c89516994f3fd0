"""The instructions that a stalled one waits for.

A sample lands on the instruction that cannot issue, not on the slow one before it. Unlike scoreboard.py, this needs
no spec: the listing gives the paths, and the control fields are the same in every instruction.
"""

import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

from kernelscope.binary.disassembly.instruction import Instruction
from kernelscope.binary.loops import predecessors_of, successors_of
from kernelscope.core.stored import load_table
from kernelscope.isa import control

_MAX_STEPS = 4096
# BAR.SYNC.DEFER_BLOCKING blocks some six cycles after it issues.
_MAX_DEFERRED = 8
_DEPBAR = re.compile(r"(?:@\S+ )?DEPBAR\.LE SB([0-5]), 0x([0-9a-f]+)")
_WAITCNT = re.compile(r"(vmcnt|lgkmcnt)\((\d+)\)")


class Waits:
    """Searches backward along all paths. `words` are NVIDIA's 128-bit instructions, and else empty."""

    def __init__(self, instructions: Sequence[Instruction], words: Sequence[int]) -> None:
        self._instructions, self._words = instructions, words
        self._predecessors = predecessors_of(successors_of(instructions))

    def causes(self, at: int, reason: str | None) -> list[int]:
        """Give the indices of what an instruction waits for when it stalls for a reason, the nearest first."""
        if self._instructions[at].opcode == "s_waitcnt":
            found = self._counted(at) if reason in (None, "waitcnt") else []
        elif reason in ("long_scoreboard", "short_scoreboard"):
            found = self._scoreboard(at, reason == "long_scoreboard") if self._words else []
        elif pattern := _table()["before"].get(reason or ""):
            found = [e for e in reversed(range(max(at - _MAX_DEFERRED, 0), at)) if self._is(pattern, e)][:1]
        else:
            found = []
        return list(dict.fromkeys(found))

    def _scoreboard(self, at: int, is_long: bool) -> list[int]:
        waits = [(barrier, 0) for barrier in range(control.BARRIERS) if self._waits_on(at, barrier)]
        # A DEPBAR holds up the instruction after it.
        for near in (at, *self._predecessors[at]):
            if depbar := _DEPBAR.match(self._instructions[near].text):
                waits.append((int(depbar[1]), int(depbar[2], 16)))
        return [cause for barrier, left in waits for cause in self._setters(at, barrier, left, is_long)]

    def _setters(self, at: int, barrier: int, left: int, is_long: bool) -> list[int]:
        def sets(earlier: int) -> bool:
            write, read = (
                control.barrier_at(self._words[earlier], shift) >> barrier & 1
                for shift in (control.WRITE_SHIFT, control.READ_SHIFT)
            )
            is_slow = self._is(_table()["scoreboard"]["long"], earlier)
            return bool(read and (is_slow or not is_long)) or bool(write and is_slow == is_long)

        return self._search(at, left, sets, lambda earlier, _: self._waits_on(earlier, barrier))

    def _waits_on(self, at: int, barrier: int) -> bool:
        return bool(control.waits_of(self._words[at]) >> barrier & 1)

    def _counted(self, at: int) -> list[int]:
        return [cause for name, left in self._limits(at).items() for cause in self._raisers(at, name, left)]

    def _raisers(self, at: int, counter: str, left: int) -> list[int]:
        return self._search(
            at,
            left,
            lambda earlier: self._is(_table()["waitcnt"][counter], earlier),
            lambda earlier, still: self._limits(earlier).get(counter, still + 1) <= still,
        )

    def _limits(self, at: int) -> dict[str, int]:
        return {counter: int(left) for counter, left in _WAITCNT.findall(self._instructions[at].text)}

    def _is(self, pattern: str, at: int) -> bool:
        return bool(re.match(pattern, self._instructions[at].opcode))

    def _search(
        self, at: int, left: int, counts: Callable[[int], bool], settles: Callable[[int, int], bool]
    ) -> list[int]:
        """On each path, find the latest instruction that `counts` but for `left` that may stay in flight.

        A path ends at an instruction that `settles` it: one that has waited for as much.
        """
        seen: set[tuple[int, int]] = set()
        found, queue = [], deque([(at, left)])
        while queue and len(seen) < _MAX_STEPS:
            later, left = queue.popleft()
            for earlier in self._predecessors[later]:
                if (earlier, left) in seen:
                    continue
                seen.add((earlier, left))
                still = left - counts(earlier)
                if still < 0:
                    found.append(earlier)
                elif not settles(earlier, still):
                    queue.append((earlier, still))
        return found


@cache
def _table() -> dict[str, dict[str, str]]:
    return load_table("kernelscope.isa.analysis", "waits.toml", dict[str, dict[str, str]])
