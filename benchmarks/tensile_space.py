"""Measures how often the search space holds AMD's winner, on shapes left out of the fit, beside AMD's own."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from kernelscope.gemm.tensile.exhaustive import USUAL_MAX_EDGE, enumerate_space
from kernelscope.gemm.tensile.groups import GroupMaker, Search
from kernelscope.gemm.tensile.model.predict import Model
from kernelscope.gemm.tensile.model.winners import Winner, WinnerTable
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import OUR_TEMPLATE, read_template

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from fit_tensile_model import fit_model, read_winners_csv

FAST = Search(instructions=8, candidates=64)


def ours(model: Model, winners: list[Winner], search: Search) -> list[tuple]:
    makers, rows = {}, []
    for (arch, cus, problem, size), instruction, depth, split in winners:
        target = Target(arch, cus)
        if target not in makers:
            makers[target] = GroupMaker(model, target, read_template(OUR_TEMPLATE, target, 100), search)
        group = makers[target].ranked(problem, [size])
        tried = {(tuple(e["MatrixInstruction"]), e["DepthU"], e["GlobalSplitU"]) for e in group.entries}
        hits = [(instruction, depth, split)[:n] in {each[:n] for each in tried} for n in (1, 2, 3)]
        rows.append((*hits, group.instructions, group.candidates))
    return rows


def theirs(winners: list[Winner]) -> list[tuple]:
    """AMD's enumeration, crossed with its template's four depths, two staggers and two mappings."""
    rows = []
    for (arch, cus, problem, size), instruction, depth, split in winners:
        mfmas = Target(arch, cus).facts.instructions[problem.unit][: 1 if problem.element_bytes == 1 else 2]
        spaces = [enumerate_space(mfma, size, cus, USUAL_MAX_EDGE, 8, all_stages=False) for mfma in mfmas]
        instructions, splits = (set().union(*parts) for parts in zip(*spaces, strict=True))
        hits = [instruction in instructions, depth in (32, 64, 128, 256), split in splits]
        rows.append(
            (*(all(hits[:n]) for n in (1, 2, 3)), len(instructions), len(instructions) * len(splits) * 16)
        )
    return rows


def show(name: str, rows: list[tuple]) -> None:
    *hits, instructions, candidates = zip(*rows, strict=True)
    recall = " ".join(f"{statistics.mean(column):7.1%}" for column in hits)
    counts = (
        f"{statistics.median(instructions):6.0f} {statistics.median(candidates):7.0f} {max(candidates):8}"
    )
    print(f"{name:38} {len(rows):6} {recall} {counts}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds winners/ and peer_generator/")
    data = parser.parse_args().data
    winners = read_winners_csv(data / "winners/equality_winners.csv")
    random.Random(0).shuffle(winners)
    print(f"{'':38} shapes     mi9 +DepthU    +GSU   mi9s  median     most")
    found = defaultdict(list)
    for fold in range(3):
        left_out = winners[fold::3]
        model = fit_model([winner for index, winner in enumerate(winners) if index % 3 != fold], every=3)
        found["default"] += ours(model, left_out, Search())
        found["--fast"] += ours(model, left_out, FAST)
        found["the estimate alone"] += ours(Model(model.weights, WinnerTable.of([])), left_out, Search())
    for name, rows in found.items():
        show(name, rows)
    show("AMD's generator", theirs(winners))

    unseen = [winner for winner in winners if winner.shape.cus == 80]
    model = fit_model([winner for winner in winners if winner.shape.cus != 80], every=4)
    show("default, a GPU left out (80 CUs)", ours(model, unseen, Search()))

    narrow = [winner for winner in winners if winner.shape.problem.element_bytes == 1]
    model = fit_model([winner for winner in winners if winner.shape.problem.element_bytes > 1], every=4)
    learnt = model.with_winners(WinnerTable.of(narrow[1::3] + narrow[2::3]))
    for name, search in (("default", Search()), ("--fast", FAST)):
        show(f"{name}, 8-bit types left out", ours(model, narrow[::3], search))
        show("  with --logic for other shapes", ours(learnt, narrow[::3], search))

    with tempfile.TemporaryDirectory() as output:
        grid = ["--gridbase-config", data / "peer_generator/gridbase_config_template.yaml", "--arch", "MI210"]
        command = [sys.executable, "-m", "kernelscope", "gemm", "tensile", *grid, "--gpus", "2", "-o", output]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    print(f"the 640-shape grid: {usage.ru_utime + usage.ru_stime:.2f} CPU s")


if __name__ == "__main__":
    main()
