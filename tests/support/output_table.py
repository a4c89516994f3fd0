"""Each way to name an output, with a command line on the samples in which `{}` is that output."""

from pathlib import Path

BENCH_LINE = "rocblas-bench -f gemm -m 8 -n 8 -k 8"
# By command and argument: the line, and the inputs that it reads.
FILES = {
    "analyze html": (
        "analyze run --tuning winners --spec toy --library libmine.so --library old --html {}",
        "run/capture.json run/code/one.cubin winners/tuning.json toy/isa.json libmine.so old/libmine.so",
    ),
    "analyze csv": (
        "analyze profile --tuning winners/tuning.json --html page.html --csv {}",
        "profile/sysinfo.csv winners/tuning.json page.html",
    ),
    "analyze parquet": (
        "analyze run/capture.json --parquet {}",
        "run/dispatches.parquet run/counters.parquet",
    ),
    "analyze perfetto": (
        "analyze sweep.csv profile/sysinfo.csv --perfetto {}",
        "sweep.csv profile/pmc_perf.csv",
    ),
    "analyze output_name": ("analyze run --output-format db --output-name {}", "run/capture.json"),
    "asm html": (
        "asm run -k softmax --library new --library libmine.so --html {}",
        "run/gemm_calls.parquet new/libmine.so libmine.so",
    ),
    "which html": (
        f"which --arch MI250X --library rocm --html {{}} -- {BENCH_LINE}",
        "rocm/lib/rocblas/library/TensileLibrary_gfx90a.dat rocm/lib/rocblas/library/TensileLibrary_gfx90a.co",
    ),
    "kernels extract": ("kernels run --extract {}", "run/capture.json run/code/one.cubin"),
    "experiment run csv": ("experiment run sizes --csv {}", "sizes/experiment.toml"),
    "experiment report csv": (
        "experiment report stored --csv {}",
        "stored/journal/runner.jsonl stored/FINDINGS.md",
    ),
    "experiment import csv": ("experiment import llama.log --csv {}", "llama.log"),
    "experiment compare csv": ("experiment compare stored stored --csv {}", "stored/experiment.toml"),
    "experiment compare html": ("experiment compare llama.log llama.log --html {}", "llama.log"),
    "isa disassemble output": (
        "isa disassemble toy/toy.cubin --spec toy --force -o {}",
        "toy/toy.cubin toy/isa.json",
    ),
    "isa assemble output": (
        "isa assemble toy/toy.sass --spec toy/isa.json -o {}",
        "toy/toy.sass toy/toy.cubin toy/isa.json",
    ),
}
# By command and argument: the line, and the files that it would replace and that users may edit.
FOLDERS = {
    "record output": ("record -o {} -- ./program", "capture.json"),
    "optimize output": (
        "optimize --runs 2 -o {} -- ./program",
        "report.html optimize.json capture/capture.json tuning/override.txt tensile/*.yaml runs/record.log",
    ),
    "demo output": ("demo -o {}", "report.html"),
    "analyze save_dfs": ("analyze run --save-dfs {}", "kernels.csv metrics.csv"),
    "kernels extract": ("kernels libmine.so --extract {}", "*.hsaco"),
    "gemm tune output": ("gemm tune gemms_1.log -o {}", "override.txt"),
    "gemm tensile output": ("gemm tensile --fast --hipblaslt-log gemms_1.log -o {}", "*.yaml"),
    "gemm merge output": ("gemm merge base incremental {}", "logic.yaml"),
    "gemm merge output, of tunings": ("gemm merge winners winners {}", ""),
    "isa solve output": ("isa solve --arch sm_90a -o {}", "isa.json index.html mnemonics/*.html"),
    "experiment run folder": (
        "experiment run {} --cell size=10",
        "report.html ENVIRONMENT.txt ENVIRONMENT.json raw_results/*10_echo_bench.log",
    ),
    "experiment report folder": ("experiment report {}", "report.html"),
    "experiment import output": ("experiment import llama.log -o {}", "report.html"),
}
# Outputs with tests of their own.
OTHERS = {
    "experiment new parent",
    "experiment build folder",
    "gemm tensile checkout",
    *(f"isa {command} cache_file" for command in ("solve", "scan", "populate-cache", "mutate")),
}


def snapshot(folder):
    """Give each file's content and mode, by its name in the folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode) for path in files}
