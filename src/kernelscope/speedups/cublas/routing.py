"""Hands a tuning to the interposer, and reads back what it did."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import msgspec

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.tuning import Tuning, range_label, stored_code
from kernelscope.gemm.cuda.wire import WinnerState, decode_counts, encode_table
from kernelscope.launch.build import preload_variables


class WinnerUse(msgspec.Struct, frozen=True, kw_only=True):
    """What became of one winner. `declined` calls matched it, and went to cuBLAS all the same."""

    gemm: Gemm
    least_n: int | None = None
    state: WinnerState
    rerouted: int
    declined: int

    @property
    def label(self) -> str:
        """A short name for people."""
        return range_label(self.gemm, self.least_n)


class Routing(msgspec.Struct, frozen=True, kw_only=True):
    """How many of a program's GEMM calls went to winners. `mismatched`: another GPU or library was met."""

    calls: int = 0
    rerouted: int = 0
    mismatched: bool = False
    # Calls that have a winner and stayed with cuBLAS, because the program restricts its algorithms.
    restricted: int = 0
    winners: tuple[WinnerUse, ...] = ()

    def warnings(self, *, verifying: bool = False) -> Iterator[str]:
        """Say what did not go as the tuning meant."""
        for use in self.winners:
            if use.state == "differed":
                yield f"the winner of {use.label} was dropped: its result differed from cuBLAS's"
            elif use.state == "failed":
                yield f"the winner of {use.label} was dropped: it could not be launched"
            elif use.declined and verifying and use.state == "unchecked":
                yield (
                    f"the winner of {use.label} was NOT verified on live data, and has passed only the "
                    "tuner's check: its calls were all captured into graphs, or memory ran out"
                )
            elif use.declined and not verifying:
                yield f"{use.declined:,} calls of {use.label} went to cuBLAS: scratch memory ran out"
        if self.restricted:
            yield (
                f"{self.restricted:,} calls that have a winner went to cuBLAS: the program forbids split-K, asks for "
                "batch invariance or picks its own algorithm. A workspace under 1 MiB counts as that"
            )
        if (
            self.mismatched
            or self.restricted
            or self.rerouted
            or any(u.declined or u.state != "unchecked" for u in self.winners)
        ):
            return
        if not self.calls:
            yield (
                "no call was rerouted: no cuBLAS GEMM call was seen. A statically linked cuBLAS, or one "
                "that the program reaches through dlsym, cannot be interposed"
            )
        else:
            yield f"no call was rerouted: none of the program's {self.calls:,} GEMM calls has a winner in the tuning"


class Router:
    """One run's table of winners, which all the program's processes map and count in."""

    def __init__(self, path: Path, tuning: Tuning) -> None:
        self._path, self._tuning = path, tuning
        self.variables = {**preload_variables(), "KERNELSCOPE_TABLE": str(path)}

    def routing(self) -> Routing:
        """Read the counters."""
        counts = decode_counts(self._path.read_bytes())
        uses = [
            WinnerUse(gemm=gemm, least_n=plan.least_n, **asdict(own))
            for (gemm, plan), own in zip(self._tuning.plans, counts.winners, strict=True)
        ]
        rerouted = sum(use.rerouted for use in uses)
        return Routing(
            calls=counts.calls,
            rerouted=rerouted,
            mismatched=counts.mismatched,
            restricted=counts.restricted,
            winners=tuple(uses),
        )


@contextmanager
def router(tuning: Tuning, folder: Path, *, verify: bool = False) -> Iterator[Router]:
    """Prepare one tuned run with the tuning that was read from `folder`."""
    table = encode_table(
        tuning.plans, partial(stored_code, folder), tuning.gpu, tuning.library_version, verify=verify
    )
    with tempfile.NamedTemporaryFile(prefix="kernelscope-table-") as file:
        file.write(table)
        file.flush()
        yield Router(Path(file.name), tuning)
