"""A new command, argument or writer fails here until it is known to keep the rule for outputs."""

import ast
from pathlib import Path

import kernelscope

from support import interface
from support.output_table import FILES, FOLDERS, OTHERS

SOURCE = Path(kernelscope.__file__).parent
# Each command's arguments that take any text and name no output.
NO_OUTPUTS = {
    "optimize": "kernel metric library spec try_settings without",
    "demo": "",
    "doctor": "",
    "record": "counters kernel",
    "analyze": "paths path kernel dispatch block list_metrics arch tuning spec library gui",
    "apply": "tuning kernel",
    "which": "log library arch",
    "kernels": "paths kernel arch",
    "asm": "path kernel arch library diff diff_kernel diff_arch spec",
    "gemm list": "logs arch",
    "gemm tune": "logs library bench",
    "gemm tensile": "hipblaslt_log gridbase_config tensile_config arch logic",
    "gemm merge": "base incremental",
    "isa solve": "arch nvdisasm filter",
    "isa scan": "files arch nvdisasm",
    "isa populate-cache": "arch nvdisasm",
    "isa mutate": "arch nvdisasm",
    "isa encode": "file spec",
    "isa decode": "file spec",
    "isa verify": "files spec nvdisasm",
    "isa diff": "a b filter",
    "isa disassemble": "path kernel spec",
    "isa assemble": "path spec cubin",
    "isa check": "path kernel spec cubin",
    "isa measure": "spec",
    "experiment new": "name template",
    "experiment build": "cell",
    "experiment run": "cell analyst",
    "experiment report": "analyst",
    "experiment import": "logs signatures analyst axes",
    "experiment compare": "folders axes",
}
# The most calls with which a module may write other than through a `Folder`, by the reason.
WRITERS = {
    "a file that the user names, after check_outputs": "api/analyze 1, api/isa_kernels 2, api/kernels 1, "
    "cli/asm 1, cli/which 1, isa/solver/cache 3, profile/export 6, profile/perfetto 2, api/experiment 2, "
    "api/experiment_compare 2",
    "the cache": "binary/cache 1, core/files 3, experiment/hashes 1, gemm/cuda/compiler 2, "
    "gemm/hipblaslt/override 1, launch/build 4, recording/pytorch_plugin/build 2, "
    "profile/readers/column_cache 3, profile/readers/ncu_samples 1",
    "a temporary folder": "binary/disassembly/llvm 1, binary/disassembly/sass 1, gemm/hipblaslt/bench_client 1, "
    "gemm/hipblaslt/tuner 1, gemm/tensile/merge 1, isa/solver/prober 3, recording/cupti 2, recording/rocprofv3 4, "
    "launch/hook 1, launch/site/kernelscope_hook 1, speedups/settings/in_program/checks/judge 1, "
    "profile/readers/ncu_report 2, profile/readers/sqlite 2",
    "a path that a Folder gave, or one that must be new": "gemm/tensile/install 1, gemm/tensile/run 2, "
    "experiment/journal 2, experiment/recording 1, experiment/runner 1, profile/capture 2, "
    "speedups/settings/search 1, speedups/settings/tuned 1",
    "/dev/null": "cli/streams 1",
}
WRITING = {"write_atomic", "atomic_path", "write_text", "write_bytes", "touch", "mkdir", "makedirs", "unlink"}
WRITING |= {
    "rmdir",
    "rmtree",
    "rename",
    "symlink_to",
    "hardlink_to",
    "chmod",
    "copy2",
    "copyfile",
    "copytree",
}
WRITING |= {"os.replace", "os.remove", "os.open", "shutil.copy", "shutil.move", "sqlite3.connect", "FileLock"}


def writes_in(source):
    count = 0
    for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func)
        last, given = name.rpartition(".")[2], [*call.args, *(keyword.value for keyword in call.keywords)]
        modes = [one.value for one in given if isinstance(one, ast.Constant) and isinstance(one.value, str)]
        opens = last == "open" and any(
            set(mode) <= set("rwaxbt+") and set(mode) & set("wax+") for mode in modes
        )
        count += bool(opens or {name, last} & WRITING)
    return count


def test_every_argument_that_may_be_a_path_is_tested_or_is_no_output():
    tested = {*FILES, *FOLDERS, *OTHERS}
    for name, _, arguments in list(interface.commands())[1:]:
        command = name.removeprefix("kernelscope ")
        texts = {
            one.dest
            for one in arguments
            if one.type in (None, str, Path) and one.nargs != 0 and not one.choices
        }
        untested = {dest for dest in texts if f"{command} {dest}" not in tested}
        assert untested == set(NO_OUTPUTS[command].split()), (
            f"{command}: add its outputs to tests/support/output_table.py"
        )


def test_nothing_else_writes():
    found = {str(path.relative_to(SOURCE))[:-3]: writes_in(path.read_text()) for path in SOURCE.rglob("*.py")}
    allowed = dict(entry.split() for entries in WRITERS.values() for entry in entries.split(", "))
    over = {name for name, count in found.items() if count > int(allowed.get(name, 0))}
    assert over == {"core/outputs", "core/atomic", "core/locks"}, (
        "use core/outputs.py, or give the reason here"
    )


def test_a_bypass_is_noticed():
    assert writes_in("Path(a).write_text(b); open(a, 'w'); a.open(mode='ab'); shutil.move(a, b)") == 4
    assert writes_in("a.open('rb'); open('data.txt'); text.replace(a, b); Folder(a).write(b, c)") == 0
