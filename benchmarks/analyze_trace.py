"""CPU time and memory of `analyze` on PyTorch traces: repeated to a given size, or as they are beside TraceLens.

    python benchmarks/analyze_trace.py TRACE [--gigabytes 5]
    python benchmarks/analyze_trace.py TRACE.. --peer TraceLens_generate_perf_report_pytorch

Each repeat has later times and new correlation ids.
"""

import argparse
import json
import shlex
import sys
import tempfile
from pathlib import Path

import msgspec
from analyze_speed import compile_bytecode, measure

from kernelscope.core.files import open_bytes


def repeat_trace(source: Path, path: Path, size: float) -> int:
    with open_bytes(source) as stream:
        trace = json.load(stream)
    events = trace.pop("traceEvents")
    timed = [event for event in events if "ts" in event]
    period = round(max(e["ts"] + e.get("dur", 0) for e in timed) - min(e["ts"] for e in timed)) + 1
    correlated = [event["args"] for event in events if "correlation" in event.get("args", ())]
    ids, repeats = max(args["correlation"] for args in correlated) + 1, 0
    with path.open("wb") as out:
        out.write(msgspec.json.encode(trace)[:-1] + b',"traceEvents":[')
        while out.tell() < size:
            out.write(b"," * bool(repeats) + msgspec.json.encode(events)[1:-1])
            repeats += 1
            for event in timed:
                event["ts"] += period
            for args in correlated:
                args["correlation"] += ids
        out.write(b"]}")
    return repeats * len(events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--peer", type=shlex.split, help="the command that writes TraceLens's report")
    args = parser.parse_args()
    ours = (sys.executable, "-m", "kernelscope", "analyze")
    with tempfile.TemporaryDirectory() as name:
        compile_bytecode(
            Path(name), [*ours, args.traces[0]], *([[*args.peer, "--help"]] if args.peer else [])
        )
        for trace in args.traces:
            if args.peer:
                measure(trace.name[-56:], *ours, trace, runs=5)
                measure(
                    "  TraceLens", *args.peer, "--profile_json_path", trace, "--output_csvs_dir", name, runs=5
                )
            else:
                count = repeat_trace(trace, path := Path(name, "trace.json"), args.gigabytes * 1e9)
                measure(f"a trace of {args.gigabytes:g} GB, {count:,} events", *ours, path)


if __name__ == "__main__":
    main()
