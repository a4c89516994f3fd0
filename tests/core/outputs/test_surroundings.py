"""Users without a home, read-only folders, names that are not UTF-8, and text that a terminal would obey."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kernelscope
from kernelscope.experiment.journal import Change, Journal, read_records

from support.json_shapes import SHAPES
from support.output_table import FILES, FOLDERS, snapshot
from support.samples import TESTS, variables

LATIN = os.fsdecode(b"caf\xe9")
ESCAPE = "\x1b]0;title\x07\x9b2J"


@pytest.fixture
def as_nobody(samples, program, missing, tmp_path):
    """Run a command line as a user with no privilege, no HOME and no entry in passwd."""
    become = [program("unshare"), "--map-user=54321", "--map-group=54321"]
    if subprocess.run([*become, "true"]).returncode:
        missing("needs user namespaces")
    kept = {k: v for k, v in os.environ.items() if k not in ("HOME", "KERNELSCOPE_CACHE") and "XDG" not in k}

    def run(line):
        command = [*become, sys.executable, "-m", "kernelscope", *line.split()]
        return subprocess.run(command, env=kept | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "line",
    [
        "doctor",
        "experiment run sizes",
        "experiment import llama.log",
        "asm old/libmine.so -k softmax",
        "optimize --runs 2 -- ./program",
    ],
)
def test_no_home_is_needed(as_nobody, line):
    done = as_nobody(line)
    assert (done.returncode, Path("~").exists()) == (0, False), done.stderr


def test_a_cache_that_others_can_write_is_refused(as_nobody, tmp_path):
    shutil.copytree(TESTS / "stored/1/hipblaslt-tuning", "amd")
    assert as_nobody("apply amd -- true").returncode == 0
    (tmp_path / "kernelscope-54321").chmod(0o777)
    assert "Set KERNELSCOPE_CACHE" in as_nobody("apply amd -- true").stderr


def test_a_read_only_experiment_is_reported_and_other_work_is_refused_at_once(as_nobody):
    shutil.copytree(TESTS / "stored/1/experiment", "lab")
    subprocess.run(["chmod", "-R", "a-w", "lab"], check=True)
    before, done = snapshot("lab"), as_nobody("experiment report lab --json")
    assert (done.returncode, len(json.loads(done.stdout)["cells"])) == (0, 3)
    assert "Wrote" not in as_nobody("experiment report lab").stdout
    done = as_nobody("record -o lab/new -- touch ran")
    assert (done.returncode, "read-only" in done.stderr) == (1, True)
    assert (snapshot("lab"), Path("ran").exists()) == (before, False)


@pytest.fixture
def in_latin(samples, monkeypatch):
    """Make the working folder, the tools' and the cache Latin-1. Gives a way to name files in full."""
    (samples.parent / LATIN).mkdir()
    folder = shutil.copytree(samples, samples.parent / LATIN / LATIN)
    monkeypatch.chdir(folder)
    for name, value in (variables(folder) | {"KERNELSCOPE_CACHE": str(folder / "cache")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("kernelscope.profile.readers.column_cache.MIN_BYTES", 0)

    def in_full(line):
        words = line.split()
        start = 2 if words[0] in ("experiment", "gemm", "isa") else 1
        return " ".join(words[:start] + [str(folder / w) if Path(w).exists() else w for w in words[start:]])

    return in_full


@pytest.mark.parametrize(
    "line",
    [
        *(line for line in SHAPES if not line.startswith(("demo", "optimize", "record"))),
        *(line for line, _ in FILES.values()),
        *(
            line
            for line, _ in FOLDERS.values()
            if not line.startswith(("experiment run", "experiment report"))
        ),
    ],
)
def test_names_need_not_be_utf_8(run, in_latin, line, monkeypatch):
    # Such a stream is strict in most locales, where pytest's is not.
    monkeypatch.setattr(sys, "stdout", strict := Path("stdout").open("w", encoding="utf-8"))  # noqa: SIM115
    ours, dashes, program = line.partition(" -- ")
    with strict:
        for flag in ("", "--json"):
            strict.truncate(strict.seek(0))
            outcome = run(
                f"{in_latin(ours)} {flag}{dashes}{program}".replace("first", f"a{flag}"), f"{LATIN}2"
            )
            assert outcome.code == 0, outcome.err
    assert json.loads(Path("stdout").read_text())


def test_such_a_name_comes_back_from_json_and_from_a_journal(run, in_latin):
    assert Path(run(in_latin("kernels libmine.so --json")).json["kernels"][0]["file"]).is_file()
    Journal(Path("sizes")).append(record := Change(period="a", changes=[LATIN]))
    assert list(read_records(Path("sizes")))[1:] == [record]
    shutil.copytree(TESTS / "stored/1/capture", "counted")
    assert kernelscope.open_capture(Path("counted").absolute()).counters.replay


def test_a_dry_run_shows_escapes_as_text_that_bash_reads_back(cli, tmp_path):
    folder = tmp_path / f"{LATIN}{ESCAPE}"
    folder.mkdir()
    (folder / "experiment.toml").write_text(
        f"[axes]\nmode = [{json.dumps(ESCAPE)}]\n[run]\nenv = {{ A = '{{mode}}' }}\n"
        "[[workload]]\nname = 'w'\nsimple = ['printf', '%s', '{mode}']\n"
    )
    shown = cli("experiment", "run", folder, "--dry-run").out
    assert shown.replace("\n", "").isprintable()
    assert subprocess.check_output(["bash", "-ec", shown]) == ESCAPE.encode()


@pytest.mark.parametrize(
    "line",
    [
        "experiment new a --parent {}",
        "asm amd.co -k xorwow --html {}",
        FILES["which html"][0],
        FILES["isa disassemble output"][0],
        FILES["isa assemble output"][0],
        "isa encode --spec toy odd.sass",
        "isa decode --spec toy odd.sass",
    ],
)
def test_users_text_reaches_stdout_as_text(run, line):
    Path("odd.sass").write_text("REST.\x1b[2J\n\x1b[2J R1\n")
    shown = run(line, ESCAPE).out
    assert shown
    assert shown.replace("\n", "").isprintable()
