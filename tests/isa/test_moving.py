"""Edits of any length, and the control fields of new lines. nvdisasm judges the cubins here; tests/gpu runs them."""

import io
import re
import struct
from bisect import bisect_left
from itertools import accumulate

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, check_isa, disassemble
from kernelscope.binary import cubin as cubins
from kernelscope.binary.elf import Elf
from kernelscope.binary.elf_resize import with_sections
from kernelscope.isa.image import Image
from kernelscope.isa.moving.call_frames import move_call_frames
from kernelscope.isa.moving.cursor import Cursor, leb
from kernelscope.isa.moving.line_tables import move_line_table
from kernelscope.isa.moving.symbols import find_references

from support.insertions import KERNELS, MARK, compile_alone, outline, with_insertions, with_marks

CALLS, POINTERS, JUMPS, SPILLS, MBARRIERS, WARPS = KERNELS[3::4]


def before(pattern, lines, text):
    """Put lines before the first instruction that has a pattern."""
    return re.sub(rf"(?m)^(?=    /\*.*{pattern})", lines + "\n", text, count=1)


@pytest.mark.parametrize("option", ["-lineinfo", "-G", "-rdc=true"])
def test_nvdisasm_finds_the_same_kernels_between_the_inserted_lines(
    spec, moved_kernels, build, option, tmp_path
):
    original = edited = moved_kernels(option)
    for kernel in KERNELS[3::4]:
        done = build(with_marks(disassemble(original, kernel, spec=spec), 0), cubin=edited)
        assert done.instructions > done.instructions_before
        assert done.instructions % 8 == 0
        edited = done.file.rename(tmp_path / f"{kernel}.cubin")
    for kernel in KERNELS[2:]:
        assert outline(edited, kernel) == outline(original, kernel), kernel


def test_a_subroutine_and_its_return_address_move(spec, compiled, build):
    cubin = compiled("div")
    text = disassemble(cubin, spec=spec)
    (start,) = Image(cubin.read_bytes(), "divide").functions
    new = build(text.replace("    /*0010*/", "NOP\n    /*0010*/")).file
    assert list(Image(new.read_bytes(), "divide").functions) == [start + 16]
    moved = disassemble(new, spec=spec)
    call = int(re.search(r"(\w+)\*/ +(@\S+ )?CALL", moved)[1], 16)
    assert re.search(rf"MOV R\d+, {call + 16:#x} .*a return address", moved)


def test_taking_the_lines_out_again_gives_the_original_code_and_tables(spec, moved_kernels, build, tmp_path):
    original = moved_kernels("-G").read_bytes()
    grown = build(with_marks(disassemble(moved_kernels("-G"), JUMPS, spec=spec), 0)).file.rename(
        tmp_path / "grown"
    )
    lines = [line for line in disassemble(grown, JUMPS, spec=spec).splitlines() if MARK not in line]
    count = len(Image(original, JUMPS).words)
    last = [at for at, line in enumerate(lines) if line.startswith("    /*")][count - 1]
    old, new = Elf(original), Elf(build("\n".join(lines[: last + 1])).file.read_bytes())
    middle = Elf(grown.read_bytes())
    for index, name in enumerate(old.section_names()):
        if name in (".debug_frame", ".nv_debug_info_reg_sass", ".rela.debug_info", ".symtab"):
            assert old.contents(index) != middle.contents(index), name
        if "debug_line" not in name and old.section(index)["type"] != 8:
            assert old.contents(index) == new.contents(index), name


def test_call_frames_follow_the_code(spec, moved_kernels, build):
    def frames(data):
        """Give each entry's start and end, and the addresses of its rows."""
        image = Image(data, CALLS)
        index = image.elf.section_names().index(".debug_frame")
        table, found = bytes(image.elf.contents(index)), []
        for reference in find_references(image):
            if (
                reference.section == index
                and table[reference.offset - 20 : reference.offset - 16] == b"\xff" * 4
            ):
                start, length = reference.address, struct.unpack_from("<Q", table, reference.offset + 8)[0]
                first = struct.unpack_from("<BI", table, reference.offset + 16)
                found += [start, start + length, start + 4 * first[1] * (first[0] == 4)]
        return found

    text = disassemble(moved_kernels(), CALLS, spec=spec)
    done = build(before("0010", "\n".join(["NOP"] * 8), text))
    old = frames(moved_kernels().read_bytes())
    assert len(old) > 9
    assert frames(done.file.read_bytes()) == [address + 128 * (address > 0) for address in old]


def test_the_offsets_of_spills_follow_a_line_that_moves_is_copied_or_goes(spec, moved_kernels, build):
    def spills(path):
        (numbers,) = [
            value.tolist() for kind, value in Image(path.read_bytes(), SPILLS).attributes() if kind == 0x55
        ]
        return numbers[1::2]

    text, old = disassemble(moved_kernels(), SPILLS, spec=spec), spills(moved_kernels())
    last = rf"(    /\*.*\n)(    /\*{old[-1]:04x}\*/.*\n)"
    assert spills(build(re.sub(last, r"\2\1", text)).file) == [*old[:-1], old[-1] - 16]
    assert spills(build(re.sub(last, r"\1\2\2", text)).file) == [*old, old[-1] + 16]
    assert spills(build(re.sub(last, r"\1", text)).file) == old[:-1]
    # The same address before another instruction, in addition and in its place.
    other = f"/*{old[-1]:04x}*/ NOP ; stall=1\n"
    assert spills(build(re.sub(last, rf"\1\2{other}", text)).file) == old
    assert spills(build(re.sub(last, rf"\1{other}", text)).file) == old[:-1]


def test_lines_without_their_addresses_are_still_followed(spec, moved_kernels, build):
    text = with_marks(disassemble(moved_kernels(), MBARRIERS, spec=spec), 0)
    text = re.sub(r"S2R (R\d+), SR_TID.X(.*) write=\d", r"MOV \1, RZ\2", text, count=1)
    done = build(re.sub(r"/\*\w+\*/", "", text))
    assert outline(done.file, MBARRIERS)[1] == outline(moved_kernels(), MBARRIERS)[1]


def test_a_return_address_that_the_subroutine_makes_itself_moves(spec, compiled, build, tmp_path):
    """ptxas does that in large subroutines with one caller."""
    text = disassemble(compiled("div"), spec=spec)
    link, end = re.search(r"MOV (R\d+), (0x\w+).*a return address", text).groups()
    text = re.sub(r"MOV R\d+, 0x\w+ *(;.*a return address)", r"NOP \1", text)
    ret = re.search(r"RET\S+ (R\d+)", text)[1]
    text = before("RET", f"MOV {link}, {end}\nMOV {ret}, {link}", text)
    inner = build(text).file.rename(tmp_path / "inner.cubin")
    moved = disassemble(build(before("0010", "NOP", disassemble(inner, spec=spec))).file, spec=spec)
    assert re.findall(r"(0x\w+) .*a return address", moved) == [hex(int(end, 16) + 16)]


def test_pointers_in_instructions_and_variables_move_unless_they_are_in_doubt(spec, build, tmp_path):
    def pointers(path):
        image = Image(path.read_bytes(), KERNELS[4])
        table = image.elf.contents(image.elf.section_names().index(".nv.global.init")).cast("Q")
        numbers = re.findall(r"MOV R2, (0x\w+)", disassemble(path, spec=spec).partition("CALL.REL")[0])
        return [image.functions.get(start) for start in (*table, *(int(number, 16) for number in numbers))]

    (cubin := tmp_path / "alone.cubin").write_bytes(compile_alone("sm_90a", "pointers<0>"))
    text = disassemble(cubin, spec=spec)
    assert pointers(build(with_marks(text, 0)).file) == pointers(cubin) == ["_Z3mixjj", "_Z6dividejj"] * 2
    start = re.search(r"\.at (\w+)", text)[1]
    build(re.sub(r"IMAD.MOV.U32 R4, RZ, RZ, R\d+", f"MOV R4, {start}", text, count=1)).file.rename(cubin)
    with pytest.raises(InputError, match="may or may not be a pointer to the function _Z3mixjj"):
        build(with_marks(disassemble(cubin, spec=spec), 0))


def test_a_new_call_takes_its_return_address_from_a_label(spec, compiled, build):
    text = disassemble(compiled("div"), spec=spec)
    link, callee = re.search(r"MOV (R\d+).*a return address", text)[1], re.search(r"CALL\S+ (\S+)", text)[1]
    new = disassemble(
        build(before("STG", f"MOV {link}, .Lback\nCALL.REL.NOINC {callee}\n.Lback:", text)).file, spec=spec
    )
    assert new.count("a return address") == 2
    with pytest.raises(InputError, match="is a CALL without a return address"):
        build(before("STG", f"CALL.REL.NOINC {callee}", text))


def test_a_text_of_the_last_release_can_grow(spec, moved_kernels, build):
    """That has no notes, and an `.at` before the kernel's start and before each BRX."""
    text = re.sub(r" *// (free|a return).*", "", disassemble(moved_kernels(), JUMPS, spec=spec))
    text = re.sub(r"(?m)^(?=    /\*(0000|\w+(?=\*/ +BRX)))", lambda line: f".at 0x{line[1]}\n", text)
    done = build(text.replace(".at 0x0000", f"{MARK} ; stall=1\n.at 0x0"))
    assert outline(done.file, JUMPS)[1:] == outline(moved_kernels(), JUMPS)[1:]


@pytest.mark.parametrize(
    ("kernel", "option", "old", "new", "why"),
    [
        (JUMPS, "-lineinfo", r"\.at .*\n(\.L.*\n)?.*\n", "", r"Put `\.at 0x"),
        (JUMPS, "-lineinfo", r"(\.at .*\n)", r"\1NOP\n\1", "is given twice"),
        (
            WARPS,
            "-lineinfo",
            r"(    /\*0010)",
            r"BRX R2 -0x20 ; stall=5\n\1",
            "whose targets the cubin does not list",
        ),
        (CALLS, "-lineinfo", r".*a return address.*\n", "", "without a return address"),
        (CALLS, "-G", r".*the loader puts.*\n", "", "the loader puts an address into"),
        (CALLS, "-G", r"(.*the loader puts.*\n)", r"\1\1", "Keep that instruction, once"),
    ],
)
def test_an_edit_that_loses_an_address_is_refused(spec, moved_kernels, build, kernel, option, old, new, why):
    with pytest.raises(InputError, match=why):
        build(re.sub(old, new, disassemble(moved_kernels(option), kernel, spec=spec), count=1))


@pytest.mark.parametrize(
    ("kernel", "section", "old", "new", "why"),
    [
        (SPILLS, ".nv.info.", b"\x04\x55", b"\x04\x6c", "attribute 0x6c that may hold code offsets"),
        (JUMPS, ".nv.constant2.", b"\0", b"\1", "the jump table of the branch at 0x"),
        (POINTERS, ".nv.constant2.", b"\0", b"\1", "the pointer to the function"),
    ],
)
def test_a_cubin_with_offsets_that_cannot_be_found_takes_only_edits_in_place(
    spec, moved_kernels, build, tmp_path, kernel, section, old, new, why
):
    file = Elf(moved_kernels().read_bytes())
    index = file.section_names().index(section + kernel)
    (odd := tmp_path / "odd.cubin").write_bytes(
        with_sections(file, {index: bytes(file.contents(index)).replace(old, new)})
    )
    text = disassemble(odd, kernel, spec=spec)
    assert build(text.replace("stall=1 ", "stall=2 ", 1)).changed == 1
    with pytest.raises(InputError, match=why):
        build(before("0010", "NOP", text))


def test_branches_that_the_spec_lacks_forbid_a_move(part_of_sm_89, corpus, build):
    text = disassemble(corpus("sm_89"), "calls", spec=part_of_sm_89.spec)
    with pytest.raises(InputError, match="may hold a code address, and the spec does not cover it"):
        build(before("0010", "FADD RZ, RZ, 1 ; stall=1", text), spec=part_of_sm_89.spec)
    with pytest.raises(InputError, match="must say how long the instruction stalls"):
        build(before("0010", "FADD RZ, RZ, 1", text), spec=part_of_sm_89.spec)


@pytest.mark.parametrize("kernel", KERNELS[1::4])
def test_new_lines_get_control_fields_that_leave_no_hazard(spec, moved_kernels, build, kernel):
    done = build(with_insertions(disassemble(moved_kernels(), kernel, spec=spec), 0, share=0.4))
    assert len(done.filled) > 10
    assert done.hazards == check_isa(done.file, kernel, spec=spec).hazards == []


@pytest.mark.parametrize("line", ["LDGDEPBAR", "UTMACMDFLUSH", "FENCE.VIEW.ASYNC.S"])
def test_a_barrier_that_guards_memory_is_not_left_out_in_silence(spec, compiled, build, line):
    text = disassemble(compiled("add1"), spec=spec)
    with pytest.raises(InputError, match="orders memory"):
        build(before("STG", line, text))
    barrier = "read" if line == "UTMACMDFLUSH" else "write"
    assert build(before("STG", f"{line} ; stall=2 {barrier}=0", text)).changed


def test_a_target_that_is_a_number_is_warned_of_once_lines_move(spec, compiled, build, caplog):
    text = disassemble(compiled("div"), spec=spec)
    label = re.search(r"BRA (\.L\d+)", text)[1]
    address = re.search(rf"{label}:\n +/\*(\w+)", text)[1]
    numbered = text.replace(f"BRA {label} ", f"BRA 0x{address} ", 1)
    assert build(numbered).changed == 0
    build(before("0010", "NOP", text))
    assert "Use a label" not in caplog.text
    build(before("0010", "NOP", numbered))
    assert caplog.text.count("Use a label") == 1


def test_what_is_filled_in(cli, spec, compiled, tmp_path):
    text = disassemble(compiled("add1"), spec=spec)
    x = re.search(r"FADD \w+, (\w+)", text)[1]
    new = f"MUFU.EX2 {x}, {x}\nHMMA.16816.F32 R20, R24, R28, RZ\nFMUL {x}, {x}, R20"
    (tmp_path / "k.sass").write_text(before("FADD", new, text))
    command = "isa", "assemble", tmp_path / "k.sass", "--spec", spec, "-o", tmp_path / "k.cubin"
    filled = {
        line["text"].split()[0].partition(".")[0]: line["text"]
        for line in cli(*command, "--json").json["filled"]
    }
    assert "wait=2" in filled["MUFU"]
    barrier = re.search(r"write=(\d)", filled["MUFU"])[1]
    assert f"wait={barrier}" in filled["FMUL"]
    assert "stall=15" in filled["HMMA"]
    assert "NOP" in filled
    assert filled["FMUL"] in cli(*command).out


@given(st.data())
def test_sections_keep_their_contents_alignment_and_segments_when_others_resize(moved_kernels, data):
    file = Elf(moved_kernels().read_bytes())
    stored = [
        at for at, kind in enumerate(file.sections["type"]) if kind in (1, cubins.INFO) and file.contents(at)
    ]
    contents = data.draw(
        st.dictionaries(st.sampled_from(stored), st.binary(min_size=1, max_size=600), max_size=3)
    )
    new = Elf(with_sections(file, contents))
    for index in stored:
        assert new.contents(index) == contents.get(index, file.contents(index))
        assert new.section(index)["offset"] % new.section(index)["align"] == 0

    def members(file):
        spans = [
            (s["p_offset"], s["p_offset"] + s["p_filesz"])
            for s in ELFFile(io.BytesIO(file.data)).iter_segments()
        ]
        places = file.sections[stored][["offset", "size"]].tolist()
        return [[low <= start and start + size <= high for start, size in places] for low, high in spans]

    assert members(new) == members(file)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=20), st.lists(st.integers(0, 800)))
def test_a_line_table_keeps_its_rows(steps, inserted):
    header = bytes([1, 1, 0xFB, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0])
    program = b"".join(
        bytes([10 + 14 * 16]) if step == 1 else b"\2" + leb(16 * step) + b"\1" for step in steps
    )
    body = struct.pack("<HI", 2, len(header)) + header + b"\0\x09\2" + bytes(8) + program + b"\0\1\1"
    table, start = struct.pack("<I", len(body)) + body, 4 + 6 + len(header) + 3

    def move(address):
        return address + 16 * bisect_left(sorted(inserted), address // 16)

    new, shifts = move_line_table(memoryview(table * 2), {start: 0}, move, False)
    assert new[len(table) + shifts[-1][1] :] == table
    cursor, address, rows = Cursor(memoryview(new), start + 8), 0, []
    while opcode := cursor.number():
        address += cursor.leb() if opcode == 2 else max(opcode - 10, 0) // 14
        rows += [address] * (opcode != 2)
    assert rows == [move(16 * step) for step in accumulate(steps)]
    assert struct.unpack_from("<I", new)[0] == cursor.at + 2 - 4


@given(st.data())
def test_damaged_debugging_tables_are_refused_or_moved(moved_kernels, data):
    image = Image(moved_kernels().read_bytes(), CALLS)
    name = data.draw(st.sampled_from([".debug_frame", ".debug_line"]))
    index = image.elf.section_names().index(name)
    starts = {found.offset: found.address for found in find_references(image) if found.section == index}
    table = image.elf.contents(index)
    for at, byte in data.draw(st.dictionaries(st.integers(-24, 60), st.integers(0, 255), max_size=4)).items():
        table[(min(starts) + at) % len(table)] = byte
    try:
        if name == ".debug_frame":
            move_call_frames(table, starts, lambda address: 2 * address)
        else:
            assert move_line_table(table, starts, lambda address: address, False)[0] == table
    except InputError as error:
        message = str(error)
        assert message
