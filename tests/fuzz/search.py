"""One turn of one target under atheris: `python -m fuzz.search TARGET SECONDS HOME SCRATCH`.

Limits are in processor time, so that a busy machine neither shortens a turn nor makes an input look slow.
"""

import logging
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

SECONDS_AN_INPUT = 10
MEMORY_MIB = 2048
LONGEST_INPUT = 1 << 16


class TooSlow(BaseException):
    """No Exception, so that the code under test cannot swallow it."""


def _too_slow(*_):
    raise TooSlow(f"one input took {SECONDS_AN_INPUT} s")


def _keep(data, error, findings):
    """Save the shortest input for each place that raises."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next((f for f in reversed(frames) if "/src/kernelscope/" in f.filename), frames[-1])
    path = findings / f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        path.with_suffix(".txt").write_text(traceback.format_exc(), errors="replace")


def search(name, seconds, home, scratch):
    os.environ["KERNELSCOPE_CACHE"] = str(scratch / "cache")
    # libFuzzer samples the resident size once a second. This stops what grows faster.
    resource.setrlimit(resource.RLIMIT_DATA, (2 * MEMORY_MIB << 20,) * 2)
    logging.disable()
    import atheris

    # Never left, because commands import their modules late.
    with atheris.instrument_imports(include=["kernelscope"], enable_loader_override=False):
        from fuzz.mutations import mutate
        from fuzz.targets import SEARCHES

        target = SEARCHES[name]
        for number, seed in enumerate(target.seeds(scratch)):
            (home / "corpus" / f"seed-{number}").write_bytes(seed)
        # The imports that this brings are neither a slow input nor time spent on the search.
        target.attempt((home / "corpus/seed-0").read_bytes(), scratch / "input")
        signal.signal(signal.SIGPROF, _too_slow)
        tally = os.open(scratch / "tally", os.O_WRONLY | os.O_CREAT)
        start, runs = time.process_time(), 0

        def attempt(data):
            nonlocal runs
            try:
                signal.setitimer(signal.ITIMER_PROF, SECONDS_AN_INPUT)
                target.attempt(data, scratch / "input")
            except (Exception, TooSlow) as error:
                _keep(data, error, home / "findings")
            signal.setitimer(signal.ITIMER_PROF, 0)
            runs, spent = runs + 1, time.process_time() - start
            os.pwrite(tally, b"%.1f %d" % (spent, runs), 0)
            # atheris never frees the result of a comparison, and with numpy that is a whole array.
            if spent >= seconds or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10 > MEMORY_MIB // 2:
                os._exit(0)

        options = {
            # By the clock, and only for a hang in compiled code, which takes no signal of ours.
            "timeout": 1200,
            "report_slow_units": 1200,
            "rss_limit_mb": MEMORY_MIB,
            "max_len": LONGEST_INPUT,
            "artifact_prefix": f"{home}/findings/",
        }
        atheris.Setup(
            [name, *(f"-{key}={value}" for key, value in options.items()), str(home / "corpus")],
            attempt,
            custom_mutator=lambda data, most, seed: mutate(data, seed)[:most] or atheris.Mutate(data, most),
        )
        atheris.Fuzz()


if __name__ == "__main__":
    search(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))
