"""CPU time and peak memory of each command that needs no GPU, at a usual input and at ten times that.

    python benchmarks/scaling.py [TEXT]    # only the commands that hold TEXT

It prints a table of docs/performance.md, and exits with 1 if a command grows faster than its input.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from turns import KERNELSCOPE

# The command, the function of scaling_inputs.py that makes its input, and the usual size with its unit.
CASES = (
    ("analyze run", "dispatches", 50_000, "dispatches"),
    ("analyze run --html page.html", "dispatches", 50_000, "dispatches"),
    ("analyze run --csv a.csv --perfetto a.json", "dispatches", 50_000, "dispatches"),
    ("analyze run run", "dispatches", 50_000, "dispatches"),
    ("analyze run --html page.html", "kernel_names", 300, "kernels"),
    ("analyze run", "counter_rows", 10_000, "dispatches in rocprofv3's CSV"),
    ("analyze run", "pytorch_trace", 30_000, "dispatches in a PyTorch trace"),
    ("record -o run -- ./program calls.json", "amd_program", 10_000, "calls, on AMD's stand-ins"),
    ("optimize -- ./program calls.json", "amd_program", 10_000, "calls, on AMD's stand-ins"),
    ("apply a -- true", "winners", 300, "winners"),
    ("gemm list log", "log_lines", 300_000, "lines"),
    ("gemm list log --json", "shapes", 3_000, "shapes"),
    ("gemm tensile --hipblaslt-log log --arch MI300X", "shapes", 100, "shapes"),
    ("gemm merge a b out", "logic", 300, "sizes of Tensile logic"),
    ("gemm merge a b out", "winners", 300, "winners"),
    ("which log --library . --arch MI250X", "library_calls", 1_000, "distinct calls"),
    ("kernels lib.so", "kernels", 10_000, "kernels"),
    ("asm a.co --html page.html", "instructions", 5_000, "instructions"),
    ("asm a.co --diff ./b.co", "instructions", 5_000, "instructions"),
    ("isa encode lines --spec .", "words", 20_000, "instructions"),
    ("isa decode words --spec .", "words", 20_000, "instructions"),
    ("isa verify toy.cubin --spec .", "words", 20_000, "instructions"),
    ("isa disassemble toy.cubin --spec .", "words", 5_000, "instructions"),
    ("isa assemble toy.sass --spec . -o new.cubin", "edited_kernel", 5_000, "instructions"),
    ("isa diff a.json b.json", "forms", 400, "forms"),
    ("isa scan my.cubin --arch sm_90a --cache-file isa-cache", "compiled_kernels", 20, "kernels"),
    ("experiment run . --dry-run", "cells", 1_000, "cells"),
    ("experiment build .", "cells", 1_000, "cells on the host"),
    ("experiment run .", "cells", 20, "cells"),
    ("experiment report .", "results", 300, "cells"),
    ("experiment import logs -o out", "logs", 100, "logs"),
)
# Ten times the work, and room for sorting and for noise.
MOST_GROWTH = 13


def measure(command: str, inputs: Path) -> tuple[float, float]:
    """Give the CPU seconds and peak MB of a command and its children, with a cold cache."""
    folder = shutil.copytree(inputs, inputs.with_name("work"))
    env = os.environ | {"KERNELSCOPE_CACHE": str(folder / "cache"), "PATH": f"{folder}:{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as errors:
        words = [*KERNELSCOPE, *command.split()]
        process = subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()}")
    shutil.rmtree(folder)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def make(scratch: Path, maker: str, size: int) -> Path:
    """Make an input in a process of its own, since a child's peak memory starts from its parent's."""
    folder = scratch / f"{maker}-{size}"
    if not folder.exists():
        folder.mkdir()
        script = Path(__file__).resolve().with_name("scaling_inputs.py")
        subprocess.run([sys.executable, script, maker, str(size)], cwd=folder, check=True)
    return folder


def main() -> int:
    print("| command | usual input | CPU s | at ten times | MB | at ten times |\n|---|---|--:|--:|--:|--:|")
    too_steep = []
    with tempfile.TemporaryDirectory() as name:
        # pip compiles what it installs, and a development environment may not have.
        os.environ["PYTHONPYCACHEPREFIX"] = f"{name}/bytecode"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for command, maker, size, unit in CASES:
            if "".join(sys.argv[1:]) not in command:
                continue
            usual, large = (make(Path(name), maker, count) for count in (size, 10 * size))
            measure(command, usual)
            (cpu, peak), (large_cpu, large_peak) = measure(command, usual), measure(command, large)
            figures = f"{cpu:.1f} | {large_cpu:.1f} | {peak:.0f} | {large_peak:.0f}"
            print(f"| `{command}` | {size:,} {unit} | {figures} |", flush=True)
            if max(large_cpu / cpu, large_peak / peak) > MOST_GROWTH:
                too_steep.append(command)
    for command in too_steep:
        print(f"{command} grows faster than its input", file=sys.stderr)
    return int(bool(too_steep))


if __name__ == "__main__":
    sys.exit(main())
