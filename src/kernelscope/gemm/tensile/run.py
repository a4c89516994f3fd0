"""Runs Tensile on each group by itself, so that a failure or an interruption costs one group and no more."""

import hashlib
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kernelscope.core import programs
from kernelscope.core.errors import InputError, KernelscopeError, Progress
from kernelscope.core.files import last_lines
from kernelscope.core.locks import lock
from kernelscope.core.outputs import Folder
from kernelscope.core.processes import kill_tree
from kernelscope.gemm.amd_gpus import amd_gpus, benchmark_variables
from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.config import MARK, Group, LibraryType, config_text
from kernelscope.gemm.tensile.logic import logic_files, read_logic
from kernelscope.gemm.tensile.merge import RESULTS_FOLDER
from kernelscope.gemm.tensile.plan import Job
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import Template

_POLL_SECONDS = 0.05
_CONFIG, _DONE, _LOG = "config.yaml", "done", "tensile.log"
_SAMPLED = 4
# Under Tensile's own name, `gemm merge` would take the library's kernels for winners.
_TIMINGS = "timings"


class Failure(msgspec.Struct, frozen=True):
    """A group that Tensile did not tune."""

    shapes: list[str]
    why: str
    log: Path


@dataclass
class GroupResults:
    """`resumed` counts the groups that an earlier run finished."""

    failures: list[Failure]
    resumed: int


@dataclass
class Runner:
    """`settings` names all that shaped the search, so that only like work is resumed."""

    checkout: Checkout
    folder: Path
    target: Target
    template: Template
    library_type: LibraryType
    settings: str
    gpus: int
    # Its groups are the library's own kernels, not a search.
    times_library: bool = False

    def run(self, jobs: Sequence[Job], progress: Progress) -> GroupResults:
        """Run the jobs that are not done yet, the longest first, each on the next free GPU."""
        self._check_gpus()
        work = Folder(self.folder)
        busy = f"another run is using {self.folder}. Wait for it, or choose another -o"
        with lock(work.place("lock"), busy), programs.ending_as_interrupt():
            waiting = deque(job for job in sorted(jobs, key=lambda job: -job.seconds) if not self._done(job))
            resumed = len(jobs) - len(waiting)
            work.place("client")
            for job in waiting:
                work.inner(self._home(job).name).check(_CONFIG, MARK)
            if waiting and not self.times_library and self.checkout.runs_without_gpu:
                progress("Tensile is checking the config")
                self._rehearse(waiting)
            failures = self._work_off(waiting, len(jobs), progress)
        return GroupResults(failures, resumed)

    def results(self, job: Job) -> list[Path]:
        """List the logic files of a group that is done."""
        return self._written(job) if (self._home(job) / _DONE).is_file() else []

    def log(self, job: Job) -> Path:
        """Give the file that holds what Tensile printed for a group."""
        return self._home(job) / _LOG

    def _rehearse(self, jobs: Iterable[Job]) -> None:
        """Try a few candidates of each problem type: Tensile reads LibraryLogic only after all its benchmarks."""
        groups = {job.group.problem: job.group for job in jobs}.values()
        home = Folder(self.folder).scratch("check")
        try:
            flags = ["--cpu-only", "--gpu-targets", self.target.arch]
            process = self._launch(home, [_sample(group) for group in groups], flags, {})
            try:
                code = process.wait()
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)
                    process.wait()
        finally:
            # Its winners are made up, and `gemm merge` would find them.
            shutil.rmtree(home / RESULTS_FOLDER, ignore_errors=True)
        if code:
            last = "".join(last_lines(home / _LOG)[-1:])[-300:]
            raise KernelscopeError(
                f"Tensile refuses the config, so no GPU time was spent: {last}. See {home / _LOG}"
            )

    def _check_gpus(self) -> None:
        """Winners that were timed on one GPU must not enter the library of another."""
        present = amd_gpus()
        fitting = [gpu for gpu in present if (gpu.arch, gpu.compute_units) == self.target[:2]]
        if present and len(fitting) < self.gpus:
            found = ", ".join(f"{gpu.arch} with {gpu.compute_units} CUs" for gpu in present)
            raise InputError(
                f"--run needs {self.gpus} of {self.target.arch} with {self.target.cus} CUs, and this machine has "
                f"{found}. Correct --arch, --cus or --gpus"
            )

    def _work_off(self, waiting: deque[Job], total: int, progress: Progress) -> list[Failure]:
        variables = [benchmark_variables(gpu) for gpu in range(self.gpus)]
        running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
        failures = []
        try:
            while waiting or running:
                finished = total - len(waiting) - len(running)
                doing = "timing the library's kernels" if self.times_library else "tuning"
                progress(f"{doing}: {finished} of {total} groups done", finished, total)
                # Tensile 6.4 builds its client on its first run. The others wait, and then share it.
                alone = self.checkout.version == "6.4" and not self._client.is_file()
                for gpu in range(1 if alone else self.gpus):
                    if waiting and gpu not in running:
                        job = waiting.popleft()
                        running[gpu] = job, self._start(job, variables[gpu])
                time.sleep(_POLL_SECONDS)
                for gpu, (job, process) in list(running.items()):
                    if process.poll() is not None:
                        del running[gpu]
                        if failure := self._finish(job, process.returncode):
                            failures.append(failure)
        finally:
            for _, process in running.values():
                kill_tree(process.pid)
                process.wait()
        return failures

    @property
    def _client(self) -> Path:
        return self.folder / "client/client/tensile_client"

    def _home(self, job: Job) -> Path:
        group = job.group
        identity = repr(
            (group.problem, group.sizes, self.target, self.template, self.library_type, self.settings)
        )
        name = "x".join(map(str, group.sizes[0]))
        if self.times_library:
            name, identity = f"library-{name}", identity + repr(group.entries)
        return self.folder / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"

    def _written(self, job: Job) -> list[Path]:
        folder = self._home(job) / (_TIMINGS if self.times_library else RESULTS_FOLDER)
        return logic_files(folder) if folder.is_dir() else []

    def _done(self, job: Job) -> bool:
        return bool(self.results(job))

    def _start(self, job: Job, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        home = Folder(self.folder).scratch(self._home(job).name)
        flags = []
        if self.checkout.version == "6.4" and self._client.is_file():
            flags = ["--prebuilt-client", str(self._client)]
        elif self.checkout.version == "6.4":
            flags = ["--client-build-path", str(self.folder / "client")]
        return self._launch(home, [job.group], flags, variables)

    def _launch(
        self, home: Path, groups: Sequence[Group], flags: Sequence[str], variables: dict[str, str]
    ) -> subprocess.Popen[bytes]:
        # A candidate that fails its check cannot win, and should not cost the group its other candidates.
        shared = {"ExitOnFails": 0, "CpuThreads": max(1, (os.cpu_count() or 1) // self.gpus)}
        template = replace(self.template, global_parameters=shared | self.template.global_parameters)
        Folder(home).write(_CONFIG, config_text(groups, template, self.target, self.library_type))
        command = [*self.checkout.tensile, str(home / _CONFIG), str(home), *flags]
        with Folder(home).append(_LOG) as log:
            return programs.start(
                command,
                env=variables | {"CU": str(self.target.cus)},
                cwd=self.checkout.root / "tensilelite",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                new_session=True,
            )

    def _finish(self, job: Job, code: int) -> Failure | None:
        home = self._home(job)
        if self.times_library and (home / RESULTS_FOLDER).is_dir():
            (home / RESULTS_FOLDER).rename(home / _TIMINGS)
        why = f"Tensile {programs.describe_exit(code)}" if code else self._fault_in_results(job)
        if not why:
            Folder(home).add(_DONE, "")
            return None
        last = "".join(last_lines(home / _LOG)[-1:])[-200:]
        labels = [shape.gemm.label for shape in job.shapes]
        return Failure(labels, f"{why}: {last}" if last else why, home / _LOG)

    def _fault_in_results(self, job: Job) -> str | None:
        try:
            rows = [row for path in self._written(job) for row in read_logic(path).rows]
        except InputError as error:
            return str(error)
        return None if rows else "Tensile found no winner"


def _sample(group: Group) -> Group:
    """Keep the likeliest candidates, and one that names each parameter."""
    naming = {name: entry for entry in reversed(group.entries) for name in entry}.values()
    entries = {str(entry): entry for entry in (*group.entries[:_SAMPLED], *naming)}
    forks = {name: values[: 1 if entries else _SAMPLED] for name, values in group.forks.items()}
    return Group(group.problem, group.sizes[:1], forks, list(entries.values()))
