"""Runs the search in a worker process, because a kernel that faults or hangs ruins its CUDA context."""

import logging
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

import msgspec

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.outputs import Folder
from kernelscope.core.processes import kill_tree
from kernelscope.core.programs import our_function, start
from kernelscope.core.stored import to_json
from kernelscope.gemm.cuda.messages import Finished, Job, Ready, Report, Running, Setup, Timed, Warned
from kernelscope.gemm.cuda.tuning import TunedGemm

_log = logging.getLogger(__name__)

_WORKER = our_function("kernelscope.gemm.cuda.worker", "serve")
# Loading libraries from a cold disk and compiling are slow, and no candidate's fault.
_IDLE_TIMEOUT_SECONDS = 600
_MAX_FAULTS = 8
_MIN_FLOPS_PER_SECOND = 1e12  # a candidate that is slower than this counts as hung
_REPORTS: msgspec.json.Decoder[Report] = msgspec.json.Decoder(Report)


class _WorkerLost(Exception):
    """The worker died or timed out."""


class Supervisor:
    """Starts a worker as needed, journals its timings, and bans the candidate that crashes or hangs it."""

    def __init__(self, setup: Setup, worker: Sequence[str] = _WORKER, hang_seconds: float = 20) -> None:
        self.setup = setup
        self._command, self._hang_seconds = worker, hang_seconds
        self._worker: subprocess.Popen[bytes] | None = None
        self._stderr: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread = b""
        self._version = 0
        self._aborted = False

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._stderr.close()

    def library_version(self) -> int:
        """Give the version of the cuBLASLt that the worker loads."""
        self._start()
        return self._version

    def abort(self) -> None:
        """End, from another thread, the search that is under way."""
        self._aborted = True
        self._kill()

    def search(self, job: Job, journal: Path) -> TunedGemm:
        """Tune one Gemm, reusing the times that `journal` holds from an interrupted search."""
        gemm, known = job.gemm, _read_journal(journal)
        unsettled = partial(TunedGemm, gemm=gemm, least_n=job.least_n, settled=False)
        began = time.monotonic()
        with Folder(journal.parent).append(journal.name) as lines:

            def note(timed: Timed) -> None:
                known[timed.name] = timed.ns
                lines.write(b"\n" + msgspec.json.encode([timed.name, timed.ns]))
                lines.flush()

            for _ in range(_MAX_FAULTS):
                self._start()
                running = None
                try:
                    left = max(began + job.seconds - time.monotonic(), 0)
                    self._send(msgspec.structs.replace(job, seconds=left, known=known))
                    timeout = self._hang_seconds + 10 * gemm.flops / _MIN_FLOPS_PER_SECOND
                    while True:
                        report = self._receive(timeout if running else _IDLE_TIMEOUT_SECONDS)
                        if isinstance(report, Finished):
                            seconds = round(time.monotonic() - began, 2)
                            return msgspec.structs.replace(report.tuned, least_n=job.least_n, seconds=seconds)
                        if isinstance(report, Timed):
                            note(report)
                        elif isinstance(report, Warned):
                            _log.warning(f"{gemm.label}: {report.message}")
                        running = report.name if isinstance(report, Running) else None
                except _WorkerLost as why:
                    self._stop()
                    if self._aborted:
                        return unsettled(note="the search was interrupted")
                    culprit = f"the candidate {running}" if running else "the search"
                    _log.warning(f"{gemm.label}: {culprit} {why}")
                    if not running:
                        return unsettled(note=f"the search {why}")
                    note(Timed(running, None))
        return unsettled(note=f"{_MAX_FAULTS} candidates faulted or hung")

    def _start(self) -> None:
        if self._worker:
            return
        self._stderr.seek(0)
        self._stderr.truncate()
        pipe = subprocess.PIPE
        self._worker = start(self._command, stdin=pipe, stdout=pipe, stderr=self._stderr, new_session=True)
        if self._aborted:
            self._kill()
        try:
            self._send(self.setup)
            ready = self._receive(_IDLE_TIMEOUT_SECONDS)
        except _WorkerLost as why:
            raise KernelscopeError(f"the tuner could not start: it {why}") from None
        self._version = ready.library_version if isinstance(ready, Ready) else 0

    def _kill(self) -> None:
        if worker := self._worker:
            kill_tree(worker.pid)

    def _stop(self) -> None:
        self._kill()
        if self._worker:
            with suppress(BrokenPipeError), self._worker:
                pass
        self._worker, self._unread = None, b""

    def _send(self, message: Setup | Job) -> None:
        assert self._worker
        assert self._worker.stdin
        # A worker that is gone shows at the next read.
        with suppress(BrokenPipeError):
            self._worker.stdin.write(to_json(message) + b"\n")
            self._worker.stdin.flush()

    def _receive(self, timeout: float) -> Report:
        assert self._worker
        assert self._worker.stdout
        while b"\n" not in self._unread:
            if not select.select([self._worker.stdout], [], [], timeout)[0]:
                raise _WorkerLost(f"hung for {timeout:.0f} s")
            more = os.read(self._worker.stdout.fileno(), 1 << 16)
            if not more:
                self._stderr.seek(0)
                said = self._stderr.read().decode(errors="replace").strip().splitlines()
                raise _WorkerLost(f"failed: {said[-1]}" if said else "crashed")
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return _REPORTS.decode(line)


def _read_journal(path: Path) -> dict[str, float | None]:
    known = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        # A kill can cut a line short. That candidate is simply timed again.
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            name, ns = msgspec.json.decode(line, type=tuple[str, float | None])
            known[name] = ns
    return known
