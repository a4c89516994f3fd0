import random

import pytest
from fit_tensile_model import fit_model, read_winners_csv

from kernelscope.core.errors import silent
from kernelscope.gemm.tensile.model.learn import winners_in
from kernelscope.gemm.tensile.model.predict import Model, built_in_model
from kernelscope.gemm.tensile.model.winners import WinnerTable
from kernelscope.gemm.tensile.space import Limits, SpaceMaker, SpaceOptions
from kernelscope.gemm.tensile.target import Target

from support.tensile_configs import groups_in, solution, write_logic


@pytest.fixture(scope="module")
def winners(shared_data):
    found = read_winners_csv(shared_data / "gemm/winners/equality_winners.csv")
    return random.Random(0).sample(found, len(found))


def recall(model, winners, instructions):
    makers, hits = {}, 0
    for (arch, cus, problem, size), instruction, _, _ in winners:
        maker = makers.setdefault((arch, cus), SpaceMaker(model, Target(arch, cus), SpaceOptions()))
        candidates = maker.candidates(problem, [size], Limits(instructions, instructions))
        hits += instruction in {candidate.design.instruction for candidate in candidates}
    return hits / len(winners)


def test_recall_on_shapes_left_out_of_the_fit(winners):
    left_out, model = winners[:300], fit_model(winners[300:], every=12)
    assert recall(model, left_out, 32) >= 0.92
    assert recall(model, left_out, 8) >= 0.8
    assert recall(Model(model.weights, WinnerTable.of([])), left_out, 32) >= 0.85


def test_logic_files_raise_recall_for_a_type_left_out_of_the_fit(winners, tmp_path):
    theirs = [w for w in winners if w.shape.problem.math == "f8" and w.shape.cus == 304]
    model = fit_model([w for w in winners if w.shape.problem.element_bytes > 1], every=12)
    left_out, known = theirs[:150], theirs[150:]
    for a, b in {(w.shape.problem.trans_a, w.shape.problem.trans_b) for w in known}:
        alike = [w for w in known if (w.shape.problem.trans_a, w.shape.problem.trans_b) == (a, b)]
        table = [(w.shape.size, solution(w.instruction, w.depth), 0.0) for w in alike]
        write_logic(tmp_path / f"gfx942/Equality/{a}{b}.yaml", table, DataType=11, TransposeA=a, TransposeB=b)
    learnt = model.with_winners(WinnerTable.of(winners_in(tmp_path, "gfx942", {1}, silent)))
    assert recall(learnt, left_out, 8) >= recall(model, left_out, 8) + 0.1


def test_the_built_in_table_is_that_of_the_winners(shared_data):
    table = WinnerTable.of(read_winners_csv(shared_data / "gemm/winners/equality_winners.csv"))
    assert (built_in_model().winners.columns == table.columns).all()


def test_winners_are_found_in_real_files_of_both_layouts(shared_data):
    folder = shared_data / "gemm/logic"
    (mapped,) = winners_in(folder, "gfx950", {2}, silent)
    assert (mapped.shape.size, mapped.instruction) == ((32, 618, 1, 120), (16, 16, 32, 1, 1, 1, 5, 1, 4))
    (listed,) = winners_in(folder, "gfx942", {4}, silent)
    assert (listed.shape.cus, listed.instruction, listed.depth) == (80, (16, 16, 4, 1, 1, 4, 3, 2, 2), 64)


def test_a_users_odd_winner_enters_the_space(tmp_path, cli):
    odd = (16, 16, 16, 1, 1, 13, 3, 1, 2)
    write_logic(
        tmp_path / "src/a.yaml", [((4000, 4000, 1, 512), solution(odd), 0.0)], arch="gfx950", mapping=True
    )
    (tmp_path / "src/other.yaml").write_text("gfx950: [")
    (tmp_path / "log").write_text("hipblaslt-bench -m 4000 -n 4000 -k 512")
    command = ["gemm", "tensile", "--hipblaslt_log", tmp_path / "log", "--arch", "MI355X", "-o", tmp_path]
    for more, expected in (([], False), (["--logic", tmp_path / "src"], True)):
        assert cli(*command, *more).code == 0
        assert (odd in groups_in(tmp_path / "tuning_template.0.yaml")[0].instructions) == expected
