"""Servers that are started, awaited, loaded and stopped within their cells."""

import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest

from kernelscope import import_logs

import support
from support.engine_logs import LOGS
from support.ggml_models import write_toy_llama
from support.stacks import BASE, NEW_LLAMA, OLD_LLAMA

SMALL = f"""
python = "{sys.executable}"
prompts = 4
concurrency = 2
input_tokens = 6
output_tokens = 4
"""
COMPARED = {
    "output_throughput",
    "median_ttft",
    "p99_ttft",
    "median_itl",
    "p99_itl",
    "median_tpot",
    "median_e2e",
}


def made_up(lab, faults, more="", top=""):
    lab.write(f"""
        repeats = 1
        axes.fault = {faults}
        {top}
        [[workload]]
        name = "server"
        command = ["{sys.executable}", "server.py", "${{PORT}}", "{{fault}}"]
        {SMALL}{more}
    """)
    shutil.copy(Path(support.__path__[0], "made_up_server.py"), lab.folder / "server.py")
    return lab


def test_real_llama_servers_are_checked_loaded_and_compared(lab, conda):
    lab.write(f"""
        repeats = 1
        axes.build = [{{ name = "old", bin = "{conda(OLD_LLAMA)}" }}, {{ name = "new", bin = "{conda(NEW_LLAMA)}" }}]
        axes.case = [
            {{ name = "right", model = "right", gpu = "none" }},
            {{ name = "wrong", model = "wrong", gpu = "none" }},
            {{ name = "absent", model = "absent", gpu = "none" }},
            {{ name = "gpu", model = "right", gpu = "vulkan" }},
        ]
        run = {{ gpu = "{{case.gpu}}", env = {{ VK_ICD_FILENAMES = "/nonexistent", OMP_NUM_THREADS = 1 }} }}
        [[workload]]
        name = "server"
        engine = "llama"
        bin = "{{build.bin}}"
        model = "{{case.model}}.gguf"
        args = ["-t", "1"]
        extended = {{ top = 1, concurrencies = [3] }}
        {SMALL}
    """)
    write_toy_llama(lab.folder / "right.gguf", "Paris")
    write_toy_llama(lab.folder / "wrong.gguf", "Lyon")
    findings = lab.run()
    cases = {"right": "ok", "wrong": "wrong_result", "absent": "model_load", "gpu": "cpu_fallback"}
    assert lab.verdicts(findings) == {f"{b} {case}": v for b in ("old", "new") for case, v in cases.items()}
    assert {pair["metric"] for pair in findings["comparisons"]} == COMPARED
    assert not lab.processes()
    (wider,) = (run for run in lab.results() if run.stage == "extended")
    work = {"concurrency": "3", "prompts": "6", "input_tokens": "6", "output_tokens": "4"}
    assert work.items() <= wider.outcome.metrics[0].settings.items()
    assert "listening on http://127.0.0.1:" in lab.read(wider.log)
    (again,) = import_logs([lab.folder / wider.log]).results
    assert (again.status, again.metrics[0]) == ("ok", wider.outcome.metrics[0])


def test_each_way_for_a_server_to_fail_is_blamed_on_its_cause(lab):
    expected = {
        "none": (None, ""),
        "wrong": ("wrong_result", "Lyon"),
        "exits": ("no_result", "something new went wrong"),
        "locked": ("no_result", "HTTP 401"),
        "gpu": ("gpu_runtime_error", "CUDA error"),
        "crashes": ("no_result", "under load, the server was ended by signal 10"),
        "killed": ("killed", "signal 9"),
        "refuses": ("no_result", "4 of 4 requests failed: HTTP 400"),
        "short": ("no_result", "ends after 1 of 4 tokens"),
    }
    findings = made_up(lab, list(expected), "request_rate = 100").run()
    last = {run.cell: run for run in lab.results()}
    for cell in findings["cells"]:
        name, line = expected[cell["axes"]["fault"]]
        assert cell["failure_class"] == name
        assert not name or line in last[cell["id"]].outcome.failure.line
    assert not lab.processes()
    assert len({re.search(r"^port \d+", lab.read(run.log), re.M)[0] for run in lab.results()}) > 10
    # Each token takes 10 ms at least, and two requests run at once.
    figures = {m.test: m.value for run in last.values() for m in run.outcome.metrics}
    assert figures["median_e2e"] >= 40
    assert figures["median_e2e"] > figures["median_ttft"] >= 10
    assert figures["output_throughput"] <= 200


def test_a_server_that_is_never_ready_ends_at_the_time_limit(lab):
    assert lab.verdicts(made_up(lab, ["loading"], "timeout = 1").run()) == {"loading": "timeout"}
    assert not lab.processes()


def interrupt_under_load(lab):
    with lab.start() as runner:
        lab.wait_for(
            lambda: any("hanging" in log.read_text() for log in lab.folder.glob("raw_results/*.log"))
        )
        runner.send_signal(signal.SIGINT)


def test_ctrl_c_under_load_leaves_no_process(lab):
    interrupt_under_load(made_up(lab, ["hangs"]))
    assert not lab.processes()
    assert [run.stage for run in lab.results()] == ["simple"]


def test_a_client_of_ones_own_gets_the_port(lab):
    made_up(lab, ["none"], 'client = ["./client", "${PORT}"]')
    lab.write(lab.read("experiment.toml"), client=f'[ "$1" = "$PORT" ] && echo {shlex.quote(LOGS["sglang"])}')
    assert lab.run()["cells"][0]["metrics"]["median_ttft"]["samples"] == [70.5]


def test_a_server_in_a_container_without_a_network(lab, podman):
    # The host's Python, in an image that has none.
    folders = {sys.prefix, sys.base_prefix, "/usr", "/lib", "/lib64"}
    mounts = [str(path) for path in {*folders, os.path.realpath(sys.prefix)} if os.path.isdir(path)]  # noqa: PTH112
    top = f'run = {{ image = "{BASE}", gpu = "none", mounts = {mounts} }}'
    assert lab.verdicts(made_up(lab, ["none", "gpu"], top=top).run()) == {
        "none": "ok",
        "gpu": "gpu_runtime_error",
    }
    assert lab.verdicts(made_up(lab, ["loading"], "timeout = 3", top).run()) == {"loading": "timeout"}
    interrupt_under_load(made_up(lab, ["hangs"], top=top))
    assert not podman("ps", "--all", "--external", "--quiet").split()


@pytest.mark.parametrize(
    ("kind", "server", "client"),
    [
        ("vllm", "vllm serve org/m --host 127.0.0.1", "vllm bench serve"),
        ("sglang", "python3 -m sglang.launch_server --model-path org/m --host 127.0.0.1", "--backend=sglang"),
    ],
)
def test_vllm_and_sglang_get_their_own_clients(lab, kind, server, client):
    shown = lab.write(f'[[workload]]\nname = "{kind}"\nmodel = "org/m"')("run", "--dry-run").out
    assert (shown.count(server), shown.count(client)) == (2, 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("", "needs a `command`, or an `engine`"),
        ('engine = "vllm"', "`model` is missing"),
        ('command = ["serve", "--port", "8000"]', "`command` must hold ${PORT}"),
        ('engine = "vllm"\nmodel = "m"\nargs = ["--port=8000"]', "cannot set the host or the port"),
        ('engine = "vllm"\nmodel = "m"\nbench_args = ["-x"]', "the built-in one takes none"),
    ],
)
def test_a_server_that_could_not_run_is_refused(lab, keys, message):
    result = lab.write(f'[[workload]]\nname = "server"\n{keys}')("run", "--dry-run")
    assert result.code == 2
    assert message in " ".join(result.err.split())
