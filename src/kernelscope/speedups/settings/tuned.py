"""Runs a program with some settings, and stores those that `optimize` kept."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kernelscope.core.inherited import inheritance
from kernelscope.core.outputs import Folder
from kernelscope.core.stored import StoredFormat
from kernelscope.launch.hook import hook_variables
from kernelscope.launch.vendor import Vendor
from kernelscope.speedups.settings.catalog import Setting, find_setting, is_users
from kernelscope.speedups.settings.observed import Observed, read_observed
from kernelscope.speedups.speedup import RunSetup, SearchContext, SearchResult, SpeedupEffect

if TYPE_CHECKING:
    from kernelscope.profile.capture import Capture

FOLDER, MANIFEST = "settings", "settings.json"
_COMPILE_CACHE = "TORCHINDUCTOR_CACHE_DIR"
_UNREACHED = "the program did not import PyTorch, or python -I, -E or -S kept the hook out"


class Kept(msgspec.Struct, frozen=True, kw_only=True):
    """The names of the settings, and the classes of the models and the PyTorch on which they were checked."""

    settings: tuple[str, ...]
    models: tuple[str, ...] | None = None
    torch_version: str | None = None


FORMAT = StoredFormat("settings", 1, Kept)


@dataclass(frozen=True)
class Settings:
    """Some settings, with their caches in `folder`. `options` go to the plugin."""

    rows: tuple[Setting, ...] = ()
    folder: Path = Path()
    options: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def observing(self, **options: Any) -> Iterator[tuple[dict[str, str], Callable[[], Observed]]]:
        """Give one run's variables, and a way to read what the plugin has reported."""
        changes = [
            {
                "name": row.name,
                "change": row.change,
                "options": row.options,
                "lowers_precision": row.lowers_precision,
            }
            for row in self.rows
            if row.change
        ]
        with tempfile.TemporaryDirectory(prefix="kernelscope-reports-", ignore_cleanup_errors=True) as name:
            variables, reports = self._variables(), Path(name)
            if changes or options:
                plugin = Path(__file__).with_name("in_program")
                variables |= hook_variables(
                    "settings", plugin, reports, {"changes": changes, **self.options, **options}
                )
            yield variables, lambda: read_observed(reports)

    @property
    def cache(self) -> Path:
        """The compile cache. PyTorch's does not tell one order of the attention back ends from another."""
        return self.folder.absolute() / "-".join(["cache", *(row.name for row in self.rows if row.own_cache)])

    def _variables(self) -> dict[str, str]:
        cache, theirs, variables = self.cache, inheritance().variables, {}
        if any(row.compiles for row in self.rows) and Folder(self.folder).is_writable():
            Folder(self.folder).place(cache.name).mkdir(exist_ok=True)
            variables[_COMPILE_CACHE] = theirs.get(_COMPILE_CACHE, str(cache))
        for row in self.rows:
            if is_users(row) or not row.variables.keys() & theirs.keys():
                variables |= row.variables_in(str(cache))
        return variables

    @contextmanager
    def applied(self, *, verify: bool, check_machine: bool) -> Iterator[RunSetup]:
        """Prepare a run of `apply`. The settings were checked by `optimize`, so `verify` adds nothing."""
        with self.observing() as (variables, read):
            yield RunSetup(variables, lambda _: self._effect(observed, variables))
            observed = read()

    def _effect(self, observed: Observed, variables: Mapping[str, str]) -> SpeedupEffect:
        reasons = {
            row.name: why_idle(row, observed)
            if row.change or row.variables.keys() <= variables.keys()
            else "you have set its variable yourself"
            for row in self.rows
        }
        active = [name for name, reason in reasons.items() if not reason]
        warnings = [f"{name} was not applied: {reason}" for name, reason in reasons.items() if reason]
        summary = f"applied {', '.join(active)}" if active else "no setting was applied"
        return SpeedupEffect("settings", bool(active), summary, warnings)


def why_idle(setting: Setting, observed: Observed) -> str | None:
    """Say why a setting took no effect in a run, if it took none. Nothing tells that of a variable."""
    effect = observed.effects.get(setting.name)
    if not setting.change or (effect and effect.applied):
        return None
    if reasons := (effect.refusals if effect else observed.errors):
        return reasons[0]
    return "the program used nothing that it was meant for" if observed.torch_version else _UNREACHED


def open_settings(file: Path) -> Settings:
    """Open what `optimize` kept."""
    kept = FORMAT.read(file)
    options = {"models": kept.models, "torch_version": kept.torch_version}
    return Settings(tuple(map(find_setting, kept.settings)), file.parent, options)


class SettingsSpeedup:
    """Its part lies beside the GEMM tuning, in the folder of `optimize`, so that DIR/tuning holds GEMMs alone."""

    vendor: Vendor | None = None
    # Its runs depend on what the first one shows, so its search announces them itself.
    search_runs = 0
    needs_recording = False

    def check(self, job: SearchContext) -> None:
        Folder(job.folder).inner(FOLDER).check(MANIFEST, FORMAT.mark)

    def search(self, job: SearchContext, capture: "Capture") -> SearchResult:
        # `apply` must start quickly, so it does not load the search.
        from kernelscope.speedups.settings.search import search

        # What an earlier job kept must not outlive a job that does not confirm it.
        self.discard(job.folder)
        return search(job, job.settings, capture) if job.settings else SearchResult(False, searched=False)

    def discard(self, folder: Path) -> None:
        """Leave `apply` no settings. The caches and the search's timings stay."""
        Folder(folder).inner(FOLDER).remove(MANIFEST, FORMAT.mark)

    def find(self, tuning: Path) -> Path | None:
        return file if (file := tuning / FOLDER / MANIFEST).is_file() else None

    def open(self, file: Path) -> Settings:
        return open_settings(file)
