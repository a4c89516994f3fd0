"""Fuzzes the targets in turn, in processes of their own. See `make fuzz` in docs/architecture.md."""

import argparse
import logging
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

OUTPUT = Path(__file__).resolve().parents[2] / "build" / "fuzz"
SECONDS_AN_INPUT = 10
MEMORY_MIB = 2048
LONGEST_INPUT = 1 << 16
# atheris never frees the result of a comparison, and with numpy that is a whole array.
RUNS_A_PROCESS = 15_000


def fuzz(name, seconds, scratch):
    """Run one target. An exception is saved once for each place, and the search goes on."""
    os.environ["KERNELSCOPE_CACHE"] = str(scratch / "cache")
    # libFuzzer samples the resident size once a second. This stops what grows faster.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_MIB << 20,) * 2)
    logging.disable()
    import atheris

    # Never left, because commands import their modules late.
    with atheris.instrument_imports(include=["kernelscope"], enable_loader_override=False):
        from fuzz.mutations import mutate
        from fuzz.targets import TARGETS

        target, home = TARGETS[name], OUTPUT / name
        for number, seed in enumerate(target.seeds(scratch)):
            (home / "corpus" / f"seed-{number}").write_bytes(seed)

        def attempt(data):
            try:
                target.attempt(data, scratch / "input")
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = next((f for f in reversed(frames) if "/src/kernelscope/" in f.filename), frames[-1])
                path = home / "findings" / f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
                if not path.exists() or len(data) < path.stat().st_size:
                    path.write_bytes(data)
                    path.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")

        options = {
            "max_total_time": seconds,
            "runs": RUNS_A_PROCESS,
            "timeout": SECONDS_AN_INPUT,
            "rss_limit_mb": MEMORY_MIB,
            "max_len": LONGEST_INPUT,
            "artifact_prefix": f"{home}/findings/",
            "print_final_stats": 1,
        }
        atheris.Setup(
            [name, *(f"-{key}={value}" for key, value in options.items()), str(home / "corpus")],
            attempt,
            custom_mutator=lambda data, most, seed: mutate(data, seed)[:most] or atheris.Mutate(data, most),
        )
        atheris.Fuzz()


def supervise(name, seconds):
    """Run a target's process, print what came of it, and tell whether it was clean."""
    home = OUTPUT / name
    for folder in ("corpus", "findings"):
        (home / folder).mkdir(parents=True, exist_ok=True)
    # Earlier findings are tried again, and come back unless they are mended.
    for old in (home / "findings").iterdir():
        old.unlink() if old.suffix else old.replace(home / "corpus" / old.name)
    start, runs, code = time.monotonic(), 0, 0
    while not code and (left := round(start + seconds - time.monotonic())) > 0:
        with tempfile.TemporaryDirectory() as scratch, (home / "log").open("w") as log:
            command = [sys.executable, "-m", "fuzz", name, f"--seconds={left}", f"--within={scratch}"]
            code = subprocess.call(command, stdout=log, stderr=log)
        runs += sum(map(int, re.findall(rb"number_of_executed_units: (\d+)", (home / "log").read_bytes())))
    findings = sorted(path.name for path in (home / "findings").iterdir() if not path.suffix)
    findings += [f"(stopped early, see {home / 'log'})"] * bool(code)
    print(f"{name}: {time.monotonic() - start:.0f} s, {runs} executions,", *findings or ["clean"], flush=True)
    return not findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.within:
        return fuzz(args.names[0], args.seconds, args.within)
    from fuzz.targets import TARGETS

    if unknown := set(args.names) - set(TARGETS):
        parser.error(f"there is no target {unknown.pop()}. Choose from: {' '.join(TARGETS)}")
    clean = [supervise(name, args.seconds) for name in args.names or TARGETS]
    return 0 if all(clean) else 1


sys.exit(main())
