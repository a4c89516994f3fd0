"""The order in which libstdc++'s `std::sort` leaves equal items. It decides between a table's twin rows."""

from collections.abc import Sequence

_LEFT_TO_INSERTION = 16


def sorted_as_in_cpp(ranks: Sequence[int]) -> list[int]:
    """Return the indices of `ranks` in sorted order, with ties as the introsort leaves them."""
    order = list(range(len(ranks)))
    waiting = [(0, len(order), 2 * (len(order).bit_length() - 1))]
    while waiting:
        first, last, depth = waiting.pop()
        # At depth 0 it turns to a heap sort, which no real table has needed.
        if last - first > _LEFT_TO_INSERTION and depth:
            cut = _partition(order, ranks, first, last)
            waiting += [(first, cut, depth - 1), (cut, last, depth - 1)]
    # Its closing insertion sort is stable, as this one is.
    return sorted(order, key=ranks.__getitem__)


def _partition(order: list[int], ranks: Sequence[int], first: int, last: int) -> int:
    places = first + 1, first + (last - first) // 2, last - 1
    a, b, c = (ranks[order[place]] for place in places)
    median = places[(1 if b < c else 2 if a < c else 0) if a < b else (0 if a < c else 2 if b < c else 1)]
    order[first], order[median] = order[median], order[first]
    pivot, low, high = ranks[order[first]], first + 1, last - 1
    while True:
        while ranks[order[low]] < pivot:
            low += 1
        while pivot < ranks[order[high]]:
            high -= 1
        if low >= high:
            return low
        order[low], order[high] = order[high], order[low]
        low, high = low + 1, high - 1
