"""CPU time and memory of `analyze` on a PyTorch trace that is repeated to a given size.

    python benchmarks/analyze_trace.py TRACE [--gigabytes 5]

Each repeat has later times and new correlation ids.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import msgspec
from analyze_speed import measure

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
    parser.add_argument("trace", type=Path)
    parser.add_argument("--gigabytes", type=float, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "trace.json")
        count = repeat_trace(args.trace, path, args.gigabytes * 1e9)
        label = f"a trace of {args.gigabytes:g} GB, {count:,} events"
        measure(label, sys.executable, "-m", "kernelscope", "analyze", path)


if __name__ == "__main__":
    main()
