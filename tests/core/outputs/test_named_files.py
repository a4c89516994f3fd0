"""A file that the user names: it is replaced or written through, and is never an input."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import kernelscope

from support.output_table import FILES, snapshot

each_flag = pytest.mark.parametrize("line", [line for line, _ in FILES.values()], ids=FILES)
# --output-name adds this suffix, and the other flags take any name.
OUT = Path("out.db")


def written(run, line):
    assert run(line, "/".join(["..", Path.cwd().name, "plain.db"])).code == 0
    content = Path("plain.db").read_bytes()
    # A kernel's text names its cubin in full where it has no folder of its own.
    return content, content.replace(b'"toy/toy.cubin"', b'"%b"' % bytes(Path("toy/toy.cubin").resolve()))


@each_flag
def test_it_is_replaced_and_keeps_its_mode(run, line):
    OUT.write_text("old")
    OUT.chmod(0o600)
    assert run(line, OUT).code == 0
    assert (OUT.read_bytes(), stat.S_IMODE(OUT.stat().st_mode)) == (written(run, line)[0], 0o600)


@each_flag
def test_a_fifo_is_written_through(run, line):
    os.mkfifo(OUT)
    with Path("got").open("wb") as got, subprocess.Popen(["timeout", "20", "cat", OUT], stdout=got):
        assert run(line, OUT).code == 0
    assert OUT.is_fifo()
    assert Path("got").read_bytes() == written(run, line)[1]


@each_flag
def test_a_device_is_written_through(run, line):
    try:
        os.mknod(OUT, stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
    except PermissionError:
        OUT.symlink_to(os.devnull)
    assert (run(line, OUT).code, OUT.is_char_device()) == (0, True)


@each_flag
def test_a_descriptor_is_added_to(run, line):
    Path("log").write_bytes(b"before\n")
    with Path("log").open("ab") as log:
        OUT.symlink_to(f"/dev/fd/{log.fileno()}")
        assert run(line, OUT).code == 0
    assert Path("log").read_bytes() == b"before\n" + written(run, line)[1]


@pytest.mark.parametrize("flag", [flag for flag in FILES if flag != "analyze output_name"])
def test_stdout_gets_the_file_and_nothing_else(run, flag):
    Path("log").write_bytes(b"before\n")
    with Path("log").open("ab") as log:
        words = FILES[flag][0].format("/dev/stdout").split()
        subprocess.run([sys.executable, "-m", "kernelscope", *words], stdout=log, check=True)
    assert Path("log").read_bytes() == b"before\n" + written(run, FILES[flag][0])[1]


@pytest.mark.parametrize("flag", FILES)
def test_an_input_is_refused_by_any_name(run, flag):
    line, inputs = FILES[flag]
    before = snapshot(".")
    for name in inputs.split():
        OUT.symlink_to(name)
        for output in [OUT] if "--output-name" in line else [OUT, name]:
            outcome = run(line, output)
            assert (name, outcome.code, outcome.err.count("\n")) == (name, 2, 1)
        OUT.unlink()
    assert snapshot(".") == before


@pytest.mark.parametrize(
    "line",
    [
        "analyze run --csv a --parquet ./a",
        "analyze run --save-dfs d --csv d/kernels.csv",
        "analyze run --html run",
        "isa solve --arch sm_90a -o d --cache-file d/isa.json",
        "experiment import llama.log FINDINGS.md -o .",
        "gemm merge linked incremental base",
        "gemm merge base incremental incremental",
        "gemm tensile --hipblaslt-log gemms_1.log --tensile-config linked/template.yaml",
    ],
)
def test_other_clashes_are_refused(run, line):
    Path("FINDINGS.md").write_text("a log")
    Path("linked").mkdir()
    Path("linked/logic.yaml").symlink_to("../base/logic.yaml")
    if "tensile" in line:
        assert run("gemm tensile --hipblaslt-log gemms_1.log --tensile-config template.yaml").code == 0
        Path("linked/template.yaml").symlink_to("../template.0.yaml")
    before = snapshot(".")
    assert (run(line).code, snapshot(".")) == (2, before)


def test_a_cache_cannot_be_a_pipe(cli, tmp_path):
    os.mkfifo(tmp_path / "cache")
    command = [sys.executable, "-m", "kernelscope", "isa", "mutate", "--arch", "90", "--cache-file", "cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=20)
    assert (done.returncode, "is a pipe" in done.stderr) == (2, True)


def test_a_file_beside_the_inputs_is_written_again(run):
    for line in (
        "analyze run --csv run/mine.csv",
        "analyze run --library . --html page.html --csv mine.csv",
    ) * 2:
        assert run(line).code == 0


def test_the_functions_refuse_as_the_commands_do(samples):
    before = snapshot(".")
    for call in (
        lambda: kernelscope.analyze("run", tuning="winners", html="a.html", database="winners/tuning.json"),
        lambda: kernelscope.extract_code(kernelscope.list_kernels("run")[0], "run/capture.json"),
        lambda: kernelscope.disassemble("toy/toy.cubin", spec="toy", output="toy/index.html"),
    ):
        with pytest.raises(kernelscope.InputError, match="is an input"):
            call()
    assert snapshot(".") == before
