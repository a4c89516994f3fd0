"""What sources of candidates are given."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from kernelscope.core.gemm import Gemm
from kernelscope.gemm.cuda.compiler import Compiled, Compiler
from kernelscope.gemm.cuda.variants import Variants


@dataclass(frozen=True)
class Context:
    """The compiler, cuBLASLt's variants of any Gemm, and the limits of the GPU and of the user."""

    compiler: Compiler
    variants: Callable[[Gemm], Variants]
    warn: Callable[[str], None]
    sm_count: int
    shared_limit: int
    scratch_limit: int
    # Plans must also be right for any smaller n. See Plan.least_n.
    dynamic_n: bool = False
    # cuBLASLt algorithms that won on nearby sizes.
    hints: tuple[str, ...] = ()

    def built(self, build: Future[Compiled]) -> bool:
        """Wait for a kernel. One that does not compile must not end the search."""
        if error := build.exception():
            self.warn(f"a kernel cannot be compiled: {str(error).strip()[-200:]}")
        return not error

    def suits_own_kernels(self, gemm: Gemm) -> bool:
        """Tell whether a Gemm is of the plain kind that our kernels compute."""
        return (
            self.compiler.capability >= 80
            and gemm.a_type == gemm.b_type
            and gemm.a_type in ("bf16", "f16", "f32")
            and not (gemm.activation or gemm.scale_a or gemm.scale_b)
            # The program wants SMs left free, which only the library knows how to do.
            and not (gemm.cublas and gemm.cublas.sm_count_target)
            and gemm.batch < 1 << 16
        )
