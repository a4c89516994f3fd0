"""A folder with small inputs under the names that the manual uses, and stand-ins for AMD's tools."""

import json
import os
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from kernelscope.core.environment import Gpu, nvidia_gpus

from support.amd_tools import BENCH, PROGRAM, ROCPROFV3
from support.gpu_code import assemble_amd, bundle, compile_cuda
from support.profiles import launch, store_capture, workload
from support.tensile_configs import solution, write_logic

TESTS = Path(__file__).parents[1]
KERNEL = "Cijk_Ailk_Bljk_HHS_BH_UserArgs_MT128x128x32_MI16x16x1"
LINE = "hipblaslt-bench -m 1024 -n 512 -k 1024 -r f16_r --algo_method index --solution_index 56073"
_CUDA = """
extern "C" __global__ void softmax(float* x) { x[threadIdx.x] *= SCALE; }
extern "C" __global__ void s1688gemm_relu_f16_64x64_tt_align8(float* x) { x[0] += 1; }
"""
_GFX942 = 0x4C


def write_samples(folder, program, shared_data):
    """Fill `folder`. `program` finds a tool."""
    _write_code(folder, program)
    _write_profiles(folder, shared_data)
    _write_programs(folder, shared_data)
    shutil.copytree(TESTS / "stored/1/tuning", folder / "winners")
    shutil.copytree(TESTS / "stored/1/isa", folder / "toy")
    shutil.copytree(TESTS / "stored/1/experiment", folder / "stored")
    (folder / "sizes").mkdir()
    shutil.copy(TESTS / "stored/1/experiment/experiment.toml", folder / "sizes")
    (folder / "versions").mkdir()
    sizes = (folder / "sizes/experiment.toml").read_text()
    (folder / "versions/experiment.toml").write_text(f'ordered = ["size"]\n{sizes}')
    (folder / "results").mkdir()
    for name in ("radv", "rocm"):
        shutil.copyfile(
            shared_data / f"experiments/llama-bench/{name}_fa.log", folder / f"results/m__{name}__fa1.log"
        )
    shutil.copytree(TESTS.parent / "examples/blas-experiment", folder / "examples/blas-experiment")
    shutil.copyfile(shared_data / "experiments/llama-bench/radv_fa.log", folder / "llama.log")
    shutil.copyfile(shared_data / "gemm/peer_generator/tuning_template.yaml", folder / "template.yaml")
    (folder / "gemms_1.log").write_text(f"{LINE}\n{LINE}\n{LINE.replace('-m 1024', '-m 2048')}\n")
    (folder / "lines.sass").write_text("REST\n")
    (folder / "words.txt").write_text("03700000000000000000000000e20f00\n")
    write_logic(folder / "base/logic.yaml", [((8, 8, 1, 8), solution(), 1.0)])
    write_logic(folder / "incremental/logic.yaml", [((16, 8, 1, 8), solution(depth=32), 2.0)])
    return folder


def variables(folder):
    """Give the environment in which the stand-ins are found."""
    return {
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "ROCM_PATH": str(folder / "rocm"),
        "GPU_TARGET": "gfx942",
        "CU": "304",
    }


def _write_code(folder, program):
    library = folder / "rocm/lib/rocblas/library"
    library.mkdir(parents=True)
    names = [KERNEL, "xorwow", "_Z7softmaxIfEvPT_"]
    code = bytearray(assemble_amd(program, folder / "amd.co", names).read_bytes())
    (library / "TensileLibrary_gfx90a.co").write_bytes(code)
    mapping = {"workGroup": [16, 16, 1], "macroTile": [128, 128, 1]}
    one = {"index": 0, "name": KERNEL, "sizeMapping": mapping, "problemPredicate": {"type": "TruePred"}}
    logic = {"solutions": [one], "library": {"type": "Single", "index": 0}}
    (library / "TensileLibrary_gfx90a.dat").write_bytes(msgspec.msgpack.encode(logic))
    # The target, in the ELF header's flags. llvm-mc 14 is older than this GPU.
    code[48] = _GFX942
    (folder / "rocm/lib/librocrand.so").write_bytes(code)
    cubin = compile_cuda(source=_CUDA)
    files = {
        "libmine.so": bundle(bytes(code)),
        "libcublasLt.so.13": cubin,
        "old/libmine.so": cubin,
        "new/libmine.so": compile_cuda(scale="3.0f", source=_CUDA),
    }
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)


def _write_profiles(folder, shared_data):
    ids = list(range(20))
    dispatches = {
        "id": ids,
        "kernel": ["softmax"] * 20,
        "start_ns": [2000 * id for id in ids],
        "end_ns": [2000 * id + 1000 for id in ids],
        "gemm_call": [0, *[None] * 19],
        "code": ["one.cubin"] * 20,
    }
    gpu = Gpu(name="NVIDIA H200", arch="sm_90", compute_units=132)
    store_capture(folder / "run", dispatches, gpu, {"one.cubin": folder / "old/libmine.so"}, calls=1)
    rows = [launch(id, KERNEL, TCC_HIT_sum=3, TCC_MISS_sum=1) for id in ids]
    workload(
        folder / "profile", {"gpu_model": "MI210", "gpu_arch": "gfx90a", "cu_per_gpu": 104}, pmc_perf=rows
    )
    shutil.copyfile(shared_data / "profiles/ncu/h100_sweep180_raw.csv", folder / "sweep.csv")


def _write_programs(folder, shared_data):
    (folder / "bin").mkdir()
    (folder / "calls.json").write_text(json.dumps([(LINE, [(KERNEL, [8192, 1, 1], 256)])]))
    head = f"#!{sys.executable}\nimport sys; sys.path.append({str(TESTS)!r})\n"
    model = head + "sys.argv[1:] = ['calls.json']" + PROGRAM.replace('"step:"', '"training step:"')
    scripts = {
        "bin/rocprofv3": head + ROCPROFV3,
        "bin/hipblaslt-bench": BENCH.format(
            python=sys.executable, folder=folder, logs=shared_data / "gemm/logs"
        ),
        **dict.fromkeys(("bin/python", "bin/python3"), f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n'),
        **dict.fromkeys(
            ("program", "train.py", "serve.py", "examples/gpt2.py", "examples/everyday/resnet.py"), model
        ),
    }
    for name, text in scripts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


@pytest.fixture(scope="session")
def sample_folder(tmp_path_factory, program, shared_data):
    return write_samples(tmp_path_factory.mktemp("samples"), program, shared_data)


@pytest.fixture
def samples(sample_folder, tmp_path, monkeypatch):
    """Work in a copy of the samples, on a machine that seems to have ROCm."""
    if nvidia_gpus():
        pytest.skip("the stand-ins for AMD's tools are used only where there is no NVIDIA GPU")
    folder = shutil.copytree(sample_folder, tmp_path / "work")
    monkeypatch.chdir(folder)
    for name, value in variables(folder).items():
        monkeypatch.setenv(name, value)
    return folder
