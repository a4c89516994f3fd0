"""A process with two copies of one cuBLAS, the second under a hashed name as wheels vendor it."""

import pytest

from kernelscope.core.gemm import dense_gemm

from support.standins import HERE
from support.tunings import library_winner, store

HOST = """
import ctypes, os, sys, _ctypes
loaded = {}
for word in sys.argv[1:]:
    verb, name = word.split(":")
    if verb == "close":
        _ctypes.dlclose(loaded[name]._handle)
    elif verb in ("run", "finish"):
        getattr(loaded[name], verb)()
    else:
        loaded[name] = ctypes.CDLL(f"libextension{name}.so", getattr(os, f"RTLD_{verb.upper()}"))
"""
PYTHON_SCRIPTS = {
    "local:1 local:2 run:1 run:2 finish:1 finish:2 run:2 run:1": [1, 2, 2, 1],
    "local:2 run:2 local:1 run:1 run:2": [2, 1, 2],
    "local:2 global:1 run:2 run:1": [2, 1],
    "global:1 local:2 run:2": [1],
    "local:1 run:1 finish:1 close:1 local:2 run:2 finish:2": [1, 2],
}


@pytest.fixture(scope="module", autouse=True)
def extensions(standin, vendored, link):
    plain = standin / "libcublas.so.13", standin / "libcublasLt.so.13"
    link(standin / "libextension1.so", "-O2", HERE / "extension.c", *plain)
    link(standin / "libextension2.so", "-O2", HERE / "extension.c", *vendored)
    link(standin / "linked", "-DMAIN", HERE / "extension.c", *plain, "-ldl")


def printed(copies):
    return "".join(f"copy {copy}: 15 15\n" for copy in copies)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(("script", "reached"), PYTHON_SCRIPTS.items())
def test_each_caller_reaches_the_copy_that_it_does_without_us(on_standin, tmp_path, script, reached, tuned):
    winners = [library_winner(dense_gemm(8, 8, 8, "f32"), api=api) for api in ("cublas", "cublaslt")]
    store(tmp_path / "tuning", winners * tuned)
    (tmp_path / "host.py").write_text(HOST)
    assert on_standin(script, entry=["host.py"]).out == printed(reached)
    outcome = on_standin(f"apply tuning -- python3 host.py {script}")
    assert (outcome.code, outcome.out) == (0, printed(reached))
    assert (f"rerouted {2 * len(reached)} of {2 * len(reached)}" in outcome.err) == tuned


def test_the_programs_own_copy_serves_its_plugins_as_the_loader_has_it(on_standin):
    outcome = on_standin("record -o capture -- linked libextension2.so")
    assert (outcome.code, outcome.out) == (0, printed([1, 1]))
