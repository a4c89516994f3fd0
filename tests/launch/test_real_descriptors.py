"""The interposer's reading of real cuBLASLt descriptors: the locked version's, and the newest that we know."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernelscope.gemm.cuda.libraries import find_cuda_library
from kernelscope.launch.build import native_library

from support.packages import CUBLAS

# Without a bias epilogue, the bias's pointer and type have no effect.
WITHOUT_EFFECT = {"MatmulDesc 8", "MatmulDesc 26"}


@pytest.fixture(scope="module", params=["locked", "newest"])
def calls(request, real_package, missing):
    if request.param == "newest":
        library = next(real_package(CUBLAS).rglob("libcublasLt.so.13"))
    else:
        library = find_cuda_library("cublasLt") or missing("needs the nvidia-cublas package")
    command = [
        sys.executable,
        Path(__file__).with_name("real_keys.py"),
        library,
        native_library("interposer"),
    ]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_a_plain_call_is_plain(calls):
    assert [calls["plain"][size] for size in "mnk"] == [64, 32, 128]
    assert not any(calls["plain"]["cublas"][flag] for flag in ("special", "algo_restricted"))


def test_no_attribute_goes_unseen(calls):
    changed = {name: gemm for name, gemm in calls.items() if name.startswith("Mat")}
    assert len(changed) > 35
    unseen = {name for name, gemm in changed.items() if gemm == calls["plain"]}
    # A single matrix has no use for a stride.
    assert unseen == WITHOUT_EFFECT | {"MatrixLayout 6"}


@pytest.mark.parametrize("calls", ["newest"], indirect=True)
@pytest.mark.parametrize("attribute", [39, 40, 41], ids=["alpha-stride", "beta-stride", "batch-invariance"])
def test_attributes_newer_than_our_headers_pass_through(calls, attribute):
    assert calls[f"MatmulDesc {attribute}"]["cublas"]["special"]


def test_a_layout_too_small_for_the_product_passes_through(calls):
    assert calls["small B"]["cublas"]["special"]


def test_the_default_bias_type_is_the_headers(calls):
    assert {name: gemm["bias_type"] for name, gemm in calls.items() if name.startswith("bias")} == {
        "bias f8e4m3 to f32": "bf16",
        "bias f8e4m3 to f16": "f16",
        "bias f8e4m3 to bf16": "bf16",
        "bias f16 to f16": "f16",
        "bias bf16 to f32": "f32",
    }
