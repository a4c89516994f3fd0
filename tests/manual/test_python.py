"""The examples of docs/python.md run, print what their comments say, and pass mypy."""

import re
import subprocess
import sys

import pytest

from support.manual_pages import ROOT

_SECTIONS = (ROOT / "docs/python.md").read_text().split("\n## ")
EXAMPLES = {
    section.partition("\n")[0]: code
    for section in _SECTIONS
    for code in re.findall(r"```python\n(.*?)```", section, re.DOTALL)
}


@pytest.mark.parametrize("title", EXAMPLES)
def test_an_example_prints_what_it_says(title, samples):
    printed = []
    code = compile(EXAMPLES[title].replace("/opt/rocm", "rocm"), title, "exec")
    exec(code, {"print": lambda *values: printed.append(" ".join(map(str, values)))})
    assert printed
    assert printed == re.findall(r"print\(.*\)  # (.*)", EXAMPLES[title])


def test_the_examples_are_typed_and_a_mistake_is_caught(tmp_path):
    files = [tmp_path / f"example{number}.py" for number in range(len(EXAMPLES) + 1)]
    mistake = "import kernelscope\nkernelscope.analyze('run').kernels[0].total_ms\n"
    for file, code in zip(files, [mistake, *EXAMPLES.values()], strict=True):
        file.write_text(code)
    # In the checkout, to share the strict settings and the cache of `make lint`.
    done = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True)
    assert re.findall(r"(example\d+).py:\d+: error.*\[(.*)\]", done.stdout) == [("example0", "attr-defined")]
    assert "Found 1 error" in done.stdout
