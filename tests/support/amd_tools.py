"""Stand-ins for rocprofv3, hipblaslt-bench and a program that calls AMD's libraries."""

import json

ROCPROFV3 = """
import argparse, os, pathlib, re, subprocess, sys
if "--list-avail" in sys.argv:
    sys.exit(print("SQ_WAVES TCC_HIT_sum TCC_MISS_sum TCC_REQ_sum TCC_READ_sum TCC_WRITE_sum"))
parser, end = argparse.ArgumentParser(), sys.argv.index("--")
parser.add_argument("--pmc", nargs="*")
for flag in ("--kernel-trace", "--mangled-kernels", "--output-format", "--output-directory", "--output-file"):
    parser.add_argument(flag, nargs="?")
for trace in ("memory-copy", "hip-runtime", "marker", "rccl"):
    parser.add_argument(f"--{trace}-trace", action="store_true")
parser.add_argument("--kernel-include-regex", default="")
args = parser.parse_args(sys.argv[1:end])
folder = pathlib.Path(args.output_directory)
code = subprocess.call(sys.argv[end + 1 :], env={**os.environ, "STANDIN_TRACES": str(folder)})
if folder.exists():  # the program has written its own launches
    sys.exit(code)
if not re.search(args.kernel_include_regex, "_Z1fv.kd"):
    sys.exit(code)
from support.profiles import launch, long_rows, write_rows
values = {name: 3 if "HIT" in name else 1 for name in args.pmc or ()}
times = {"run": os.getpid() % 99, "ns": 9000 if values else 1000}
rows = [launch(id, "_Z1fv.kd", gpu="Agent 2", **times, **values) for id in (1, 2)]
write_rows(folder / ("7_counter_collection.csv" if values else "7_kernel_trace.csv"), long_rows(rows) or rows)
write_rows(folder / "7_agent_info.csv", [{"Logical_Node_Id": 2, "Agent_Type": "GPU", "Name": "gfx942"}])
sys.exit(code)
"""
# The default kernel and its time are from hipBLASLt's manual, whose winner takes 16.1 us.
BENCH = """#!{python}
import json, os, sys
with open("{folder}/calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
m = sys.argv[2]
if m == os.environ.get("FAIL"):
    sys.exit("error: NO solution found!")
_, header, row = open("{logs}/bench_output_winner.txt").read().replace(",1024,512,", f",{{m}},512,").splitlines()
if path := os.environ.get("HIPBLASLT_TUNING_FILE"):
    text = f"Git Version: {{os.environ.get('BUILD', 'abc')}}\\n    {{row}},gfx942:sramecc+:xnack-,304\\n"
    open(path, "a").write(open("{logs}/tuning_override_with_header.txt").read() if m == "512" else text)
elif (path := os.environ.get("HIPBLASLT_TUNING_OVERRIDE_FILE")) and not os.environ.get("DEAF"):
    index = open(path).read().split(",")[-3]
    row = row.replace("56537", index).replace("16.1189", os.environ.get("TUNED_US", "16.1189"))
else:
    row = row.replace("16.1189,56537", "28.5758,56073")
print("Winner:", header, row, sep="\\n")
"""
# Logs each call of a JSON file as its library would, and traces its launches as rocprofv3 would.
PROGRAM = """
import csv, json, os, sys
env, rows, clock = os.environ, [], 10**9 * os.getpid()
override = env.get("HIPBLASLT_TUNING_OVERRIDE_FILE")
tuned = bool(override and not env.get("OTHER_BUILD") and ",56537," in open(override).read())
for line, launches in json.load(open(sys.argv[1])):
    wins = tuned and "index 56073" in line
    log = env.get("HIPBLASLT_LOG_FILE" if "hipblaslt" in line else "ROCBLAS_LOG_BENCH_PATH")
    if log and line:
        with open(log.replace("%i", str(os.getpid())), "a") as out:
            print(line.replace("56073", "56537") if wins else line, file=out)
    for name, items, size in launches:
        start, clock = clock, clock + (10_000 if wins else 40_000)
        rows.append([2, 1, len(rows) + 1, name + ".kd", start, clock, size, 1, 1, *items])
print("step:", 8 if tuned else 10, "ms")
if folder := env.get("STANDIN_TRACES"):
    os.makedirs(folder, exist_ok=True)
    sizes = [f"{part}_Size_{axis}" for part in ("Workgroup", "Grid") for axis in "XYZ"]
    names = "Agent_Id Queue_Id Dispatch_Id Kernel_Name Start_Timestamp End_Timestamp".split()
    with open(f"{folder}/{os.getpid()}_kernel_trace.csv", "w") as out:
        csv.writer(out).writerows([names + sizes, *reversed(rows)])
    with open(f"{folder}/{os.getpid()}_agent_info.csv", "w") as out:
        out.write("Logical_Node_Id,Agent_Type,Name,Cu_Count,Product_Name\\n")
        out.write(f"2,GPU,{env.get('ARCH', 'gfx90a')},104,AMD Instinct MI210\\n")
"""


def bench_line(hipblaslt, trans_a, trans_b, m, n, k, kind, compute, batch, *_):
    return (
        f"{'hipblaslt-bench' if hipblaslt else 'rocblas-bench -f gemm_strided_batched_ex'} -m {m} -n {n} -k {k} "
        f"--transA {trans_a} --transB {trans_b} -r {kind} --compute_type {compute} --batch_count {batch} "
        f"--lda {m if trans_a == 'N' else k} --ldb {k if trans_b == 'N' else n} --ldc {m} --ldd {m}"
    )


def real_calls(shared_data):
    """For each real library and GPU, bench lines with the kernels and grids that it launched for them."""
    answers = json.loads((shared_data / "binaries/selection.json").read_text())
    return {
        (one["package"], one["target"], one["compute_units"]): [
            (
                bench_line("hipblaslt" in one["package"], *case),
                [(answers["kernel_names"][name], items, size) for name, items, size in case[-1]],
            )
            for case in one["cases"]
        ]
        for one in answers["sets"]
    }
