"""A folder that we manage: no link is followed out of it, and only what we made and nobody edited is replaced."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import kernelscope

from support.output_table import FOLDERS, snapshot
from support.samples import TESTS
from support.tensile_configs import solution, write_logic

OUT = Path("out")
LEDGER = ".kernelscope-written"


@pytest.fixture(params=FOLDERS)
def job(request, run):
    """Fill OUT with a command. Gives a way to run it again, and the files that it would replace."""
    line, patterns = FOLDERS[request.param]
    if line.startswith(("experiment run", "experiment report")):
        shutil.copytree("sizes", OUT)
        assert run("experiment run out").code == 0
    OUT.mkdir(exist_ok=True)
    first = run(line, OUT)
    assert first.code == 0, first.err
    shutil.copytree(OUT, "made")
    return lambda: run(line, OUT), [min(OUT.glob(pattern)) for pattern in patterns.split()]


def reset():
    shutil.rmtree(OUT)
    shutil.copytree("made", OUT)


def forget():
    """Make the folder one of the first release, which kept no ledger."""
    for ledger in OUT.rglob(LEDGER):
        ledger.unlink()


def is_kept(content):
    return any(content == kept for kept, _ in snapshot(OUT).values())


def test_a_rerun_keeps_modes_and_the_users_files_and_leaves_hard_links_alone(job):
    again, _ = job
    for folder in [OUT, *filter(Path.is_dir, OUT.rglob("*"))]:
        (folder / "notes.md").write_text("mine")
    modes = {path: 0o700 if path.is_dir() else 0o600 for path in [OUT, *OUT.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode)
    shutil.copytree(OUT, "snapshot", copy_function=os.link)
    before, outcome = snapshot("snapshot"), again()
    assert (outcome.code, snapshot("snapshot")) == (0, before)
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in [OUT, *OUT.rglob("*")]} == modes


def test_a_folder_without_a_ledger_is_written_again(job):
    forget()
    outcome = job[0]()
    assert outcome.code == 0, outcome.err


def test_an_edit_is_never_lost(job):
    again, files = job
    for file in files:
        reset()
        file.write_bytes(edited := file.read_bytes() + b"\n \n")
        before, outcome = snapshot(OUT), again()
        assert is_kept(edited), file
        assert file.name in outcome.err + outcome.out
        # A refusal comes before any work.
        assert outcome.code == 0 or (outcome.code, snapshot(OUT)) == (2, before)


def test_a_file_of_the_users_own_is_never_lost(job):
    again, files = job
    for file in files:
        if file.suffix != ".log":
            reset()
            forget()
            file.write_text("my own")
            again()
            assert is_kept(b"my own"), file


def test_no_link_is_followed(job):
    again, _ = job
    entries = sorted(path.relative_to("made") for path in Path("made").rglob("*"))
    # One entry of each kind in each folder. Of a capture that `optimize` made, `record` shows the rest.
    kinds = {
        (path.parent, path.suffix if path.parent.name else path.name): path for path in reversed(entries)
    }
    for entry in (path for path in kinds.values() if path.parent.name != "capture"):
        for dangling in (
            (False, True) if entry.name in ("report.html", LEDGER) or len(kinds) < 12 else (False,)
        ):
            reset()
            shutil.rmtree("outside", ignore_errors=True)
            Path("outside").mkdir()
            (OUT / entry).rename(target := Path("outside/target").absolute())
            (OUT / entry).symlink_to(target.with_name("missing") if dangling else target)
            times = {path: path.stat().st_mtime_ns for path in [target.parent, *Path("outside").rglob("*")]}
            outcome = again()
            assert outcome.code in (0, 2), outcome.err
            assert {path: path.stat().st_mtime_ns for path in times} == times, entry


def test_a_lock_file_that_is_a_link_is_not_followed(run):
    shutil.copytree("winners", OUT)
    (OUT / ".lock").symlink_to("../missing")
    assert (run("gemm merge winners winners out").code, Path("missing").exists()) == (2, False)


@pytest.mark.parametrize("name", ["search", "kernels"])
def test_a_search_on_nvidia_refuses_a_link_before_it_needs_the_gpu(samples, name):
    shutil.copytree("winners", OUT, ignore=shutil.ignore_patterns(name))
    (OUT / name).symlink_to("../old")
    with pytest.raises(kernelscope.InputError, match="is a link"):
        kernelscope.tune_gemms("run", output=OUT)


@pytest.mark.parametrize("name", ["journal", "raw_results", "captures"])
def test_a_build_follows_no_link(run, name):
    Path("outside").mkdir()
    Path("sizes", name).symlink_to("../outside")
    assert (run("experiment build sizes").code, list(Path("outside").iterdir())) == (2, [])


def test_a_new_experiment_does_not_follow_a_link(run):
    folder = Path(run("experiment new a --json").json["folder"])
    shutil.rmtree(folder)
    folder.symlink_to("../missing")
    assert (run("experiment new a").code, Path("missing").exists()) == (2, False)


def test_an_edit_in_a_folder_of_the_first_release_is_kept(run):
    shutil.copytree(TESTS / "stored/1/experiment", OUT)
    assert "warning" not in run("experiment report out").err
    forget()
    tensile = "gemm tensile --fast --hipblaslt-log gemms_1.log -o out"
    for line, name, old in (("experiment report out", "ENVIRONMENT.txt", "x86"), (tensile, "*.yaml", "304")):
        run(line)
        forget()
        file = min(OUT.glob(name))
        file.write_text(edited := file.read_text().replace(old, "80"))
        assert "is kept as" in run(line).err
        assert is_kept(edited.encode())


def test_other_line_ends_are_no_edit(run):
    run("demo -o out")
    (OUT / "report.html").write_bytes((OUT / "report.html").read_bytes().replace(b"\n", b"\r\n"))
    assert run("demo -o out").code == 0


def test_an_edited_config_for_another_gpu_stays(run):
    line = "gemm tensile --fast --hipblaslt-log gemms_1.log -o out --gpus {}"
    run(line, 2)
    config = OUT / "tuning_template.1.yaml"
    config.write_text(edited := config.read_text() + "Mine: 1\n")
    assert "no part of this plan" in run(line, 1).err
    assert config.read_text() == edited


def test_logs_are_imported_into_their_own_folder_again(run):
    OUT.mkdir()
    shutil.copy("llama.log", OUT)
    first, second = (run("experiment import out -o out --json").json["results"] for _ in range(2))
    assert first == second


# Each waits inside its merge until the other has read the library too, or is seen to be kept out.
SLOW_MERGE = """
import pathlib, sys, time
from kernelscope.gemm.tensile import merge
def slowly(*arguments, write=merge._write, **options):
    pathlib.Path(sys.argv[1] + ".read").touch()
    for _ in range(100):
        time.sleep(0 if len([*pathlib.Path().glob("*.read")]) == 2 else 0.02)
    write(*arguments, **options)
merge._write = slowly
from kernelscope import merge_logic
merge_logic("base", sys.argv[1], "base")
"""


@pytest.mark.parametrize("files", [1, 2])
def test_two_merges_with_different_caches_lose_nothing(tmp_path, files):
    for code in (4, 7)[:files]:
        for name, m in (("base", 11), ("a", 22), ("b", 33)):
            write_logic(tmp_path / f"{name}/{code}.yaml", [((m, 8, 1, 8), solution(), 0.0)], DataType=code)
    merges = [
        subprocess.Popen(
            [sys.executable, "-c", SLOW_MERGE, name],
            cwd=tmp_path,
            env=os.environ | {"KERNELSCOPE_CACHE": f"cache-{name}"},
        )
        for name in "ab"
    ]
    assert [merge.wait() for merge in merges] == [0, 0]
    texts = [path.read_text() for path in (tmp_path / "base").iterdir()]
    assert [all(f"[{m}, 8, 1, 8]" in text for m in (11, 22, 33)) for text in texts] == [True] * files


@pytest.mark.parametrize(
    "name", ["report.html", "ENVIRONMENT.txt", "ENVIRONMENT.json", "raw_results/.generated"]
)
def test_a_report_on_someone_elses_experiment_writes_nothing_outside(run, name):
    shutil.copytree(TESTS / "stored/1/experiment", OUT)
    (outside := Path("outside").absolute()).write_text("mine\n")
    (OUT / name).parent.mkdir(exist_ok=True)
    (OUT / name).unlink(missing_ok=True)
    (OUT / name).symlink_to(outside)
    assert run("experiment report out").code in (0, 2)
    assert outside.read_text() == "mine\n"


def test_private_findings_stay_private_when_they_change(run):
    assert run("experiment run sizes --cell size=10").code == 0
    (findings := Path("sizes/FINDINGS.md")).chmod(0o600)
    before = findings.read_text()
    assert run("experiment run sizes").code == 0
    assert (findings.read_text() != before, stat.S_IMODE(findings.stat().st_mode)) == (True, 0o600)
