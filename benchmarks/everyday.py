"""Optimizes the programs of examples/everyday with cold caches, then times four variants of each, in turns.

The variants are the plain program, `apply`, the printed lines pasted into the source, and the rival: the source
with `torch.compile(model)` added. Needs a GPU, PyTorch, transformers and torchvision. Each result is stored in FOLDER
as it comes, so the same command resumes. With no PROGRAM it takes all; with --table it only prints.

A round starts and warms up its four processes side by side, which takes most of its time, and then times one at a
time. So the card must hold all four. --optimize passes flags on, such as "--only settings --runs 2" to save time.

    python benchmarks/everyday.py FOLDER [PROGRAM ...] [--rounds N] [--optimize=FLAGS] [--table]
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median

from turns import KERNELSCOPE

from kernelscope.core.atomic import write_atomic
from kernelscope.core.comparison import compare
from kernelscope.speedups.settings.catalog import find_setting
from kernelscope.speedups.settings.tuned import FOLDER, Settings

EXAMPLES = Path(__file__).resolve().parents[1] / "examples" / "everyday"
# With each one's --steps.
PROGRAMS = {
    "chat": 128,
    "decoder": 24,
    "bert": 40,
    "resnet": 40,
    "vit": 60,
    "speech": 128,
    "recommender": 300,
}
RIVAL = "model = torch.compile(model)"
CACHE = "TORCHINDUCTOR_CACHE_DIR"


class Failed(Exception):
    """One program cannot be measured. The others still are."""


def with_lines(program, lines):
    """Give a program's source with these lines ahead of its loop."""
    source = program.read_text()
    loop = next(node for node in ast.parse(source).body if isinstance(node, ast.For)).lineno - 1
    before = source.splitlines()
    return "\n".join([*before[:loop], *lines, *before[loop:], ""])


def optimize(name, folder, flags, state, save):
    """A job that was cut short resumes, and its time so far counts."""
    command = [*KERNELSCOPE, "optimize", "-o", folder / "out", "--steps", str(PROGRAMS[name]), *flags, "--"]
    state["flags"] = flags
    began, earlier = time.monotonic(), state.get("seconds", 0)
    with subprocess.Popen([*command, sys.executable, EXAMPLES / f"{name}.py"]) as job:
        while job.poll() is None:
            time.sleep(1)
            state["seconds"] = earlier + time.monotonic() - began
            save()
    if job.returncode:
        raise Failed("optimize failed")
    state["optimized"] = True
    save()


def variants(name, folder):
    """Give each variant's command and variables."""
    program, out = EXAMPLES / f"{name}.py", folder / "out"
    kept = [one for one in json.loads((out / "optimize.json").read_text())["settings"] if one["kept"]]
    lines = [line for one in kept for line in one["source"].splitlines()]
    exports = [line.removeprefix("export ").split("=", 1) for line in lines if line.startswith("export ")]
    (folder / "pasted.py").write_text(
        with_lines(program, [one for one in lines if not one.startswith("export ")])
    )
    (folder / "rival.py").write_text(with_lines(program, [RIVAL]))
    # Only to spare GPU time: what is compiled is the same as for `apply`.
    cache = Settings(tuple(find_setting(one["name"]) for one in kept), out / FOLDER).cache
    edited = {"PYTHONPATH": os.pathsep.join([str(EXAMPLES), os.environ.get("PYTHONPATH", "")])}
    tuned = [*KERNELSCOPE, "apply", out / "tuning", "--"] * (out / "tuning").exists()
    applied = [*KERNELSCOPE, "apply", out, "--"] if kept else tuned
    # The pasted lines stand for the settings, so the GEMM tuning is applied to both sides.
    return {
        "plain": ([sys.executable, program], {}),
        "ours": ([*applied, sys.executable, program], {}),
        "pasted": (
            [*tuned, sys.executable, folder / "pasted.py"],
            {**edited, CACHE: str(cache), **dict(exports)},
        ),
        "rival": (
            [sys.executable, folder / "rival.py"],
            {**edited, CACHE: str(Settings(folder=out / FOLDER).cache)},
        ),
    }


def time_round(commands):
    """Give each variant's step in ms. They wait after their warm-up, and go on in this order."""
    with ExitStack() as stack:
        runs, times, pipe = {}, {}, subprocess.PIPE
        for variant, (command, variables) in commands:
            env = os.environ | variables | {"STOPWATCH_WAITS": "1"}
            runs[variant] = stack.enter_context(
                subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)
            )
            # Its stopwatch then ends the program, if another variant has failed.
            stack.callback(runs[variant].stdin.close)
        for variant, run in runs.items():
            if "warm\n" not in run.stdout:
                raise Failed(f"{variant} failed in its warm-up")
        for variant, run in runs.items():
            print(file=run.stdin, flush=True)
            found = re.search(r"([0-9.]+) ms a step", run.stdout.read())
            if run.wait() or not found:
                raise Failed(f"{variant} failed")
            times[variant] = float(found[1])
        return times


def measure(name, folder, rounds, flags):
    folder.mkdir(parents=True, exist_ok=True)
    state = read_state(folder)

    def save():
        write_atomic(folder / "state.json", json.dumps(state))

    if not state.get("optimized"):
        optimize(name, folder, flags, state, save)
    commands = list(variants(name, folder).items())
    for turn in range(len(state.get("plain", ())), rounds):
        times = time_round(commands[:: -1 if turn % 2 else 1])
        print(name, times, file=sys.stderr)
        for variant, ms in times.items():
            state.setdefault(variant, []).append(ms)
        save()


def read_state(folder):
    return json.loads(file.read_text()) if (file := folder / "state.json").exists() else {}


def print_table(folder):
    print(
        "| program | plain, ms | ours, ms | over plain | over the rival | pasted over ours | minutes | kept |"
    )
    print("|---|---:|---:|---|---|---|---:|---|")
    rows, minutes = [], []
    for name in PROGRAMS:
        state = read_state(folder / name)
        if len(state.get("plain", ())) < 2:
            continue
        pairs = ("ours", "plain"), ("ours", "rival"), ("pasted", "ours")
        rows.append([compare(state[fast], state[slow]) for fast, slow in pairs])
        minutes.append(state["seconds"] / 60)
        settings = json.loads((folder / name / "out/optimize.json").read_text())["settings"]
        cells = [
            *(f"{median(state[one]):.2f}" for one in ("plain", "ours")),
            *(f"{gain.ratio:.2f} ({gain.low:.2f} to {gain.high:.2f})" for gain in rows[-1]),
            " ".join([f"{minutes[-1]:.1f}", *state["flags"]]),
            ", ".join(one["name"] for one in settings if one["kept"]),
        ]
        print(f"| {name} | {' | '.join(cells)} |")
        for one in settings:
            if "its results" in one["reason"]:
                print(f"{name}: {one['name']} was refused: {one['reason']}", file=sys.stderr)
    if rows:
        means = (f"{geometric_mean(gain.ratio for gain in column):.2f}" for column in zip(*rows, strict=True))
        print(f"| geometric mean of {len(rows)} | | | {' | '.join(means)} | median {median(minutes):.1f} | |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--optimize", type=str.split, default=[], metavar="FLAGS")
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.programs) - set(PROGRAMS):
        parser.error(f"no such program: {', '.join(unknown)}")
    for name in CACHE, "TRITON_CACHE_DIR":
        os.environ.pop(name, None)  # The caches must start empty.
    failures = []
    for name in [] if args.table else args.programs or PROGRAMS:
        try:
            measure(name, args.folder / name, args.rounds, args.optimize)
        except Failed as failure:
            failures.append(f"{name}: {failure}")
    print_table(args.folder)
    sys.exit("\n".join(failures) or 0)
