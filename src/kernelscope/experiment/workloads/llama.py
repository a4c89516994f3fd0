"""llama.cpp: a checked completion, then prompt and generation speed."""

import re
from pathlib import Path

from kernelscope.experiment.logs import llama_bench
from kernelscope.experiment.outcome import Failure, Reading
from kernelscope.experiment.workloads.base import (
    CellStep,
    Count,
    Extended,
    Whole,
    Workload,
    locate,
    program_in,
)

# llama-completion is what older builds call llama-cli. Only the cell's own shell can tell which it has.
_EITHER = 'p=$(command -v "$0") || p=$1; shift; exec "$p" "$@"'
NO_GPU = re.compile(r"warning: no usable GPU found.*|offloaded 0/\d+ layers to GPU")


class LlamaExtended(Extended, frozen=True, kw_only=True):
    """Other models, and deeper contexts."""

    models: list[str] = []
    contexts: list[Count] = []


class Llama(Workload, frozen=True, kw_only=True):
    """`args` go to the completion and to llama-bench, `bench_args` to llama-bench alone."""

    model: str
    bin: str = ""
    prompt: str = "The capital of France is"
    expect: str = "Paris"
    prompt_tokens: Whole = 512
    generated_tokens: Whole = 128
    context: Whole = 0
    flash_attention: bool | None = None
    repetitions: Count = 3
    args: list[str] = []
    bench_args: list[str] = []
    extended: LlamaExtended = LlamaExtended()

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        model, more = locate(folder, self.model), self.extended
        usual = self._bench(model, self.context, on_gpu)
        steps = [self._completion(model, on_gpu), CellStep("bench", "bench", usual, inputs=(model,))]
        for name in more.models:
            other = locate(folder, name)
            argv = self._bench(other, self.context, on_gpu)
            steps.append(CellStep("extended", f"model {name}", argv, inputs=(other,)))
        for depth in more.contexts:
            argv = self._bench(model, depth, on_gpu)
            steps.append(CellStep("extended", f"context {depth}", argv, inputs=(model,)))
        if more.stress:
            steps.append(CellStep("extended", "stress", usual, inputs=(model,), stress=more.stress))
        return steps

    def _shared(self, model: Path, on_gpu: bool) -> list[str]:
        # llama-bench would run both values of a flag that is given twice.
        layers = [] if {"-ngl", "--n-gpu-layers"} & {*self.args} else ["-ngl", "999" if on_gpu else "0"]
        return ["-m", str(model), *layers, *self.args]

    def _completion(self, model: Path, on_gpu: bool) -> CellStep:
        argv = [
            "sh",
            "-c",
            _EITHER,
            program_in(self.bin, "llama-completion"),
            program_in(self.bin, "llama-cli"),
        ]
        argv += ["-p", self.prompt, "-n", "16", "-c", "512", "--temp", "0", "-no-cnv", "--no-display-prompt"]
        # The flag takes a value in some builds and none in others. All of them read the variable.
        env = {} if self.flash_attention is None else {"LLAMA_ARG_FLASH_ATTN": f"{self.flash_attention:d}"}
        return CellStep("simple", "simple", [*argv, *self._shared(model, on_gpu)], env, (model,))

    def _bench(self, model: Path, depth: int, on_gpu: bool) -> list[str]:
        argv = [program_in(self.bin, "llama-bench"), "-o", "jsonl", "-r", str(self.repetitions)]
        argv += ["-p", str(self.prompt_tokens), "-n", str(self.generated_tokens)]
        argv += ["-d", str(depth)] if depth else []
        argv += [] if self.flash_attention is None else ["-fa", f"{self.flash_attention:d}"]
        return [*argv, *self._shared(model, on_gpu), *self.bench_args]

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        if step.stage != "simple":
            return llama_bench.read(stdout) or Reading(
                fault=Failure("no_result", "llama-bench printed no row")
            )
        reading = Reading(on_cpu=sign[0] if (sign := NO_GPU.search(text)) else None)
        if self.expect.casefold() not in stdout.casefold():
            said = f"expected {self.expect!r} after {self.prompt!r}, but got {stdout.strip()[:120]!r}"
            reading.fault = Failure("wrong_result", said)
        return reading

    def may_have_lost_output(self, step: CellStep, text: str) -> bool:
        # llama-completion prints from a thread that some builds do not wait for. Its timings come last.
        return step.stage == "simple" and "total time =" not in text

    def host_programs(self) -> list[str]:
        return [program_in(self.bin, "llama-bench")]
