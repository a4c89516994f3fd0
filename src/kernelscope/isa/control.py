"""A word's control fields (stall count, yield, scoreboard barriers), which nvdisasm does not print."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from kernelscope.isa import Refused
from kernelscope.isa.bits import REUSE_MASK, REUSE_SHIFT

if TYPE_CHECKING:  # `asm` needs this module, and not the time that a spec takes to import.
    from kernelscope.isa.spec import Schedule

STALL_SHIFT, WRITE_SHIFT, READ_SHIFT, WAIT_SHIFT = 105, 110, 113, 116
# The yield flag is inverted: clear, it lets the scheduler switch warps. Bits 122-125 mean reuse only while set.
NO_YIELD = 1 << 109
NO_BARRIER = 7
BARRIERS = 6
MASK = (1 << REUSE_SHIFT) - (1 << STALL_SHIFT)
# Every instruction is legal with these: stall 1, no yield, no barrier.
DEFAULT = 1 << STALL_SHIFT | NO_YIELD | NO_BARRIER << WRITE_SHIFT | NO_BARRIER << READ_SHIFT

# A name, where the field starts, and its length.
FIELDS = (
    ("stall", STALL_SHIFT, 4),
    ("yield", 109, 1),
    ("write", WRITE_SHIFT, 3),
    ("read", READ_SHIFT, 3),
    ("wait", WAIT_SHIFT, 6),
    ("reuse", REUSE_SHIFT, 4),
)
# Each numeric field's shift, mask and largest legal value.
_NUMBERS = {
    "stall": (STALL_SHIFT, 15, 15),
    "write": (WRITE_SHIFT, 7, BARRIERS - 1),
    "read": (READ_SHIFT, 7, BARRIERS - 1),
    "flags": (REUSE_SHIFT, 15, 15),
}
# Early versions start with the reuse flags, which the operands show too.
_CUASSEMBLER = re.compile(
    r"(?:[-R]{4}:)?B(?P<wait>[-0][-1][-2][-3][-4][-5]):R(?P<read>[-0-5]):W(?P<write>[-0-5]):(?P<yield>[-Y]):S(?P<stall>[0-9]{1,2})"
)


def hidden_fields(word: int, text: str) -> str:
    """Write the control fields that nvdisasm's text for a word leaves out."""
    return _describe((word & ~REUSE_MASK if ".reuse" in text else word) >> STALL_SHIFT)


@lru_cache(1 << 14)
def _describe(top: int) -> str:
    word = top << STALL_SHIFT
    parts = [f"stall={top & 15}"]
    if not word & NO_YIELD:
        parts.append("yield")
    for name, shift in (("write", WRITE_SHIFT), ("read", READ_SHIFT)):
        if word >> shift & 7 != NO_BARRIER:
            parts.append(f"{name}={word >> shift & 7}")
    if waits := [str(barrier) for barrier in range(BARRIERS) if word >> WAIT_SHIFT + barrier & 1]:
        parts.append(f"wait={','.join(waits)}")
    if flags := word >> REUSE_SHIFT & 15:
        parts.append(f"flags={flags}")
    return " ".join(parts)


def checked(word: int, reuse: int, schedule: "Schedule") -> str:
    """Write the control fields, or refuse them as nvdisasm would. `reuse` has the bits that the text shows."""
    return _checked(word >> STALL_SHIFT, reuse, schedule)


@lru_cache(1 << 16)
def _checked(top: int, reuse: int, schedule: "Schedule") -> str:
    word = top << STALL_SHIFT | reuse
    if not schedule.paces >> stall_yield_index(word) & 1:
        how = "without" if word & NO_YIELD else "with"
        raise Refused(f"this instruction does not take stall={top & 15} {how} yield")
    if not schedule.hints >> reuse_yield_index(word) & 1:
        raise Refused("this instruction does not take these reuse marks or flags")
    barriers = ("write", WRITE_SHIFT, schedule.write_barrier), ("read", READ_SHIFT, schedule.read_barrier)
    for name, shift, allowed in barriers:
        barrier = word >> shift & 7
        if barrier != NO_BARRIER and not (allowed and barrier < BARRIERS):
            raise Refused(f"this instruction does not take {name}={barrier}")
    if word >> WAIT_SHIFT & 63 and not schedule.wait:
        raise Refused("this instruction cannot wait for a barrier")
    return _describe(top)


def apply(word: int, item: str) -> int:
    """Set one field, written as `checked` writes it."""
    name, _, value = item.partition("=")
    if item == "yield":
        return word & ~NO_YIELD
    if name == "wait":
        if not re.fullmatch(r"[0-5](,[0-5])*", value):
            raise Refused(f"{item} should list barriers from 0 to 5, such as wait=0,3")
        return word | sum(1 << WAIT_SHIFT + int(barrier) for barrier in set(value.split(",")))
    if name not in _NUMBERS:
        raise Refused(f"{item} is no control field. They are stall=, yield, write=, read=, wait= and flags=")
    shift, mask, most = _NUMBERS[name]
    if not re.fullmatch(r"[0-9]{1,2}", value) or int(value) > most:
        raise Refused(f"{item} is out of range: {name} goes from 0 to {most}")
    return word & ~(mask << shift) | int(value) << shift


def from_cuassembler(prefix: str) -> str:
    """Turn CuAssembler's `B0-2---:R3:W4:Y:S06` into the items that `apply` reads."""
    found = _CUASSEMBLER.fullmatch(prefix.replace(" ", ""))
    if not found:
        raise Refused(
            f"[{prefix[:40]}] is no control prefix. CuAssembler writes one as [B0-----:R-:W2:Y:S04]"
        )
    waits = ",".join(found["wait"].replace("-", ""))
    items = {
        "wait": waits,
        "read": found["read"].strip("-"),
        "write": found["write"].strip("-"),
        "stall": found["stall"],
    }
    named = [f"{name}={value}" for name, value in items.items() if value]
    return " ".join(named + ["yield"] * (found["yield"] == "Y"))


def stall_of(word: int) -> int:
    """Give the cycles before the warp's next instruction."""
    return word >> STALL_SHIFT & 15


def waits_of(word: int) -> int:
    """Give the barriers that a word waits for, a bit for each."""
    return word >> WAIT_SHIFT & 63


def barrier_at(word: int, shift: int) -> int:
    """Give the barrier at WRITE_SHIFT or READ_SHIFT as its bit of `waits_of`, or 0 for none."""
    return 1 << (word >> shift & 7) & 63


def reuse_of(word: int) -> int:
    """Give the reuse flags."""
    return word >> REUSE_SHIFT & 15 if word & NO_YIELD else 0


def without_fields(word: int) -> int:
    """Clear all control fields."""
    return word & ~(MASK | REUSE_MASK)


def without_flags(word: int) -> int:
    """Clear bits 122-125 unless they mean reuse."""
    return word if word & NO_YIELD else word & ~REUSE_MASK


def stall_yield_index(word: int) -> int:
    """Give bits 105-109, the stall count and NO_YIELD, as an index into `Schedule.paces`."""
    return word >> STALL_SHIFT & 31


def reuse_yield_index(word: int) -> int:
    """Give the reuse flags, with NO_YIELD above them, as an index into `Schedule.hints`."""
    return word >> REUSE_SHIFT & 15 | word >> 105 & 16
