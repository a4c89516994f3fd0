import gzip
import shutil
import subprocess
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kernelscope import InputError, merge_logic
from kernelscope.gemm.tensile.logic import read_header, read_logic

from support.tensile_configs import load, solution, write_logic

A, B = (1, 2, 1, 3), (4, 5, 1, 6)


def depths(path):
    logic = read_logic(path)
    return {row.size: logic.solutions[row.position]["DepthU"] for row in logic.rows}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("golden", "flags"),
    [("incremental", []), ("out_no_eff", ["--no_eff"]), ("out_winner", ["--force_merge", "false"])],
)
def test_the_result_is_that_of_amds_tool(shared_data, tmp_path, cli, golden, flags):
    folder = shared_data / "gemm/merge"
    assert cli("gemm", "merge", folder / "base", folder / "incremental", tmp_path, "-v", 2, *flags).code == 0
    assert contents(tmp_path) == contents(folder / golden)


def test_merging_real_files_with_themselves_changes_nothing(shared_data, tmp_path):
    for path in (shared_data / "gemm/logic").iterdir():
        assert read_header(path) == read_logic(path).header
        base = tmp_path / path.stem
        base.mkdir()
        shutil.copy(path, base)
        assert [file.action for file in merge_logic(base, path, base).files] == ["unchanged"]
        merge_logic(base, base, tmp_path / "out" / path.stem)
        assert contents(base) == contents(tmp_path / "out" / path.stem) == {path.name: path.read_bytes()}


def test_a_new_size_leaves_the_rest_of_a_real_file_as_it_was(shared_data, tmp_path):
    for path in (shared_data / "gemm/logic").iterdir():
        base, more = tmp_path / path.stem, read_logic(path)
        base.mkdir()
        shutil.copy(path, base)
        more.rows = [more.rows[0]._replace(size=A)]
        (tmp_path / "more.yaml.gz").write_bytes(gzip.compress(more.text().replace("\n", "\r\n").encode()))
        merge_logic(base, tmp_path / "more.yaml.gz", base)
        merged, before = read_logic(base / path.name), read_logic(path)
        assert depths(base / path.name) == {k[:4]: v for k, v in depths(path).items()} | {
            A: depths(tmp_path / "more.yaml.gz")[A]
        }
        assert (merged.header[1:], len(merged.solutions)) == (before.header[1:], len(before.solutions))
        if merged.is_mapping:
            assert load(base / path.name)["Solutions"] == load(path)["Solutions"]


tables = st.dictionaries(
    st.tuples(*[st.integers(1, 2)] * 4),
    st.tuples(st.sampled_from([16, 32, 64]), st.sampled_from([0.0, 5.5])),
    min_size=1,
)


@given(tables, tables, st.booleans(), st.booleans(), st.booleans())
def test_every_entry_that_is_not_replaced_is_kept(tmp_path, old, new, old_mapping, new_mapping, force):
    for name, table, mapping in (("base/x.yaml", old, old_mapping), ("new/y.yaml", new, new_mapping)):
        rows = [(size, solution(depth=depth), speed) for size, (depth, speed) in table.items()]
        write_logic(tmp_path / name, rows, mapping=mapping)
    merge_logic(tmp_path / "base", tmp_path / "new", tmp_path / "out", force_merge=force)
    taken = {
        size: entry for size, entry in new.items() if force or size not in old or entry[1] > old[size][1]
    }
    assert depths(tmp_path / "out/x.yaml") == {size: depth for size, (depth, _) in (old | taken).items()}
    assert read_logic(tmp_path / "out/x.yaml").is_mapping == old_mapping


def test_files_pair_by_problem_type_and_all_others_are_kept(tmp_path):
    write_logic(tmp_path / "base/Bias_HAS.yaml", [(A, solution(), 0.0)], UseBias=1)
    write_logic(tmp_path / "base/plain.yaml", [(A, solution(), 0.0)])
    write_logic(
        tmp_path / "run/gpu0/3_LibraryLogic/Bias_HA_S.yaml", [(B, solution(), 0.0)], UseBias=True, cus=304
    )
    for gpu, size in enumerate((A, B)):
        write_logic(
            tmp_path / f"run/gpu{gpu}/3_LibraryLogic/bf16.yaml", [(size, solution(), 0.0)], DataType=7
        )
    merge_logic(tmp_path / "base", tmp_path / "run", tmp_path / "out")
    found = {path.name: list(depths(path)) for path in (tmp_path / "out").iterdir()}
    assert found == {"Bias_HAS.yaml": [A, B], "plain.yaml": [A], "bf16.yaml": [A, B]}


def test_long_sizes_are_trimmed_unless_that_would_lose_one(tmp_path):
    twins = [((*A, 9, 9, 9, 9), solution(depth=16), 0.0), ((*A, 8, 8, 8, 8), solution(depth=32), 0.0)]
    write_logic(tmp_path / "base/x.yaml", twins)
    write_logic(tmp_path / "new/x.yaml", [((*B, 7, 7, 7, 7), solution(), 0.0)])
    for trim, length in ((True, 4), (False, 8)):
        merge_logic(tmp_path / "base", tmp_path / "new", tmp_path / "out", trim=trim)
        assert list(map(len, depths(tmp_path / "out/x.yaml"))) == [8, 8, length]


def test_solution_tags_let_a_size_have_two_kinds_of_solution(tmp_path):
    write_logic(tmp_path / "base/x.yaml", [(A, {"DepthU": 8, "MatrixInstruction": []}, 0.0)])
    write_logic(tmp_path / "new/x.yaml", [(A, solution(), 0.0)])
    for tags, count in ((True, 2), (False, 1)):
        result = merge_logic(tmp_path / "base", tmp_path / "new", tmp_path / "out", add_solution_tags=tags)
        assert result.files[0].size_count == count


@pytest.mark.parametrize(
    ("difference", "cause"),
    [
        ({"arch": "gfx90a"}, "cannot be mixed"),
        ({"cus": 304}, "cannot be mixed"),
        ({"kind": "GridBased"}, "GridBased folder"),
        ({"TransposeA": True}, "differ in TransposeA"),
    ],
)
def test_what_does_not_belong_is_refused_before_anything_is_written(tmp_path, cli, difference, cause):
    write_logic(tmp_path / "base/x.yaml", [(A, solution(), 0.0)], cus=80)
    write_logic(tmp_path / "new/a.yaml", [(B, solution(), 0.0)], cus=80)
    write_logic(tmp_path / "new/x.yaml", [(B, solution(), 0.0)], **{"cus": 80} | difference)
    before = contents(tmp_path)
    outcome = cli("gemm", "merge", tmp_path / "base", tmp_path / "new", tmp_path / "base")
    assert (outcome.code, contents(tmp_path)) == (2, before)
    assert cause in outcome.err


@given(st.integers(0, 600), st.sampled_from(["", "7", "[", "\n", ": ", "- "]), st.booleans(), st.booleans())
@example(at=224, junk=": ", cut=False, mapping=True)
def test_a_damaged_file_is_merged_or_refused_but_no_crash(tmp_path, at, junk, cut, mapping):
    base = write_logic(tmp_path / "base/x.yaml", [(A, solution(), 0.0)])
    path = write_logic(tmp_path / "new/x.yaml", [(B, solution(), 0.0)], mapping=mapping)
    text = path.read_text()
    path.write_text(text[:at] + junk + ("" if cut else text[at + 1 :]))
    try:
        merge_logic(base.parent, path, base.parent)
    except InputError as error:
        assert "x.yaml" in str(error)  # noqa: PT017
    assert A in depths(base)


def test_a_dry_run_shows_the_changes_and_writes_nothing(tmp_path, cli):
    write_logic(tmp_path / "base/x.yaml", [(A, solution(), 3.0)])
    write_logic(tmp_path / "new/x.yaml", [(A, solution(depth=16), 4.0), (B, solution(), 1.0)])
    before = contents(tmp_path)
    outcome = cli("gemm", "merge", tmp_path / "base", tmp_path / "new", tmp_path / "out", "--dry-run")
    assert "1 replaced, 1 added" in outcome.out
    assert "efficiency 3 -> 4" in outcome.out
    assert (contents(tmp_path), (tmp_path / "out").exists()) == (before, False)


KILLED_MERGE = """
import os, signal, sys
from kernelscope import merge_logic
left = int(sys.argv[1])
def count(event, arguments):
    global left
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.link", "os.remove", "shutil.rmtree"):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
merge_logic("base", "new", "base")
"""


def test_a_kill_at_any_point_leaves_the_old_library_or_the_new(tmp_path):
    def lay_out():
        for code in (4, 7):
            write_logic(tmp_path / f"base/{code}.yaml", [(A, solution(), 0.0)], DataType=code)
            write_logic(tmp_path / f"new/{code}.yaml", [(B, solution(), 0.0)], DataType=code)
        return contents(tmp_path / "base")

    old, states = lay_out(), []
    for step in range(3, 40, 2):
        lay_out()
        done = subprocess.run([sys.executable, "-c", KILLED_MERGE, str(step)], cwd=tmp_path, check=False)
        states.append(contents(tmp_path / "base"))
        if not done.returncode:
            break
    new = states.pop()
    assert old != new
    assert old in states
    assert all(state in (old, new) for state in states)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "new"]


def test_results_are_found_below_the_folder_of_their_configs(tmp_path):
    write_logic(tmp_path / "base/x.yaml", [(A, solution(), 0.0)])
    write_logic(tmp_path / "work/results/3_LibraryLogic/x.yaml", [(B, solution(), 0.0)])
    (tmp_path / "work/tuning_template.0.yaml").write_text("GlobalParameters: {}\nBenchmarkProblems: []\n")
    merge_logic(tmp_path / "base", tmp_path / "work", tmp_path / "base")
    assert list(depths(tmp_path / "base/x.yaml")) == [A, B]


def test_an_output_folder_with_other_things_in_it_is_not_swapped(tmp_path):
    for code in (4, 7):
        write_logic(tmp_path / f"base/{code}.yaml", [(A, solution(), 0.0)], DataType=code)
    before = tmp_path.stat().st_ino
    merge_logic(tmp_path / "base", tmp_path / "base", tmp_path)
    assert tmp_path.stat().st_ino == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["4.yaml", "7.yaml", "base"]


@pytest.mark.parametrize("cus", [None, 80])
def test_results_that_name_no_cu_count_are_pointed_out(tmp_path, cli, cus):
    write_logic(tmp_path / "base/x.yaml", [(A, solution(), 0.0)], cus=80)
    write_logic(tmp_path / "new/x.yaml", [(B, solution(), 0.0)], cus=cus)
    outcome = cli("gemm", "merge", tmp_path / "base", tmp_path / "new", tmp_path / "out")
    assert (outcome.code, "names no CU count" in outcome.err) == (0, cus is None)
