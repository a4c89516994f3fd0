"""record, then which and asm, on kernels that exist only at run time."""

import sys

import pytest

from kernelscope import asm, open_capture

pytestmark = pytest.mark.gpu

PROGRAM = """
import torch, triton, triton.language as tl

@triton.jit
def doubled(x, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at) * 2)

a = torch.ones(4096, 4096, device="cuda", dtype=torch.bfloat16)
product = (a @ a).float()
doubled[(16,)](product, BLOCK=1024)
print(product[0, 0].item())
"""


def test_an_nvjet_loop_and_a_triton_kernel(cli, tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    capture = tmp_path / "capture"
    outcome = cli("record", "-o", capture, "--", sys.executable, script)
    assert outcome.out == "8192.0\n", outcome.err
    rows = open_capture(capture).dispatches.select(["id", "kernel", "code", "registers"]).to_pylist()

    (call,) = cli("which", capture, "--json").json["calls"]
    assert call["kernel"].startswith("nvjet"), rows
    gemm = asm(capture, dispatch=call["dispatch"])
    loops = gemm.summary.loops
    assert any(name.startswith("HGMMA") for loop in loops for name in loop.matrix_instructions), gemm.summary
    assert len(gemm.instructions) * 16 == gemm.kernel.size
    # It ran, so at least one block fits.
    assert gemm.summary.occupancy.blocks >= 1, gemm.summary.occupancy

    (row,) = [row for row in rows if row["kernel"] == "doubled"]
    ours = asm(capture, dispatch=row["id"])
    assert ours.summary.mix["global memory"] >= 2, ours.summary
    assert any("tl.store" in text for text in ours.sources.values()), ours.sources
    listed = {kernel["name"] for kernel in cli("kernels", capture, "--json").json["kernels"]}
    assert listed == {row["kernel"] for row in rows if row["code"]}
    print(cli("asm", capture, "-d", call["dispatch"], "--summary").out)
