"""Measures GEMM tuning alone inside programs with aligned sizes, by `optimize`'s own recorded pairs.

Needs an NVIDIA GPU, PyTorch and transformers. It resumes from FOLDER. With no PROGRAM it takes all.

    python benchmarks/gemms_in_programs.py FOLDER [PROGRAM ...]
"""

import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from turns import KERNELSCOPE

from kernelscope import list_gemms
from kernelscope.optimization.result import FORMAT, MANIFEST

HERE = Path(__file__).resolve().parent
EVERYDAY = HERE.parent / "examples" / "everyday"
# With many rows, but for the last.
PROGRAMS = {
    "vit": ["--", sys.executable, __file__, "--vit"],
    "bert": ["--steps", "30", "--", sys.executable, EVERYDAY / "bert.py"],
    "decoder": ["--steps", "12", "--", sys.executable, EVERYDAY / "decoder.py"],
    "decoding": [
        "--",
        "sh",
        "-c",
        """echo '["time", 200]' | "$0" "$1" eager""",
        sys.executable,
        HERE / "pdl_model.py",
    ],
}


def be_vit():
    import torch
    from transformers import ViTConfig, ViTModel

    with torch.device("cuda"), torch.no_grad():
        model, images = ViTModel(ViTConfig()).half().eval(), torch.randn(128, 3, 224, 224).half()
        for _ in range(60):
            model(images)
    torch.cuda.synchronize()


def figures(folder):
    """Give the gain in the time of all GEMMs, the worst kept winner's, and the promised saving over the measured."""
    result, whole = (
        FORMAT.read(folder / MANIFEST),
        sum(row.total_ns for row in list_gemms(folder / "capture").gemms),
    )
    kept = [gain for gain in result.gemms if gain.kept]
    if not kept:
        return 1, 1, 1
    promised = sum(gain.saved_ns for gain in kept)
    measured = geometric_mean(result.gpu_time.before) - geometric_mean(result.gpu_time.after)
    return whole / (whole - promised), min(gain.speedup.ratio for gain in kept), promised / measured


def main(folder, *names):
    for name in names or PROGRAMS:
        if not Path(folder, name, MANIFEST).exists():
            options = ["--only", "gemms", "--runs", "2", "-o", Path(folder, name)]
            subprocess.run([*KERNELSCOPE, "optimize", *options, *PROGRAMS[name]], check=True)
    print(
        "| program | GEMMs' speed-up | the worst winner's | saving promised over measured |\n|---|---:|---:|---:|"
    )
    for name in PROGRAMS:
        if Path(folder, name, MANIFEST).exists():
            print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures(Path(folder, name)))} |")


if __name__ == "__main__":
    be_vit() if "--vit" in sys.argv else main(*sys.argv[1:])
