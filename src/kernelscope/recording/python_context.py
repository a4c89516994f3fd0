"""Puts the PyTorch plugin into a program, and says afterwards what it could not record."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelscope.core.files import cache_folder
from kernelscope.launch.build import SOURCES, find_compiler, injectable
from kernelscope.launch.hook import hook_variables, read_reports

# A start that takes longer has compiled the plugin.
_COMPILING_SECONDS = 2


@dataclass(frozen=True)
class PythonContext:
    """The operators, modules and source lines of one run. The plugin reports into `folder`."""

    folder: Path
    without_cupti: bool = False

    def variables(self) -> dict[str, str]:
        """Give the variables that load the plugin."""
        options = {
            "agent": str(injectable("agent")),
            "without_cupti": self.without_cupti,
            "cc": find_compiler(),
            "cxx": find_compiler("c++"),
            "headers": str(SOURCES),
            "run": str(self.folder),
            "cache": str(cache_folder("native")),
        }
        return hook_variables("pytorch", Path(__file__).with_name("pytorch_plugin"), self.folder, options)

    def ranks(self) -> dict[int, tuple[int, int]]:
        """Give the rank and world size that torch.distributed gave each process."""
        reports = read_reports(self.folder)
        return {pid: tuple(facts["rank"]) for pid, own in reports.items() for facts in own if "rank" in facts}

    def torch_folders(self) -> tuple[str, ...]:
        """Give the folders of the PyTorch that ran, whose frames are not the program's wherever it is installed."""
        reports = read_reports(self.folder).values()
        return tuple({f"{facts['torch']}/" for own in reports for facts in own if "torch" in facts})

    def notes(self, kernels: list[str], *, has_window: bool = False) -> Iterator[str]:
        """Say what is missing from a run that launched `kernels`."""
        reports = [facts for own in read_reports(self.folder).values() for facts in own]
        for error in dict.fromkeys(facts["error"] for facts in reports if "error" in facts):
            yield f"operators or source lines may be missing: {error.removeprefix('RuntimeError: ')}"
        if not reports and any(name.startswith("_ZN2at6native") for name in kernels):
            yield (
                "PyTorch's operators and source lines are missing: the program is not Python, or its Python "
                "runs with -I, -E or -S, or a wrapper overwrites PYTHONPATH"
            )
        seconds = max((facts.get("start_seconds", 0) for facts in reports), default=0)
        if has_window and seconds > _COMPILING_SECONDS:
            yield (
                f"the program waited {seconds:.0f} s for the recorder to be compiled for its PyTorch, and --skip "
                "and --duration counted that time. The next run will not wait"
            )
