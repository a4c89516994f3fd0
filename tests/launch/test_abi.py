"""Our declarations of NVIDIA's interfaces, held against NVIDIA's own headers."""

import re
import subprocess

import pytest

from kernelscope.core.programs import package_folders
from kernelscope.gemm.cuda.sources.cublaslt_ids import CLUSTERS, TILES
from kernelscope.gemm.cuda.wire import _HEADER, _MAP, _STEP, _WINNER, KEY_WORDS
from kernelscope.launch.build import FLAGS, SOURCES
from kernelscope.speedups import swaps
from kernelscope.speedups.pdl.digests import _DIGEST


@pytest.fixture(scope="module")
def headers(missing):
    found = [path.parent for root in package_folders("nvidia") for path in root.glob("*/include/cublasLt.h")]
    return found[0] if found else missing("needs the nvidia-cublas package")


def compile_checks(program, text, *options):
    command = [program("cc"), "-fsyntax-only", f"-I{SOURCES}", *options, "-x", "c", "-"]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_constants_and_structs(headers, program):
    ours = (SOURCES / "cuda_abi.h").read_text() + (SOURCES / "loader/loader_abi.h").read_text()
    # The header of the runtime's wrapper comes only with nvcc, and a stream's handle is no constant.
    ours = re.sub(r"KS_(FATBINC_MAGIC|CU_STREAM_PER_THREAD|__fatBinC_Wrapper_t)", "", ours)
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
    checks += [
        f"sizeof(struct KS_{name}) == sizeof({name})"
        for name in ("CUDA_KERNEL_NODE_PARAMS", "CUgraphEdgeData")
    ]
    assert len(checks) > 120
    includes = "".join(
        f"#include <{name}.h>\n" for name in ("cupti", "cublasLt", "nvtx3/nvToolsExt", "loader/loader_abi")
    )
    compile_checks(
        program, includes + "".join(f'_Static_assert({c}, "{c}");\n' for c in checks), f"-I{headers}"
    )


def test_the_loaders_functions_have_the_drivers_parameters_and_versions(headers):
    def kinds(parameters):
        narrow = r"(int|unsigned|unsigned int|CUdevice(_v1|_attribute)?|CUkernelNodeAttrID)( \w+)?"
        return [bool(re.fullmatch(narrow, one.strip())) for one in parameters.split(",")]

    ours = (SOURCES / "loader/loader_abi.h").read_text()
    for name, value in re.findall(r"#define (JIT_OPTIONS|DIMENSIONS|NEWEST) (.*)", ours):
        ours = ours.replace(name, value)
    typedefs = re.findall(r"PFN_(cu\w+?)_v(\d+)(_pt..)?\)\((.*)\);", (headers / "cudaTypedefs.h").read_text())
    rows = re.findall(r"X\((cu[A-Za-z]+)(\w*), (?:(\d+), (\d+), )?(.*)\)", ours)
    assert len(rows) > 50
    for name, suffix, since, until, parameters in rows:
        variants = sorted(
            (int(version), theirs)
            for base, version, stream, theirs in typedefs
            if base == name and bool(stream) == (suffix == "_ptsz")
        )
        if since:
            variants = [
                (version, theirs) for version, theirs in variants if int(since) <= version <= int(until)
            ]
            assert [version for version, _ in variants] == [int(since)], name
        assert kinds(variants[-1][1]) == kinds(parameters), name


def test_python_and_c_agree_on_the_swaps(program):
    sizes = {"swap_table": swaps._TABLE, "swap": swaps._SWAP, "swap_kernel": swaps._KERNEL, "digest": _DIGEST}
    checks = "".join(
        f'_Static_assert(sizeof(struct {name}) == {one.size}, "{name}");' for name, one in sizes.items()
    )
    compile_checks(program, '#include "loader/digests.c"\n' + checks)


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
