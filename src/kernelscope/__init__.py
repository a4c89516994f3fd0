"""See what a GPU program runs, make it faster, and prove it."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kernelscope.api.analyze import analyze as analyze
    from kernelscope.api.analyze import list_metrics as list_metrics
    from kernelscope.api.apply import apply as apply
    from kernelscope.api.asm import asm as asm
    from kernelscope.api.asm import diff_asm as diff_asm
    from kernelscope.api.doctor import doctor as doctor
    from kernelscope.api.experiment import build_experiment as build_experiment
    from kernelscope.api.experiment import import_logs as import_logs
    from kernelscope.api.experiment import new_experiment as new_experiment
    from kernelscope.api.experiment import plan_experiment as plan_experiment
    from kernelscope.api.experiment import report_experiment as report_experiment
    from kernelscope.api.experiment import run_experiment as run_experiment
    from kernelscope.api.experiment_compare import compare_experiments as compare_experiments
    from kernelscope.api.gemm_merge import merge_logic as merge_logic
    from kernelscope.api.gemm_tensile import tune_tensile as tune_tensile
    from kernelscope.api.gemm_tune import tune_gemms as tune_gemms
    from kernelscope.api.gemm_tune import tune_hipblaslt as tune_hipblaslt
    from kernelscope.api.isa import diff_isa as diff_isa
    from kernelscope.api.isa import open_isa as open_isa
    from kernelscope.api.isa import seed_isa as seed_isa
    from kernelscope.api.isa import solve_isa as solve_isa
    from kernelscope.api.isa import verify_isa as verify_isa
    from kernelscope.api.isa_kernels import assemble as assemble
    from kernelscope.api.isa_kernels import check_isa as check_isa
    from kernelscope.api.isa_kernels import disassemble as disassemble
    from kernelscope.api.isa_latencies import measure_isa as measure_isa
    from kernelscope.api.kernels import extract_code as extract_code
    from kernelscope.api.kernels import list_kernels as list_kernels
    from kernelscope.api.optimize import demo as demo
    from kernelscope.api.optimize import optimize as optimize
    from kernelscope.api.record import record as record
    from kernelscope.api.tuning import merge_tunings as merge_tunings
    from kernelscope.api.tuning import open_tuning as open_tuning
    from kernelscope.api.which import which as which
    from kernelscope.core.comparison import Comparison as Comparison
    from kernelscope.core.errors import InputError as InputError
    from kernelscope.core.errors import KernelscopeError as KernelscopeError
    from kernelscope.core.errors import Progress as Progress
    from kernelscope.core.gemm import Gemm as Gemm
    from kernelscope.core.kernel import Kernel as Kernel
    from kernelscope.gemm.inputs import list_gemms as list_gemms
    from kernelscope.profile.analysis import Analysis as Analysis
    from kernelscope.profile.capture import Capture as Capture
    from kernelscope.profile.readers import open_capture as open_capture
else:
    # Names load on first use, so that `kernelscope --help` does not wait for pyarrow and scipy.
    _NAMES = {
        "api.analyze": "analyze list_metrics",
        "api.apply": "apply",
        "api.asm": "asm diff_asm",
        "api.doctor": "doctor",
        "api.experiment": "build_experiment import_logs new_experiment plan_experiment report_experiment "
        "run_experiment",
        "api.experiment_compare": "compare_experiments",
        "api.gemm_merge": "merge_logic",
        "api.gemm_tensile": "tune_tensile",
        "api.gemm_tune": "tune_gemms tune_hipblaslt",
        "api.isa": "diff_isa open_isa seed_isa solve_isa verify_isa",
        "api.isa_kernels": "assemble check_isa disassemble",
        "api.isa_latencies": "measure_isa",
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
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'kernelscope' has no attribute {name!r}")
        return getattr(import_module(f"kernelscope.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
