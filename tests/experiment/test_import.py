"""Real logs against their right answers, and SoftAb's folders."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from kernelscope import import_logs

EXPECTED = Path(__file__).resolve().parents[3] / "shared/data/experiments/expected.json"
ANSWERS = json.loads(EXPECTED.read_text()) if EXPECTED.is_file() else {}
TABLE = """\
| model | backend | test | t/s |
| --- | --- | --: | --: |
| llama 7B | ROCm | pp512 | {} ± 1.00 |

build: abc1234 (7000)
"""


@pytest.fixture
def samples(shared_data):
    return shared_data / "experiments"


def read(path, **options):
    return import_logs([path], **options).results[0]


def values(result, word=""):
    return [metric.value for metric in result.metrics if word in metric.test.split() or not word]


@pytest.mark.parametrize("name", [name for name, answer in ANSWERS.items() if "status" in answer] or ["none"])
def test_a_log_gets_its_status_class_and_metrics(samples, cli, name):
    answer = ANSWERS[name]
    (result,) = cli("experiment", "import", samples / name, "--json").json["results"]
    assert (result["status"], result["failure_class"]) == (answer["status"], answer.get("failure_class"))
    assert set(answer.get("warnings", [])) <= set(result["warnings"])
    assert bool(result["line"]) == bool(result["advice"]) == (answer["status"] != "ok")
    if answer["kind"] == "llama-bench":
        rows = answer.get("metrics", [])
        assert [(m["test"], m["value"], m["stddev"]) for m in result["metrics"]] == [
            (row["test"], row["tokens_per_s"], row["stddev"]) for row in rows
        ]
        for metric, row in zip(result["metrics"], rows, strict=True):
            assert all(
                metric["settings"][key] == row[key] for key in row.keys() & {"backend", "fa", "n_ubatch"}
            )
    figures = {metric["test"]: metric["value"] for metric in result["metrics"]}
    for key in answer.keys() & {"load_ms", "encode_ms", "total_ms", "realtime_x"}:
        assert figures[key] == pytest.approx(answer[key], abs=1e-4)
    for key, value in answer.get("best_tflops", {}).items():
        assert figures[f"best {key}"] == value
    for key in answer.keys() & {"build_commit", "build_number", "gfx", "text", "shapes"}:
        assert result["facts"][key.replace("build_commit", "commit")] == str(answer[key])


def test_tflops_in_free_text_keep_their_types_and_sections(samples):
    result = read(samples / "gemm/gfx1151_dtypes.txt")
    for dtype, right in ANSWERS["gemm/gfx1151_dtypes.txt"]["tflops"].items():
        assert values(result, dtype) == right
    name = "gemm/gfx1151_hipblaslt_layouts.txt"
    found = [m for m in read(samples / name).metrics if "8192" in m.test and "fp16" in m.test.split()]
    right = ANSWERS[name]["fp16_tflops_8192"]
    assert [m.value for m in found] == [value for layouts in right.values() for value in layouts.values()]
    assert len({(m.test, m.settings["section"]) for m in found}) == len(found)


@pytest.mark.parametrize(
    "name", [name for name, answer in ANSWERS.items() if "status" not in answer] or ["none"]
)
def test_an_environment_sample_parses(samples, name):
    answer, (machine,) = ANSWERS[name], import_logs([samples / name]).machines
    cards = machine.gpus
    match answer["kind"]:
        case "rocm-smi":
            right = (answer["card_series"], answer["vram_bytes"], answer["vbios"], answer["driver"])
            assert [(c.name, c.vram_bytes, c.vbios, c.driver) for c in cards] == [right] * answer["gpus"]
        case "nvidia-smi":
            assert [(c.name, c.driver, c.cuda) for c in cards] == [
                (answer["name"], answer["driver"], answer["cuda"])
            ]
        case "rocminfo" | "vulkaninfo":
            right = answer.get("gpus") or answer["devices"]
            assert [{key: getattr(card, key) for key in right[0]} for card in cards] == right
        case _:
            facts = machine.environment.facts()
            assert (facts["Kernel"], facts["Distribution"]) == (answer["kernel"], answer["distro"])
            assert facts["Container runtime"] == answer["container_runtime"]
            assert facts["Firmware package"] == facts["GTT"] == "none"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f"Run of Monday\n\n\x1b[32m{text}\x1b[0m".encode(),
    ],
)
def test_logs_read_as_people_save_them(tmp_path, save):
    (tmp_path / "run.log").write_bytes(save(TABLE.format("812.50")))
    result = read(tmp_path / "run.log")
    assert (result.status, values(result)) == ("ok", [812.5])


def test_csv_from_a_spreadsheet(tmp_path):
    rows = "Model Filename;N Prompt;Avg Ts;Build Commit\nm.gguf;512;1 350,5;a1\n;512;1 350,5;\n"
    (tmp_path / "run.csv").write_text(rows)
    result = read(tmp_path / "run.csv")
    assert (result.status, values(result, "pp512")) == ("ok", [1350.5])
    (tmp_path / "run.csv").write_text(rows + "m.gguf;64;#VALUE!;a1\n")
    assert read(tmp_path / "run.csv").status == "partial"


def test_a_cpu_back_end_fails_only_where_a_gpu_was_meant(tmp_path):
    (tmp_path / "run.log").write_text(TABLE.format("12.5").replace("ROCm", "CPU"))
    assert read(tmp_path / "run.log").status == "ok"
    assert read(tmp_path / "run.log", device="gpu").failure_class == "cpu_fallback"


def test_a_softab_folder_is_judged_like_our_own(samples, tmp_path, cli):
    logs = tmp_path / "2026-01-05_rocm" / "raw_results"
    logs.mkdir(parents=True)
    shutil.copy(samples / "environment/ENVIRONMENT_no_gpu.txt", logs.parent / "ENVIRONMENT.txt")
    for name, text in {
        "softab_llama-a_llama_simple.log": TABLE.format(700),
        "softab__llama-a_llama_bench.log": TABLE.format(800),
        "softab_llama-b_llama_bench.log": TABLE.format(880),
        "softab_llama-c_llama_simple.log": (samples / "failures/gpu_hang.log").read_text(),
    }.items():
        (logs / name).write_text(text)
    before = sorted(logs.parent.rglob("*"))
    findings = cli("experiment", "import", logs.parent, "-o", tmp_path / "out", "--json").json["findings"]
    assert {cell["axes"]["image"]: cell["failure_class"] for cell in findings["cells"]} == {
        "softab_llama-a": None,
        "softab_llama-b": None,
        "softab_llama-c": "gpu_hang",
    }
    (pair,) = findings["comparisons"]
    assert (max(pair["ratio"], 1 / pair["ratio"]), pair["verdict"]) == (pytest.approx(1.1), "better")
    assert pair["within_run"]
    assert "Debian GNU/Linux 12" in (tmp_path / "out/FINDINGS.md").read_text()
    assert sorted(logs.parent.rglob("*")) == before


def test_users_signatures_outrank_ours(tmp_path):
    (tmp_path / "run.log").write_text("GPU Hang\nfan 2 has stopped\n")
    (tmp_path / "mine.toml").write_text(
        "[[signature]]\nclass = 'fan'\npattern = 'fan \\d has'\nadvice = 'Oil it.'"
    )
    result = read(tmp_path / "run.log", signatures=[tmp_path / "mine.toml"])
    assert (result.failure_class, result.line, result.advice) == ("fan", "fan 2 has stopped", "Oil it.")


def test_a_missing_log_and_an_empty_folder_are_named(tmp_path, cli):
    for path in (tmp_path / "gone.log", tmp_path):
        outcome = cli("experiment", "import", path)
        assert (outcome.code, outcome.err.count("\n")) == (2, 1)
        assert str(path) in outcome.err


def test_a_log_under_two_paths_counts_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a_llama_bench.log").write_text(TABLE.format(800))
    (cell,) = import_logs([tmp_path, "a_llama_bench.log"]).findings.cells
    assert cell.metrics["pp512"].samples == [800]


def test_rows_that_look_alike_all_reach_the_findings(tmp_path):
    (tmp_path / "run.log").write_text(TABLE.format(800) + TABLE.format(400))
    (pair,) = import_logs([tmp_path]).findings.comparisons
    assert (pair.a["occurrence"], pair.b["occurrence"], pair.ratio) == ("1", "2", pytest.approx(0.5))
