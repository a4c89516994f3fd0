"""Edited kernels load, and compute what the edit predicts. KERNELSCOPE_TEST_SPEC may name a solved spec."""

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

from kernelscope import assemble, disassemble, solve_isa

from support.gpu_code import compile_cuda
from support.isa_edits import BLEND, EDITS, UNTOUCHED

pytestmark = pytest.mark.gpu

THREADS = 64
# Small halves, so that every result is exact.
X = np.arange(THREADS, dtype=np.float32) / 2 - 7
Y = np.arange(THREADS, dtype=np.float32) % 5 + 2
MAJOR, MINOR, REGISTERS = 75, 76, 4  # attributes of a device, and of a function


class Gpu:
    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        device, context, major, minor = c_int(), c_void_p(), c_int(), c_int()
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuDeviceGetAttribute", byref(major), MAJOR, device)
        self.call("cuDeviceGetAttribute", byref(minor), MINOR, device)
        self.arch = f"sm_{major.value}{minor.value}" + "a" * (major.value >= 9)

    def call(self, name, *arguments):
        code = getattr(self.driver, name)(*arguments)
        assert code == 0, f"{name} returned {code}"

    def run(self, cubin):
        """Return what `blend` wrote, and the registers that the driver gave it."""
        module, function, registers = c_void_p(), c_void_p(), c_int()
        self.call("cuModuleLoad", byref(module), os.fsencode(cubin))
        self.call("cuModuleGetFunction", byref(function), module, b"blend")
        self.call("cuFuncGetAttribute", byref(registers), REGISTERS, function)
        out = np.full(THREADS, UNTOUCHED, np.float32)
        size, pointers = c_size_t(out.nbytes), [c_uint64(), c_uint64(), c_uint64()]
        for pointer, array in zip(pointers, (X, Y, out), strict=True):
            self.call("cuMemAlloc_v2", byref(pointer), size)
            self.call("cuMemcpyHtoD_v2", pointer, c_void_p(array.ctypes.data), size)
        parameters = (c_void_p * 3)(*map(ctypes.addressof, pointers))
        self.call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", c_void_p(out.ctypes.data), pointers[2], size)
        for pointer in pointers:
            self.call("cuMemFree_v2", pointer)
        self.call("cuModuleUnload", module)
        return out, registers.value


@pytest.fixture(scope="module")
def gpu():
    return Gpu()


@pytest.fixture(scope="module")
def spec(gpu, tmp_path_factory):
    given = os.environ.get("KERNELSCOPE_TEST_SPEC")
    if given and Path(given).exists():
        return given
    # Other instructions stay as bytes, which is as good here.
    wanted = [".FADD_", ".FMUL_", ".FFMA_", ".BRA_", ".EXIT", ".NOP"]
    return solve_isa(gpu.arch, tmp_path_factory.mktemp("spec"), only=wanted).spec


@pytest.fixture(scope="module")
def original(gpu, spec, tmp_path_factory):
    cubin = tmp_path_factory.mktemp("blend") / "blend.cubin"
    cubin.write_bytes(compile_cuda(gpu.arch, source=BLEND))
    return cubin, disassemble(cubin, spec=spec)


def test_an_unchanged_kernel_is_the_same_file_and_runs(gpu, spec, original, tmp_path):
    cubin, text = original
    (tmp_path / "same.sass").write_text(text)
    same = assemble(tmp_path / "same.sass", tmp_path / "same.cubin", spec=spec).file
    assert same.read_bytes() == cubin.read_bytes()
    np.testing.assert_array_equal(gpu.run(same)[0], ((X + 3) * Y + 3) * Y)


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_kernel_computes_the_predicted_result(gpu, spec, original, name, tmp_path):
    edit = EDITS[name]
    (tmp_path / "new.sass").write_text(edit.apply(original[1]))
    done = assemble(tmp_path / "new.sass", tmp_path / "new.cubin", spec=spec)
    out, registers = gpu.run(done.file)
    print(f"{name}: {done.changed} words changed, {registers} registers, out[:4] = {out[:4]}")
    assert done.changed
    np.testing.assert_array_equal(out, edit.predict(X, Y))
    assert registers >= done.registers
