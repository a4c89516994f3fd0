"""Source lines from an AMD code object's DWARF."""

import io
import logging
import posixpath
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import IO, Any

from kernelscope.binary.disassembly.instruction import Instruction
from kernelscope.binary.elf import Elf


def add_source_lines(instructions: Sequence[Instruction], code: Elf) -> None:
    """Give each instruction its `file:line`, where the code object has them."""
    if ".debug_line" not in code.section_names():
        return
    try:
        # Where one run of code ends and the next starts, the start counts.
        rows = sorted(_rows(code), key=lambda row: (row[0], row[1] is not None))
    except Exception as error:  # pyelftools meets damage with errors of any type
        logging.getLogger(__name__).warning("source lines are left out, as they cannot be read: %r", error)
        return
    addresses = [address for address, _ in rows]
    for instruction in instructions:
        at = bisect_right(addresses, instruction.address)
        instruction.source = rows[at - 1][1] if at else None


def _rows(code: Elf) -> Iterator[tuple[int, str | None]]:
    from elftools.elf.elffile import ELFFile

    whole: Any = ELFFile(io.BytesIO(code.data))
    # Until they are linked, all functions of an object claim to start at 0.
    if whole["e_type"] == "ET_REL":
        return
    dwarf = whole.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for unit in dwarf.iter_CUs():
        start = unit.get_top_DIE().attributes.get("DW_AT_stmt_list")
        if start is None:
            continue
        _refuse_empty_entries(unit.structs, dwarf.debug_line_sec.stream, start.value)
        program = dwarf.line_program_for_CU(unit)
        files = _files(unit, program)
        for state in (entry.state for entry in program.get_entries() if entry.state):
            known = state.line and not state.end_sequence
            yield state.address, f"{files[state.file]}:{state.line}" if known else None


def _refuse_empty_entries(structs: Any, stream: IO[bytes], start: int) -> None:
    """Walk a version 5 header's two tables. Where an entry takes no bytes, pyelftools reads any count of them."""
    from elftools.dwarf.enums import DW_FORM_raw2name

    byte, number = structs.Dwarf_uint8("").parse_stream, structs.Dwarf_uleb128("").parse_stream
    stream.seek(start)
    structs.Dwarf_initial_length("").parse_stream(stream)
    if structs.Dwarf_uint16("").parse_stream(stream) < 5:
        return
    # Past the fields before the count of opcodes, then past the opcodes' lengths.
    stream.seek(7 + structs.dwarf_format // 8, io.SEEK_CUR)
    stream.seek(max(byte(stream) - 1, 0), io.SEEK_CUR)
    for table in ("folders", "files"):
        forms = [number(stream) for _ in range(2 * byte(stream))][1::2]
        for _ in range(number(stream)):
            before = stream.tell()
            for form in forms:
                structs.Dwarf_dw_form[DW_FORM_raw2name[form]].parse_stream(stream)
            if stream.tell() == before:
                raise ValueError(f"the table of {table} has empty entries")


def _files(unit: Any, program: Any) -> list[str]:
    home = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    base = home.value if home else b""
    # Before version 5, both tables count from 1.
    unlisted = [b""] if program["version"] < 5 else []
    folders = unlisted + list(program["include_directory"])
    paths = [posixpath.join(base, folders[entry.dir_index], entry.name) for entry in program["file_entry"]]
    return [posixpath.normpath(path).decode(errors="replace") for path in unlisted + paths]
