"""Solves each target from cold, and holds the spec against compiled code and against nvdisasm.

    python benchmarks/isa.py [--runs 2] [--keep DIR] [TARGET ...]

It downloads cuBLAS, cuRAND and nvJPEG (about 550 MB) into build/packages.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import chain, islice
from pathlib import Path
from random import Random

from kernelscope import InputError, open_isa, verify_isa
from kernelscope.isa.bits import opcode_of, to_bytes
from kernelscope.isa.code import read_words
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver.prober import open_prober
from kernelscope.isa.solver.round_trip import nvdisasm_mismatch, random_test_words
from kernelscope.isa.store import read_spec

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import packages

OURS = [sys.executable, "-m", "kernelscope", "isa"]
FORMS = Path(__file__).resolve().parents[2] / "shared" / "data" / "isa" / "compiled_code_forms.tsv"
LIBRARIES = {"curand": "pypi nvidia-curand==10.4.5.76", "nvjpeg": "pypi nvidia-nvjpeg==13.3.2.43"}
MILLION = 10**6
SHOWN = (1 << 105) - 1


def timed(command, output):
    """Return CPU and wall seconds in words, children included."""
    with output.open("wb") as out:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {time.perf_counter() - start:.1f} s wall"


def libraries(arch):
    # cuBLAS proper has no code for sm_89.
    wanted = {**LIBRARIES, "cublasLt" if arch == "sm_89" else "cublas": packages.CUBLAS}
    return [next(packages.unpacked(package).rglob(f"lib{name}.so*")) for name, package in wanted.items()]


def solve(arch, work, runs):
    files = set()
    for _ in range(runs):
        (work / "cache").unlink(missing_ok=True)
        command = [*OURS, "solve", "--arch", arch, "-o", work / arch, "--cache-file", work / "cache"]
        yield f"cold solve: {timed(command, work / 'out')}, load {os.getloadavg()[0]:.1f}"
        files.add((work / arch / "isa.json").read_bytes())
    if runs > 1:
        yield f"{runs} runs gave {len(files)} distinct file(s)"


def signature_of(layout):
    """Write a form as compiled_code_forms.tsv does: with no offsets, and with I for every number."""
    operands = layout.encoding.shape.partition(" ")[2].replace(" ", ",").replace("+I", "")
    operands = re.sub(r"\b[FL]\b", "I", operands)
    return layout.encoding.opcode, layout.encoding.mnemonic, operands


def coverage(arch, layouts):
    found = [layout.encoding for layout in layouts]
    unproven = {encoding.form for encoding in found if encoding.unproven}
    mnemonics, forms = {encoding.mnemonic for encoding in found}, {encoding.form for encoding in found}
    yield f"{len(mnemonics)} mnemonics, {len(forms):,} forms, {len(unproven)} unproven"
    if FORMS.exists():
        ours = set(map(signature_of, layouts))
        with FORMS.open() as table:
            rows = [row for row in csv.reader(table, delimiter="\t") if row[0] == arch.rstrip("a")]
        listed = [(int(row[1], 16) | int(row[2]) << 12, row[3], as_ours(row[4])) for row in rows]
        missing = [form for form in listed if form not in ours]
        yield f"forms of compiled code: {len(listed) - len(missing)} of {len(listed)} {missing or ''}"


def as_ours(signature):
    """The list joins a register to the address after it, and tells kinds of names apart."""
    return re.sub(r"\b[PS]R\b", "N", signature.replace("RI", "R,I"))


def random_lines(codec, layouts, prober):
    random, cases = Random(1), []
    for layout in (layout for layout in layouts if not layout.encoding.unproven):
        cases += [
            (layout, codec.encode(codec.decode(word))) for word in random_test_words(layout, 40, random)
        ]
    words = [word for _, word in cases]
    answers = prober.read(words, {word for word in words if opcode_of(word) in codec.branching}, ())
    faults = {
        layout.form
        for (layout, word), answer in zip(cases, answers, strict=True)
        if nvdisasm_mismatch(layout, word, answer)
    }
    yield f"{len(cases):,} further random lines: {len(faults)} forms read back otherwise {sorted(faults) or ''}"


def round_trip(arch, work):
    result = verify_isa(work / arch, *libraries(arch))
    yield f"round trip: {result.exact:,} exact, {result.refused:,} refused, {result.wrong:,} wrong"


def against_nvdisasm(arch, work, codec, prober):
    words = chain.from_iterable(some for path in libraries(arch) for some in read_words(path, arch))
    words = list(islice(words, MILLION))
    (raw := work / "words").write_bytes(to_bytes(words))
    theirs = [prober.program, "--binary", arch.replace("sm_", "SM"), "--print-raw", raw]
    yield f"decode of {len(words):,}: {timed([*OURS, 'decode', '--spec', work / arch, raw], work / 'ours')}"
    yield f"nvdisasm on the same: {timed(theirs, work / 'theirs')}"
    lines, differing = {}, 0
    with (work / "ours").open() as ours, (work / "theirs").open() as listing:
        for word, our, their in zip(words, ours, listing, strict=True):
            text = their.partition("*/")[2]
            # A branch is one line for each place, since it needs its address.
            lines[their if opcode_of(word) in codec.branching else text] = word
            if opcode_of(word) not in codec.branching and not re.search("[QS]NAN", text):
                differing += our.partition(";")[0].replace(" ", "") != text.partition(";")[0].replace(" ", "")
    yield f"lines whose text differs from nvdisasm's, code addresses and NaNs aside: {differing:,}"
    refused = wrong = 0
    for line, word in lines.items():
        try:
            wrong += bool((codec.encode(line) ^ word) & SHOWN)
        except InputError:
            refused += 1
    share = 1 - (refused + wrong) / len(lines)
    yield f"encode of nvdisasm's {len(lines):,} lines: {share:.3%} exact, {refused:,} refused, {wrong:,} wrong"


def measure(arch, work, runs):
    yield from solve(arch, work, runs)
    layouts = [Layout(encoding) for encoding in read_spec(work / arch).encodings]
    codec, prober = open_isa(work / arch), open_prober(arch)
    yield from coverage(arch, layouts)
    yield from random_lines(codec, layouts, prober)
    yield from round_trip(arch, work)
    yield from against_nvdisasm(arch, work, codec, prober)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=["sm_89", "sm_90a", "sm_100a", "sm_120a"])
    parser.add_argument(
        "--runs", type=int, default=2, help="cold solves of each target; 0 takes the kept specs"
    )
    parser.add_argument("--keep", type=Path, help="a folder for the specs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (work := args.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for arch in args.targets:
            for line in measure(arch, work, args.runs):
                print(f"{arch:8} {line}", flush=True)


if __name__ == "__main__":
    main()
