"""Runs the program to check a combination of settings. This never resumes, as the program may have changed unseen."""

import tempfile
from collections.abc import Sequence, Set
from pathlib import Path

from kernelscope.core.errors import Progress
from kernelscope.speedups.settings.catalog import Setting, is_users
from kernelscope.speedups.settings.observed import Check
from kernelscope.speedups.settings.request import Attempt, Program
from kernelscope.speedups.settings.tuned import Settings, why_idle
from kernelscope.speedups.settings.verdicts import find_culprit

MAX_CHECKS = 4


class Checker:
    """Checks at most MAX_CHECKS combinations."""

    def __init__(self, program: Program, folder: Path, signs: Set[str], progress: Progress) -> None:
        self._program, self._folder, self._progress = program, folder, progress
        self._has_models = not signs.isdisjoint({"calls", "generate"})
        self._count = 0

    @property
    def may_run(self) -> bool:
        """Whether another combination can be checked."""
        return self._count < MAX_CHECKS

    def check(self, kept: Sequence[Setting], limit: float) -> tuple[list[Check], tuple[Setting, str] | None]:
        """Give the checks, and a setting that must go with the reason, if there is one."""
        # Outside PyTorch's modules nothing can be checked, and the user vouches for a variable of their own.
        checked = [one for one in kept if one.checked_by and (self._has_models or not is_users(one))]
        if not checked:
            return [], None
        if not self.may_run:
            return [], (checked[-1], f"not checked: {MAX_CHECKS} other combinations had failed their checks")
        self._count += 1
        attempt = self._run_combination(kept, checked, limit)
        if attempt.failure:
            return [], (checked[-1], f"its results could not be judged: {attempt.failure}")
        checks = attempt.observed.checks
        idle = (
            (one, f"it took no effect in the check: {reason}")
            for one in checked
            if (reason := why_idle(one, attempt.observed))
        )
        return checks, find_culprit(checked, checks) or next(idle, None)

    def _run_combination(self, kept: Sequence[Setting], checked: Sequence[Setting], limit: float) -> Attempt:
        parts = sorted({part for one in checked for part in one.checked_by})
        if not any(one.process_wide for one in checked):
            return self._run("check", kept, limit, parts=parts)
        with tempfile.TemporaryDirectory(prefix="kernelscope-yardstick-") as folder:
            lowered = [one for one in kept if one.lowers_precision]
            plain = self._run(
                "check-plain", lowered, limit, parts=parts, yardstick=folder, stores_yardstick=True
            )
            return plain if plain.failure else self._run("check", kept, limit, parts=parts, yardstick=folder)

    def _run(self, name: str, rows: Sequence[Setting], limit: float, **options: object) -> Attempt:
        self._progress(
            f"Checking the results of {' + '.join(row.name for row in rows) or 'the plain program'}"
        )
        settings = Settings(tuple(rows), self._folder)
        return self._program.attempt(f"{name}-{self._count}", settings, limit, check=options)
