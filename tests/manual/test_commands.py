"""The manual's command lines run, page by page and in order, on samples and on stand-ins for AMD's tools."""

import re
import shlex

import pytest

from kernelscope.cli.main import build_parser
from kernelscope.cli.parsing import split_arguments

from support.manual_pages import PAGES, ROOT, commands_on, run_line

# These are only parsed here.
NOT_RUN = {
    r"kernelscope isa ": "tests/isa/test_manual.py runs it, beside the one solve that the tests can afford",
    r"gemm tensile .*--run": "needs an AMD GPU. tests/gemm/tensile/test_run.py has a stand-in for Tensile",
    r"kernelscope \w+ (-o )?sampled ": "needs Nsight Compute. tests/advice/test_hot_instructions.py has a stand-in",
    r"--kernel new|decode.py": "tests/speedups/test_edits.py and test_pdl.py run it, on a stand-in for NVIDIA's driver",
    r"--slurm": "needs a cluster, which tests/experiment/test_slurm.py starts",
}
# What a placeholder stands for, in the commands that start so.
NAMES = {
    "analyze": dict.fromkeys(("PATH", "PROFILE", "DIR", "A", "B"), "profile")
    | {"ARCH": "gfx942", "tuning": "winners", "sm_90a": "toy"},
    "asm": {"CAPTURE": "run", "PROFILE": "profile", "FILE": "old/libmine.so", "NAME": "softmax"},
    "experiment import": dict.fromkeys(("LOG", "DIR", "softab/experiments/2026-01-05_rocm"), "llama.log"),
    "experiment compare": dict.fromkeys(("OLD", "NEW", "NEWER"), "stored"),
    "experiment": {"DIR": "sizes", "VERSIONS": "versions"},
    "gemm merge": {"BASE": "base", "INCREMENTAL": "incremental", "A": "winners", "B": "winners"},
    "gemm": {"LOG": "gemms_1.log", "T": "template.yaml"},
    "kernels": {"FILE": "libmine.so"},
    "record": {"CMD": "./program", "PROGRAM": "./program"},
}


def is_run(line):
    return not any(re.search(pattern, line) for pattern in NOT_RUN)


def run(cli, line):
    starts = (names for start, names in NAMES.items() if line.startswith(f"kernelscope {start} "))
    return run_line(cli, line, next(starts, {}))


@pytest.mark.parametrize("page", [page for page in PAGES if commands_on(page)], ids=lambda page: page.name)
def test_a_pages_commands_run(page, cli, samples):
    for line in commands_on(page):
        if is_run(line):
            run(cli, line)
        else:
            for words in re.findall(r"kernelscope ([^|]+)", line):
                build_parser().parse_args(split_arguments(shlex.split(words))[0])


def test_no_reason_is_stale():
    lines = [line for page in PAGES for line in commands_on(page)]
    assert all(any(re.search(pattern, line) for line in lines) for pattern in NOT_RUN)


@pytest.mark.parametrize(
    ("page", "line"),
    [
        ("first-run.md", "kernelscope demo"),
        ("analyze.md", "kernelscope analyze sweep.csv"),
        ("experiment.md", "kernelscope experiment report examples/blas-experiment"),
    ],
)
def test_the_output_is_as_shown(page, line, cli, samples, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = (ROOT / "docs" / page).read_text()
    after = text.partition(f"$ {line}" if f"$ {line}" in text else line)[2].partition("\n")[2]
    shown = re.match(r"(    .*\n|\n)+", after)[0].replace("─", "").split("\n")
    printed = " ".join(run(cli, line).split())
    assert len(shown) > 4
    assert [text for text in shown if " ".join(text.split()) not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []
