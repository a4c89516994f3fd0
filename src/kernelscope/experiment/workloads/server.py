"""vLLM, SGLang, llama-server or any OpenAI-compatible server: a checked answer, then speed under load."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from kernelscope.experiment.failures import last_line
from kernelscope.experiment.logs import serving
from kernelscope.experiment.outcome import Failure, Reading
from kernelscope.experiment.workloads.base import (
    CellStep,
    Count,
    Extended,
    Stage,
    Workload,
    locate,
    program_in,
)
from kernelscope.experiment.workloads.command import programs_of
from kernelscope.experiment.workloads.llama import NO_GPU
from kernelscope.experiment.workloads.pytorch import PROGRAMS

Engine = Literal["vllm", "sglang", "llama"]
Client = Literal["builtin", "vllm", "sglang"] | list[str]
Concurrency = Annotated[int, msgspec.Meta(ge=1, le=4096)]

_ADDRESS = ["--host", "127.0.0.1", "--port", "${PORT}"]
_PORT = re.compile(r"\$\{PORT\}|\$PORT\b")
_THEN = "--then"
# The engines' own sockets stay on loopback too, and no report of usage leaves the machine.
_VARIABLES: dict[str | None, dict[str, str]] = {
    "vllm": {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"},
    "sglang": {"SGLANG_HOST_IP": "127.0.0.1"},
}
# SGLang has renamed its client twice. Only the cell's own Python can tell which name it has.
_SGLANG_CLIENT = (
    "import os, runpy, sglang; "
    "names = 'benchmark.server_traffic', 'benchmark.serving', 'bench_serving'; "
    "found = [n for n in names if os.path.exists(f\"{sglang.__path__[0]}/{n.replace('.', '/')}.py\")]; "
    "runpy.run_module('sglang.' + found[0], run_name='__main__', alter_sys=True)"
)
# The rest follow from these when all requests are alike, and each further figure widens every interval.
_COMPARED = (
    "output_throughput",
    "median_ttft",
    "p99_ttft",
    "median_itl",
    "p99_itl",
    "median_tpot",
    "median_e2e",
)
_ON_CPU = re.compile(r"device_config=cpu\b|server_args=ServerArgs\(.*? device='cpu'|" + NO_GPU.pattern)
# Room in llama-server's context for the tokens that a tokenizer adds.
_SPARE_TOKENS = 64


class ServerExtended(Extended, frozen=True, kw_only=True):
    """Other numbers of requests at once."""

    concurrencies: list[Concurrency] = []


class Server(Workload, frozen=True, kw_only=True):
    """The server is an `engine` or a `command`. `args` go to it, and `bench_args` to the `client`."""

    engine: Engine | None = None
    command: list[str] = []
    model: str = ""
    bin: str = ""
    python: str = "python3"
    args: list[str] = []
    inputs: list[str] = []
    prompt: str = "The capital of France is"
    expect: str = "Paris"
    client: Client = "builtin"
    client_bin: str | None = None
    bench_args: list[str] = []
    prompts: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 64
    concurrency: Concurrency = 8
    request_rate: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    input_tokens: Count = 512
    output_tokens: Count = 128
    extended: ServerExtended = ServerExtended()

    def __post_init__(self) -> None:
        if not self.engine and not self.command:
            raise ValueError("it needs a `command`, or an `engine`: vllm, sglang or llama")
        if not self.model and (not self.command or self.client in ("vllm", "sglang")):
            raise ValueError("`model` is missing")
        for key, words in (("command", self.command or _ADDRESS), ("client", self.client)):
            if isinstance(words, list) and not any(map(_PORT.search, words)):
                raise ValueError(f"`{key}` must hold ${{PORT}}, which stands for the run's port on 127.0.0.1")
        if not self.command and {"--host", "--port"} & _flags(self.args):
            raise ValueError("`args` cannot set the host or the port: each run gets a free port on 127.0.0.1")
        if _THEN in (*self.command, *self.args):
            raise ValueError(f"the server cannot take the argument {_THEN}. Put its command in a script")
        if self.bench_args and self.client == "builtin":
            raise ValueError("`bench_args` are for another `client`: the built-in one takes none")

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        model, files = self._model(folder)
        inputs = (*files, *(locate(folder, path) for path in self.inputs))

        def step(stage: Stage, name: str, width: int = self.concurrency, stress: float = 0) -> CellStep:
            check = [*self._builtin("check", model), f"--prompt={self.prompt}", f"--expect={self.expect}"]
            client = check if stage == "simple" else self._client(model, width)
            argv = [
                *self._program("serve.py"),
                *self._server(model, width, on_gpu),
                *self.args,
                _THEN,
                *client,
            ]
            return CellStep(stage, name, argv, _VARIABLES.get(self.engine, {}), inputs, stress)

        steps = [step("simple", "simple"), step("bench", "bench")]
        steps += [step("extended", f"concurrency {width}", width) for width in self.extended.concurrencies]
        if self.extended.stress:
            steps.append(step("extended", "stress", stress=self.extended.stress))
        return steps

    def _model(self, folder: Path) -> tuple[str, list[Path]]:
        """Give the model's path and its files, or else its name on a hub."""
        path = locate(folder, self.model)
        is_path = self.engine == "llama" or self.model.startswith(("/", "~/", "."))
        if not self.model or not (is_path or os.path.exists(path)):  # noqa: PTH110 (never raises)
            return self.model, []
        with suppress(OSError):
            return str(path), sorted(file for file in path.iterdir() if file.is_file())
        return str(path), [path]

    def _program(self, name: str) -> list[str]:
        home, _, python = self.python.rpartition("/")
        return [program_in(home, python), str(PROGRAMS / name)]

    def _server(self, model: str, width: int, on_gpu: bool) -> list[str]:
        if self.command:
            return self.command
        (program,) = self.host_programs()
        if self.engine == "vllm":
            return [program, "serve", model, *_ADDRESS]
        if self.engine == "sglang":
            device = [] if on_gpu else ["--device", "cpu"]
            return [program, "-m", "sglang.launch_server", "--model-path", model, *_ADDRESS, *device]
        ours = {
            ("-ngl", "--n-gpu-layers", "--gpu-layers"): 999 if on_gpu else 0,
            ("-np", "--parallel"): width,
            ("-c", "--ctx-size"): width * (self.input_tokens + self.output_tokens + _SPARE_TOKENS),
        }
        given = _flags(self.args)
        words = [
            word for names, value in ours.items() if not given & {*names} for word in (names[0], str(value))
        ]
        return [program, "-m", model, *_ADDRESS, *words]

    def _builtin(self, job: str, model: str) -> list[str]:
        return [*self._program("completions.py"), job, "--port=${PORT}", f"--model={model}"]

    def _client(self, model: str, width: int) -> list[str]:
        if isinstance(self.client, list):
            return [*self.client, *self.bench_args]
        # As many turns of each request slot as in the bench stage.
        prompts = max(1, self.prompts * width // self.concurrency)
        rate = [f"--request-rate={self.request_rate:g}"] if self.request_rate else []
        if self.client == "builtin":
            lengths = [f"--input-tokens={self.input_tokens}", f"--output-tokens={self.output_tokens}"]
            return [
                *self._builtin("load", model),
                f"--prompts={prompts}",
                f"--concurrency={width}",
                *lengths,
                *rate,
            ]
        home = self.bin if self.client_bin is None else self.client_bin
        if self.client == "vllm":
            argv = [program_in(home, "vllm"), "bench", "serve", "--dataset-name=random", "--ignore-eos"]
            argv += ["--temperature=0", "--percentile-metrics=ttft,tpot,itl,e2el"]
        else:
            # Its `random` would download ShareGPT, and draw each length from 1 upwards.
            argv = [program_in(home, "python3"), "-c", _SGLANG_CLIENT, "--dataset-name=random-ids"]
            argv += ["--random-range-ratio=1", "--output-file=/dev/null"]
            argv += ["--backend=sglang" if self.engine == "sglang" else "--backend=vllm"]
        argv += [*_ADDRESS, "--model", model, f"--num-prompts={prompts}", f"--max-concurrency={width}", *rate]
        argv += [f"--random-input-len={self.input_tokens}", f"--random-output-len={self.output_tokens}"]
        return [*argv, "--disable-tqdm", *self.bench_args]

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        if step.stage == "simple":
            is_right = last_line(stdout).startswith("SUCCESS: ")
            reading = Reading(fault=None if is_right else Failure("no_result", last_line(stdout)))
        else:
            reading = serving.read(stdout) or Reading(
                fault=Failure("no_result", "the client printed no result")
            )
            reading.metrics = [
                metric for name in _COMPARED for metric in reading.metrics if metric.test == name
            ]
        reading.on_cpu = sign[0][-120:] if (sign := _ON_CPU.search(text)) else None
        return reading

    def host_programs(self) -> list[str]:
        if self.command:
            return programs_of(self.command)
        return [
            program_in(self.bin, {"vllm": "vllm", "sglang": "python3"}.get(str(self.engine), "llama-server"))
        ]


class Vllm(Server, frozen=True, kw_only=True):
    """`vllm serve` under `vllm bench serve`."""

    engine: Engine | None = "vllm"
    client: Client = "vllm"


class Sglang(Server, frozen=True, kw_only=True):
    """SGLang's server under its own client."""

    engine: Engine | None = "sglang"
    client: Client = "sglang"


def _flags(args: list[str]) -> set[str]:
    return {word.partition("=")[0] for word in args}
