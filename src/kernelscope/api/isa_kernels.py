"""Taking a kernel apart into text, and putting it together again."""

import hashlib
import logging
import os
from itertools import chain
from pathlib import Path

import msgspec

from kernelscope.api.inputs import code_files, spec_files
from kernelscope.api.kernels import open_catalog
from kernelscope.binary.choice import choose
from kernelscope.binary.place import read_place
from kernelscope.core.atomic import is_stream, real, write_atomic
from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath, open_text
from kernelscope.core.outputs import check_outputs
from kernelscope.isa import store
from kernelscope.isa.assembler import assemble_into
from kernelscope.isa.bits import to_bytes
from kernelscope.isa.code import same_encodings
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.source import Origin, read_source, write_source


class Assembled(msgspec.Struct):
    """A new cubin. `changed` counts the kernel's words that differ from the original's."""

    file: Path
    name: str
    changed: int
    registers: int
    registers_before: int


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
    codec = Codec(store.read_spec(Path(spec)))
    chip = codec.arch.rstrip("af")
    found = choose(open_catalog([Path(path)]).named(kernel, chip), chip, pick)
    if not same_encodings(found.arch, codec.arch):
        raise InputError(f"{found.label} is code for {found.arch}, and the spec is for {codec.arch}")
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

    `cubin` is for a file that has moved, or that already has another kernel edited.
    """
    codec = Codec(store.read_spec(Path(spec)))
    with open_text(Path(path)) as lines:
        source = read_source(str(path), lines)
    origin = source.origin
    if not same_encodings(origin.target, codec.arch):
        raise InputError(f"{path} is code for {origin.target}, and the spec is for {codec.arch}")
    file = Path(path).resolve().parent / origin.source if cubin is None else Path(cubin)
    if cubin is None and not os.path.isfile(file):  # noqa: PTH113 - the name is the user's, and may be no path
        raise InputError(f"{path} was made from {file}, which is not there. Name that file with --cubin")
    check_outputs([Path(output)], [Path(path), *code_files([file], [Path(output)]), *spec_files(spec)])
    places = [origin.place]
    if cubin is not None:
        places = [
            found.place for found in open_catalog([file]).named(origin.kernel, origin.target, whole=True)
        ]
    images = (Image(read_place(file, place), origin.kernel) for place in places)
    image = next((image for image in images if _digest(image) == origin.digest), None)
    if image is None:
        raise InputError(
            f"the kernel in {file} is not the one that {path} was made from. Name that with --cubin"
        )
    registers = image.registers
    changed = assemble_into(image, codec, source)
    if changed and image.has_second_copy():
        logging.getLogger(__name__).warning(
            "the cubin holds a second, unedited copy of the code (.nv.capmerc), which a driver may run instead. "
            "Check that your edit takes effect"
        )
    write_atomic(Path(output), image.to_bytes())
    return Assembled(Path(output), origin.kernel, changed, image.registers, registers)


def _digest(image: Image) -> str:
    return hashlib.sha256(to_bytes(image.words)).hexdigest()[:32]
