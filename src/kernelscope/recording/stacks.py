"""Turns the Python stacks that were seen at some moments into the spans of their frames."""

import numpy as np

from kernelscope.profile.arrays import Array
from kernelscope.recording.spool_files import Column

# launch/native/host.h has the columns.
FRAME_WIDTH = 6
ID, PARENT, FILE, FUNCTION, LINE, MODULE = range(FRAME_WIDTH)
# As the walker's own limit.
_MAX_DEPTH = 256


def frame_spans(frames: Column, kept: Array, thread: Column, time: Column, stack: Column) -> Column:
    """Give four columns: a row of the `kept` frames, its thread, start and end. Outer spans come first.

    A span lasts from the first to the last of the moments in a row at which its thread had that frame.
    """
    # These lists are by place: 0 for no frame, and a frame's row plus 1.
    places, parents, depths = {0: 0}, [0] * (len(frames) + 1), [0] * (len(frames) + 1)
    order = np.argsort(frames[:, ID])
    for row, (number, parent), is_kept in zip(
        order.tolist(), frames[order, :2].tolist(), kept[order].tolist(), strict=True
    ):
        places[number] = outer = places.get(parent, 0)
        if is_kept and depths[outer] < _MAX_DEPTH:
            places[number], parents[row + 1], depths[row + 1] = row + 1, outer, depths[outer] + 1
    distinct, index = np.unique(stack, return_inverse=True)
    order = np.lexsort((time, thread))
    place = np.array([places.get(number, 0) for number in distinct.tolist()], np.int64)[index][order]
    thread, start = thread[order], time[order]
    end, parent_of, depth_of, levels = start, np.array(parents), np.array(depths), []
    for depth in range(int(depth_of[place].max(initial=0)), 0, -1):
        place = np.where(depth_of[place] > depth, parent_of[place], place)
        firsts = np.flatnonzero(np.append(True, (np.diff(place) != 0) | (np.diff(thread) != 0)))
        place, thread, start, end = (
            place[firsts],
            thread[firsts],
            start[firsts],
            np.maximum.reduceat(end, firsts),
        )
        levels.append(
            np.stack((place - 1, thread, start, end))[:, (depth_of[place] == depth) & (end > start)]
        )
    return np.concatenate([np.empty((4, 0), np.int64), *levels[::-1]], axis=1)
