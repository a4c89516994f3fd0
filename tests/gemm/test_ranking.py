import pytest
from msgspec.structs import replace

from kernelscope.core.gemm import dense_gemm
from kernelscope.core.targets import device_for
from kernelscope.gemm.ranking import floor_ns


@pytest.mark.parametrize(
    ("a", "b", "compute", "unit"),
    [
        ("bf16", "bf16", "f32", "f16"),
        ("f8e4m3", "f8e4m3", "f32", "f8"),
        ("f8e4m3", "f16", "f32", "f16"),
        ("f32", "f32", "f32_bf16", "f16"),
        ("f32", "f32", "tf32", "tf32"),
        ("c64", "c64", "f64", "f64"),
    ],
)
def test_a_floor_takes_the_peak_of_the_type_that_is_multiplied(a, b, compute, unit):
    gemm, device = (
        replace(dense_gemm(8192, 8192, 8192, a), b_type=b, compute_type=compute),
        device_for("H100"),
    )
    assert floor_ns(gemm, device) == pytest.approx(gemm.flops / device.tflops[unit] / 1e3)
