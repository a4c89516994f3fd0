"""Optimizes examples/gpt2.py, then times it plain and through `apply` and compares logits and gradients.

Needs an NVIDIA GPU, PyTorch and transformers.

    python benchmarks/gpt2.py FOLDER [OPTIMIZE'S OPTIONS]
"""

import re
import subprocess
import sys
from pathlib import Path
from statistics import median

from turns import KERNELSCOPE

from kernelscope.core.comparison import compare

folder = Path(sys.argv[1])
program = [sys.executable, Path(__file__).parents[1] / "examples" / "gpt2.py"]
options = ["-o", folder, "--metric", "training step: ([0-9.]+) ms", *sys.argv[2:]]
subprocess.run([*KERNELSCOPE, "optimize", *options, "--", *program], check=True)


def times(output):
    return {name: float(ms) for name, ms in re.findall(r"(.+): ([0-9.]+) ms", output)}


before, after = (
    [times(log.read_text()) for log in sorted(folder.glob(f"runs/plain-*-{s}.log"))]
    for s in ("before", "after")
)
for name in before[0]:
    gain = compare([run[name] for run in after], [run[name] for run in before])
    plain, applied = (median(run[name] for run in side) for side in (before, after))
    print(f"{name}: {plain:.2f} ms plain, {applied:.2f} ms tuned:", end=" ")
    print(f"{gain.ratio:.3f} ({gain.low:.3f} to {gain.high:.3f})", flush=True)

saving = [
    subprocess.Popen([*prefix, *program, "--steps", "1", "--save", folder / name], stdout=subprocess.DEVNULL)
    for prefix, name in (([], "before.pt"), ([*KERNELSCOPE, "apply", folder / "tuning", "--"], "after.pt"))
]

import torch  # noqa: E402 - its context would have shared the GPU with the timed runs

assert not any(process.wait() for process in saving)
wanted, got = (torch.load(folder / name) for name in ("before.pt", "after.pt"))
errors = {
    name: float((got[name].float() - x.float()).norm() / x.float().norm()) for name, x in wanted.items()
}
print(f"logits differ by {errors.pop('logits'):.2e} of their norm (a step of bf16 is {2**-7:.2e})")
ordered = sorted(errors.values())
print(
    f"{len(errors)} gradients differ by {ordered[len(ordered) // 2]:.2e} at the median, {ordered[-1]:.2e} at most"
)
