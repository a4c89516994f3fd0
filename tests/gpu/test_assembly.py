"""record, then which and asm, on kernels that exist only at run time."""

import subprocess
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


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("assembly")
    (script := folder / "program.py").write_text(PROGRAM)
    record = [sys.executable, "-m", "kernelscope", "record", "-o", folder / "capture"]
    done = subprocess.run([*record, "--", sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "8192.0\n"), done.stderr
    return folder / "capture"


@pytest.fixture(scope="module")
def rows(capture):
    columns = ["id", "kernel", "code", "registers", "shared_bytes", "block_x"]
    return open_capture(capture).dispatches.select(columns).to_pylist()


def shown(cli, capture, dispatch):
    """Print what a user sees, so that a failure comes with it."""
    outcome = cli("asm", capture, "-d", dispatch, "--summary")
    print(outcome.out, outcome.err)
    return asm(capture, dispatch=dispatch)


def test_an_nvjet_kernel_has_an_hgmma_loop(cli, capture, rows):
    (call,) = cli("which", capture, "--json").json["calls"]
    assert call["kernel"].startswith("nvjet"), rows
    gemm = shown(cli, capture, call["dispatch"])
    assert any(name.startswith("HGMMA") for loop in gemm.summary.loops for name in loop.matrix_instructions)
    assert len(gemm.instructions) * 16 == gemm.kernel.size
    # It ran, so at least one block fits.
    assert gemm.summary.occupancy.blocks >= 1, rows


def test_a_triton_kernel_has_its_source_lines(cli, capture, rows):
    (row,) = [row for row in rows if row["kernel"] == "doubled"]
    ours = shown(cli, capture, row["id"])
    assert ours.summary.mix["global memory"] >= 2
    assert any("tl.store" in text for text in ours.sources.values()), ours.sources


def test_every_kernel_that_ran_is_listed_with_its_registers(cli, capture, rows):
    listed = {one["name"]: one["registers"] for one in cli("kernels", capture, "--json").json["kernels"]}
    assert set(listed) == {row["kernel"] for row in rows}, rows
    # A cubin has the registers in use. CUPTI reports those allocated: in eights, and no fewer than 16.
    allocated = {name: max(16, -(-used // 8) * 8) for name, used in listed.items()}
    assert allocated == {row["kernel"]: row["registers"] for row in rows}
