"""Finds a solution's kernels in the code objects beside its library file."""

from pathlib import Path

from kernelscope.binary.catalog import Catalog
from kernelscope.core.kernel import Kernel
from kernelscope.gemm.tensile.selection.library import LogicFile
from kernelscope.gemm.tensile.selection.problem import Machine


class CodeFinder:
    """Looks in the files that the library itself would load, and indexes each once."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._kernels: dict[Path, dict[str, Kernel]] = {}

    def find(self, name: str, listed_in: LogicFile, *, compiled: bool) -> Kernel | None:
        """Find a kernel. One `compiled` from source lies in a `.hsaco`, an assembled one in a `.co`."""
        for path in self.files(listed_in, compiled=compiled):
            if path not in self._kernels and path.is_file():
                kernels = Catalog([path]).kernels(arch=self._machine.arch)
                kernels.sort(key=lambda kernel: "xnack+" not in kernel.arch)
                self._kernels[path] = {kernel.name: kernel for kernel in kernels}
            if name in self._kernels.get(path, ()):
                return self._kernels[path][name]
        return None

    def files(self, listed_in: LogicFile, *, compiled: bool) -> list[Path]:
        """List where a kernel may lie, the likeliest first."""
        processor = self._machine.processor
        own = (
            [listed_in.stem]
            if processor in listed_in.stem
            else [f"{listed_in.stem}_{processor}", listed_in.stem]
        )
        own.append(f"TensileLibrary_{processor}")
        variants = ("", "-xnack+" if "xnack+" in self._machine.arch else "-xnack-")
        assembled = [f"{stem}{variant}.co" for stem in own for variant in variants]
        built = [
            f"{stem}{variant}.hsaco" for stem in (*own, f"Kernels.so-000-{processor}") for variant in variants
        ]
        return [
            listed_in.path.with_name(name) for name in (built + assembled if compiled else assembled + built)
        ]
