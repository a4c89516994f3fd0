"""What the runner adds to a run on the host, beside a shell loop, and the time of a report on 10,000 cells."""

import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from turns import KERNELSCOPE

from kernelscope.experiment.journal import FOLDER, Journal, Machine, Result
from kernelscope.experiment.loading import load_experiment
from kernelscope.experiment.machine.environment import probe
from kernelscope.experiment.outcome import Failure, Metric, RunOutcome

RUNS, TURNS = 1000, 3
WORKLOAD = """
[[workload]]
name = "echo"
simple = ["/bin/true"]
bench = ["/bin/echo", "speed: 1", {}]
metrics = [{{ name = "speed", pattern = 'speed: ([0-9.]+)' }}]
"""


def timed(*command: object, cwd: Path) -> tuple[float, float, float]:
    """Give the wall seconds, the CPU seconds and the peak MB of a command."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    process = subprocess.Popen([*map(str, command)], cwd=cwd, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def overhead() -> None:
    loop = f"for i in $(seq {RUNS}); do /bin/echo speed: 1 %s; done"
    toml = f"repeats = {RUNS // 10 - 1}\n[axes]\na = {list(range(10))}" + WORKLOAD.format('"{a}"')
    rivals = {
        "the command alone": ["bash", "-c", loop % ""],
        "a loop with tee, as in SoftAb": ["bash", "-c", loop % "2>&1 | tee $i.log"],
        "experiment run, start and report included": [*KERNELSCOPE, "experiment", "run", "."],
    }
    times = {name: [] for name in rivals}
    for _ in range(TURNS):
        for name, command in rivals.items():
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "experiment.toml").write_text(toml)
                times[name].append(timed(*command, cwd=Path(folder)))
    for name, turns in times.items():
        wall, cpu, _ = (statistics.median(column) / RUNS * 1e3 for column in zip(*turns, strict=True))
        print(f"{name:44} {wall:5.1f} ms {cpu:5.1f} CPU ms a run", flush=True)


def report(name: str, settings: str) -> None:
    axes = "".join(f"{axis} = {list(range(10))}\n" for axis in "abcd")
    with tempfile.TemporaryDirectory() as path:
        folder, chance, machine = Path(path), random.Random(0), probe()
        workload = WORKLOAD.format('"{a} {b} {c} {d}"')
        (folder / "experiment.toml").write_text(f"{settings}\n[axes]\n{axes}{workload}")
        (folder / FOLDER).mkdir()
        records = [Machine(environment=machine)]
        for cell in load_experiment(folder).cells:
            run = {"cell": cell.id, "environment": machine.id, "log": f"raw_results/{cell.id}.log"}
            failure = Failure("gpu_hang", "GPU Hang") if chance.random() < 0.1 else None
            outcome = RunOutcome("failed" if failure else "ok", failure)
            records.append(Result(stage="simple", step="simple", outcome=outcome, **run))
            for repeat in () if failure else range(5):
                speeds = [Metric(test, chance.gauss(100 + cell.axes["a"], 2)) for test in ("pp", "tg")]
                outcome = RunOutcome("ok", None, speeds)
                records.append(Result(stage="bench", step="bench", repeat=repeat, outcome=outcome, **run))
        Journal(folder).append(*records)
        wall, cpu, peak = timed(*KERNELSCOPE, "experiment", "report", ".", "--json", cwd=folder)
    print(f"{name:44} {wall:5.1f} s  {cpu:5.1f} CPU s {peak:4.0f} MB", flush=True)


if __name__ == "__main__":
    overhead()
    report("report, 10,000 rivals", "")
    report("report, 1,000 sets of 10 rivals", 'separate = ["b", "c", "d"]')
