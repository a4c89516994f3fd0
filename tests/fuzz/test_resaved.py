"""Files as an editor or a spreadsheet saves them again, which once were misread without a word."""

import pytest
from fuzz.seeds import EXAMPLE, joined
from fuzz.targets import TARGETS

from kernelscope import InputError, list_kernels


@pytest.mark.parametrize("spelled", ["2048.0", "2,048", "2.048", "2\xa0048"])
def test_a_setting_of_llama_bench(spelled, tmp_path):
    text = f"build_number;n_batch;n_prompt;avg_ts\n{spelled};{spelled};512;7,5\n"
    [result] = TARGETS["experiment-logs"].run(text.encode(), tmp_path).results
    assert (result.metrics[0].settings["n_batch"], result.facts["build_number"]) == ("2048", "2048")


def test_a_journal_with_carriage_returns(tmp_path, caplog):
    journal = (EXAMPLE / "journal/runner.jsonl").read_bytes().replace(b"\n", b"\r")
    TARGETS["journal"].run(joined(journal, (EXAMPLE / "experiment.toml").read_bytes()), tmp_path)
    assert "is damaged" in caplog.text


def test_a_column_before_the_time_of_tunableop(tmp_path):
    row = b"GemmTunableOp_float_TN,tn_8_8_8,Default,checked,0.5"
    assert TARGETS["gemm-logs"].run(row, tmp_path).gemms[0].total_ns == 500_000


def test_ptx_in_utf_16(tmp_path):
    (tmp_path / "k.ptx").write_text(".version 8.0\n.target sm_90\n.entry k() {}\n", "utf-16")
    with pytest.raises(InputError, match="UTF-16"):
        list_kernels(tmp_path / "k.ptx")
