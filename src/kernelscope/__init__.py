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
    from kernelscope.api.doctor import doctor
    from kernelscope.api.experiment import (
        build_experiment,
        import_logs,
        new_experiment,
        plan_experiment,
        report_experiment,
        run_experiment,
    )
    from kernelscope.api.gemm_merge import merge_logic
    from kernelscope.api.gemm_tensile import tune_tensile
    from kernelscope.api.gemm_tune import tune_gemms, tune_hipblaslt
    from kernelscope.api.isa import diff_isa, open_isa, seed_isa, solve_isa, verify_isa
    from kernelscope.api.isa_kernels import assemble, disassemble
    from kernelscope.api.kernels import extract_code, list_kernels
    from kernelscope.api.optimize import demo, optimize
    from kernelscope.api.record import record
    from kernelscope.api.tuning import merge_tunings, open_tuning
    from kernelscope.api.which import which
    from kernelscope.core.comparison import Comparison
    from kernelscope.core.errors import InputError, KernelscopeError, Progress
    from kernelscope.core.gemm import Gemm
    from kernelscope.core.kernel import Kernel
    from kernelscope.gemm.inputs import list_gemms
    from kernelscope.profile.analysis import Analysis
    from kernelscope.profile.capture import Capture
    from kernelscope.profile.readers import open_capture
else:
    # Names load on first use, so that `kernelscope --help` does not wait for pyarrow and scipy.
    _NAMES = {
        "api.analyze": "analyze list_metrics",
        "api.apply": "apply",
        "api.asm": "asm diff_asm",
        "api.doctor": "doctor",
        "api.experiment": "build_experiment import_logs new_experiment plan_experiment report_experiment "
        "run_experiment",
        "api.gemm_merge": "merge_logic",
        "api.gemm_tensile": "tune_tensile",
        "api.gemm_tune": "tune_gemms tune_hipblaslt",
        "api.isa": "diff_isa open_isa seed_isa solve_isa verify_isa",
        "api.isa_kernels": "assemble disassemble",
        "api.kernels": "extract_code list_kernels",
        "api.optimize": "demo optimize",
        "api.record": "record",
        "api.tuning": "merge_tunings open_tuning",
        "api.which": "which",
        "core.comparison": "Comparison",
        "core.errors": "InputError KernelscopeError Progress",
        "core.gemm": "Gemm",
        "core.kernel": "Kernel",
        "gemm.inputs": "list_gemms",
        "profile.analysis": "Analysis",
        "profile.capture": "Capture",
        "profile.readers": "open_capture",
    }
    _HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'kernelscope' has no attribute {name!r}")
        return getattr(import_module(f"kernelscope.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
