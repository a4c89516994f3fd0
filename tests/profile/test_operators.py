"""Operators' rates and floors, the layouts of their GEMMs, and how they explain a kernel's groups."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import analyze, list_gemms, open_capture
from kernelscope.profile.capture import gemm_of_dispatches

from support.traces import call, flow, frame, kernel, operator, write_trace

BF16 = "c10::BFloat16"


def one_call(tmp_path, name, dims, scalars=(), strides=None, dtype=BF16, kernels=("k",)):
    """Each kernel takes 100 us. `scalars` gives the inputs that are no tensors, by their place."""
    inputs = {
        "Input Dims": [*dims, *[[]] * (20 - len(dims))],
        "Input type": [dtype] * 20,
        "Concrete Inputs": [dict(scalars).get(at, "") for at in range(20)],
    }
    events = [operator(name, 1, 90, **inputs, **({"Input Strides": strides} if strides else {}))]
    for at, own in enumerate(kernels):
        events += [call(2 + 5 * at, at), kernel(own, 100 + 100 * at, 100, at)]
    return write_trace(tmp_path / "t", events)


QUERY, HEADS_FIRST = [2, 512, 8, 64], [2, 8, 512, 64]
ATTENTION = 4 * 2 * 8 * 512 * 512 * 64
IMAGE, WEIGHTS, OUTPUT = [8, 16, 32, 32], [64, 4, 3, 3], [8, 64, 16, 16]
CONVOLUTION = 2 * 8 * 64 * 16 * 16 * 4 * 3 * 3


@pytest.mark.parametrize(
    ("name", "dims", "scalars", "flops"),
    [
        ("mm", [[64, 32], [32, 16]], {}, 2 * 64 * 32 * 16),
        ("_flash_attention_forward", [QUERY] * 3, {8: "False"}, ATTENTION),
        ("_flash_attention_forward", [QUERY] * 3, {8: "True", 11: "-1"}, ATTENTION / 2),
        ("_flash_attention_forward", [QUERY] * 3, {8: "True", 11: "128"}, None),
        ("_flash_attention_backward", [QUERY] * 5, {11: "False"}, 2.5 * ATTENTION),
        ("_efficient_attention_forward", [*[QUERY] * 3, [], [5], [5]], {9: "0"}, None),
        ("_cudnn_attention_forward", [HEADS_FIRST, *[[2, 2, 1024, 64]] * 2], {10: "False"}, 2 * ATTENTION),
        ("cudnn_convolution", [IMAGE, WEIGHTS], {2: "[1, 1]", 3: "[2, 2]", 4: "[1, 1]"}, CONVOLUTION),
        ("miopen_convolution", [IMAGE, WEIGHTS], {3: "[2]", 4: "[2]", 5: "[2]"}, CONVOLUTION),
        ("cudnn_convolution", [IMAGE, WEIGHTS], {}, None),
        ("cudnn_convolution_transpose", [OUTPUT, WEIGHTS], {}, CONVOLUTION),
        ("convolution_backward", [OUTPUT, IMAGE, WEIGHTS], {10: "[True, True, False]"}, 2 * CONVOLUTION),
        ("convolution_backward", [OUTPUT, IMAGE, WEIGHTS], {10: "[False, True, True]"}, CONVOLUTION),
    ],
)
def test_the_rate_of_an_operator(tmp_path, name, dims, scalars, flops):
    [found] = analyze(one_call(tmp_path, f"aten::{name}", dims, scalars)).operators
    assert found.tflops == found.shapes[0].tflops == (flops and pytest.approx(flops / 100e-6 / 1e12))


def test_a_floor_needs_the_gpu_and_a_rate_needs_all_of_the_calls_kernels(tmp_path, cli):
    path = one_call(tmp_path, "aten::mm", [[4096, 4096]] * 2, kernels=("product", "reduce"))
    [found], [ranked] = analyze(path).operators, list_gemms(path).gemms
    assert found.roofline_distance == ranked.roofline_distance == pytest.approx(200e-6 * 989e12 / 2 / 4096**3)
    assert re.search(r"687 +1.44x +aten::mm +4096x4096, 4096x4096", cli("analyze", path).out)
    assert analyze(path, kernel="product").operators[0].tflops is None
    path.write_text(path.read_text().replace("H100", "unheard of"))
    assert [(one.roofline_distance, round(one.tflops)) for one in analyze(path).operators] == [(None, 687)]


@given(
    name=st.sampled_from(
        ["mm", "bmm", "_flash_attention_backward", "miopen_convolution", "convolution_backward"]
    ),
    dims=st.lists(st.lists(st.sampled_from([0, 1, 3, -1, 2**61]), max_size=4), max_size=4),
    scalar=st.sampled_from(["", "True", "[0]", "[1, 1]", "[True]"]),
)
def test_odd_inputs_give_no_rate_or_a_positive_one(tmp_path, name, dims, scalar):
    path = one_call(tmp_path, f"aten::{name}", dims, dict.fromkeys(range(12), scalar), dims)
    [found] = analyze(path).operators
    assert found.tflops is None or found.tflops >= 0


@pytest.mark.parametrize(
    ("name", "dims", "strides", "label", "lda", "ldb"),
    [
        ("mm", [[8, 4], [4, 16]], [[4, 1], [1, 4]], "TN 16x8x4", 4, 4),
        ("mm", [[8, 4], [4, 16]], [[1, 8], [48, 1]], "NT 16x8x4", 48, 8),
        ("mm", [[8, 4], [4, 16]], [[8, 2], [16, 1]], "NN 16x8x4", 16, 4),
        # These three ran as such on an MI300X.
        ("mm", [[1, 768], [768, 1]], [[768, 1], [1, 768]], "NN 1x1x768", 1, 768),
        ("mm", [[5184, 1024], [1024, 1]], [[1024, 1], [1, 1024]], "NN 1x5184x1024", 1, 1024),
        ("bmm", [[1, 5184, 768], [1, 768, 1]], [[3981312, 768, 1], [768, 1, 1]], "TT 5184x1x768", 768, 1),
        ("bmm", [[2, 8, 4], [2, 4, 16]], [[32, 4, 1], [64, 1, 4]], "TN 16x8x4 batch 2", 4, 4),
    ],
)
def test_layouts_are_those_that_pytorch_chooses(tmp_path, name, dims, strides, label, lda, ldb):
    [gemm] = open_capture(one_call(tmp_path, f"aten::{name}", dims, strides=strides)).info.gemms
    assert (gemm.label, gemm.lda, gemm.ldb) == (f"{label} bf16", lda, ldb)


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("Cijk_Alik_Bljk_SB_MT64x64x16", "TN 16x8x4 f32"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n", "NN 16x8x4 tf32"),
        ("cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4", "NN 16x8x4 tf32"),
    ],
)
def test_a_kernels_name_says_what_the_inputs_do_not(tmp_path, name, label):
    path = one_call(tmp_path, "aten::mm", [[8, 4], [4, 16]], dtype="float", kernels=(name, "Cijk_S_PostGSU2"))
    assert [gemm.label for gemm in open_capture(path).info.gemms] == [label]


def test_layouts_agree_with_the_tensile_kernels_of_a_real_trace(shared_data):
    capture = open_capture(shared_data / "profiles/kineto/mi300_bert.json.gz")
    names = {"TN": "Cijk_Alik_Bljk", "NN": "Cijk_Ailk_Bljk"}
    pairs = [
        (names[gemm.trans_a + gemm.trans_b], name[:14])
        for index, name in zip(
            gemm_of_dispatches(capture), capture.dispatches["kernel"].to_pylist(), strict=True
        )
        if index >= 0 and "_MT" in name
        for gemm in [capture.info.gemms[index]]
    ]
    assert len(pairs) > 20
    assert all(ours == theirs for ours, theirs in pairs)


@pytest.mark.parametrize(
    ("cause", "phrase"),
    [
        ("operator", "aten::div"),
        ("input_shapes", "inputs 900x4"),
        ("message_size", "a message of 3,600 bytes"),
    ],
)
def test_what_explains_a_kernels_groups(tmp_path, cause, phrase):
    events = []
    for at in range(40):
        slow = at in (3, 4, 9, 17, 18, 19, 26, 31, 38)
        name = "aten::div" if slow and cause == "operator" else "aten::mul"
        dims, facts = [[900 if slow and cause != "operator" else 9, 4], []], {}
        if cause == "message_size":
            facts = {"Collective name": "allreduce", "In msg nelems": dims[0][0], "dtype": "Float"}
        events += [operator(name, 100 * at + 1, 9, **{"Input Dims": dims}), call(100 * at + 2, at)]
        events.append(kernel("k", 100 * at + 10, 50 if slow else 5, at, **facts))
    analysis = analyze(write_trace(tmp_path / "t", events))
    assert [(group.causes, group.description) for group in analysis.kernels[0].groups][1] == ([cause], phrase)
    assert "slow_launches" not in [one.kind for one in analysis.advice]


def test_a_recomputed_kernel_keeps_its_own_module(tmp_path):
    events = [frame("nn.Module: ReLU_0", 1, 20), operator("aten::relu", 5, 10), *flow(1, 5, 50, 2)]
    events += [operator("ReluBackward0", 50, 40, tid=2), frame("nn.Module: Conv2d_0", 52, 10) | {"tid": 2}]
    events += [
        call(54, 1, tid=2),
        kernel("again", 60, 9, 1),
        call(70, 2, tid=2),
        kernel("backward", 80, 3, 2),
    ]
    modules = analyze(write_trace(tmp_path / "t", events)).modules
    assert [(one.name, one.total_ns) for one in modules] == [("Conv2d", 9000), ("ReLU", 3000)]


def test_a_tensor_subclasss_hook_is_not_the_line_to_blame(tmp_path):
    events = [frame("model.py(5): forward", 1, 20), frame("parameter.py(122): __torch_function__", 2, 15)]
    lines = analyze(write_trace(tmp_path / "t", [*events, call(5, 1), kernel("k", 9, 1, 1)])).lines
    assert [one.name for one in lines] == ["model.py:5 in forward"]
