"""Which rank is late for the collectives. It needs no common clock: the last to arrive waits least."""

import numpy as np

from kernelscope.profile.arrays import Array, integers, matching, occurrences, pick, row_codes, text_codes
from kernelscope.profile.budget.results import Rank
from kernelscope.profile.budget.shares import collective_rows
from kernelscope.profile.capture import Capture


def rank_waits(capture: Capture, times: Array) -> list[Rank] | None:
    """Match the collectives of the whole world across the ranks, by name, size and occurrence."""
    if (ranks := capture.ranks) is None:
        return None
    numbers = integers(ranks["rank"]).tolist()
    if (table := capture.collectives) is None or len(ranks) < 2:
        return [Rank(rank=number) for number in numbers]
    rows = collective_rows(capture)
    place = {process: at for at, process in enumerate(integers(ranks["process"]).tolist())}
    owner = np.array(
        [place.get(p, -1) for p in pick(integers(capture.dispatches["process"]), rows).tolist()], int
    )
    chosen = (integers(table["group_size"]) == integers(ranks["world_size"]).max()) & (owner >= 0)
    chosen = np.flatnonzero(chosen & ~matching(table["name"], "send|recv"))
    chosen = chosen[np.argsort(rows[chosen], kind="stable")]
    rows, owner = rows[chosen], owner[chosen]
    kind = row_codes(text_codes(table["name"])[0][chosen], integers(table["bytes"])[chosen])
    if not len(kind):
        return [Rank(rank=number) for number in numbers]
    # Where one trace has more of a kind than another, nothing says which belong together.
    counts = np.zeros((kind.max() + 1, len(ranks)), np.int64)
    np.add.at(counts, (kind, owner), 1)
    meeting = row_codes(kind, occurrences(row_codes(kind, owner)))
    taken = np.zeros((meeting.max() + 1, len(ranks)))
    taken[meeting, owner] = np.where((counts == counts[:, :1]).all(axis=1)[kind], times[rows], 0)
    taken = taken[(taken > 0).all(axis=1)]
    if not len(taken):
        return [Rank(rank=number) for number in numbers]
    last, waits = (
        np.bincount(taken.argmin(axis=1), minlength=len(ranks)),
        taken - taken.min(axis=1, keepdims=True),
    )
    return [
        Rank(
            rank=number, collectives=len(taken), last_count=int(last[at]), waited_ns=round(waits[:, at].sum())
        )
        for at, number in enumerate(numbers)
    ]
