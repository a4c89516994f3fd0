"""Imported logs as their author's matrix: axes, rivals, grids, and the files that are no runs."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, import_logs
from kernelscope.experiment.machine.description import read_description

BY_NAME = r"(?P<model>.+?)__(?P<backend>.+?)(?:__|\.log)"


def table(*rows, model="demo 7B Q4_0 | 4.00 GiB | 7.00 B", build="\nbuild: abc1234 (1)\n"):
    lines = [f"| {model} | {test} | {value} ± 0.10 |\n" for test, value in rows]
    return "| model | size | params | test | t/s |\n| - | - | - | - | - |\n" + "".join(lines) + build


def record(value, **more):
    fixed = {"build_commit": "abc", "gpu_info": "G", "model_type": "demo 7B Q4_0", "n_prompt": 512}
    sizes = {"model_size": 4 << 30, "model_n_params": 7e9}
    return fixed | sizes | {"avg_ts": value, "samples_ts": [value - 0.1, value, value + 0.1]} | more


def lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


@pytest.fixture
def logs(tmp_path):
    def read(files, **options):
        for name, text in files.items():
            (tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "logs" / name).write_text(text)
        return import_logs([tmp_path / "logs"], **options)

    return read


def cells_of(grid):
    names = [" ".join(column.axes.values()) for column in grid.columns]
    return {
        row.axes["model"]: {names[each.column]: each.mean or each.failure_class for each in row.entries}
        for row in grid.rows
    }


MATRIX = {
    "one__rocm10.log": table(("pp512", 100), ("tg128", 10)),
    "one__rocm9.log": table(("pp512", 90), ("tg128", 20)),
    "one__rocm9__long.log": table(("pp512 @ d8192", 50), build="GPU Hang\n"),
    "two__rocm10.log": table(("pp512", 30), ("tg128", 3), model="big 70B Q4_0 | 40.00 GiB | 70.00 B"),
    "two__rocm9.log": table(("pp512", 20), ("tg128", 3.01), model="big 70B Q4_0 | 40.00 GiB | 70.00 B"),
    "two__vulkan.log": "vk::DeviceLostError\n",
}


def test_a_pattern_gives_the_grid_and_the_tally(logs, tmp_path, open_page):
    findings = logs(MATRIX, axes=BY_NAME, output=tmp_path / "out").findings
    assert cells_of(findings.grids[0]) == {
        "one": {"rocm9": 90, "rocm10": 100},
        "two": {"rocm9": 20, "rocm10": 30, "vulkan": "device_lost"},
    }
    assert [column.axes["backend"] for column in findings.grids[0].columns] == ["rocm9", "rocm10", "vulkan"]
    assert {each.axes["backend"]: (each.wins, each.ties, each.entered) for each in findings.wins} == {
        "rocm10": (2, 1, 4),
        "rocm9": (2, 0, 4),
    }
    page = open_page(tmp_path / "out/report.html")
    page.set_viewport_size({"width": 900, "height": 700})
    assert page.locator("td.status", has_text="*").all_inner_texts() == [
        "100.0 *",
        "30.00 *",
        "20.00 *",
        "3.010 *",
    ]
    assert page.evaluate("document.documentElement.scrollWidth") <= 900


def test_without_a_pattern_the_names_of_the_logs_head_the_columns(logs):
    assert cells_of(logs(MATRIX).findings.grids[0]) == {
        "demo 7B Q4_0": {"rocm9": 90, "rocm10": 100},
        "big 70B Q4_0": {"rocm9": 20, "rocm10": 30},
    }


def test_a_pattern_reaches_into_folders_and_names_what_it_misses(logs):
    files = {"a/m.log": table(("pp512", 1)), "b/m.log": table(("pp512", 2)), "x.txt": table(("pp512", 3))}
    findings = logs(files, axes=r"(?<backend>\w+)/(?P<model>.+)\.log").findings
    assert [cell.axes for cell in findings.cells] == [{"backend": name, "model": "m"} for name in "ab"]
    assert findings.conclusion[-1] == "Left out: 1 file whose path --axes does not match (x.txt)."
    for pattern, said in (
        ("(", "no regular expression"),
        ("a", "no named group"),
        ("(?P<a>@@)", "matches the path of no"),
    ):
        with pytest.raises(InputError, match=said):
            logs({}, axes=pattern)


def test_logs_of_one_cell_are_repeats_unless_a_column_or_the_machine_differs(logs):
    files = {
        f"day{n}/m__{b}.log": table(("pp512", v + n)) for n in range(3) for b, v in (("a", 100), ("b", 200))
    }
    findings = logs(files, axes=BY_NAME).findings
    (pair,) = findings.comparisons
    assert (pair.verdict, pair.within_run, findings.cells[0].metrics["pp512"].samples) == (
        "better",
        False,
        [100, 101, 102],
    )
    assert "count as repeats" in findings.anomalies[0]
    machines = {f"day{n}/system_info.json": json.dumps({"kernel": f"6.{n // 2}"}) for n in range(3)}
    cells = logs(machines, axes=BY_NAME).findings.cells
    assert [(cell.axes["kernel"], len(cell.metrics["pp512"].samples)) for cell in cells] == [
        ("6.0", 2)
    ] * 2 + [("6.1", 1)] * 2


def test_a_model_is_one_in_every_format_and_two_files_are_two_models(logs):
    files = {"a.log": table(("pp512", 100), model="demo ?B Q4_0 | 4.00 GiB | 7.00 B")}
    files["b.jsonl"] = lines(record(200, model_filename="/m/base-00001-of-00002.gguf"))
    assert [len(each.places) for each in logs(files).findings.rankings] == [2]
    rankings = logs({"c.jsonl": lines(record(300, model_filename="tuned.gguf"))}).findings.rankings
    assert [len(each.places) for each in rankings] == [1, 1, 1]
    assert len({each.title for each in rankings}) == 3


def test_a_scripts_own_keys_are_the_axes_and_its_null_records_are_failures(logs):
    runs = [("hip", "", 10, "old"), ("hip", "", 20, "new"), ("hip", "1", 30, "new"), ("vk", "", None, "")]
    wrapped = [
        {"build": build, "blaslt": blaslt, "when_time": str(value), "peak": value}
        | {"raw": value and record(value, build_commit=commit)}
        for build, blaslt, value, commit in runs
    ]
    imported = logs({"results.jsonl": lines(*wrapped), "raw.jsonl": lines(*(w["raw"] for w in wrapped[:3]))})
    assert [result.status for result in imported.results] == ["ok", "partial"]
    (ranking,) = imported.findings.rankings
    assert [(place.axes["blaslt"], place.figure.mean) for place in ranking.places] == [
        ("1", 30),
        ("default", 20),
    ]
    assert [cell.status for cell in imported.findings.cells] == ["ok", "ok", "failed"]


@pytest.mark.parametrize(
    "name",
    [
        "run.stderr.log",
        "run.err",
        "run_stderr.txt",
        "run.jsonl.stderr",
        "run.log",
        "run-err.log",
        "stderr.log",
        "RUN.STDERR.LOG",
    ],
)
def test_stderr_belongs_to_its_run_under_any_usual_name(logs, name, tmp_path):
    own = "RUN.JSONL" if name.isupper() else "run.jsonl"
    (result,) = logs({own: lines(record(100)), name: "GPU Hang\n"}).results
    assert (result.status, result.failure_class) == ("partial", "gpu_hang")
    assert import_logs(sorted((tmp_path / "logs").iterdir())).results == [result]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("epoch 1 loss 0.3, 0 errors\ndone\n", "unknown"),
        ('{"results": [{"per_second": 6.4}]}', "unknown"),
        ("step 1\nTraceback (most recent call last):\n  ...\nKeyError: 3\n", "failed"),
        ("step 1\nSegmentation fault\n", "failed"),
        ("step 1\n##[error]Process completed with exit code 3.\n", "failed"),
        ("ggml_vulkan: Found 1 Vulkan devices:\n", "failed"),
        ("", "failed"),
        ("solver done\nError: 1.2e-07\nMeanSquaredError: 0.002\n", "unknown"),
        ("fatal: not a git repository\n" + "[100%] Built target\n" * 5, "unknown"),
        ("step 1\nmy.module.StepError: it went wrong\n", "failed"),
        (table(("pp512", 100), ("tg128", 10), build=""), "ok"),
        (table(("pp512", 100), build=""), "partial"),
        (table(("pp512", 100)) + table(("pp512", 100), build=""), "ok"),
        (table(("pp512", 100)) + table(build=""), "partial"),
    ],
)
def test_only_a_sign_of_failure_makes_a_log_fail(logs, text, status):
    assert [result.status for result in logs({"run.log": text}).results] == [status]


@pytest.mark.parametrize(
    "save", [lambda records: lines(*records), lambda records: json.dumps(records, indent=1)]
)
def test_a_scripts_keys_are_read_from_an_array_and_beside_nan(logs, save):
    records = [
        {"stack": name, "watts": float("nan"), "raw": record(value)} for name, value in (("a", 1), ("b", 2))
    ]
    (pair,) = logs({"all.json": save(records)}).findings.comparisons
    assert (pair.a["stack"], pair.b["stack"], pair.ratio) == ("a", "b", pytest.approx(2))


def test_commits_are_rivals_where_a_scripts_keys_never_differ(logs):
    records = [{"stack": "a", "raw": record(n, build_commit=f"c{n}")} for n in (1, 2)]
    assert [cell.axes["commit"] for cell in logs({"all.jsonl": lines(*records)}).findings.cells] == [
        "c1",
        "c2",
    ]


def test_a_summary_with_its_own_name_for_the_depth_and_decimal_commas(logs):
    text = "model;starting_depth;n_gen;avg_ts\nm;0;128;16,219\n---;---;---;---\nm;8192;128;14,691\n;8192;256;30,91\n"
    (result,) = logs({"summary.csv": text}).results
    assert [(each.test, each.value) for each in result.metrics] == [
        ("tg128", 16.219),
        ("tg128 @ d8192", 14.691),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "hipErrorInvalidValue: invalid argument at foo.hip:12",
        "api.runtime.CUDARuntimeError: cudaErrorInvalidValue: invalid argument",
        "GPUassert: invalid argument kernel.cu 42",
        "cudaMemcpy failed: invalid argument",
        "MIOpen(HIP): Error [Do] 'amd_comgr_do_action(kind)' AMD_COMGR_ACTION_COMPILE_SOURCE_TO_BC: ERROR (1)",
        "error loading model: Native API failed. Native API returns: -999\nmain: error: failed to load model x",
    ],
)
def test_a_gpus_error_is_never_unknown(logs, line):
    assert [result.failure_class for result in logs({"run.log": line}).results] == ["gpu_runtime_error"]


def test_markdown_is_a_log_unless_it_is_a_document_and_our_csv_is_none(logs, tmp_path):
    files = {"run.md": table(("pp512", 1)), "README.md": "# Results\n" + table(("pp512", 2))}
    for _ in range(2):
        (result,) = logs(files, output=tmp_path / "logs", csv=tmp_path / "logs/cells.csv").results
        assert result.log.endswith("run.md")


def test_a_sweep_of_one_model_does_not_split_the_columns_of_all(logs):
    files = {
        f"m{n}__{backend}.log": lines(record(value, model_filename=f"m{n}", n_ubatch=256 << n))
        for n in range(4)
        for backend, value in (("a", 10), ("b", 20))
    }
    files["m0__a__sweep.log"] = lines(record(30, model_filename="m0", n_ubatch=64))
    findings = logs(files, axes=BY_NAME).findings
    assert [(each.axes, each.wins, each.entered) for each in findings.wins] == [
        ({"backend": "b"}, 3, 4),
        ({"backend": "a"}, 1, 4),
    ]


def test_serving_runs_are_rivals_at_equal_load(logs):
    def scaled(factor):
        return (
            "============ Serving Benchmark Result ============\nSuccessful requests: 10\n"
            f"Total input tokens: 5000\nTotal generated tokens: {round(2000 * factor)}\n"
            f"Output token throughput (tok/s): 700.5\nMean TTFT (ms): 30.5\n{'=' * 50}\n"
        )

    rankings = logs({"a.log": scaled(1), "b.log": scaled(1.02), "c.log": scaled(2)}).findings.rankings
    assert {tuple(sorted(p.axes["log"] for p in each.places)) for each in rankings} == {
        ("a.log", "b.log"),
        ("c.log",),
    }


def test_two_whisper_models_are_no_rivals(logs, shared_data):
    text = (shared_data / "experiments/whisper/cpu_tiny.log").read_text()
    findings = logs({"a.log": text, "b.log": text, "c.log": text.replace("tiny", "large")}).findings
    assert {len(each.places) for each in findings.rankings} == {1, 2}


@given(
    st.from_regex(r"[1-9][\w.+-]{0,20}", fullmatch=True),
    st.sampled_from(['{{"{}": "{}"}}', "{}: {}\n", " {} = {}"]),
)
def test_a_description_gives_its_kernel_and_never_its_host(kernel, form):
    found = read_description("system_info", form.format("Kernel", f"Linux secret {kernel} #1 SMP"))
    assert found.facts() == {"Kernel": kernel}
    assert read_description("system_info", form.format("hostname", kernel)) is None


def test_json_is_utf_8_in_an_ascii_locale(tmp_path):
    (tmp_path / "run.log").write_text(table(("pp512", 1), model="démo | 1 GiB | 1 B"))
    command = [sys.executable, "-m", "kernelscope", "experiment", "import", tmp_path, "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert json.loads(printed)["findings"]["cells"][0]["axes"]["model"] == "démo"
