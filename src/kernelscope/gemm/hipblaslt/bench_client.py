"""Drives hipblaslt-bench."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kernelscope.core import programs
from kernelscope.core.errors import InputError, KernelscopeError
from kernelscope.core.gemm import Gemm, HipblasltExtras
from kernelscope.gemm.amd_gpus import benchmark_variables, find_rocm_program
from kernelscope.gemm.hipblaslt.tuning import OVERRIDE_VARIABLE, VERSION_PREFIX
from kernelscope.gemm.logs.amd_fields import TYPE_NAMES, nanoseconds
from kernelscope.gemm.logs.bench_results import Header, parse_header, parse_row
from kernelscope.gemm.logs.format import UnreadLine

_TUNING_VARIABLE = "HIPBLASLT_TUNING_FILE"
_SPELLINGS = {name: spelled for spelled, name in TYPE_NAMES.items()}
_SCALE_MODES = {"scalar": "1", "vector": "2"}
_TIMEOUT_SECONDS = 3600


class BenchFailed(Exception):
    """One GEMM could not be timed. The message says why."""


class Timing(NamedTuple):
    """A kernel's time. The bench does not always print its index."""

    ns: float
    solution: int | None


class Found(NamedTuple):
    """A search's winner, with the lines of an override file that select it."""

    timing: Timing
    version: str
    arch: str
    cus: int | None
    lines: str


def find_bench() -> Path | None:
    """Look for hipblaslt-bench on the PATH, then in ROCm's folder."""
    return find_rocm_program("hipblaslt-bench")


def check_variables() -> None:
    """Refuse to measure under a tuning that the user has set."""
    for name in (_TUNING_VARIABLE, OVERRIDE_VARIABLE):
        if name in os.environ:
            raise InputError(f"{name} is set, which would change what is measured. Unset it")


def bench_arguments(gemm: Gemm) -> list[str]:
    """Describe a Gemm to the bench. Flags at their defaults are left out, since older versions lack some."""
    extras = gemm.hipblaslt or HipblasltExtras()
    if extras.grouped:
        raise BenchFailed("an override file cannot name a grouped call")
    types = {
        f"{part}_type": getattr(gemm, f"{part}_type") for part in ("a", "b", "c", "d", "compute", "bias")
    }
    types["aux_type"] = extras.aux_type if extras.aux_type != gemm.d_type else None
    if unknown := set(types.values()) - {None, *_SPELLINGS}:
        raise BenchFailed(f"hipBLASLt has no type {min(unknown)}")
    values = {
        **{f"ld{matrix}": getattr(gemm, f"ld{matrix}") for matrix in "abcd"},
        **{f"stride_{matrix}": getattr(gemm, f"stride_{matrix}") for matrix in "abcd"},
        "beta": int(not gemm.beta_zero),
        "transA": gemm.trans_a,
        "transB": gemm.trans_b,
        "batch_count": gemm.batch,
        **{name: _SPELLINGS.get(kind) for name, kind in types.items()},
        "bias_source": extras.bias_source if gemm.bias_type else None,
        "activation_type": gemm.activation,
        "scaleA": gemm.scale_a and _SCALE_MODES.get(gemm.scale_a, extras.block_formats[0]),
        "scaleB": gemm.scale_b and _SCALE_MODES.get(gemm.scale_b, extras.block_formats[1]),
        # The library logs these two bare, but the bench wants a value.
        **dict.fromkeys(("scaleC", "scaleD"), 1 if extras.scale_cd else None),
    }
    switches = {
        # Else the bench widens a stride of 0, and each batch entry gets weights of its own.
        "any_stride": gemm.batch > 1,
        "bias_vector": gemm.bias_type,
        "scaleAlpha_vector": extras.scale_alpha_vector,
        "amaxD": extras.amax_d,
        "gradient": extras.gradient,
        "use_e": extras.aux_type,
        "swizzleA": extras.swizzle_a,
        "swizzleB": extras.swizzle_b,
    }
    words = ["-m", str(gemm.m), "-n", str(gemm.n), "-k", str(gemm.k)]
    words += [
        word for name, value in values.items() if value is not None for word in (f"--{name}", str(value))
    ]
    return words + [f"--{name}" for name, on in switches.items() if on]


@dataclass(frozen=True)
class Bench:
    """The program, a folder for its files, and the bytes of workspace that a kernel may use."""

    program: Path
    scratch: Path
    workspace: int

    def __post_init__(self) -> None:
        check_variables()

    def search(self, gemm: Gemm, repeats: int) -> Found:
        """Time every kernel that can serve a Gemm."""
        path = self.scratch / "found.txt"
        path.unlink(missing_ok=True)
        self._run(gemm, repeats, ["--algo_method", "all"], {_TUNING_VARIABLE: str(path)})
        first, _, lines = (path.read_text(errors="replace") if path.exists() else "").partition("\n")
        if not first.startswith(VERSION_PREFIX):
            raise BenchFailed(f"{self.program} wrote no tuning file. That needs ROCm 6.4 or later")
        row = _last_row(lines)
        cus = row.get("CUs", "")
        return Found(
            _timing(row, ""),
            first.removeprefix(VERSION_PREFIX),
            row.get("gcnArchName", "").partition(":")[0],
            int(cus) if cus.isdecimal() else None,
            lines.rstrip("\n") + "\n",
        )

    def time_choice(self, gemm: Gemm, repeats: int, override: Path | None) -> Timing:
        """Time the kernel that the library chooses, as it would for a program."""
        flags = ["--algo_method", "heuristic", "--requested_solution", "1", "--print_kernel_info"]
        output = self._run(gemm, repeats, flags, {OVERRIDE_VARIABLE: str(override)} if override else {})
        return read_timing(output)

    def _run(self, gemm: Gemm, repeats: int, flags: list[str], variables: dict[str, str]) -> str:
        timing = ["--iters", str(repeats), "--cold_iters", str(repeats), "--rotating", "512", "--flush"]
        command = [str(self.program), *bench_arguments(gemm), *timing, *flags]
        command += ["--workspace", str(self.workspace)]
        variables = benchmark_variables(0) | {"HIPBLASLT_LOG_MASK": "0"} | variables
        try:
            done = programs.run(command, env=variables, timeout=_TIMEOUT_SECONDS, check=False)
            if done.returncode and "_fnuz_r" in done.stdout + done.stderr:
                # In ROCm 6.4 the plain names stand for the fnuz types.
                command[1:] = [word.replace("_fnuz_r", "_r") for word in command[1:]]
                done = programs.run(command, env=variables, timeout=_TIMEOUT_SECONDS, check=False)
        except InputError:
            raise
        except KernelscopeError as error:
            raise BenchFailed(str(error)) from None
        if done.returncode:
            said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2][-200:]
            raise BenchFailed(f"hipblaslt-bench {programs.describe_exit(done.returncode)}: {said}")
        return done.stdout


def read_timing(output: str) -> Timing:
    """Find the last kernel's time in what the bench printed."""
    return _timing(_last_row(output), output)


def _last_row(text: str) -> dict[str, str]:
    header, row = Header(), None
    for line in text.splitlines():
        header = parse_header(line) or header
        try:
            row = parse_row(line, header) or row
        except UnreadLine as why:
            raise BenchFailed(f"hipblaslt-bench printed {why}") from None
    if not row:
        raise BenchFailed("hipblaslt-bench found no kernel for it")
    return row


def _timing(row: dict[str, str], output: str) -> Timing:
    ns = nanoseconds(row.get("us", ""), 1e3)
    if not ns:
        raise BenchFailed("hipblaslt-bench gave no time for it")
    index = row.get("solution_index") or "".join(output.partition("--Solution index:")[2].split()[:1])
    return Timing(ns, int(index) if index.isdecimal() else None)
