"""Two real builds of llama.cpp, on a toy model."""

import hashlib

import pytest

from support.ggml_models import write_toy_llama
from support.stacks import NEW_LLAMA, OLD_LLAMA

TOML = """
repeats = 2
[axes]
build = [{{ name = "old", bin = "{old}" }}, {{ name = "new", bin = "{new}" }}]
{axes}
[run]
gpu = "none"
# No Vulkan driver, whatever the machine has.
env = {{ VK_ICD_FILENAMES = "/nonexistent", OMP_NUM_THREADS = 1 }}
[[workload]]
name = "llama"
bin = "{{build.bin}}"
args = ["-t", "1"]
prompt_tokens = 16
generated_tokens = 4
repetitions = 1
{more}
"""


@pytest.fixture
def llama(lab, conda):
    def write(axes, more):
        lab.write(TOML.format(old=conda(OLD_LLAMA), new=conda(NEW_LLAMA), axes=axes, more=more))
        write_toy_llama(lab.folder / "right.gguf", "Paris")
        write_toy_llama(lab.folder / "wrong.gguf", "Lyon")
        (lab.folder / "cut.gguf").write_bytes((lab.folder / "right.gguf").read_bytes()[:100_000])
        return lab

    return write


def test_two_builds_are_checked_timed_and_compared(llama):
    more = """
        model = "{model}.gguf"
        flash_attention = true
        extended = { top = 1, contexts = [64], models = ["wrong.gguf", "cut.gguf"] }
    """
    lab = llama('model = ["right", "wrong", "cut"]', more)
    findings = lab.run()
    assert lab.verdicts(findings) == {
        f"{build} {model}": verdict
        for build in ("old", "new")
        for model, verdict in {"right": "ok", "wrong": "wrong_result", "cut": "model_load"}.items()
    }
    old, new = (cell for cell in findings["cells"] if cell["status"] == "ok")
    assert old["facts"]["commit"] != new["facts"]["commit"]
    assert (
        new["made_of"]["right.gguf"] == hashlib.sha256((lab.folder / "right.gguf").read_bytes()).hexdigest()
    )
    assert [(pair["metric"], pair["a"]["build"], pair["b"]["build"]) for pair in findings["comparisons"]] == [
        ("pp16", "old", "new"),
        ("tg4", "old", "new"),
    ]
    assert all(len(figure["samples"]) == 2 for cell in (old, new) for figure in cell["metrics"].values())
    assert [(step["failure_class"], list(step["metrics"])) for step in old["extended"] + new["extended"]] == [
        (None, ["pp16", "tg4"]),
        ("model_load", []),
        (None, ["pp16 @ d64", "tg4 @ d64"]),
    ]


def test_a_silent_fall_back_to_the_cpu_is_a_failure(llama):
    lab = llama("", 'model = "right.gguf"')
    lab.edit('gpu = "none"', 'gpu = "vulkan"')
    assert lab.verdicts(lab.run()) == {"old": "cpu_fallback", "new": "cpu_fallback"}
    assert {run.exit_code for run in lab.results()} == {0}


@pytest.mark.parametrize(
    ("first", "later", "verdict"),
    [
        ("exit 0", "echo Paris", None),
        ("exit 1", "echo failed to load model; exit 1", "model_load"),
        ("exit 1", "echo Paris", "no_result"),
        ("echo Lyon; echo total time = 1 >&2; exit", "echo Paris", "wrong_result"),
    ],
)
def test_a_completion_whose_output_was_lost_is_asked_again(lab, first, later, verdict):
    completion = f"[ -e asked ] || {{ touch asked; {first}; }}; {later}"
    toml = '[[workload]]\nname = "llama"\nbin = "."\nmodel = "any.gguf"'
    lab.write(toml, **{"llama-completion": completion}).run()
    failure = lab.results()[0].outcome.failure
    assert (failure and failure.name) == verdict
