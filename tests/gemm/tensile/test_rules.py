import csv
import re

import pytest
from fit_tensile_model import csv_problem, read_winners_csv

from kernelscope.gemm.tensile import rules
from kernelscope.gemm.tensile.problem import Problem


def verdicts(shared_data, name):
    with (shared_data / "gemm/tensile_verdicts" / name).open() as stream:
        for row in csv.DictReader(stream):
            instruction = rules.Instruction(*map(int, row["mi9"].split()))
            yield row, csv_problem(row), rules.Design(instruction, int(row["depth_u"]))


def test_the_rules_agree_with_what_tensile_derived(shared_data):
    agree = []
    for row, problem, design in verdicts(shared_data, "derive.csv"):
        staggers = row["stagger_u"] == "0" or rules.stagger_fits(problem, design.depth, 256)
        accepted = staggers and not rules.derivation_fault(problem, row["arch"], design)
        agree.append(accepted == (row["valid"] == "1"))
    assert sum(agree) / len(agree) >= 0.995


def test_the_register_estimate_agrees_with_tensiles_generator(shared_data):
    for row, problem, design in verdicts(shared_data, "codegen.csv"):
        assert (not rules.register_fault(problem, row["arch"], design)) == (row["builds"] == "1"), row
        if counted := re.search(r"total vgpr: (\d+)", row["reason"]):
            assert 0 <= rules.registers(problem, row["arch"], design)[0] - int(counted[1]) <= 8


def test_the_rules_keep_the_real_winners(shared_data):
    winners = read_winners_csv(shared_data / "gemm/winners/equality_winners.csv")
    kept = [bool(rules.fit(w.shape.problem, w.shape.arch, w.instruction, w.depth)) for w in winners]
    assert sum(kept) / len(kept) >= 0.98


@pytest.mark.parametrize(
    ("trans_a", "tiles", "depth", "builds"),
    [
        (False, (1, 1, 2, 1), 512, False),
        (True, (1, 3, 1, 1), 256, False),
        (True, (14, 1, 2, 1), 64, False),
        (True, (4, 7, 2, 1), 128, False),
        (True, (4, 6, 2, 1), 128, True),
    ],
)
def test_designs_whose_code_tensile_could_not_write_are_dropped(trans_a, tiles, depth, builds):
    problem = Problem("bf16", "bf16", "bf16", "bf16", trans_a, trans_b=False)
    assert bool(rules.fit(problem, "gfx942", rules.Instruction(16, 16, 16, 1, 1, *tiles), depth)) == builds
