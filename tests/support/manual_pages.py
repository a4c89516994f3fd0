"""Finds the command lines on the manual's pages, and runs them as a shell would."""

import glob
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
_COMMAND = re.compile(r"^    (?:\$ )?((?:.* \| )?kernelscope .+)|`(kernelscope [^`]+)`", re.MULTILINE)
_MENTION = re.compile(r"kernelscope (?!demo|doctor)((gemm|isa|experiment) )?[a-z-]+")


def commands_on(page):
    """Give a page's command lines in order. A command's bare name is none."""
    lines = (shown or inline for shown, inline in _COMMAND.findall(page.read_text().replace("\\\n", " ")))
    return [re.sub(r" +# .*", "", line) for line in lines if not _MENTION.fullmatch(line)]


def run_line(cli, line, names):
    """Run a line with `names` in place of its words, and give what it printed."""
    line = re.sub(r"\[(--[\w-]+)\]", r"\1", line).replace("/opt/rocm", "rocm")
    line = " ".join(names.get(word, word) for word in line.split(" "))
    if re.search(" [|<>] ", line):
        script = f'kernelscope() {{ "$0" -m kernelscope "$@"; }}; set -o pipefail; {line}'
        done = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
        code, out, err = done.returncode, done.stdout, done.stderr
    else:
        words = [found for word in shlex.split(line)[1:] for found in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        code, out, err = vars(cli(*words)).values()
    assert code == 0, f"{line}\n{out}{err}"
    return out
