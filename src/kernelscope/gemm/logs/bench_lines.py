"""A log of bench lines (HIPBLASLT_LOG_MASK=32, ROCBLAS_LAYER=2), or a script of them."""

import re

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.logs.bench_command import PROGRAM, BenchCall, parse_bench, uniq_count
from kernelscope.gemm.logs.format import Chunk, UnreadLine
from kernelscope.gemm.workload import Workload

_MARK = "-bench"
# Processes that share a stream now and then put two calls on one line.
_NEXT_CALL = re.compile(r"(?:\./)?(?=(?:hipblaslt|rocblas)-bench)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MAX_CACHED_COMMANDS = 1 << 18


class BenchLog:
    """Counts equal commands first, and parses each only once: a long log repeats a few thousand."""

    def __init__(self) -> None:
        # By the command's hash, since its text would take four times the room of its Gemm.
        self._parsed: dict[int, tuple[Gemm, ...] | str] = {}

    def read(self, chunk: Chunk, workload: Workload) -> None:
        calls: dict[str, int] = {}
        for line, repeats in chunk.take(_MARK).items():
            start = line.find("hipblaslt-bench")
            if start < 0 and (start := line.find("rocblas-bench")) < 0:
                continue
            command = line[start:]
            calls[command] = calls.get(command, 0) + repeats * (uniq_count(line[:start]) if start else 1)
        for command, count in calls.items():
            gemms = self.gemms_of(command)
            if isinstance(gemms, str):
                chunk.unread(workload, command, gemms, count)
            else:
                for gemm in gemms:
                    workload.add(gemm, count)

    def finish(self, workload: Workload) -> None:
        pass

    def gemms_of(self, command: str) -> tuple[Gemm, ...] | str:
        """Give a command's GEMMs, or the reason why it cannot be read."""
        known = self._parsed.get(hash(command))
        if known is None:
            if len(self._parsed) == _MAX_CACHED_COMMANDS:
                self._parsed.clear()
            try:
                plain = _COLOUR.sub("", command)
                parts = _NEXT_CALL.split(plain) if plain.count(_MARK) > 1 else [plain]
                known = tuple(gemm for part in parts for gemm in _parse_whole(part))
            except UnreadLine as why:
                known = str(why)
            self._parsed[hash(command)] = known
        return known


def _parse_whole(command: str) -> tuple[Gemm, ...]:
    """Read a command, but let no default stand in for what was cut off its end."""
    call = parse_bench(command)
    if call is None:
        if PROGRAM.match(command) and " -m " in command and " -f " not in command and " -k " in command:
            raise UnreadLine("a bench line that names no GEMM function")
        return ()
    if is_cut_short(call):
        raise UnreadLine(f"a {call.library}-bench line that is cut short, or lacks -m, -n or -k")
    # Without sizes it is a mention of the program, such as `hipblaslt-bench --help`.
    return call.gemms if "m" in call.flags else ()


def is_cut_short(call: BenchCall) -> bool:
    """Tell whether a log's line seems to have lost its end, so that defaults stand in for its values."""
    return _lacks_its_end(call) or 0 < sum(name in call.flags for name in "mnk") < 3


def _lacks_its_end(call: BenchCall) -> bool:
    """Tell whether a line begins as a library writes it, and stops before what a library always writes."""
    names = list(call.flags)
    typed = not call.flags.keys().isdisjoint(("precision", "d_type", "compute_type"))
    if call.library == "hipblaslt":
        return (names[:1] == ["api_method"] or "stride_d" in names) and not typed
    if "_ex" in call.function:
        return "transB" in names and not typed
    return "alpha" in names and "lda" in names and "ldc" not in names
