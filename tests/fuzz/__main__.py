"""Fuzzes targets side by side, in short turns, until each has had its processor seconds.

build/fuzz/ledger.json counts what each has had, so a second run goes on where the first stopped.
`--seconds 0` only prints the ledger and the findings. Delete the ledger to count from zero.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

from fuzz.targets import SEARCHES

OUTPUT = Path(__file__).resolve().parents[2] / "build" / "fuzz"
LEDGER = OUTPUT / "ledger.json"
FIRST_SECONDS, SECONDS_A_TURN = 20, 150


def findings(name):
    return sorted(path for path in (OUTPUT / name).glob("findings/*") if not path.suffix)


def prepare(name):
    """Earlier findings are tried again, and come back unless they are mended."""
    for folder in ("corpus", "findings"):
        (OUTPUT / name / folder).mkdir(parents=True, exist_ok=True)
    for old in findings(name):
        old.replace(OUTPUT / name / "corpus" / old.name)
        old.with_suffix(".txt").unlink(missing_ok=True)


def turn(name, seconds):
    """The processor seconds and executions of one process, without its start, and its exit code."""
    with tempfile.TemporaryDirectory() as scratch, (OUTPUT / name / "log").open("w") as log:
        command = [sys.executable, "-m", "fuzz.search", name, str(seconds), OUTPUT / name, scratch]
        code = subprocess.call(command, stdout=log, stderr=log)
        tally = Path(scratch, "tally")
        spent, runs = (tally.exists() and tally.read_text().split()) or (0, 0)
    return float(spent), int(runs), code


def describe(name, had):
    found = " ".join(path.name for path in findings(name)) or "clean"
    return f"{name}: {had['seconds']:.0f} s, {had['executions']} executions, {found}"


def serve(names, seconds, jobs, ledger):
    """Give each free core the target that has had least. Returns those whose process keeps dying."""
    running, prepared, broken = {}, set(), set()
    with ThreadPoolExecutor(jobs) as pool:
        while True:
            due = [
                n for n in names if ledger[n]["seconds"] < seconds and n not in {*broken, *running.values()}
            ]
            for name in sorted(due, key=lambda n: ledger[n]["seconds"])[: jobs - len(running)]:
                if name not in prepared:
                    prepare(name)
                    prepared.add(name)
                spent = ledger[name]["seconds"]
                # Most findings come at once, so every search soon gets a short first turn.
                length = min(SECONDS_A_TURN if spent else FIRST_SECONDS, seconds - spent + 0.1)
                running[pool.submit(turn, name, length)] = name
            if not running:
                return broken
            for done in wait(running, return_when=FIRST_COMPLETED).done:
                name, (spent, runs, code) = running.pop(done), done.result()
                had = ledger[name]
                had.update(seconds=round(had["seconds"] + spent, 1), executions=had["executions"] + runs)
                LEDGER.with_suffix(".new").write_text(json.dumps(ledger, indent=1))
                LEDGER.with_suffix(".new").replace(LEDGER)
                print(describe(name, had), flush=True)
                if code and spent < 5:
                    broken.add(name)
                    print(f"{name}: stopped early, see {OUTPUT / name / 'log'}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if unknown := set(args.names) - set(SEARCHES):
        parser.error(f"there is no target {unknown.pop()}. Choose from: {' '.join(SEARCHES)}")
    names = args.names or list(SEARCHES)
    ledger = {name: {"seconds": 0, "executions": 0} for name in SEARCHES}
    ledger |= json.loads(LEDGER.read_text()) if LEDGER.exists() else {}
    broken = serve(names, args.seconds, args.jobs, ledger)
    print("In all:", *(describe(name, ledger[name]) for name in names), sep="\n  ")
    return 1 if broken or any(map(findings, names)) else 0


sys.exit(main())
