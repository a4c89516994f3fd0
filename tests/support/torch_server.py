"""Runs in PyTorch's environment. It imports PyTorch once, and forks for each script that a line of stdin names."""

import atexit
import json
import os
import runpy
import sys
import traceback

import torch
import torch._dynamo.backends.debugging
import torch._inductor.config
import transformers.models.llama.modeling_llama  # noqa: F401

torch.set_num_threads(1)
# With no gradient: a CUDA build cannot fork once autograd has run.
torch.compile(lambda x: x.sin(), backend="aot_eager")(torch.ones(2))
torch._dynamo.utils.counters.clear()


def run(script, variables):
    os.chdir(os.path.dirname(script))  # noqa: PTH120
    log = os.open(f"{script}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    atexit._clear()
    os.environ.update(variables)
    sys.path.insert(0, variables["PYTHONPATH"].split(os.pathsep)[0])
    __import__("kernelscope_hook").start_plugins()
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        return ending.code
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 0


for line in sys.stdin:
    if not (pid := os.fork()):
        os._exit(run(*json.loads(line)))
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
