"""whisper.cpp: a checked transcript, then the realtime factor."""

from difflib import SequenceMatcher
from pathlib import Path

from kernelscope.experiment.logs import whisper
from kernelscope.experiment.outcome import Failure, Reading
from kernelscope.experiment.workloads.base import CellStep, Extended, Workload, locate, program_in, words

# Stacks round differently, and so hear a word differently now and then.
_LEAST_HEARD = 0.8


class WhisperExtended(Extended, frozen=True, kw_only=True):
    """Other models."""

    models: list[str] = []


class Whisper(Workload, frozen=True, kw_only=True):
    """`expect` is a passage that is spoken in `audio`."""

    model: str
    audio: str
    expect: str
    bin: str = ""
    args: list[str] = []
    extended: WhisperExtended = WhisperExtended()

    def steps(self, folder: Path, on_gpu: bool) -> list[CellStep]:
        def command(model: str) -> tuple[list[str], dict[str, str], tuple[Path, ...]]:
            inputs = locate(folder, model), locate(folder, self.audio)
            argv = [program_in(self.bin, "whisper-cli"), "-m", str(inputs[0]), "-f", str(inputs[1])]
            return [*argv, *([] if on_gpu else ["-ng"]), *self.args], {}, inputs

        usual = command(self.model)
        steps = [CellStep("simple", "simple", *usual), CellStep("bench", "bench", *usual)]
        steps += [CellStep("extended", f"model {model}", *command(model)) for model in self.extended.models]
        if self.extended.stress:
            steps.append(CellStep("extended", "stress", *usual, stress=self.extended.stress))
        return steps

    def read(self, step: CellStep, stdout: str, text: str, seconds: float | None) -> Reading:
        reading = whisper.read(text) or Reading(fault=Failure("no_result", "whisper.cpp printed no timings"))
        heard, spoken = reading.facts.pop("text", stdout), words(self.expect)
        reading.metrics = [metric for metric in reading.metrics if metric.test == "realtime_x"]
        matches = SequenceMatcher(None, spoken, words(heard), autojunk=False).get_matching_blocks()
        if not reading.fault and sum(match.size for match in matches) < _LEAST_HEARD * len(spoken):
            said = f"expected {self.expect[:120]!r}, but heard {heard.strip()[:120]!r}"
            reading.fault = Failure("wrong_result", said)
        return reading

    def host_programs(self) -> list[str]:
        return [program_in(self.bin, "whisper-cli")]
