"""isa check: silent on compiled code, and exact on the faults that are put into it."""

import json
import re
import subprocess
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import check_isa, disassemble
from kernelscope.isa import control, registers
from kernelscope.isa.analysis.check import as_hazard, find_faults
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.liveness import free_registers, live_registers
from kernelscope.isa.analysis.program import Landmarks, Program
from kernelscope.isa.image import functions_of
from kernelscope.isa.solver.life_ranges import _columns
from kernelscope.isa.source import Origin, encode_source, header, read_source
from kernelscope.results import Checked

from support.gpu_code import compile_cuda
from support.json_shapes import misfits

LOAD, SET_P0 = "LDG.E R0, desc[UR4][R2.64]", "ISETP.NE.AND P0, PT, R4, RZ, PT"
WGMMA = "HGMMA.64x8x16.F32 R24, gdesc[UR4], R24, gsb0 ; stall=2"
DMMA, IDLE = "DMMA.8x8x4 R4, R48, R52, R4 ; stall=6 write=5", "NOP ; stall=15 yield | "
# Lines, and the faults in them: an instruction's index, the kind, and the register.
CASES = {
    "a load that is waited for": (f"{LOAD} ; stall=2 write=1 | MOV R4, R0 ; stall=1 wait=1", []),
    "a wait for another barrier": (
        f"{LOAD} ; stall=2 write=1 | MOV R4, R0 ; stall=1 wait=2 | MOV R5, R0 ; stall=1",
        [(1, "write-barrier", "R0")],
    ),
    "an overwritten result": (
        f"{LOAD} ; stall=2 write=1 | MOV R0, RZ ; stall=1",
        [(1, "write-barrier", "R0")],
    ),
    "an address's .64 is not the data's": (f"{LOAD} ; stall=2 write=1 | MOV R4, R1 ; stall=1", []),
    "an overwritten address": (
        f"{LOAD} ; stall=2 write=1 | MOV R3, RZ ; stall=1",
        [(1, "read-barrier", "R3")],
    ),
    "a wait too soon": (
        f"{LOAD} ; stall=1 write=1 | MOV R4, R0 ; stall=1 wait=1",
        [(1, "barrier-stall", "R0")],
    ),
    "shared loads keep their order": (
        "LDS R0, [R2] ; stall=1 | LDS R1, [R3] ; stall=2 write=0 | MOV R4, R0 ; stall=1 wait=0",
        [],
    ),
    "global loads need their own barrier": (
        f"{LOAD} ; stall=1 | LDG.E R1, desc[UR4][R2.64] ; stall=2 write=0 | MOV R4, R0 ; stall=1 wait=0",
        [(2, "write-barrier", "R0")],
    ),
    "opposite guards": (f"@P0 {LOAD} ; stall=2 write=1 | @!P0 MOV R0, RZ ; stall=1", []),
    "a guard that has changed": (
        f"@P0 {LOAD} ; stall=2 write=1 | {SET_P0} ; stall=13 yield | @!P0 MOV R0, RZ ; stall=1",
        [(2, "write-barrier", "R0")],
    ),
    "a branch around the wait": (
        f"{LOAD} ; stall=2 write=1 | @P0 BRA .L ; stall=5 | NOP ; stall=1 wait=1 | .L: MOV R4, R0 ; stall=1",
        [(3, "write-barrier", "R0")],
    ),
    "the next pass of a loop": (
        f".L: MOV R4, R0 ; stall=1 | {LOAD} ; stall=2 write=1 | @P0 BRA .L ; stall=5",
        [(0, "write-barrier", "R0")],
    ),
    "a subroutine returns to its own call": (
        "MOV R20, .A ; stall=4 | CALL.REL.NOINC .F ; stall=5 | .A: MOV R4, R0 ; stall=1"
        f" | {LOAD} ; stall=2 write=1 | MOV R20, .B ; stall=4 | CALL.REL.NOINC .F ; stall=5"
        " | .B: MOV R5, R0 ; stall=1 | EXIT ; stall=5 | .F: RET.REL.NODEC R20 .-0x80 ; stall=5",
        [(6, "write-barrier", "R0")],
    ),
    "a CALL with no return address is a jump": (
        "@P0 CALL.REL.NOINC .F ; stall=5 | MOV R4, R0 ; stall=1"
        f" | .F: {LOAD} ; stall=2 write=1 | RET.REL.NODEC R20 .-0x30 ; stall=5",
        [],
    ),
    "a call to other code": (
        "S2R R0, SR_TID.X ; stall=2 write=1 | CALL.ABS.NOINC R6 ; stall=5",
        [(1, "write-barrier", "R0")],
    ),
    "a collective waits for every barrier": (
        f"{LOAD} ; stall=2 write=1 | WARPSYNC.COLLECTIVE R15, .L ; stall=5 | STS [R4], R5 ; stall=2 read=0"
        " | ENDCOLLECTIVE ; stall=1 | .L:",
        [(1, "write-barrier", "R0"), (3, "read-barrier", "R4")],
    ),
    "a store's data": (
        "STL [R1], R8 ; stall=2 read=0 | LDL R8, [R1+0x4] ; stall=1 write=1",
        [(1, "read-barrier", "R8")],
    ),
    "an MMA with a barrier": (
        "HMMA.16816.F32 R8, R4, R2, R8 ; stall=0 yield write=0 | MOV R0, R9 ; stall=1",
        [(1, "write-barrier", "R9")],
    ),
    "a loop that polls": (
        f".L: {SET_P0} ; stall=13 yield wait=1 | @P0 {LOAD} ; stall=2 write=1 | @P0 BRA .L ; stall=5"
        " | MOV R0, RZ ; stall=1",
        [],
    ),
    "a named barrier's number": (
        "BAR.SYNC 0x1, R4 ; stall=6 read=0 | MOV R4, RZ ; stall=1",
        [(1, "read-barrier", "R4")],
    ),
    "DEPBAR counts": (
        "LDS R0, [R2] ; stall=1 write=0 | LDS R1, [R3] ; stall=2 write=0 | DEPBAR.LE SB0, 0x1 ; stall=4"
        " | MOV R4, R0 ; stall=1 | MOV R5, R1 ; stall=1",
        [(4, "write-barrier", "R1")],
    ),
    "wgmma that is waited for": (
        f"{WGMMA} | {WGMMA} | WARPGROUP.DEPBAR.LE gsb0, 0x0 ; stall=2 | MOV R4, R27 ; stall=1",
        [],
    ),
    "wgmma in flight": (
        f"{WGMMA} | WARPGROUP.DEPBAR.LE gsb0, 0x1 ; stall=2 | MOV R4, R27 ; stall=1",
        [(2, "write-barrier", "R27")],
    ),
    "a DMMA is over after 141 cycles, as in cuDSS": (f"{DMMA} | {IDLE * 9} {DMMA}", []),
    "a DMMA is not over after 96": (f"{DMMA} | {IDLE * 6} {DMMA}", [(7, "write-barrier", "R4")]),
    "stalls add up": ("FADD R0, R1, R2 ; stall=2 | NOP ; stall=2 | FMUL R3, R0, R0 ; stall=1", []),
    "another pipe needs more": ("FADD R0, R1, R2 ; stall=4 | MOV R3, R0 ; stall=1", [(1, "stall", "R0")]),
    "a guard needs most": (f"{SET_P0} ; stall=12 yield | @P0 MOV R3, R0 ; stall=1", [(1, "stall", "P0")]),
    "a stall across a branch": (
        "DFMA R0, R2, R4, R6 ; stall=1 | BRA .L ; stall=5 | NOP ; stall=9 | .L: DADD R8, R0, R0 ; stall=1",
        [(3, "stall", "R0")],
    ),
    "an MMA reads late": (
        "HMMA.16816.F32 R8, R4, R2, R8 ; stall=6 | MOV R7, RZ ; stall=1",
        [(1, "stall", "R7")],
    ),
    "a stale reuse": ("FADD R0, R0.reuse, R2 ; stall=4 | FMUL R3, R0, R2 ; stall=1", [(1, "reuse", "R0")]),
    "reuse in another slot": ("FADD R0, R0.reuse, R2 ; stall=4 | FMUL R3, R2, R0 ; stall=1", []),
    "BRXU is quicker than BRX, as in cuVS": ("BRXU UR6 -0x10 ; stall=2", []),
    "code that never runs": (f"EXIT ; stall=5 | {LOAD} ; stall=1 | MOV R4, R0 ; stall=1", []),
}


def flow_of(codec, lines):
    text = [*header(Origin("sm_90a", "k", "", "", "-")), *lines.split(" | "), "EXIT ; stall=5"]
    return Flow(Program(codec, encode_source(codec, read_source("k", text)).words, Landmarks("sm_90a")))


@pytest.fixture(scope="module")
def programs(codec, corpus, moved_kernels):
    kernels = (kernel for cubin in (corpus(), moved_kernels()) for kernel in functions_of(cubin.read_bytes()))
    return {kernel.name: Program(codec, kernel.words, kernel.landmarks) for kernel in kernels}


@pytest.mark.parametrize("name", CASES)
def test_each_rule(codec, name):
    lines, expected = CASES[name]
    faults = find_faults(flow_of(codec, lines))
    assert [(fault.at, fault.kind, registers.first_name(fault.registers)) for fault in faults] == expected


@pytest.mark.parametrize(
    ("line", "least"), [("@P0 BRA .L", 5), ("WARPSYNC.ALL", 5), ("DEPBAR.LE SB0, 0x0", 4)]
)
def test_a_branch_or_a_wait_needs_cycles_of_its_own(codec, line, least):
    assert not find_faults(flow_of(codec, f"{line} ; stall={least} | .L:"))
    flow = flow_of(codec, f"{line} ; stall={least - 1} | .L:")
    (hazard,) = [as_hazard("k", flow.program, fault) for fault in find_faults(flow)]
    assert (hazard.address, hazard.kind, hazard.register) == (0, "stall", None)
    assert f"Give it stall={least}" in hazard.reason


def test_a_wgmma_is_not_told_to_take_a_barrier_that_it_cannot_have(codec):
    (fault,) = find_faults(flow_of(codec, f"{WGMMA.replace(', gsb0', '')} | MOV R4, R27 ; stall=1"))
    assert "WARPGROUP.DEPBAR" in fault.reason


def test_compiled_code_has_no_hazard(spec, corpus, moved_kernels):
    for cubin in (corpus(), moved_kernels(), moved_kernels("-G"), moved_kernels("-rdc=true")):
        checked = check_isa(cubin, spec=spec)
        assert checked.kernels >= 16
        assert checked.hazards == []


def test_nine_in_ten_planted_faults_are_found(codec, programs):
    waits, stalls = [], []
    for program in programs.values():
        for at, (word, op, later) in enumerate(
            zip(program.words, program.operations, program.operations[1:], strict=False)
        ):
            if barriers := control.waits_of(word):
                waits.append((program, at, word ^ (barriers & -barriers) << control.WAIT_SHIFT))
            if op.writes & later.reads and control.stall_of(word) > 1:
                stalls.append((program, at, word - (1 << control.STALL_SHIFT)))
    for faults in (waits, stalls):
        found = sum(
            bool(find_faults(Flow(Program(codec, [*p.words[:at], word, *p.words[at + 1 :]], p.landmarks))))
            for p, at, word in Random(0).sample(faults, 100)
        )
        assert found >= 90


def test_a_dropped_wait_is_named_by_check_assemble_and_diff(cli, spec, compiled, tmp_path):
    cubin, text, new = compiled("add1"), tmp_path / "k.sass", tmp_path / "new.cubin"
    lines = disassemble(cubin, spec=spec).splitlines()
    ((at, address, register),) = [
        (at, int(add[1], 16), add[2])
        for at, line in enumerate(lines)
        if (add := re.search(r"(\w+)\*/ +FADD \w+, (\w+)", line))
    ]
    lines[at] = lines[at].replace(" wait=2", "")
    text.write_text("\n".join(lines))
    assert cli("isa", "check", cubin, "-k", "add1", "--spec", spec).code == 0
    assembled = cli("isa", "assemble", text, "--spec", spec, "-o", new)
    assert assembled.code == 0
    assert f"k.sass:{at + 1}: {register} is pending on barrier 2" in assembled.err
    for path, line in ((new, None), (text, at + 1)):
        checked = cli("isa", "check", path, "-k", "add1", "--spec", spec, "--json")
        assert checked.code == 1
        assert not misfits(json.loads(checked.out), Checked)
        assert [(h["address"], h["register"], h["line"]) for h in json.loads(checked.out)["hazards"]] == [
            (address, register, line)
        ]
    shown = cli("isa", "check", new, "--spec", spec).out
    assert "Add wait=2" in shown
    assert "Left out: measured latencies" in shown
    assert cli("asm", cubin, "--control", "--diff", new, "--json").json["diff"]["removed"] == 1
    assert cli("asm", cubin, "--diff", new, "--json").json["diff"]["removed"] == 0
    # A hazard that the original has is not the edit's.
    text.write_text(disassemble(new, spec=spec).replace("    /*0010*/", "NOP\n    /*0010*/"))
    assert not cli("isa", "assemble", text, "--spec", spec, "-o", tmp_path / "newer.cubin", "--json").json[
        "hazards"
    ]


def test_what_the_check_cannot_cover_is_said(cli, spec, part_of_sm_89, corpus):
    assert (
        "words that the spec does not cover"
        in check_isa(corpus("sm_89"), "calls", spec=part_of_sm_89.spec).left_out[1]
    )
    assert "outside this code: 1 CALL" in check_isa(corpus(), "calls", spec=spec).left_out[1]
    for name in ([], ["-k", "calls"]):
        assert cli("isa", "check", corpus("sm_89"), *name, "--spec", spec).code == 2


def test_liveness_agrees_with_nvdisasm(codec, prober, tmp_path):
    (cubin := tmp_path / "k.cubin").write_bytes(compile_cuda("sm_90a"))
    listing = subprocess.check_output([prober.program, "--print-code", "-lrm", "narrow", cubin], text=True)
    parts = dict(re.findall(r"(?s)\.section\s+\.text\.(\w+),(.*?)(?=\.section|\Z)", listing))
    for kernel in functions_of(cubin.read_bytes()):
        columns, flow = _columns(parts[kernel.name]), Flow(Program(codec, kernel.words, kernel.landmarks))
        live = live_registers(flow)
        rows = re.findall(r"(?m)^\s+/\*(\w+)\*/.*?// (\|.*)$", parts[kernel.name])
        assert len(rows) > 10
        for address, row in rows:
            # nvdisasm keeps the stack pointer alive throughout.
            theirs = {
                number for at, (file, number) in columns.items() if file == "R" and row[at] in ":vx"
            } - {1}
            assert {*registers.numbers_in(live[int(address, 16) // 16], "R")} - {1} == theirs, (
                kernel.name,
                address,
            )


def test_a_register_is_not_free_while_it_is_live_in_flight_or_released(codec):
    lines = (
        f"MOV R4, RZ ; stall=1 | {LOAD} ; stall=2 write=0 | @P0 MOV R4, 0x1 ; stall=5 wait=0"
        " | USETMAXREG.DEALLOC.CTAPOOL 0x18 ; stall=5 | STS [RZ], R4 ; stall=1"
    )
    free = [
        registers.describe(some & registers.register_set("R"))
        for some in free_registers(flow_of(codec, lines), 32)
    ]
    assert free == [
        "R0 R2-R29",
        "R0 R2-R3 R5-R29",
        "R5-R29",
        "R0 R2-R3 R5-R29",
        "R0 R2-R3 R5-R21",
        "R0 R2-R3 R5-R21",
    ]


def test_what_a_texture_access_may_still_read_is_not_free(codec):
    lines = "TEX.LL RZ, R2, R4, R8, UR4, 0x0, 1D, 0x1 ; stall=2 write=0 | NOP ; stall=1 wait=0"
    free = [
        registers.describe(some & registers.register_set("R"))
        for some in free_registers(flow_of(codec, lines), 16)
    ]
    assert free[1:] == ["R0 R3 R12-R13", "R0 R2-R13"]


def test_listings_show_the_free_registers(cli, spec, compiled, tmp_path):
    cubin = compiled("add1")
    free = re.findall(r"// free: (.*)", disassemble(cubin, spec=spec))
    assert len({*free}) > 3
    assert re.findall(r"// free: (.*)", cli("asm", cubin, "--spec", spec, "--control").out) == free
    assert [
        line["free"] for line in cli("asm", cubin, "--spec", spec, "--json").json["instructions"][: len(free)]
    ] == free
    cli("asm", cubin, "--spec", spec, "--html", tmp_path / "k.html")
    assert re.findall(r"// free: (.*?)<", (tmp_path / "k.html").read_text()) == free


@given(st.data())
def test_any_words_can_be_checked(codec, programs, data):
    program = programs[
        data.draw(st.sampled_from(["calls", "jumps", "asynchronous", "warpgroups", "textures"]))
    ]
    words = list(program.words)
    for at, bit in data.draw(
        st.lists(st.tuples(st.integers(0, len(words) - 1), st.integers(0, 125)), max_size=30)
    ):
        words[at] ^= 1 << bit
    flow = Flow(Program(codec, words, program.landmarks))
    assert all(fault.at in flow.reached and fault.reason for fault in find_faults(flow))
    assert len(free_registers(flow, 32)) == len(words)
