"""`record` and `analyze` must find why a program is slow, and the line. The causes need the GPU to themselves."""

import sys
from pathlib import Path

import pytest

from kernelscope import analyze, open_capture

from support.source_lines import marked_line

pytestmark = pytest.mark.gpu

PLANTED = Path(__file__).parent / "programs" / "planted.py"


@pytest.fixture
def record(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *launcher):
        outcome = cli("record", "-o", tmp_path / "capture", "--", sys.executable, *launcher, PLANTED, name)
        assert outcome.code == 0, outcome.err
        capture = open_capture(tmp_path / "capture")
        assert not capture.info.notes
        return capture, analyze(tmp_path / "capture")

    return run


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("pageable", "copies"),
        ("item", "synchronization"),
        ("loader", "data"),
        ("launches", "launches"),
        ("backward", "kernel"),
        ("graph", "kernel"),
    ],
)
def test_the_planted_cause_is_the_first_advice(record, name, kind):
    first = record(name)[1].advice[0]
    print(first)
    assert (first.kind, first.line.partition(" in ")[0]) == (kind, marked_line(PLANTED, name))


def test_torchruns_processes_are_ranks(record, monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # They meet through files, since PyTorch's TCP store listens on every interface.
    monkeypatch.setenv("STORE", str(tmp_path / "store"))
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path}/meeting"]
    capture, analysis = record("ranks", "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting)
    assert [rank.rank for rank in analysis.ranks] == [0, 1]
    assert set(capture.ranks["process"].to_pylist()) == set(capture.dispatches["process"].to_pylist())
    names = capture.ranges["name"].to_pylist()
    assert (names.count("step 4"), "gloo:all_reduce" in names) == (2, True)
    assert analysis.lines[0].name.startswith(marked_line(PLANTED, "ranks"))


def test_a_collective_has_its_size(record, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    [found] = record("collective")[1].collectives
    assert (found.name, found.bytes, found.group_size) == ("allreduce", 4000, 1)


def test_compiled_graphs_lead_to_the_users_line(record):
    capture, analysis = record("compiled")
    assert capture.dispatches["captured_as"].null_count == capture.dispatches["graph_node"].null_count
    assert analysis.lines[0].name.startswith(marked_line(PLANTED, "compiled"))
