"""A program starts with the environment, files and limits that it would have without us."""

import subprocess
import sys

import pytest

from kernelscope import open_capture
from kernelscope.launch.build import SOURCES

from support.command_lines import APPLY, RECORD, shell, wrappers  # noqa: F401 (a fixture)
from support.standins import HERE

# ruff: noqa: F811
# As docs/record.md lists them.
APPLIED = {"LD_PRELOAD", "KERNELSCOPE_TABLE"}
RECORDED = {"LD_PRELOAD", "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"} | {
    f"KERNELSCOPE_{name}" for name in ("SPOOL", "CUPTI", "OPENS_NS", "CLOSES_NS")
}
HOOKED = {"PYTHONPATH"} | {f"KERNELSCOPE_{name}_PYTORCH" for name in ("PLUGIN", "REPORTS", "OPTIONS")}
NO_LOCALE = "env -u LANG -u LC_ALL -u LC_CTYPE"
BUILDS = {
    "gcc": ["gcc"],
    "gcc-static": ["gcc", "-static-libasan"],
    "clang": ["clang-14"],
    "clang-shared": ["clang-14", "-shared-libasan"],
}
OVERFLOW = "#include <stdlib.h>\nint main(int count, char **words) { return ((char *)malloc(1))[count]; }"


def differing(ours, plain):
    return {entry.partition("=")[0] for entry in set(ours.split("\0")) ^ set(plain.split("\0"))}


@pytest.mark.parametrize(
    ("wrapper", "needed"),
    [
        (APPLY, APPLIED),
        (RECORD, RECORDED | HOOKED),
        (RECORD.replace("record", "record --no-python"), RECORDED),
    ],
    ids=["apply", "record", "no-python"],
)
@pytest.mark.parametrize(
    "given", ["", "LANG=C", "LC_CTYPE=POSIX", "LC_CTYPE=", "LANG=xx_XX.UTF-8", "LC_CTYPE=C.UTF-8", "LC_ALL=C"]
)
def test_only_the_variables_that_we_need_differ(shell, wrapper, needed, given):
    start = f"{NO_LOCALE} {given} LATIN=$'\\xe9' odd.name=1"
    ours, plain = (
        shell(f"{start} {words} env -0", errors="surrogateescape").stdout for words in (wrapper, "")
    )
    assert differing(ours, plain) == needed


@pytest.mark.parametrize(
    "command", [f"{APPLY} probe", "kernelscope optimize --runs 2 -- probe", "kernelscope experiment run ."]
)
def test_what_python_and_our_imports_set_stays_with_us(shell, command):
    shell.script("probe", "#!/bin/sh\necho ${LC_CTYPE-unset} ${LATE-unset} >>seen; program gemm 8")
    shell.script("experiment.toml", '[[workload]]\nname = "w"\nsimple = ["./probe"]')
    shell.script(
        "sitecustomize.py",
        "import os, sys\n"
        "def hook(event, _):\n"
        "    if event == 'import' and 'kernelscope.cli.apply' in sys.modules:\n"
        "        os.environ['LATE'] = '1'\n"
        "sys.addaudithook(hook)",
    )
    assert shell(f"{NO_LOCALE} LANG=C PYTHONPATH=.:$PYTHONPATH {command}").returncode == 0
    assert set(shell.lines("seen")) == {"unset unset"}


@pytest.mark.parametrize(("language", "chosen"), [("C", "en_GB.UTF-8"), ("C.UTF-8", "C.UTF-8")])
def test_a_python_callers_own_variables_arrive(shell, language, chosen):
    shell.script(
        "caller",
        f"""#!{sys.executable}
import kernelscope, os
for change in ({{"MINE": "1"}}, {{"LC_CTYPE": "{chosen}"}}):
    os.environ.update(change)
    kernelscope.apply("tuning", ["sh", "-c", "echo $MINE ${{LC_CTYPE-unset}}"])
""",
    )
    assert shell(f"{NO_LOCALE} LANG={language} caller").stdout == f"1 unset\n1 {chosen}\n"


@wrappers
def test_files_stdin_umask_and_limits_are_the_callers(shell, program, wrapper):
    # A driver that leaves its device open across exec.
    (shell.folder / "leak.c").write_text(
        '__attribute__((constructor)) void f(void) { open("/dev/null", 0); }'
    )
    sources = [HERE / "driver.c", "leak.c", f"-I{SOURCES}"]
    build = [program("cc"), "-w", "-D_GNU_SOURCE", "-shared", "-fPIC", "-include", "fcntl.h", *sources]
    subprocess.run([*build, "-o", "libcuda.so.1"], cwd=shell.folder, check=True)
    start = "umask 027; ulimit -Sn 200 -Ss 4000; echo typed | LD_LIBRARY_PATH=.:$LD_LIBRARY_PATH"
    probe = "sh -c 'ls /proc/self/fd; umask; cat - /proc/self/limits' 7</dev/null"
    assert shell(f"{start} {wrapper} {probe}").stdout == shell(f"{start} {probe}").stdout


@wrappers
def test_a_script_needs_no_first_line_and_a_foreign_binary_is_refused(shell, wrapper):
    shell.script("bare", 'echo "$1"; exit 3')
    shell.script("foreign", "\x7fELF\0\0\0")
    for name in ("bare", "./bare"):
        done = shell(f"{wrapper} {name} 'a $b'")
        assert (done.returncode, done.stdout) == (3, "a $b\n")
    done = shell(f"{wrapper} ./foreign")
    assert (done.returncode, done.stderr) == (2, "error: cannot run ./foreign: Exec format error\n")


@pytest.fixture(params=BUILDS)
def sanitized(request, shell, standin, program):
    """Build `checked`, which is the stand-in's program, and `overflow` with AddressSanitizer."""
    name, *flags = BUILDS[request.param]
    compiler = [program(name), *flags, "-w", "-fsanitize=address"]
    if "-shared-libasan" in flags:
        compiler.append(
            "-Wl,-rpath," + subprocess.check_output([name, "-print-runtime-dir"], text=True).strip()
        )
    shell.script("overflow.c", OVERFLOW)
    libraries = [standin / f"lib{name}.so.13" for name in ("cupti", "cublas", "cublasLt")]
    for output, inputs in {
        "checked": [HERE / "program.c", *libraries, standin / "libcuda.so.1"],
        "overflow": ["overflow.c"],
    }.items():
        subprocess.run([*compiler, *inputs, "-o", output], cwd=shell.folder, check=True)


@pytest.mark.usefixtures("sanitized")
def test_an_address_sanitizer_build_runs_with_its_own_options(shell):
    shell.script("wrapper", '#!/bin/sh\nASAN_OPTIONS=exitcode=43 exec "$@"')
    for start in ("", "wrapper"):
        done = shell(f"{RECORD} {start} checked gemm 8")
        assert (done.returncode, done.stdout) == (0, "right\n"), done.stderr
        assert len(open_capture(shell.folder / "capture").gemm_calls) == 1
        done = shell(f"{APPLY} {start} checked gemm 8")
        assert (done.returncode, "rerouted 1 of 1" in done.stderr) == (0, True), done.stderr
        done = shell(f"ASAN_OPTIONS=exitcode=42 {APPLY} {start} overflow")
        assert (done.returncode, "heap-buffer-overflow" in done.stderr) == (43 if start else 42, True)
    assert shell("kernelscope optimize --runs 2 -- checked gemm 8").returncode == 0


@wrappers
def test_the_users_preload_comes_first(shell, wrapper):
    done = shell(f"LD_PRELOAD=libm.so.6:libdl.so.2 {wrapper} printenv LD_PRELOAD")
    assert done.stdout.startswith("libm.so.6:libdl.so.2 /")


@pytest.mark.parametrize("name", ["my cache", "a:b", "$LIB"])
def test_the_cache_may_have_any_name(shell, name):
    (shell.folder / "tmp").mkdir()
    shell.variables |= {"KERNELSCOPE_CACHE": str(shell.folder / name), "TMPDIR": str(shell.folder / "tmp")}
    assert "rerouted 1 of 1" in shell(f"{APPLY} program gemm 8").stderr
    assert "2 dispatches and 1 GEMM calls" in shell(f"{RECORD} program gemm 8").stderr
    (links,) = (shell.folder / "tmp").iterdir()
    links.chmod(0o777)
    done = shell(f"{APPLY} program gemm 8")
    assert (done.returncode, done.stdout, "others can change it" in done.stderr) == (1, "", True)


@pytest.mark.parametrize(
    ("given", "seen"), [("-u OPENBLAS_NUM_THREADS", "unset"), ("OPENBLAS_NUM_THREADS=3", "3")]
)
@pytest.mark.parametrize(
    "command",
    [f"{RECORD} probe", "kernelscope experiment run .", "kernelscope experiment run . --slurm"],
)
def test_no_program_gets_our_limit_on_openblas_threads(shell, command, given, seen):
    for name in ("probe", "sbatch"):
        shell.script(name, f"#!/bin/sh\necho ${{OPENBLAS_NUM_THREADS-unset}} >>{shell.folder}/seen; exit 1")
    for name in ("squeue", "srun"):
        shell.script(name, "#!/bin/sh")
    shell.script("experiment.toml", '[[workload]]\nname = "w"\nsimple = ["./probe"]')
    shell(f"env {given} {command}")
    assert set(shell.lines("seen")) == {seen}
