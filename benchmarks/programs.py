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

folder = Path(sys.argv[1])
capture, tuning = folder / "capture", folder / "tuning"
plain = Rival(SERVER)
if not capture.exists():
    recorded = Rival([*KERNELSCOPE, "record", "-o", capture, "--", *SERVER])
    for name, steps in STEPS.items():
        recorded.ask("time", name, steps // 4)
    recorded.close()
subprocess.run([*KERNELSCOPE, "gemm", "tune", capture, "-o", tuning, *sys.argv[2:]], check=True)
applied = Rival([*KERNELSCOPE, "apply", tuning, "--", *SERVER])

print(
    "| program | plain, ms | apply, ms | speed-up | error, plain | error, apply |\n|---|---:|---:|---|---|---|"
)
for name, steps in STEPS.items():
    errors = [rival.ask("errors", name) for rival in (plain, applied)]
    take_turns([plain, applied], ["time", name, 2], 1)
    before, after = take_turns([plain, applied], ["time", name, steps], ROUNDS)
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
plain.close()
applied.close()
