"""Taking a kernel apart into text, checking it, and putting it together again."""

import hashlib
import logging
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from kernelscope.api.inputs import code_files, spec_files
from kernelscope.api.kernels import open_catalog
from kernelscope.binary.choice import choose
from kernelscope.binary.demangle import demangle
from kernelscope.binary.place import read_place
from kernelscope.core.atomic import is_stream, real, write_atomic
from kernelscope.core.errors import InputError, Progress, silent
from kernelscope.core.files import StrPath, open_text
from kernelscope.core.kernel import Kernel
from kernelscope.core.outputs import check_outputs
from kernelscope.isa.analysis.check import Checked, check_code, left_out
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.assembler import read_edit, write_edit
from kernelscope.isa.bits import WORD_BYTES, to_bytes
from kernelscope.isa.code import is_text, require_target, same_encodings
from kernelscope.isa.codec import Codec
from kernelscope.isa.disassembler import write_source
from kernelscope.isa.image import Code, Image, functions_of
from kernelscope.isa.original import with_original
from kernelscope.isa.results import Assembled, FilledLine
from kernelscope.isa.source import Origin, Source, read_source
from kernelscope.isa.store import read_spec

_MAX_WARNINGS = 20


def disassemble(
    path: StrPath,
    kernel: str | None = None,
    *,
    spec: StrPath,
    output: StrPath | None = None,
    pick: int | None = None,
    force: bool = False,
) -> str:
    """Return a kernel of a cubin, library or capture as text for `assemble`, and write it to `output`.

    Another text at `output` may hold edits, and is replaced only with `force`.
    """
    outputs = [] if output is None else [Path(output)]
    check_outputs(outputs, chain(code_files([path], outputs), spec_files(spec)))
    codec = Codec(read_spec(Path(spec)))
    found = _find(Path(path), kernel, codec, pick)
    image = Image(read_place(Path(found.file), found.place), found.name)
    file = Path(found.file).resolve()
    # Relative to the text, so that the two can move together.
    saved = next((one for one in outputs if not is_stream(one)), None)
    source = os.path.relpath(file, real(saved).parent) if saved else str(file)
    text, raw = write_source(
        codec, image, Origin(found.arch, found.name, source, found.place, _digest(image))
    )
    if raw:
        logging.getLogger(__name__).warning(
            "the spec does not cover %d of the words. They stand as .bytes", raw
        )
    if output is not None:
        check_outputs(outputs, [file])
        if not force and saved and saved.is_file() and saved.read_bytes() not in (b"", text.encode()):
            raise InputError(f"{output} exists, and may hold your edits. Name another file, or add --force")
        write_atomic(Path(output), text)
    return text


def assemble(path: StrPath, output: StrPath, *, spec: StrPath, cubin: StrPath | None = None) -> Assembled:
    """Write the cubin that a text came from, with the text's instructions in its kernel.

    A line with no `stall=` gets safe control fields. `cubin` is for a file that has moved, or that already has
    another kernel edited.
    """
    codec = Codec(read_spec(Path(spec)))
    source, file = _read_text(Path(path), codec, cubin)
    check_outputs([Path(output)], [Path(path), *code_files([file], [Path(output)]), *spec_files(spec)])
    image = _original(source, file, is_named=cubin is not None)
    unedited, registers, edit = image.to_bytes(), image.registers, read_edit(image, codec, source)
    write_edit(image, edit)
    hazards, warn = edit.hazards(only_new=True) if edit.changed else [], logging.getLogger(__name__).warning
    for hazard in hazards[:_MAX_WARNINGS]:
        warn("%s:%d: %s", path, hazard.line, hazard.reason)
    if hazards[_MAX_WARNINGS:]:
        warn("and %d more hazards. `kernelscope isa check` lists them all", len(hazards) - _MAX_WARNINGS)
    for guess in edit.guesses():
        warn("%s", guess)
    if edit.changed and image.has_second_copy():
        warn(
            "the cubin holds a second, unedited copy of the code (.nv.capmerc), which a driver may run instead. "
            "Check that your edit takes effect"
        )
    write_atomic(Path(output), with_original(image.to_bytes(), unedited))
    return Assembled(
        Path(output),
        image.name,
        edit.changed,
        image.registers,
        registers,
        instructions=len(edit.after.words),
        instructions_before=len(image.words),
        filled=[
            FilledLine(edit.source.line_of(at), at * WORD_BYTES, edit.after.text(at)) for at in edit.filled
        ],
        hazards=hazards,
        left_out=left_out(codec, [Flow(edit.after)]) if edit.changed else [],
    )


def check_isa(
    path: StrPath,
    kernel: str | None = None,
    *,
    spec: StrPath,
    pick: int | None = None,
    cubin: StrPath | None = None,
    progress: Progress = silent,
) -> Checked:
    """Find hazards in a kernel of a cubin, library or capture, or with no `kernel` in all its code for the target.

    `path` may also be a text for `assemble`, and `cubin` is then as it is there.
    """
    codec = Codec(read_spec(Path(spec)))
    if not Path(path).is_dir() and Path(path).exists() and is_text(Path(path)):
        source, file = _read_text(Path(path), codec, cubin)
        if kernel and kernel not in f"{source.origin.kernel} {demangle(source.origin.kernel)}":
            raise InputError(f"{path} holds the kernel {source.origin.kernel}, not {kernel}")
        edit = read_edit(_original(source, file, is_named=cubin is not None), codec, source)
        hazards, omitted = edit.hazards(only_new=False), left_out(codec, [Flow(edit.after)])
        return Checked(codec.arch, 1, len(edit.after.words), hazards, omitted)
    if kernel is not None or pick is not None:
        found = _find(Path(path), kernel, codec, pick)
        return check_code(codec, [Image(read_place(Path(found.file), found.place), found.name)])
    kernels = open_catalog([Path(path)], progress).named(None, codec.arch.rstrip("af"))
    places = list(
        {(found.file, found.place): None for found in kernels if same_encodings(found.arch, codec.arch)}
    )
    if not places:
        raise InputError(f"{path} is code for {kernels[0].arch}, and the spec is for {codec.arch}")

    def functions() -> Iterator[Code]:
        for done, (file, place) in enumerate(places):
            progress("Checking cubins", done, len(places))
            yield from functions_of(read_place(Path(file), place))

    return check_code(codec, functions())


def _find(path: Path, kernel: str | None, codec: Codec, pick: int | None) -> Kernel:
    chip = codec.arch.rstrip("af")
    found = choose(open_catalog([path]).named(kernel, chip), chip, pick)
    require_target(found.label, found.arch, codec.arch)
    return found


def _read_text(path: Path, codec: Codec, cubin: StrPath | None) -> tuple[Source, Path]:
    """Read a kernel's text, and tell which file it is an edit of."""
    with open_text(path) as lines:
        source = read_source(str(path), lines)
    require_target(path, source.origin.target, codec.arch)
    file = path.resolve().parent / source.origin.source if cubin is None else Path(cubin)
    if cubin is None and not os.path.isfile(file):  # noqa: PTH113 - the name is the user's, and may be no path
        raise InputError(f"{path} was made from {file}, which is not there. Name that file with --cubin")
    return source, file


def _original(source: Source, file: Path, *, is_named: bool) -> Image:
    origin, places = source.origin, [source.origin.place]
    if is_named:
        places = [
            found.place for found in open_catalog([file]).named(origin.kernel, origin.target, whole=True)
        ]
    images = (Image(read_place(file, place), origin.kernel) for place in places)
    image = next((image for image in images if _digest(image) == origin.digest), None)
    if image is None:
        raise InputError(
            f"the kernel in {file} is not the one that {source.name} was made from. Name that with --cubin"
        )
    return image


def _digest(image: Image) -> str:
    return hashlib.sha256(to_bytes(image.words)).hexdigest()[:32]
