"""The real command line in a real shell, on the stand-in GPU."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.tunings import library_tuning

APPLY, RECORD = "kernelscope apply tuning --", "kernelscope record -o capture --"
wrappers = pytest.mark.parametrize("wrapper", [APPLY, RECORD], ids=["apply", "record"])
# The search needs a real GPU, so `optimize` takes up a finished tuning.
_ENTRY = """
import sys
if sys.argv[1] == "optimize":
    import kernelscope.speedups.cublas.search as job
    from kernelscope.gemm.cuda.tuning import read_tuning
    job.tune_workload = lambda workload, folder, *_: read_tuning(folder)
from kernelscope.cli.main import main
sys.exit(main())
"""


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.01)


def state(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def _usual_signals():
    # The tests may run as a background job, or under nohup.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)


class Shell:
    """Runs lines of bash in `folder`, each in a session of its own."""

    def __init__(self, folder, standin):
        self.folder, self.started = folder, []
        self.variables = {"LD_LIBRARY_PATH": str(standin), "PATH": f"{folder}:{standin}:{os.environ['PATH']}"}
        self.script("kernelscope", f"#!{sys.executable}{_ENTRY}")
        library_tuning(folder / "tuning")
        library_tuning(folder / "kernelscope-out/tuning")

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def start(self, line, prepare=lambda: None, **options):
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            ["bash", "-c", line],
            cwd=self.folder,
            env=os.environ | self.variables,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: (_usual_signals(), prepare()),
            **{"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, **options},
        )
        self.started.append(process)
        return process

    def __call__(self, line, **options):
        process = self.start(line, **options)
        said = process.communicate(timeout=60)
        assert "Traceback" not in (said[1] or "")
        return subprocess.CompletedProcess(line, process.returncode, *said)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def ready(self):
        """Wait until the program has written its process id to the file `ready`."""
        wait_for(lambda: self.lines("ready"))
        return int(self.lines("ready")[0])


@pytest.fixture
def shell(standin, tmp_path):
    shell = Shell(tmp_path, standin)
    yield shell
    for process in shell.started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
