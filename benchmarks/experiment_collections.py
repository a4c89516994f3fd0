"""Import two public collections of llama-bench logs, and hold the grids against the tables that their authors publish.

Give it checkouts of kyuz0/amd-strix-halo-toolboxes and lhl/strix-halo-testing.
"""

import argparse
import json
import math
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# By model and test: each rival's figure, and the names of the winners.
Table = dict[tuple[str, str], tuple[dict[tuple[str, ...], float], set[tuple[str, ...]]]]
TOOLBOXES = r"(?P<model>.+?)__(?P<backend>.+?)__"
SWEEPS = r"(?P<model>[^/]+)/results\.jsonl"


def imported(*arguments: str | Path) -> tuple[dict[str, Any], float]:
    """Run the command, and give its JSON and its CPU time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "kernelscope", "experiment", "import", *arguments, "--json"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(output), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def toolboxes_table(root: Path) -> Table:
    """Its page calls all those winners that lie within a pooled standard deviation, or 0.25, of the best."""
    runs = defaultdict(dict)
    for run in json.loads((root / "docs/results.json").read_text())["runs"]:
        if run["tps_mean"] and not run["error"]:
            runs[run["model"], run["test"]][run["env"],] = run["tps_mean"], run["tps_std"]
    table = {}
    for key, rivals in runs.items():
        best, spread = max(rivals.values())
        winners = {name for name, (m, s) in rivals.items() if best - m <= max(0.25, math.hypot(spread, s))}
        table[key] = {name: mean for name, (mean, _) in rivals.items()}, winners
    return table


def sweeps_table(root: Path) -> Table:
    """Each model's README has a table for each kind of test, with the winners in bold."""
    table: Table = defaultdict(lambda: ({}, set()))
    for readme in sorted(root.glob("llm-bench/*/README.md")):
        for kind, body in re.findall(r"### (PP|TG) sweep\n((?:\|.*\n?)+)", readme.read_text()):
            head, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in body.splitlines())
            for row in rows:
                for count, text in zip(head[4:], row[4:], strict=True):
                    if re.fullmatch(r"[*\d.]+", text):
                        figures, winners = table[readme.parent.name, f"{kind.lower()}{count}"]
                        figures[name := tuple(cell or "default" for cell in row[:4])] = float(text.strip("*"))
                        winners |= {name} if "*" in text else set()
    return table


def agreement(findings: dict[str, Any], table: Table, axes: list[str]) -> Iterator[str]:
    """Say, for each figure and each winner of the author's, whether our grid has the same."""
    ours = {(row["axes"]["model"], g["metric"]): (g, row) for g in findings["grids"] for row in g["rows"]}
    for key, (figures, winners) in table.items():
        if key not in ours:
            yield "rows missing"
            continue
        grid, row = ours[key]
        names = [tuple(column["axes"].get(axis, "default") for axis in axes) for column in grid["columns"]]
        means = {names[entry["column"]]: entry["mean"] for entry in row["entries"]}
        for name, figure in figures.items():
            yield (
                "figures equal"
                if math.isclose(means.get(name) or 0, figure, rel_tol=1e-5)
                else "figures differ"
            )
        if winners and row["winner"] is not None:
            yield "winners agree" if names[row["winner"]] in winners else "winners differ"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolboxes", type=Path)
    parser.add_argument("sweeps", type=Path)
    parser.add_argument("--logs", type=int, default=5000)
    args = parser.parse_args()
    for folder, pattern, table, axes in (
        (args.toolboxes / "benchmark/results", TOOLBOXES, toolboxes_table(args.toolboxes), ["backend"]),
        (args.sweeps / "llm-bench", SWEEPS, sweeps_table(args.sweeps), ["build", "hipblaslt", "fa", "b"]),
    ):
        found, seconds = imported(folder, "--axes", pattern)
        print(f"{folder}: {seconds:.1f} CPU s, {dict(Counter(r['status'] for r in found['results']))}")
        print(f"  {dict(Counter(agreement(found['findings'], table, axes)))}")
    logs = sorted((args.toolboxes / "benchmark/results").glob("*.log"))
    with tempfile.TemporaryDirectory() as name:
        for at in range(args.logs):
            copy, log = divmod(at, len(logs))
            shutil.copy(logs[log], Path(name, logs[log].name.replace("__", f"__{copy}-", 1)))
        for flags in ([], ["--axes", TOOLBOXES]):
            print(
                f"{args.logs:,} logs {flags}: {imported(name, '-o', Path(name, 'out'), *flags)[1]:.1f} CPU s"
            )


if __name__ == "__main__":
    main()
