"""Records and tunes Hugging Face's GPT-2, Whisper and Llama, then times each plain and through `apply`, in turns.

The models are unmodified, with random bf16 weights. Needs an NVIDIA GPU, PyTorch and transformers. It resumes
from FOLDER.

    python benchmarks/programs.py FOLDER [GEMM TUNE'S OPTIONS]
"""

import subprocess
import sys
from pathlib import Path
from statistics import median

from turns import KERNELSCOPE, Rival, take_turns

from kernelscope.core.comparison import compare

SERVER = [sys.executable, Path(__file__).parent / "program_models.py"]
STEPS = {"GPT-2 forward": 20, "GPT-2 training": 8, "Whisper forward": 20, "Llama decoding": 40}
ROUNDS = 10


def record(folder):
    if not (folder / "capture").exists():
        recorded = Rival([*KERNELSCOPE, "record", "-o", folder / "capture", "--", *SERVER])
        for name, steps in STEPS.items():
            recorded.ask("time", name, steps // 4)
        recorded.close()


def main(folder, options):
    plain, tuning = Rival(SERVER), folder / "tuning"
    record(folder)
    subprocess.run([*KERNELSCOPE, "gemm", "tune", folder / "capture", "-o", tuning, *options], check=True)
    rivals, worse = [plain, Rival([*KERNELSCOPE, "apply", tuning, "--", *SERVER])], []
    print(
        "| program | plain, ms | apply, ms | speed-up | error, plain | error, apply |\n|---|---:|---:|---|---|---|"
    )
    for name, steps in STEPS.items():
        errors = [rival.ask("errors", name) for rival in rivals]
        worse += [name] * (not median(errors[1]) <= 1.25 * median(errors[0]))
        take_turns(rivals, ["time", name, 2], 1)
        before, after = take_turns(rivals, ["time", name, steps], ROUNDS)
        print(
            name,
            *(" ".join(f"{ms:.2f}" for ms in turns) for turns in (before, after)),
            sep="\n  ",
            file=sys.stderr,
        )
        gain = compare(after, before)
        cells = [
            f"{median(before):.2f}",
            f"{median(after):.2f}",
            f"{gain.ratio:.3f} ({gain.low:.3f} to {gain.high:.3f})",
        ]
        cells += [f"{median(own):.2e}" + f", at most {max(own):.2e}" * (len(own) > 1) for own in errors]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    # A profiler may leave a process slower, so it comes after all the timing.
    print("\n| program | GPU busy, plain, ms | GPU busy, apply, ms | ratio |\n|---|---:|---:|---:|")
    for name in STEPS:
        before, after = map(median, take_turns(rivals, ["gpu_time", name], 3))
        print(f"| {name} | {before:.2f} | {after:.2f} | {before / after:.3f} |", flush=True)
    for rival in rivals:
        rival.close()
    return f"less accurate through apply: {', '.join(worse)}" if worse else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
