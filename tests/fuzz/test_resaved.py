"""Files as an editor or a spreadsheet saves them again, which once were misread without a word."""

import pytest

from kernelscope import InputError, list_kernels, merge_logic, open_capture
from kernelscope.experiment.journal import Journal, Retired, read_records
from kernelscope.gemm.tensile.target import Target
from kernelscope.gemm.tensile.template import read_template

from fuzz.seeds import EXAMPLE
from fuzz.targets import TARGETS
from support.tensile_configs import solution, write_logic


@pytest.mark.parametrize("spelled", ["2048.0", "2,048", "2.048", "2\xa0048"])
def test_a_setting_of_llama_bench(spelled, tmp_path):
    text = f"build_number;n_batch;n_prompt;avg_ts\n{spelled};{spelled};512;7,5\n"
    [result] = TARGETS["experiment-logs"].run(text.encode(), tmp_path).results
    assert (result.metrics[0].settings["n_batch"], result.facts["build_number"]) == ("2048", "2048")


def resaved_journal(folder, save):
    (folder / "journal").mkdir()
    (folder / "journal/runner.jsonl").write_bytes(save((EXAMPLE / "journal/runner.jsonl").read_text()))


@pytest.mark.parametrize("last", ["", "\r", '\r{"type":"res'])
def test_a_journal_with_carriage_returns_reads_and_grows(last, tmp_path, caplog):
    resaved_journal(tmp_path, lambda text: (text.strip().replace("\n", "\r") + last).encode())
    added = Retired(environments=["new"])
    Journal(tmp_path).append(added)
    assert list(read_records(tmp_path)) == [*read_records(EXAMPLE), added]
    assert not caplog.text


def test_a_journal_in_utf_16(tmp_path):
    resaved_journal(tmp_path, lambda text: text.encode("utf-16"))
    with pytest.raises(InputError, match="UTF-16"):
        list(read_records(tmp_path))


@pytest.mark.parametrize(
    ("header", "gpus"), [("Agent Type,Name,Cu Count", [("gfx942", 304)]), ("Kind,Name,Units", [])]
)
def test_agents_under_other_headers(header, gpus, tmp_path):
    (tmp_path / "1_agent_info.csv").write_text(f"{header}\nGPU,gfx942,304\n")
    (tmp_path / "1_kernel_trace.csv").write_text(
        "Dispatch_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n1,k,5,9\n"
    )
    info = open_capture(tmp_path).info
    assert [(gpu.arch, gpu.compute_units) for gpu in info.environment.gpus] == gpus
    assert any("1_agent_info.csv" in note for note in info.notes) == (not gpus)


@pytest.mark.parametrize(("name", "warnings"), [("DepthU", 1), ("CodeObjectVersion", 0)])
def test_a_quoted_number_in_logic(name, warnings, tmp_path, caplog):
    write_logic(tmp_path / "base/x.yaml", [((1, 2, 1, 3), solution(), 0.0)])
    write_logic(tmp_path / "new/x.yaml", [((4, 5, 1, 6), solution() | {name: "4"}, 0.0)])
    merge_logic(tmp_path / "base", tmp_path / "new", output=tmp_path / "out")
    assert caplog.text.count("has '4' in quotes") == warnings


def test_a_quoted_number_in_a_template(tmp_path, caplog):
    (tmp_path / "t.yaml").write_text('BenchmarkProblems:\n- [{}, {ForkParameters: [{1LDSBuffer: ["0"]}]}]\n')
    read_template(tmp_path / "t.yaml", Target("gfx942", 304), 10)
    assert 't.yaml:2 has "0" in quotes' in caplog.text


def test_a_time_in_full_width_digits(tmp_path):
    row = "GemmTunableOp_float_TN,tn_8_8_8,Default,\uff10\uff0e\uff15".encode()
    assert TARGETS["gemm-logs"].run(row, tmp_path).gemms[0].total_ns == 500_000


def test_a_column_before_the_time_of_tunableop(tmp_path):
    row = b"GemmTunableOp_float_TN,tn_8_8_8,Default,checked,0.5"
    assert TARGETS["gemm-logs"].run(row, tmp_path).gemms[0].total_ns == 500_000


def test_ptx_in_utf_16(tmp_path):
    (tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_90\n.entry k() {}\n", "utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        list_kernels(tmp_path / "k.ptx")
