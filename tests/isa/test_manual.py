"""The manual's `isa` command lines run, from the answers that the session's solve has cached."""

import json
import shutil

import msgspec

from kernelscope.cli.main import build_parser
from kernelscope.results import Seeded, Solved

from support.gpu_code import compile_cuda
from support.manual_pages import PAGES, ROOT, commands_on, run_line

SOFTMAX = 'extern "C" __global__ void softmax(float* x) { x[threadIdx.x] *= SCALE; }'


def test_the_manuals_commands_run(cli, solved, part_of_sm_89, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELSCOPE_CACHE", str(tmp_path))
    (tmp_path / "isa").mkdir()
    shutil.copyfile(solved.cache, tmp_path / f"isa/sm_90a-{solved.nvdisasm}.sqlite")
    (tmp_path / "spec-sm_89").symlink_to(part_of_sm_89.spec)
    (tmp_path / "my.cubin").write_bytes(compile_cuda("sm_90a", source=SOFTMAX))
    names = {"SPEC": "spec", "FILE": "my.cubin", "libcublas.so.13": "my.cubin"}
    # In the order of reading, since a page uses the files that earlier ones made.
    contents = (ROOT / "README.md").read_text().partition("## Manual")[2]
    pages = sorted(PAGES, key=lambda page: contents.find(f"(docs/{page.name})"))
    for line in (line for page in pages for line in commands_on(page) if "kernelscope isa " in line):
        step = line.split()[2]
        if step == "measure":
            # test_latencies.py runs it, on a model of a GPU.
            assert build_parser().parse_args(line.split()[1:]).spec == "spec"
        elif step == "solve" and (tmp_path / "spec").exists():
            # It differs only in its spelling, and even a cached solve takes seconds.
            assert build_parser().parse_args(line.split()[1:]).arch in ("sm_90a", "SM90a")
        elif step in ("solve", "scan", "populate-cache", "mutate"):
            keys = json.loads(run_line(cli, f"{line} --json", names))
            fields = msgspec.structs.fields(Solved if step == "solve" else Seeded)
            assert list(keys) == [field.name for field in fields]
        else:
            run_line(cli, line, names)
    assert (tmp_path / "new.cubin").read_bytes() == (tmp_path / "my.cubin").read_bytes()
