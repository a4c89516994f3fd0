"""See what a GPU program runs, make its GEMMs faster, and prove it."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "Analysis",
    "Capture",
    "Comparison",
    "Gemm",
    "InputError",
    "Kernel",
    "KernelscopeError",
    "Progress",
    "analyze",
    "apply",
    "asm",
    "assemble",
    "build_experiment",
    "demo",
    "diff_asm",
    "diff_isa",
    "disassemble",
    "doctor",
    "extract_code",
    "import_logs",
    "list_gemms",
    "list_kernels",
    "list_metrics",
    "merge_logic",
    "merge_tunings",
    "new_experiment",
    "open_capture",
    "open_isa",
    "open_tuning",
    "optimize",
    "plan_experiment",
    "record",
    "report_experiment",
    "run_experiment",
    "seed_isa",
    "solve_isa",
    "tune_gemms",
    "tune_hipblaslt",
    "tune_tensile",
    "verify_isa",
    "which",
]

if TYPE_CHECKING:
    from kernelscope.api.analyze import analyze, list_metrics
    from kernelscope.api.apply import apply
    from kernelscope.api.asm import asm, diff_asm
    from kernelscope.api.demo import demo
    from kernelscope.api.doctor import doctor
    from kernelscope.api.experiment import (
        build_experiment,
        import_logs,
        new_experiment,
        plan_experiment,
        report_experiment,
        run_experiment,
    )
    from kernelscope.api.gemm_list import list_gemms
    from kernelscope.api.gemm_merge import merge_logic
    from kernelscope.api.gemm_tensile import tune_tensile
    from kernelscope.api.gemm_tune import tune_gemms
    from kernelscope.api.gemm_tune_amd import tune_hipblaslt
    from kernelscope.api.isa import diff_isa, open_isa, seed_isa, solve_isa, verify_isa
    from kernelscope.api.isa_kernels import assemble, disassemble
    from kernelscope.api.kernels import extract_code, list_kernels
    from kernelscope.api.optimize import optimize
    from kernelscope.api.record import record
    from kernelscope.api.tuning import merge_tunings, open_tuning
    from kernelscope.api.which import which
    from kernelscope.core.comparison import Comparison
    from kernelscope.core.errors import InputError, KernelscopeError, Progress
    from kernelscope.core.gemm import Gemm
    from kernelscope.core.kernel import Kernel
    from kernelscope.profile.analysis import Analysis
    from kernelscope.profile.capture import Capture
    from kernelscope.profile.readers import open_capture
else:
    # Names load on first use, so that `kernelscope --help` does not wait for pyarrow and scipy.
    _HOMES = {
        "Analysis": "profile.analysis",
        "Capture": "profile.capture",
        "Comparison": "core.comparison",
        "Gemm": "core.gemm",
        "InputError": "core.errors",
        "Kernel": "core.kernel",
        "KernelscopeError": "core.errors",
        "Progress": "core.errors",
        "analyze": "api.analyze",
        "apply": "api.apply",
        "asm": "api.asm",
        "assemble": "api.isa_kernels",
        "demo": "api.demo",
        "diff_asm": "api.asm",
        "diff_isa": "api.isa",
        "disassemble": "api.isa_kernels",
        "doctor": "api.doctor",
        "build_experiment": "api.experiment",
        "import_logs": "api.experiment",
        "new_experiment": "api.experiment",
        "open_isa": "api.isa",
        "plan_experiment": "api.experiment",
        "report_experiment": "api.experiment",
        "run_experiment": "api.experiment",
        "extract_code": "api.kernels",
        "list_gemms": "api.gemm_list",
        "list_kernels": "api.kernels",
        "merge_logic": "api.gemm_merge",
        "list_metrics": "api.analyze",
        "merge_tunings": "api.tuning",
        "open_capture": "profile.readers",
        "open_tuning": "api.tuning",
        "optimize": "api.optimize",
        "record": "api.record",
        "seed_isa": "api.isa",
        "solve_isa": "api.isa",
        "tune_gemms": "api.gemm_tune",
        "tune_hipblaslt": "api.gemm_tune_amd",
        "tune_tensile": "api.gemm_tensile",
        "verify_isa": "api.isa",
        "which": "api.which",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'kernelscope' has no attribute {name!r}")
        return getattr(import_module(f"kernelscope.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
