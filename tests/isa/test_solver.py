"""What a solve finds, and how it copes with caches, interrupts and a missing nvdisasm."""

import csv
import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from kernelscope import open_isa, solve_isa
from kernelscope.isa.bits import describe, from_hex, to_hex
from kernelscope.isa.solver.cache import open_cache
from kernelscope.isa.solver.discovery import random_words
from kernelscope.isa.solver.prober import DROPPED, REJECTED, open_prober
from kernelscope.isa.store import read_spec

from support.stacks import conda  # noqa: F401

FADD = "--arch", "SM89", "--filter", "1057.FADD"


@pytest.fixture(scope="module")
def find(spec):
    encodings = read_spec(spec).encodings
    return lambda form: next(encoding for encoding in encodings if encoding.form == form)


@pytest.fixture
def cache(part_of_sm_89, tmp_path):
    """A copy of a cache that has found the opcodes of sm_89."""
    return shutil.copy(part_of_sm_89.cache, tmp_path / "cache")


def query(cache, statement):
    with closing(sqlite3.connect(cache, timeout=60)) as database, database:
        return database.execute(statement).fetchall()


def test_a_cold_solve_finds_the_forms_of_compiled_code(solved, shared_data):
    with (shared_data / "isa" / "compiled_code_forms.tsv").open() as table:
        rows = [row for row in csv.reader(table, delimiter="\t") if row[0] == "sm_90"]
    wanted = {(int(row[1], 16) | int(row[2]) << 12, row[3], row[4].count(",")) for row in rows}
    found = {(e.opcode, e.mnemonic, e.shape.count(",")) for e in read_spec(solved.spec).encodings}
    assert len(wanted) > 200
    assert wanted - found == set()


def test_a_cold_solve_proves_nearly_every_form(solved):
    assert (solved.seeds, solved.mnemonics >= 195, solved.forms > 1300) == (0, True, True)
    assert len(solved.unproven) <= solved.forms // 50


def test_fields_are_split_signed_scaled_relative_and_floating(find, part_of_sm_89):
    (target,) = find("0x0947 BRA L").fields
    assert (describe(target.bits), target.scale, target.lowest) == ("16-23, 34-81", 4, 16 - (1 << 57))
    (older,) = next(e for e in read_spec(part_of_sm_89.spec).encodings if e.shape == "BRA L").fields
    assert describe(older.bits) == "34-81"
    assert find("0x0984 LDS R,[R+I]").fields[-1].lowest == -(1 << 23)
    assert [describe(field.bits) for field in find("0x020c ISETP P,P,R,R,P").fields] == [
        "81-83",
        "84-86",
        "24-31",
        "32-39",
        "87-89",
    ]
    formats = [find(form).fields[-1].float_format for form in ("0x0421 FADD R,R,F", "0x0429 DADD R,R,F")]
    assert formats == ["f32", "f64"]
    assert {".MOV", ".SHL", ".IADD"} <= {case.alias for case in find("0x0824 IMAD R,R,I,R").aliases}


def test_roles_tell_what_is_read_and_written_and_how_wide(find, part_of_sm_89):
    def roles(encoding):
        return [(role.access, role.count) for role in encoding.roles]

    assert roles(find("0x0225 IMAD R,R,R,R")) == [("W", 2), ("R", 1), ("R", 1), ("R", 2)]
    assert roles(find("0x020c ISETP P,P,R,R,P")) == [("W", 1)] * 2 + [("R", 1)] * 3
    assert find("0x0984 LDS R,[R+I]").roles[0].counts == {".64": 2, ".128": 4}
    assert roles(find("0x0950 RET R L")) == [("R", 2)]
    hiding = [e for e in read_spec(part_of_sm_89.spec).encodings if e.descriptor]
    assert {(e.roles[-1].field, *roles(e)[-1]) for e in hiding} == {(-1, "R", 2)}


def test_the_oldest_nvdisasm_that_we_ask_for_gives_roles_too(conda, tmp_path):  # noqa: F811
    nvdisasm = conda("cuda-nvdisasm=13.0.85") / "nvdisasm"
    solved = solve_isa(
        "sm_90a", tmp_path, cache_file=tmp_path / "cache", only=["545.FADD"], nvdisasm=nvdisasm
    )
    assert [role.access for role in read_spec(solved.spec).encodings[0].roles] == ["W", "R", "R"]


def test_answers_are_matched_to_words_by_address():
    nop, silent = from_hex("18790000000000000000000000c00f00"), from_hex("0e720000000000000000000000e20f00")
    branch = from_hex("47790000300000000000800300ea0f00")
    words = [nop, silent, 0x7FFF, branch, 0x7000, nop | 15 << 122, branch ^ 1 << 38]
    answers = open_prober("sm_89").read(words, pc_relative={branch, branch ^ 1 << 38})
    assert answers == ["NOP", DROPPED, REJECTED, "BRA .+0x40", REJECTED, REJECTED, "BRA .+0x80"]


def test_an_interrupted_solve_resumes_to_the_same_file(part_of_sm_89, cache, tmp_path):
    # Forget the opcodes' answers, but not the search for them.
    query(cache, "DELETE FROM answers")
    query(cache, "DELETE FROM results WHERE length(packed) < 8000")
    wanted = "902.STG", "2438.STG", "2375.BRA", "1057.FADD"
    command = [sys.executable, "-m", "kernelscope", "isa", "solve", "--arch", "89", "-o", tmp_path / "spec"]
    command += ["--cache_file", cache, "--num_parallel", "1", *(f"--filter={text}" for text in wanted)]
    # A shell's background job inherits an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while process.poll() is None and len(query(cache, "SELECT opcode FROM answers")) < 8:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == -signal.SIGINT, said
    assert f"the work so far is in {cache}" in said
    assert "Traceback" not in said
    assert not (tmp_path / "spec").exists()
    kept = query(cache, "SELECT * FROM answers")
    subprocess.run(command, check=True)
    assert (tmp_path / "spec" / "isa.json").read_bytes() == (part_of_sm_89.spec / "isa.json").read_bytes()
    now = query(cache, "SELECT * FROM answers")
    assert now[: len(kept)] == kept
    assert len(now) == len(set(now))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("arch = 'sm_86'", "a cache for sm_86 and"),
        ("nvdisasm = '12.4.127'", "nvdisasm 12.4.127, but this run"),
        ("version = 99", "a later kernelscope"),
    ],
)
def test_another_cache_is_refused_and_left_alone(cli, cache, tmp_path, change, why):
    query(cache, f"UPDATE isa_cache SET {change}")
    before = cache.read_bytes()
    outcome = cli("isa", "solve", *FADD, "--cache_file", cache, "-o", tmp_path / "spec")
    assert (outcome.code, why in outcome.err) == (2, True), outcome.err
    assert cache.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--arch", "sm_52"], "not among the 128-bit targets of nvdisasm .* sm_90a"),
        (["--arch", "gfx942"], "not among the 128-bit targets"),
        (["--arch", "89", "--arch_code", "90"], "disagree"),
        ([], "name the target"),
        (["--arch", "89", "--nvdisasm", "/no/such"], "is no program"),
        (["--arch", "89", "--nvdisasm", "true"], "does not answer"),
        (["--arch", "89", "--cache_file", __file__], "a cache of neither"),
    ],
)
def test_bad_flags_get_one_message(cli, tmp_path, arguments, why):
    outcome = cli("isa", "solve", *arguments, "-o", tmp_path / "spec")
    assert outcome.code == 2
    assert re.fullmatch(f"error: .*{why}.*\n", outcome.err)
    assert not (tmp_path / "spec").exists()


def test_a_missing_nvdisasm_says_how_to_get_one(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("kernelscope.binary.nvdisasm.find_all_nvdisasm", list)
    outcome = cli("isa", "solve", "--arch", "89", "-o", tmp_path / "spec")
    assert (outcome.code, "pip install" in outcome.err) == (1, True)


def test_a_filter_that_takes_nothing_is_an_error(cli, cache, tmp_path):
    outcome = cli(
        "isa", "solve", "--arch", "89", "--filter", "NOSUCH", "--cache_file", cache, "-o", tmp_path / "s"
    )
    assert (outcome.code, "no form of sm_89 has NOSUCH" in outcome.err) == (2, True)


def test_other_files_in_the_output_folder_are_kept(cli, cache, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert "not replaced" in cli("isa", "solve", *FADD, "--cache_file", cache, "-o", tmp_path).err
    (tmp_path / "index.html").rename(tmp_path / "notes.html")
    assert cli("isa", "solve", *FADD, "--cache_file", cache, "-o", tmp_path, "--json").json["forms"] == 1
    assert {"cache", "notes.html", "isa.json"} < {path.name for path in tmp_path.iterdir()}


def test_the_seeding_steps_work_and_scanned_code_sets_the_ignored_bits(cli, part_of_sm_89, cache, tmp_path):
    flags = "--arch", "SM89", "--cache_file", cache, "--json"
    usual = open_isa(part_of_sm_89.spec).encode("FADD R1, R2, 0.5")
    (tmp_path / "code").write_text(to_hex(usual | 0xFF << 64))
    assert cli("isa", "populate-cache", *flags).json["opcodes"] > 600
    assert cli("isa", "scan", tmp_path / "code", *flags).json["new_seeds"] == 1
    assert cli("isa", "mutate", *flags).json["new_seeds"] > 10
    assert solve_isa("89", tmp_path / "spec", cache_file=cache, only=["1057.FADD"]).seeds > 10
    assert open_isa(tmp_path / "spec").encode("FADD R1, R2, 0.5") == usual | 0xFF << 64


def test_nv_isa_solvers_cache_is_imported_and_never_written(cli, shared_data, tmp_path):
    theirs = shutil.copy(shared_data / "isa" / "peer_disasm_cache_sm89_excerpt.txt", tmp_path)
    outcome = cli("isa", "populate-cache", "--arch", "SM120", "--cache_file", theirs, "--json")
    assert "Is that cache of another target?" in outcome.err
    assert len(query(json.loads(outcome.out)["cache"], "SELECT * FROM seeds")) > 10
    assert (tmp_path / "peer_disasm_cache_sm89_excerpt.txt").read_bytes() == (
        shared_data / "isa" / "peer_disasm_cache_sm89_excerpt.txt"
    ).read_bytes()


def test_an_opcode_that_ends_nvdisasm_costs_only_its_own_words():
    words = [word for opcode in (0x202, 0x321, 0x918) for word in random_words(opcode, 100)]
    answers = open_prober("sm_75").ask(words)
    assert (answers[0][:3], set(answers[100:200]), answers[200]) == ("MOV", {REJECTED}, "NOP")


def test_first_runs_at_the_same_time_share_one_cache(tmp_path):
    prober, barrier = SimpleNamespace(arch="sm_89", version="1"), threading.Barrier(6)

    def add(word):
        barrier.wait()
        with open_cache(tmp_path / "cache", prober) as cache:
            barrier.wait()
            cache.add_seeds({word: 1})

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    with open_cache(tmp_path / "cache", prober) as cache:
        assert list(cache.seeds()) == list(range(6))
