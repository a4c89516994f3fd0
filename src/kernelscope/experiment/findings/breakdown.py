"""The difference between two captures, by GEMM where the calls are known, else by kernel."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kernelscope.binary.demangle import display_name
from kernelscope.core.errors import InputError
from kernelscope.core.gemm import Gemm
from kernelscope.experiment.findings.model import Breakdown, Launches, Part, PartChange
from kernelscope.profile.arrays import Array, integers, row_codes, text_codes
from kernelscope.profile.busy import added_time
from kernelscope.profile.capture import Capture, gemm_of_dispatches

_MAX_PARTS = 20
_NEGLIGIBLE_SHARE = 0.05


@dataclass(frozen=True)
class _Work:
    """One kernel's launches for one Gemm, or for none. `dispatch` is the last, and `code` its code object."""

    gemm: Gemm | None
    kernel: str
    launches: int
    ns: float
    dispatch: int
    code: str


@dataclass(frozen=True)
class Summary:
    """All that a breakdown needs of a capture."""

    works: list[_Work]
    calls: Counter[Gemm]
    gpus: int
    gaps: Sequence[str]

    @property
    def total_ns(self) -> float:
        """The time of all kernels."""
        return sum(work.ns for work in self.works)


_Sides = tuple[list[_Work], list[_Work]]
_Shared = list[tuple[Launches, Launches]]


def summarise(capture: Capture) -> Summary:
    """Add up a capture's dispatches."""
    table, gemms = capture.dispatches, capture.info.gemms
    (kernels, names), (codes, files) = text_codes(table["kernel"]), text_codes(table["code"])
    numbers, ids = gemm_of_dispatches(capture), integers(table["id"])
    if len(numbers) and numbers.max() >= len(gemms):
        raise InputError("a capture is damaged: gemm_calls.parquet names GEMMs that capture.json lacks")
    groups = row_codes(kernels, numbers)
    launches, times = np.bincount(groups), np.bincount(groups, _shared_times(table))
    # Triton gives all builds of a kernel one name. The last is the one that its autotuner settled on.
    lasts = np.zeros(len(launches), np.int64)
    np.maximum.at(lasts, groups, np.arange(len(groups)))
    works = [
        _Work(
            gemms[numbers[row]] if numbers[row] >= 0 else None,
            names[kernels[row]],
            count,
            ns,
            int(ids[row]),
            files[codes[row]],
        )
        for row, count, ns in zip(lasts.tolist(), launches.tolist(), times.tolist(), strict=True)
    ]
    _, firsts = np.unique(integers(table["gemm_call"]), return_index=True)
    calls: Counter[Gemm] = Counter()
    for number, count in Counter(numbers[firsts].tolist()).items():
        if number >= 0:
            calls[gemms[number]] += count
    gpus = len(np.unique(integers(table["device"]))) or 1
    is_whole = not capture.info.partial and not capture.info.dropped_records
    return Summary(works, calls, gpus, () if is_whole else capture.info.notes or ["it is partial"])


def _shared_times(table: pa.Table) -> Array:
    """Share each moment of a GPU among the kernels that ran in it, so that their times add up to its busy time."""
    times, devices = np.zeros(len(table)), integers(table["device"])
    ends = integers(table["end_ns"], 0)
    starts = ends - added_time(table)
    for device in np.unique(devices):
        own = devices == device
        moments, at = np.unique(np.stack([starts[own], ends[own]]), return_inverse=True)
        first, last = at.reshape(2, -1)
        running = np.cumsum(np.bincount(first, minlength=len(moments)) - np.bincount(last))
        each_so_far = np.concatenate([[0], np.cumsum(np.diff(moments) / running[:-1].clip(1))])
        times[own] = each_so_far[last] - each_so_far[first]
    return times


def break_down(a: Summary, b: Summary, *, fixed_time: bool) -> Breakdown | str:
    """Set b's kernels against a's, or say why that cannot be done.

    With `fixed_time` the faster run did more work, so b's times are scaled to the work that a did.
    """
    matched = [(_launches(ours, a), _launches(theirs, b)) for ours, theirs in _match(a, b)]
    shared = [(ours, theirs) for ours, theirs in matched if ours and theirs]
    scale = _work_ratio(a, b, shared) if fixed_time else 1.0
    if not scale:
        return "the runs take a fixed time and share no kernel, so their amounts of work cannot be compared"
    parts = [_part(ours, theirs, scale) for ours, theirs in matched]
    parts.sort(key=lambda part: -abs(part.difference_ns))
    a_ns = a.total_ns
    b_ns = a_ns + sum(part.difference_ns for part in parts)
    if not a_ns or not b.total_ns:
        return "a capture has no times"
    return Breakdown(
        a_ns=a_ns,
        b_ns=b_ns,
        scale=scale,
        parts=parts[:_MAX_PARTS],
        other_parts=len(parts[_MAX_PARTS:]),
        other_ns=sum(part.difference_ns for part in parts[_MAX_PARTS:]),
        notes=list(_notes(a, b, shared, fixed_time=fixed_time)),
    )


def _match(a: Summary, b: Summary) -> Iterator[_Sides]:
    """Pair the works of the two sides. Those that are matched by their kernel's name lose their Gemm."""
    by_name = {*_ambiguous_gemms(a, b), *_ambiguous_gemms(b, a)}
    sides = [[replace(w, gemm=None) if _problem(w) in by_name else w for w in side.works] for side in (a, b)]
    yield from _pair(*([w for w in works if not w.gemm] for works in sides), key=lambda work: work.kernel)
    left: _Sides = [], []
    for ours, theirs in _pair(*([w for w in works if w.gemm] for works in sides), key=_problem):
        if ours and theirs:
            yield ours, theirs
        else:
            left[0].extend(ours)
            left[1].extend(theirs)
    # An axis may change a GEMM's types, layout or epilogue, and it is still the same layer.
    yield from _pair(*left, key=lambda w: w.gemm and (w.gemm.m, w.gemm.n, w.gemm.k, w.gemm.batch))


def _pair(*sides: Iterable[_Work], key: Callable[[_Work], Hashable]) -> Iterable[_Sides]:
    found: dict[Hashable, _Sides] = defaultdict(lambda: ([], []))
    for at, works in enumerate(sides):
        for work in works:
            found[key(work)][at].append(work)
    return found.values()


def _problem(work: _Work) -> str:
    """Name a work's Gemm without its library, workspace and strides, which differ between stacks."""
    return work.gemm.label if work.gemm else ""


def _ambiguous_gemms(side: Summary, other: Summary) -> Iterator[str]:
    """Name the GEMMs of `side` whose main kernel `other` also ran for calls that it does not know.

    Matched by their calls, these would seem to have gone, and their kernel to have come.
    """
    unattributed = {work.kernel: work.ns for work in other.works if not work.gemm}
    whole: dict[str, float] = defaultdict(float)
    for work in other.works:
        whole[work.kernel] += work.ns
    for works, _ in _pair((work for work in side.works if work.gemm), key=_problem):
        main = max(works, key=lambda work: work.ns)
        if unattributed.get(main.kernel, 0) > _NEGLIGIBLE_SHARE * whole[main.kernel]:
            yield _problem(main)


def _launches(works: list[_Work], side: Summary) -> Launches | None:
    if not works:
        return None
    times: dict[str, float] = defaultdict(float)
    for work in works:
        times[work.kernel] += work.ns
    kernels = sorted(times, key=lambda kernel: -times[kernel])
    main = max((work for work in works if work.kernel == kernels[0]), key=lambda work: work.ns)
    gemms = dict.fromkeys(work.gemm for work in works if work.gemm)
    return Launches(
        gemms=list(dict.fromkeys(gemm.label for gemm in gemms)),
        kernels=kernels,
        calls=sum(side.calls[gemm] for gemm in gemms) or sum(work.launches for work in works),
        ns=sum(times.values()),
        dispatch=main.dispatch,
        code=main.code or None,
    )


def _work_ratio(a: Summary, b: Summary, shared: _Shared) -> float | None:
    """Give a's work over b's: in GEMM operations where GEMMs lead, else in launches of the costliest shared kernel."""
    flops = [sum(gemm.flops * count for gemm, count in side.calls.items()) for side in (a, b)]
    if all(flops) and all(sum(w.ns for w in side.works if w.gemm) > side.total_ns / 2 for side in (a, b)):
        return flops[0] / flops[1]
    return _call_ratio(shared)


def _call_ratio(shared: _Shared) -> float | None:
    costliest = max(shared, key=lambda pair: min(pair[0].ns, pair[1].ns), default=None)
    return costliest[0].calls / costliest[1].calls if costliest else None


def _part(a: Launches | None, b: Launches | None, scale: float) -> Part:
    change: PartChange = "only_a" if not b else "only_b"
    from_calls = 0.0
    if a and b:
        change = "replaced" if {*a.kernels} != {*b.kernels} else "same_kernel"
        # What both runs did equally often is set-up, which does not grow with the work.
        scale = 1 if a.calls == b.calls else scale
        from_calls = (b.calls * scale - a.calls) * a.ns / a.calls
    labels = dict.fromkeys(label for side in (a, b) if side for label in side.gemms)
    return Part(
        name=" / ".join(labels) or next(display_name(side.kernels[0]) for side in (a, b) if side),
        change=change,
        a=a,
        b=b,
        difference_ns=(b.ns * scale if b else 0) - (a.ns if a else 0),
        from_calls_ns=from_calls,
    )


def _notes(a: Summary, b: Summary, shared: _Shared, *, fixed_time: bool) -> Iterator[str]:
    for name, side in (("a", a), ("b", b)):
        if side.gaps:
            yield f"The capture of {name} lacks kernels: {'; '.join(side.gaps).removesuffix('.')}."
    if a.gpus > 1 or b.gpus > 1:
        yield f"Times are summed over the GPUs, of which a used {a.gpus} and b {b.gpus}."
    ratio = _call_ratio(shared)
    if not fixed_time and ratio and abs(ratio - 1) > _NEGLIGIBLE_SHARE:
        yield (
            f"b called the costliest shared kernel {1 / ratio:.3g} times as often as a. If the bench runs for a "
            "fixed time, say so with `fixed_time = true`, and equal amounts of work are compared."
        )
