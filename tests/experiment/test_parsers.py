"""Properties of the readers, the placeholders and the journal."""

import csv
import io
import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.experiment.axes import fill
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.journal import FOLDER, Journal, Result, read_records
from kernelscope.experiment.judge import judge
from kernelscope.experiment.logs import read_any
from kernelscope.experiment.logs.values import number
from kernelscope.experiment.machine.gpu_tools import TOOLS
from kernelscope.experiment.machine.softab import read_environment
from kernelscope.experiment.outcome import Metric, Reading, RunOutcome
from kernelscope.experiment.output import KEPT_BYTES, Output

SPEEDS = st.lists(st.integers(1, 10**7).map(lambda n: n / 100), min_size=1, max_size=5)
FRAGMENTS = [
    *(
        "| model | test | t/s |\n",
        "| m | pp512 | ",
        " ± ",
        " |\n",
        "build: a1 (2)\n",
        "build_commit,avg_ts\n",
        '"build_commit"',
    ),
    *(
        '{"build_commit": "a", "avg_ts": ',
        '{"test": "t", "unit": "u", "value": ',
        "}\n",
        "[\n",
        "]\n",
        ",",
        '"',
    ),
    *("whisper_print_timings: total time = ", "whisper_print_timings: encode time = ", " ms\n", " TFLOPS\n"),
    *("PyTorch version: 2\n", "Performance: ", "Agent 1\n", "Device Type: GPU\n", "GPU0:\n", "deviceName = "),
    *(
        '{"card0": {',
        "<nvidia_smi_log>",
        "<gpu/>",
        "</nvidia_smi_log>",
        "=== SoftAb Experiment Environment ===\n",
    ),
    *("1", "0", "1.5", "1e999", "NaN", "9" * 400, ".", "\n", "fp16 "),
]


def llama_log(speeds, form):
    rows = [
        {"build_commit": "a1", "n_prompt": at + 1, "n_gen": 0, "avg_ts": speed}
        for at, speed in enumerate(speeds)
    ]
    if form == "md":
        lines = "".join(f"| m | pp{row['n_prompt']} | {row['avg_ts']:.2f} ± 0.10 |\nnoise\n" for row in rows)
        return f"| model | test | t/s |\n| --- | --- | --- |\n{lines}\nbuild: a1 (2)\n"
    if form == "csv":
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(row.values() for row in rows)
        return ",".join(rows[0]) + "\n" + text.getvalue()
    return json.dumps(rows, indent=2) if form == "json" else "".join(json.dumps(row) + "\n" for row in rows)


@given(SPEEDS, st.sampled_from(["md", "csv", "json", "jsonl"]), st.floats(0, 1))
def test_llama_bench_is_read_whole_and_a_cut_never_makes_a_wrong_figure(speeds, form, share):
    text = llama_log(speeds, form)
    _, whole = read_any(text)
    assert [(m.test, m.value) for m in whole.metrics] == [(f"pp{at + 1}", s) for at, s in enumerate(speeds)]
    assert not whole.fault
    _, part = read_any(text[: int(share * len(text))]) or (None, Reading())
    assert [m.value for m in part.metrics] == speeds[: len(part.metrics)]


@given(st.integers(1, 10**4), st.integers(1, 10**7))
def test_the_realtime_factor_is_audio_over_total_time(tenths, milliseconds):
    text = f"main: processing 'a.wav' (1 samples, {tenths / 10} sec)\n" + "".join(
        f"whisper_print_timings: {name:>8} time = {milliseconds:8.2f} ms\n" for name in ("encode", "total")
    )
    assert read_any(text)[1].metrics[0].value == tenths / 10 * 1000 / milliseconds


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=25).map("".join))
def test_no_text_breaks_a_reader(text):
    _, reading = read_any(text) or (None, Reading())
    outcome = judge(text, reading, Signatures())
    assert msgspec.json.decode(msgspec.json.encode(outcome), type=RunOutcome) == outcome
    read_environment(text)
    assert all(card.name for read, _ in TOOLS.values() for card in read(text))


@given(st.integers(0, 10**9))
def test_numbers_are_read_in_each_spelling(hundredths):
    value = hundredths / 100
    assert number(f"{value:,.2f}".translate(str.maketrans(",.", ".,"))) == value
    assert (
        number(f"{value:,.2f}")
        == number(f"{value:.2f}".replace(".", ","))
        == number(f"{value:.12e}")
        == value
    )


@given(st.text(), st.sampled_from(["{a}", "{b}", "{{a}}", "$(a)", "\\1"]))
def test_a_value_fills_its_placeholder_as_it_is(text, trap):
    fills = {"a": text + trap, "b": "other"}
    assert fill(["{a}", "<{a}>", "{{a}}", "${a}"], fills) == [fills["a"], f"<{fills['a']}>", "{a}", "${a}"]


@given(st.lists(st.text(max_size=8), min_size=1, max_size=4), st.floats(0, 1))
def test_a_journal_that_is_cut_anywhere_keeps_its_whole_lines(tmp_path_factory, names, share):
    def result(name):
        return Result(
            cell=name,
            environment="e",
            stage="bench",
            step="b",
            outcome=RunOutcome("ok", None, [Metric(name, 1)]),
        )

    folder = tmp_path_factory.mktemp("journal")
    (folder / FOLDER).mkdir()
    Journal(folder).append(*map(result, names))
    path = folder / FOLDER / "runner.jsonl"
    whole = path.read_bytes()
    cut = int(share * len(whole))
    path.write_bytes(whole[:cut])
    Journal(folder).append(result("later"))
    kept = names[: max(0, whole[: cut + 1].count(b"\n") - 1)]
    assert list(read_records(folder))[1:] == [*map(result, [*kept, "later"])]


@given(st.integers(1, 40), st.integers(1, 30))
def test_long_output_keeps_both_ends_and_no_half_line(digits, pieces):
    output, line = Output(), "7" * digits
    for _ in range(pieces):
        output.add(f"{line}\n".encode() * (150_000 // digits))
    output.add(b"end")
    text = output.close()
    assert len(text) < 2 * KEPT_BYTES + 100
    assert {each for each in set(text.split("\n")) if "left out" not in each} == {line, "end"}
