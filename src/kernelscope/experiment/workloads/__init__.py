"""The kinds of workload. A new one is a file here and a row in `KINDS`."""

from kernelscope.experiment.workloads.base import Workload
from kernelscope.experiment.workloads.command import Command
from kernelscope.experiment.workloads.llama import Llama
from kernelscope.experiment.workloads.pytorch import PyTorch
from kernelscope.experiment.workloads.server import Server, Sglang, Vllm
from kernelscope.experiment.workloads.whisper import Whisper

KINDS: dict[str, type[Workload]] = {
    "command": Command,
    "pytorch": PyTorch,
    "llama": Llama,
    "whisper": Whisper,
    "vllm": Vllm,
    "sglang": Sglang,
    "server": Server,
}
