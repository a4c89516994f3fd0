"""Joins the replays of a program, each of which measured some of the counters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kernelscope.core.kernel import bare_name
from kernelscope.core.words import plural
from kernelscope.profile.arrays import Array, integers, occurrences, row_codes, text_codes
from kernelscope.profile.capture import durations
from kernelscope.profile.counters import Counters, counters_in_memory


@dataclass(frozen=True)
class Pass:
    """The dispatches of one replay, in the order of their launches."""

    label: str
    dispatches: pa.Table
    counters: Counters = field(default_factory=Counters)


class Match(NamedTuple):
    """For each dispatch of one pass, its row in another or -1. `guessed` if only their order pairs them."""

    rows: Array
    guessed: bool = False


def concatenate(parts: Sequence[Pass]) -> Pass:
    """Put together the files that the processes of one replay wrote."""
    if len(parts) == 1:
        return parts[0]
    names = list(parts[0].counters.replay)
    values = [part.counters.read(names) for part in parts]
    return Pass(
        parts[0].label,
        pa.concat_tables(part.dispatches for part in parts).unify_dictionaries(),
        counters_in_memory({name: np.concatenate([own[name] for own in values]) for name in names}),
    )


def join_passes(passes: Sequence[Pass], timed: Pass | None = None) -> tuple[Pass, list[str]]:
    """Join by GPU, kernel, grid and occurrence, and say what did not match.

    The dispatches and their times are those of `timed`. Without it they are those of the longest
    pass, and a duration is the median over its counters' replays.
    """
    base = timed or max(passes, key=lambda one: len(one.dispatches))
    if not len(base.dispatches):
        return base, []
    matches = [match_rows(base, one) for one in passes]
    rows = [match.rows for match in matches]
    notes = [
        note for one, match in zip(passes, matches, strict=True) for note in _unmatched(base, one, match)
    ]
    if len(notes) > 4:
        notes[3:] = [f"{len(notes) - 3} more mismatches between the passes are not listed."]
    dispatches = base.dispatches
    if timed is None and len(passes) > 1:
        column = dispatches.schema.get_field_index("duration_ns")
        median = pa.array(_median_durations(passes, rows), from_pandas=True)
        dispatches = dispatches.set_column(column, "duration_ns", median)
    return Pass(base.label, dispatches, _gather(passes, rows)), notes


def match_rows(base: Pass, other: Pass) -> Match:
    """Find each dispatch of `base` in `other`."""
    ours, theirs = base.dispatches, other.dispatches
    if other is base:
        return Match(np.arange(len(ours)))
    numbers: dict[str, int] = {}

    def kernels(table: pa.Table) -> Array:
        codes, names = text_codes(table["kernel"])
        return np.array([numbers.setdefault(bare_name(name), len(numbers)) for name in names], int)[codes]

    def both(name: str) -> Array:
        return np.concatenate([integers(ours[name]), integers(theirs[name])])

    def lookup(codes: Array) -> Array:
        row_of_code = np.full(len(codes), -1)
        row_of_code[codes[len(ours) :]] = np.arange(len(theirs))
        found: Array = row_of_code[codes[: len(ours)]]
        return found

    kernel = np.concatenate([kernels(ours), kernels(theirs)])
    keys = ["id", "device", "work_items"]
    if np.array_equal(kernel[: len(ours)], kernel[len(ours) :]) and ours.select(keys) == theirs.select(keys):
        return Match(np.arange(len(ours)))
    if not theirs["start_ns"].null_count:
        # Two files of one run need no guessing, even where a filter left launches out of one.
        found = lookup(row_codes(kernel, both("id"), both("start_ns")))
        if (found >= 0).sum() == len(theirs):
            return Match(found)
    key = row_codes(_devices(ours, theirs), kernel, both("work_items"))
    if _is_filtered(ours) or _is_filtered(theirs):
        # A filter upsets the count of occurrences, but not the ids. They hold if they never disagree.
        ids = row_codes(both("id"), _devices(ours, theirs))
        found = lookup(ids)
        shared = np.flatnonzero(found >= 0)
        distinct = len(np.unique(ids)) == len(ids) - len(shared)
        if distinct and len(shared) and np.array_equal(key[shared], key[len(ours) + found[shared]]):
            return Match(found)
    occurrence = np.concatenate([occurrences(key[: len(ours)]), occurrences(key[len(ours) :])])
    return Match(lookup(row_codes(key, occurrence)), guessed=True)


def _is_filtered(dispatches: pa.Table) -> bool:
    """An unfiltered run has consecutive ids from 0 or 1."""
    ids = np.unique(integers(dispatches["id"]))
    return bool(len(ids) and (ids[0] > 1 or ids[-1] - ids[0] >= len(ids)))


def _devices(ours: pa.Table, theirs: pa.Table) -> Array:
    """Profilers number GPUs in different ways, but in the same order."""
    own, other = integers(ours["device"]), integers(theirs["device"])
    (own_ids, own_rank), (other_ids, other_rank) = (
        np.unique(ids, return_inverse=True) for ids in (own, other)
    )
    return np.concatenate([own_rank, other_rank] if len(own_ids) == len(other_ids) else [own, other])


def _unmatched(base: Pass, other: Pass, match: Match) -> list[str]:
    notes, found = [], match.rows
    if len(absent := np.flatnonzero(found < 0)):
        notes.append(
            f"{other.label} lacks {_describe(base, absent)}, so they have none of its counters."
            + " Later launches of those kernels may be paired with the wrong ones." * match.guessed
        )
    extra = np.ones(len(other.dispatches), bool)
    extra[found[found >= 0]] = False
    if extra.any():
        notes.append(
            f"{other.label} has {_describe(other, np.flatnonzero(extra))} that {base.label} lacks. "
            f"They are left out{': the program did not run alike in each pass' * match.guessed}."
        )
    return notes


def _describe(one: Pass, rows: Array) -> str:
    first = one.dispatches.slice(int(rows[0]), 1).to_pylist()[0]
    count = plural(len(rows), "dispatch", "es")
    return f"{count} (first: id {first['id']}, {(first['kernel'] or 'no name')[:60]})"


def _aligned(values: Array, found: Array) -> Array:
    aligned: Array = np.append(values, np.nan)[found]
    return aligned


def _median_durations(passes: Sequence[Pass], rows: Sequence[Array]) -> Array:
    times = np.stack([_aligned(durations(p.dispatches), r) for p, r in zip(passes, rows, strict=True)])
    order = np.argsort(times, axis=0)
    times = np.take_along_axis(times, order, axis=0)
    weights = np.array([max(len(one.counters.replay), 1) for one in passes])[order] * ~np.isnan(times)
    reached, columns = np.cumsum(weights, axis=0), np.arange(times.shape[1])
    low, high = (2 * reached >= reached[-1]).argmax(axis=0), (2 * reached > reached[-1]).argmax(axis=0)
    median: Array = (times[low, columns] + times[high, columns]) / 2
    return median


def _gather(passes: Sequence[Pass], rows: Sequence[Array]) -> Counters:
    """A counter that several passes measured is taken from the last."""
    home: dict[str, int] = {}
    replay: dict[str, int] = {}
    for index, one in enumerate(passes):
        offset = max(replay.values(), default=-1) + 1
        for name, own in one.counters.replay.items():
            home[name], replay[name] = index, offset + own

    def read(names: Sequence[str]) -> dict[str, Array]:
        values = {}
        for index in {home[name] for name in names}:
            found = passes[index].counters.read([name for name in names if home[name] == index])
            same = np.array_equal(rows[index], np.arange(len(passes[index].dispatches)))
            values.update({n: v if same else _aligned(v, rows[index]) for n, v in found.items()})
        return values

    return Counters(replay, read)
