"""The tuner's worker, with a source whose candidates fault and run far too long."""

from kernelscope.gemm.cuda.candidates import Candidate
from kernelscope.gemm.cuda.plan import KernelStep, Plan, literals
from kernelscope.gemm.cuda.sources.rewrites import Rewrites
from kernelscope.gemm.cuda.worker import serve


class Troubled:
    name = "troubled"

    def __init__(self, gemm, context):
        self._code = context.compiler.submit("harness.cu", {}).result().code

    def essential(self):
        # The second writes one element over and over: it ends by itself, but only after many seconds.
        arguments = {
            "faults": literals(8, 1, 1, 0, 0, 1),
            "spins": (("d", 0), *literals(1, 1, 0, 0, 1 << 22)),
        }
        for name, start in arguments.items():
            step = KernelStep(code=self._code, name="fill", grid=(1, 1, 1), threads=1, arguments=start)
            yield Candidate(self.name, name, Plan((step,) * 4))

    def further(self):
        return []

    def near(self, candidate):
        return []


if __name__ == "__main__":
    serve([Troubled, Rewrites])
