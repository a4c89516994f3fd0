"""Inputs that once broke a parser, cut down to what matters."""

import tracemalloc

import numpy as np
import pytest
from gemm.tensile.selection.test_which import SOLUTIONS, branches, holds

from kernelscope import InputError, KernelscopeError, list_gemms, open_isa
from kernelscope.isa import syntax

from fuzz.seeds import ROCPD, joined
from fuzz.targets import TARGETS
from support.gpu_code import assemble_amd

LOGIC = "MinimumRequiredVersion: 4\nProblemType: {}\nSolutions: [{}]\nArchitectureName: "
ALIASES = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
TABLE = "Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp"
NCU = '"ID","Kernel Name","Block Size","gpu__time_duration.sum","launch__registers_per_thread"\n"","","","s",""\n'
DETAILS = "ID,Kernel Name,Metric Name,Metric Value\n"
KERNEL = {"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 1, "args": {"External id": 1}}
NSYS_GPU = ["name", "computeMajor", "computeMinor", "smCount"]
BENCH = "hipblaslt-bench -m 1 -n 1 -k 1\n"
BUILT = 'workload = [{name = "w", bench = ["true"]}]\nrun = {image = "a", runtime = "podman", gpu = "none"}\n'
LLAMA = '{"build_commit": "a", "avg_ts": 1, "n_prompt": 1, "model_type": "%s"}\n'
WHISPER = "".join(f"whisper_print_timings: {part} time = 1 ms\n" for part in ("total", "encode"))
# At quadratic cost, it would take hours.
WORD = "a" * 1_000_000


def product(dims, id=1):
    facts = {"External id": id, "Input Dims": dims, "Input type": ["float"] * 2}
    return {"cat": "cpu_op", "name": "aten::mm", "args": facts}


def library(logic):
    return joined({"solutions": SOLUTIONS, "library": logic})


def rocpd(table, column, value):
    names, row = ROCPD[table]
    return joined(
        ROCPD | {table: [names, [value if n == column else v for n, v in zip(names, row, strict=True)]]}
    )


def nsys(**tables):
    kernels = [["start", "end", "shortName"], [1, 2, 1]]
    return joined({"StringIds": [["id", "value"], [1, "k"]], "CUPTI_ACTIVITY_KIND_KERNEL": kernels} | tables)


def with_table(rows):
    return LOGIC + f"gfx942\nExactLogic: {rows}\n"


def spec(*fields, shape="NOP", marks=([],), tables=()):
    encoding = {"shape": shape, "word": "1879" + "0" * 28, "fields": fields, "tables": tables, "marks": marks}
    ours = {"version": 1, "arch": "sm_89", "nvdisasm": "13", "encodings": [encoding]}
    return joined({"form": {"kernelscope": ours}})


def times(analysis):
    return [kernel.total_ns for kernel in analysis.kernels]


def tool(logs):
    return logs.results[0].tool


def model(logs):
    return logs.results[0].metrics[0].settings["model"]


def unread_calls(ranking):
    return ranking.unread_count


# A target, its input, and a part of the message.
REFUSED = {
    "aliases of aliases": ("logic", ALIASES + LOGIC + "*a40", "aliases of aliases"),
    "an alias of itself": ("logic", with_table([]) + "x: &x [*x]", "nested too deeply"),
    "spaced brackets": ("logic", LOGIC + "[ " * 100_000, "nested too deeply"),
    "a wrong tag": ("template", "a: !!bool 2", "does not fit its type"),
    "a huge speed": ("logic", with_table([[[1, 1, 1], [0, 10**400]]]), "malformed"),
    "a huge CU count": ("logic", LOGIC + f"gfx942 CUCount={'9' * 5000}", "CUCount"),
    "half a surrogate pair": ("grid", r'- "\ud800": 1', "not a grid file"),
    "half a formula": ("formula", "1 +", "cannot be read"),
    "a deep formula": ("formula", "1" + "+1" * 900, "nested"),
    "a huge block": ("ncu", NCU + '"0","k","(9999999999, 1, 1)","1","8"', "damaged"),
    "too many registers": ("ncu", NCU + '"0","k","","1","1e30"', "damaged"),
    "columns in another order": ("ncu", "ID,Metric Value,Metric Name,Kernel Name\n0,1", "2 of 4 columns"),
    "an id of many digits": (
        "ncu",
        DETAILS + "".join(f"{id},k,{name},1\n" for id in "01" for name in "ab") + f"{'9' * 20},k,a,1",
        "1 of 2 metrics",
    ),
    "a number for a counter": ("databases", rocpd("counters_collection", "counter_name", 1), "damaged"),
    "a long number": ("experiment", f"seed = {'9' * 5000}", "not valid TOML|64 bits"),
    "a long hex number": ("experiment", f"axes.a = [0x{'f' * 5000}]", "64 bits"),
    "a deep table": ("experiment", f"run{'.a' * 100} = 1", "nested"),
    "a key of many parts": ("experiment", f"run{'.a' * 100_000} = 1", "nested"),
    "a long file name": ("experiment", f"{BUILT}build.file = '{'a' * 300}'", "too long"),
    "a long model folder": (
        "experiment",
        BUILT.replace('"w", bench = ["true"]', f'"llama", model = "{"a" * 300}/m"'),
        "too long",
    ),
    "a text for a register": (
        "isa-spec",
        spec({"kind": "R", "fixed": "x"}, shape="NOP R", marks=[[], [], []]),
        "no number",
    ),
    "a register of thousands of digits": (
        "isa-spec",
        spec({"kind": "R", "scale": 10**4000, "inverted": 10**4000}, shape="NOP R", marks=[[], [], []]),
        "wider than the word",
    ),
    "a register of one bit, thousands of times": (
        "isa-spec",
        spec({"kind": "R", "bits": [25] * 16_000}, shape="NOP R", marks=[[], [], []]),
        "wider than the word",
    ),
    "a mark of many pieces": ("isa-spec", spec(marks=[[""] * 3000]), "too many pieces"),
    "a modifier without its dot": ("isa-spec", spec(marks=[["|"]]), "its own line"),
    "a percent sign": ("isa-spec", spec(marks=[["%"]]), "its own line NOP%"),
}
# A target, its input, what to take from the result, and what that must be.
READ = {
    "a long word in JAX's details": (
        "jax",
        '{"traceEvents": [{"ph": "X", "pid": 1, "tid": 0, "name": "k", "ts": 1, "dur": 3, '
        f'"args": {{"kernel_details": "regs:16 {WORD}"}}}}]}}',
        times,
        [3000],
    ),
    "a long word in a profile": ("gemm-logs", BENCH + f"- {{ function: matmul, {WORD}}}", unread_calls, 1),
    "a long word in a trace": (
        "gemm-logs",
        BENCH + f"[cublasLt][Trace][cublasLtMatmul] {WORD}",
        unread_calls,
        1,
    ),
    "a bad part that is not needed": (
        "tensile-library",
        library(branches("Problem", (holds("Or", [holds("TruePred"), 1]), {"type": "Single", "index": 0}))),
        lambda calls: calls[0].solution_index,
        0,
    ),
    "many empty lines": ("experiment-logs", "\n" * len(WORD) + "x", tool, None),
    "empty lines after JSON": ("experiment-logs", LLAMA % "m" + "\n" * len(WORD) + "x", model, "m"),
    "half a surrogate pair": ("experiment-logs", LLAMA % "\\ud800", model, "?"),
    "no such signal": (
        "experiment-logs",
        "run failed (exit -999)",
        lambda logs: "signal 999" in str(logs.results[0]),
        True,
    ),
    "a word that repeats": ("experiment-logs", WHISPER + "whisper_" * 100_000, tool, "whisper"),
    "a phrase that repeats": ("experiment-logs", WHISPER + "processing '" * 30_000, tool, "whisper"),
    "an endless dispatch": ("rocprof", f"{TABLE}\n1,k,0,1e999\n2,k,0,1e999\n3,k,0,5", times, [5]),
    "an endless amount": (
        "ncu",
        "ID,Kernel Name,dram__bytes.sum\n,,Mbyte\n0,k,1\n1,k,1\n2,k,1e308",
        lambda analysis: analysis.dispatch_count,
        3,
    ),
    "a no-break space": ("gemm-logs", BENCH.replace(" ", "\xa0"), lambda ranking: len(ranking.gemms), 1),
    "many empty lines in a listing": (
        "sass-listing",
        "\n" * len(WORD) + "0" * 32,
        lambda words: words,
        [[0]],
    ),
    "a ragged head of life ranges": (
        "solver-listing",
        "// +-\n// | GPR |\n// |\n",
        lambda read: read[1][0],
        None,
    ),
    "blanks after an address": ("solver-listing", "/*0*/" + " " * len(WORD), lambda read: read[0][0], ""),
    "a list for a name": ("kineto", joined([KERNEL, {"cat": "cpu_op", "name": []}]), times, [1000]),
    "a list for an id": ("kineto", joined([KERNEL, product([[1, 1], [1, 1]], id=[])]), times, [1000]),
    "a list for a size": ("kineto", joined([KERNEL, product([[[], 1], [1, 1]])]), times, [1000]),
    "a kernel with no name": ("databases", rocpd("kernels", "name", None), times, [20]),
    "a counted kernel with no name": (
        "databases",
        rocpd("counters_collection", "kernel_name", None),
        times,
        [20],
    ),
    "a GPU with no name": ("databases", nsys(TARGET_INFO_GPU=[NSYS_GPU, [None, 9, 0, 132]]), times, [1]),
    "a graph with no start": (
        "databases",
        nsys(CUPTI_ACTIVITY_KIND_GRAPH_TRACE=[["start", "end"], [None, 1]]),
        times,
        [1],
    ),
}


def run(target, data, folder):
    return TARGETS[target].run(data.encode() if isinstance(data, str) else data, folder)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(name, tmp_path):
    target, data, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        run(target, data, tmp_path)


@pytest.mark.parametrize("name", READ)
def test_is_read(name, tmp_path):
    target, data, part, expected = READ[name]
    assert part(run(target, data, tmp_path)) == expected


def test_an_address_past_the_words_that_nvdisasm_was_given(tmp_path):
    with pytest.raises(KernelscopeError, match="past the code"):
        run("solver-listing", " /*ffff0*/ NOP ;", tmp_path)


@pytest.mark.parametrize(("events", "block"), [(b"kernel\tone\tk\n", 1), (b"kernel\t1\tk\n", 1 << 31)])
def test_a_damaged_spool(events, block, tmp_path):
    with pytest.raises(KernelscopeError, match="recording is damaged"):
        run("spool", joined(events, [[1, 10, 20, 0, 7, *[block] * 6, 32, 0, 0, 1]]), tmp_path)


def test_a_line_table_of_endless_empty_entries(program, tmp_path, caplog):
    data = assemble_amd(program, tmp_path / "k.co", ["k"], dwarf=5).read_bytes()
    # The opcodes' lengths, after which come the folders' columns and their count.
    tables = data.index(bytes([13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])) + 13
    damage = b"\0" + b"\xff" * 8 + b"\x7f"
    assert run("dwarf", data[:tables] + damage + data[tables + len(damage) :], tmp_path) == {None}
    assert "the table of folders has empty entries" in caplog.text


def test_an_encoding_whose_tables_lack_its_own_word(tmp_path):
    table = {"bits": [72], "marks": [0], "rows": {"1": [".A"]}}
    (tmp_path / "isa.json").write_bytes(spec(marks=[[0]], tables=[table]))
    with pytest.raises(KernelscopeError, match="lack its own word"):
        open_isa(tmp_path / "isa.json").encode("NOP ;")


def test_an_operand_of_many_words():
    assert syntax.parse("RET" + " R1" * 660).numbers == (1,) * 660


@pytest.mark.parametrize("target", ["amd-tuning", "logic", "isa-spec"])
def test_a_short_file_takes_little_memory(target, tmp_path):
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            run(target, "\U0001f600", tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


def test_a_profile_entry_that_never_closes_over_indented_lines(tmp_path):
    # The indentation could be matched in many ways, and each line multiplied them.
    log = '- { rocblas_function: "rocblas_sgemm", M: 1,' + ("\n" + " " * 2000 + "x") * 30 + "\n" + BENCH
    (tmp_path / "log").write_text(log)
    assert [row.gemm.m for row in list_gemms(tmp_path / "log", arch="MI300X").gemms] == [1]


@pytest.mark.parametrize(("kernel", "module"), [(1, -1), (1 << 40, 1)])
def test_a_spools_numbers_of_over_32_bits(tmp_path, kernel, module):
    (folder := tmp_path / "7-0").mkdir()
    (folder / "events").write_text(f"kernel\t{kernel}\tk\n")
    np.array([kernel, 1, 2, *[0] * 11, 5]).tofile(folder / "dispatches")
    np.array([5, 0, 0, 0, module]).tofile(folder / "launches")
    dispatches = TARGETS["spool"].read(folder / "events").dispatches
    assert dispatches.select(["kernel", "code"]).to_pylist() == [{"kernel": "k", "code": None}]
