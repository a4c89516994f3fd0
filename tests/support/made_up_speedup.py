"""A whole speed-up in one file: it sets a variable that the program heeds. Run as a script, this is the CLI."""

import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kernelscope.cli.main import main
from kernelscope.core.errors import InputError
from kernelscope.core.outputs import Folder
from kernelscope.speedups.speedup import RunSetup, SearchResult, SpeedupEffect
from kernelscope.speedups.table import SPEEDUPS

FILE = "turbo.speedup"


@dataclass
class TurboLevel:
    level: str

    @contextmanager
    def applied(self, *, verify, check_machine):
        def effect(capture):
            summary = f"set turbo to <{self.level}>" if was_heeded else "the program ignored turbo"
            return SpeedupEffect("turbo", was_heeded, summary)

        with tempfile.NamedTemporaryFile() as receipt:
            yield RunSetup({"TURBO": self.level, "TURBO_RECEIPT": receipt.name}, effect)
            was_heeded = bool(Path(receipt.name).read_bytes())


class Turbo:
    vendor = None
    search_runs = 1
    needs_recording = False

    def check(self, job):
        Folder(job.tuning).check(FILE, b"level")

    def search(self, job, capture):
        (effect,) = job.verify(TurboLevel("9")).effects
        if effect.active:
            Folder(job.tuning).write(FILE, "level 9")
        return SearchResult(effect.active, [f"turbo looked at {len(capture.dispatches)} dispatches"])

    def find(self, tuning):
        return tuning / FILE if (tuning / FILE).is_file() else None

    def open(self, file):
        if not file.read_text().startswith("level "):
            raise InputError(f"{file} is damaged")
        return TurboLevel(file.read_text().split()[1])


SPEEDUPS.append(Turbo())
sys.exit(main())
