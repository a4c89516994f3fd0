"""Readers of the tools' output. Each gives None for a log that is not its own."""

from kernelscope.experiment.logs import batch, gemm_text, llama_bench, pytorch, serving, whisper
from kernelscope.experiment.outcome import Reading

_READERS = {
    "llama": llama_bench.read,
    "whisper": whisper.read,
    # One name for vLLM's and SGLang's, so that their logs are rivals. Either client can load either server.
    "serving": serving.read,
    "batch": batch.read,
    "pytorch": pytorch.read,
    "gemm": gemm_text.read,
}


def read_any(text: str) -> tuple[str, Reading] | None:
    """Recognise a log by its content, and give its tool's name and its reading."""
    for tool, read in _READERS.items():
        if reading := read(text):
            return tool, reading
    return None
