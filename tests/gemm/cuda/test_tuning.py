import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.errors import InputError
from kernelscope.core.gemm import dense_gemm
from kernelscope.gemm.cuda.plan import KernelStep, Plan
from kernelscope.gemm.cuda.tuning import Tuning, read_tuning, write_tuning

from support.tunings import GPU, library_tuning, tuned_with


@pytest.fixture
def with_kernel(tmp_path):
    digest = hashlib.sha256(b"code").hexdigest()
    step = KernelStep(code=digest, name="k", grid=(1, 1, 1), threads=32, arguments=(("d", 0),))
    tuning = Tuning(
        gpu=GPU, library_version=1, gemms=(tuned_with(dense_gemm(8, 8, 8, "f32"), Plan((step,))),)
    )
    write_tuning(tuning, tmp_path, {digest: b"code"}.get)
    assert read_tuning(tmp_path) == tuning
    return tmp_path / "kernels" / f"{digest}.cubin"


def test_a_changed_or_missing_cubin_is_refused(tmp_path, with_kernel, cli):
    for damage in (lambda: with_kernel.write_bytes(b"cod3"), with_kernel.unlink):
        damage()
        outcome = cli("apply", tmp_path, "--", "true")
        assert (outcome.code, outcome.err.count("\n")) == (2, 1)
        assert "damaged tuning" in outcome.err


def test_line_ends_and_a_byte_order_mark_are_no_damage(tmp_path):
    tuning, path = library_tuning(tmp_path), tmp_path / "tuning.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_tuning(tmp_path) == tuning


@given(st.floats(0, 1, exclude_max=True), st.sampled_from([b"", b"7", b'"', b"\xff"]))
def test_damage_is_refused_or_leaves_the_plans_alone(tmp_path, place, replacement):
    plans, path = library_tuning(tmp_path).plans, tmp_path / "tuning.json"
    text = b"".join(path.read_bytes().split())
    at = int(place * len(text))
    path.write_bytes(text[:at] + replacement + text[at + 1 :])
    try:
        assert all(plan in plans for plan in read_tuning(tmp_path).plans)
    except InputError as error:
        assert "tuning" in str(error)  # noqa: PT017
