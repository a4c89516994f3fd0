"""The loops of a kernel, from the back edges of its control-flow graph. A backward jump alone proves none."""

import re
from collections.abc import Sequence

from kernelscope.binary.disassembly.instruction import Instruction

_JUMP = re.compile(r"(?:@\S+ )?(?:s_branch|s_cbranch|BRA\b|JMP\b)")
_NEVER_FALLS_THROUGH = re.compile(
    r"s_branch|s_endpgm|s_setpc|(?:BRA|JMP)(?:\.U)? \S+$|EXIT$|RET\b|BRX\b|JMX\b"
)


def find_loops(instructions: Sequence[Instruction]) -> dict[int, set[int]]:
    """Map the index of each loop's first instruction to the indices of all that belong to it."""
    successors = successors_of(instructions)
    predecessors = predecessors_of(successors)
    entered, left, back_edges = _depth_first(successors)
    loops: dict[int, set[int]] = {}
    for tail, head in back_edges:
        if successors[head] == [head]:  # the trap that follows a kernel's last EXIT
            continue
        body, waiting = loops.setdefault(head, {head}), [tail]
        while waiting:
            at = waiting.pop()
            if at not in body and entered[head] < entered[at] <= left[head]:
                body.add(at)
                waiting += predecessors[at]
    return dict(sorted(loops.items()))


def predecessors_of(successors: Sequence[Sequence[int]]) -> list[list[int]]:
    """Turn the edges round."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for source, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(source)
    return predecessors


def successors_of(instructions: Sequence[Instruction]) -> list[list[int]]:
    """List, by index, what can run after each instruction."""
    index_of = {instruction.address: index for index, instruction in enumerate(instructions)}
    successors = []
    for index, instruction in enumerate(instructions, 1):
        goes_on = index < len(instructions) and not _NEVER_FALLS_THROUGH.match(instruction.text)
        following = [index] if goes_on else []
        if instruction.target is not None and _JUMP.match(instruction.text):
            following.append(index_of[instruction.target])
        successors.append(following)
    return successors


def _depth_first(successors: list[list[int]]) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Return when each node was entered and left, and the edges that lead back to a node not yet left."""
    entered, left = [0] * len(successors), [0] * len(successors)
    back_edges, clock = [], 0
    # Subroutines and the targets of computed jumps are roots of their own.
    for root in range(len(successors)):
        path = [] if entered[root] else [(root, iter(successors[root]))]
        while path:
            node, pending = path[-1]
            if not entered[node]:
                entered[node] = clock = clock + 1
            child = next(pending, None)
            if child is None:
                left[node] = clock
                path.pop()
            elif not entered[child]:
                path.append((child, iter(successors[child])))
            elif not left[child]:
                back_edges.append((node, child))
    return entered, left, back_edges
