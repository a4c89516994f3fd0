"""A program's shared libraries count as part of it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.experiment.libraries import Loader, Surroundings, read_linkage

from support.stacks import NEW_LLAMA

TOML = """
repeats = 1
axes.mode = ["a", "b"]
{run}
[[workload]]
name = "w"
bench = [{program}, "{{mode}}"]
"""
RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


@pytest.fixture
def build(lab, program):
    def compile_to(name, *flags, value=1):
        path = lab.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_library = name.endswith(".so")
        source = f"int value = {value};" if is_library else "int main(void) { return 0; }"
        command = [program("cc"), "-xc", "-", "-o", name, *["-shared"] * is_library, "-Wl,--no-as-needed"]
        subprocess.run([*command, *flags], input=source.encode(), cwd=lab.folder, check=True)
        return path

    return compile_to


def found_by_us(program, folder, variables):
    found = Loader().libraries(program, Surroundings(folder, variables))
    return {os.path.realpath(library.path) for library in found.values() if library}


def found_by_glibc(program, folder, variables):
    env = variables | {"LD_TRACE_LOADED_OBJECTS": "1"}
    listed = subprocess.run([program], env=env, cwd=folder, capture_output=True, text=True, check=True).stdout
    paths = re.findall(r"^\t(?:\S+ => )?(.+) \(0x", listed, re.MULTILINE)
    return {os.path.realpath(folder / path) for path in paths if "vdso" not in path}


@pytest.mark.parametrize("tag", [RUNPATH, RPATH])
def test_the_files_are_those_that_glibc_loads(lab, build, tag):
    for folder in ("own", "other", "."):
        build(f"{folder}/libinner.so")
        build(f"{folder}/libouter.so", f"-L{folder}", "-linner")
    build("libpre.so", "-Lown", "-linner", f"{RUNPATH}${{ORIGIN}}/other")
    (lab.folder / "link").symlink_to(
        build("bin/prog", "-Lown", "-louter", "-Wl,-rpath-link,own", f"{tag}$ORIGIN/../own")
    )
    for variables in (
        {},
        {"LD_LIBRARY_PATH": "/nonexistent:other"},
        {"LD_LIBRARY_PATH": "/nonexistent:"},
        {"LD_PRELOAD": "./libpre.so"},
        {"LD_PRELOAD": "libinner.so", "LD_LIBRARY_PATH": "other"},
    ):
        start = lab.folder / "link", lab.folder, variables
        assert found_by_us(*start) == found_by_glibc(*start)


def test_a_real_llama_bench_too(conda, tmp_path):
    start = conda(NEW_LLAMA) / "llama-bench", tmp_path, {}
    assert found_by_us(*start) == found_by_glibc(*start)


@pytest.mark.parametrize(
    ("run", "command", "rebuilt"),
    [
        ("", '"./prog"', "lib/libinner.so"),
        ("", '"./prog"', "libggml-vulkan.so"),
        ('run.env.LD_LIBRARY_PATH = "other"', '"./prog"', "other/libinner.so"),
        ('run.env.LD_PRELOAD = "other/libinner.so"', '"true"', "other/libinner.so"),
    ],
)
def test_a_rebuilt_library_is_a_changed_program(lab, build, run, command, rebuilt):
    for name in ("lib/libinner.so", "other/libinner.so", "libggml-vulkan.so", "lib/libunused.so"):
        build(name)
    build("lib/libggml.so", "-Llib", "-linner", f"{RUNPATH}$ORIGIN")
    build("prog", "-Llib", "-lggml", f"{RUNPATH}$ORIGIN/lib")
    lab.write(TOML.format(run=run, program=command)).run("--cell", "mode=a")
    build("lib/libunused.so", value=2)
    lab.run()
    build(rebuilt, value=2)
    refused = lab("run")
    assert refused.code == 2
    assert f"{Path(rebuilt).name} of " in " ".join(refused.err.split())
    lab.run("--accept-changes")
    assert len(lab.results()) == 4


def test_a_new_library_is_a_change_but_not_for_results_that_name_none(lab, build):
    build("libggml.so")
    build("prog", "-L.", "-lggml", f"{RUNPATH}$ORIGIN")
    lab.write(TOML.format(run="", program='"./prog"')).run("--cell", "mode=a")
    build("libggml-cuda.so")
    assert "the set of libraries of prog was" in " ".join(lab("run").err.split())
    journal = lab.folder / "journal/runner.jsonl"
    records = [json.loads(line) for line in journal.read_text().splitlines()]
    for record in (record for record in records if "made_of" in record):
        record["made_of"] = {"prog": record["made_of"]["prog"]}
    journal.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert lab.verdicts(lab.run()) == {"a": "ok", "b": "ok"}
    assert len(lab.results()) == 2


def test_in_a_container_only_the_shared_folders_are_the_hosts(lab, build):
    library = build("libinner.so")
    program = build("prog", "-L.", "-linner", f"{RUNPATH}$ORIGIN")
    found = Loader().libraries(program, Surroundings(lab.folder, {}, [lab.folder]))
    assert [each.path for each in found.values() if each] == [library]


@given(st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 255)), max_size=6), st.integers(0, 40_000))
def test_no_damage_breaks_the_reader(tmp_path_factory, edits, size):
    data, path = bytearray(Path("/bin/true").read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    for at, byte in edits:
        data[at] = byte
    path.write_bytes(data[: size or None])
    linkage = read_linkage(path)
    assert linkage is None or all(isinstance(name, str) for name in linkage.needed)
