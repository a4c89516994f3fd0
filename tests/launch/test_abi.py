"""Our declarations of NVIDIA's interfaces, held against NVIDIA's own headers."""

import re
import subprocess

import pytest

from kernelscope.core.programs import package_folders
from kernelscope.gemm.cuda.sources.cublaslt_ids import CLUSTERS, TILES
from kernelscope.gemm.cuda.wire import _HEADER, _MAP, _STEP, _WINNER, KEY_WORDS
from kernelscope.launch.build import FLAGS, SOURCES


@pytest.fixture(scope="module")
def headers(missing):
    found = [path.parent for root in package_folders("nvidia") for path in root.glob("*/include/cublasLt.h")]
    return found[0] if found else missing("needs the nvidia-cublas package")


def compile_checks(program, text, *options):
    command = [program("cc"), "-fsyntax-only", f"-I{SOURCES}", *options, "-x", "c", "-"]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_constants_and_structs(headers, program):
    ours = (SOURCES / "cuda_abi.h").read_text()
    checks = [f"(int)KS_{name} == (int){name}" for name in re.findall(r"KS_(\w+) =", ours)]
    for name, body in re.findall(r"struct KS_(\w+) \{(.*?)\};", ours, re.DOTALL):
        members = re.findall(r"\b([a-z]\w*)(?:\[\d+\])?[,;]", body)
        checks += [
            f"offsetof(struct KS_{name}, {member}) == offsetof({name}, {member})" for member in members
        ]
    checks += [
        f"sizeof(struct KS_{name}) == sizeof({name})"
        for name in ("CUlaunchAttribute", "CUmemPoolProps", "CUtensorMap", "cublasLtMatmulHeuristicResult_t")
    ]
    assert len(checks) > 120
    includes = "".join(
        f"#include <{name}.h>\n" for name in ("cupti", "cublasLt", "nvtx3/nvToolsExt", "cuda_abi")
    )
    compile_checks(
        program, includes + "".join(f'_Static_assert({c}, "{c}");\n' for c in checks), f"-I{headers}"
    )


def test_tile_and_cluster_ids(headers):
    text = (headers / "cublasLt.h").read_text()
    for table, pattern in ((TILES, r"TILE_(\d+)x(\d+) = (\d+)"), (CLUSTERS, r"SHAPE_(\d+)x(\d+)x1 = (\d+)")):
        assert table == {int(number): (int(m), int(n)) for m, n, number in re.findall(pattern, text)}


def test_python_and_c_agree_on_the_table(program):
    sizes = {
        "key": KEY_WORDS * 8,
        "table": _HEADER.size,
        "winner": _WINNER.size,
        "plan_step": _STEP.size,
        "tensor_map": _MAP.size,
    }
    checks = "".join(
        f'_Static_assert(sizeof(struct {name}) == {size}, "{name}");' for name, size in sizes.items()
    )
    compile_checks(program, '#include "interposer/interposer.h"\n' + checks)


def test_the_c_code_has_no_warnings(program):
    subprocess.run([program("cc"), *FLAGS, "-Werror", "-fsyntax-only", *SOURCES.rglob("*.c")], check=True)
