"""The words of a listing with the job of each bit, for a page to draw."""

from pathlib import Path

from kernelscope.binary.listing import Listing
from kernelscope.binary.place import read_place
from kernelscope.isa import Refused
from kernelscope.isa.bits import WORD_BYTES
from kernelscope.isa.code import same_encodings
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.layout import Layout
from kernelscope.report.isa_pages import Form


def encodings_of(listing: Listing, codec: Codec) -> dict[str, object]:
    """Give `words` by address, each with its index in `forms` or the reason for none. Or give a `refusal`."""
    kernel = listing.kernel
    if kernel.is_ptx or not same_encodings(kernel.arch, codec.arch):
        return {"refusal": f"The spec is for {codec.arch}, and this is code for {kernel.arch}."}
    numbers: dict[Layout, int] = {}
    words = {}
    for at, word in enumerate(Image(read_place(Path(kernel.file), kernel.place), kernel.name).words):
        try:
            form: int | str = numbers.setdefault(codec.layout_of(word), len(numbers))
        except Refused as why:
            form = str(why)
        words[f"{at * WORD_BYTES:x}"] = (f"{word:032x}", form)
    return {"words": words, "forms": [_form(Form(layout)) for layout in numbers]}


def _form(form: Form) -> dict[str, object]:
    # The reference labels these with the bits of an example, and here the word's own stand below.
    unnamed = ("opcode", "fixed", "ignored")
    return {
        "syntax": "".join(text for _, text in form.syntax()),
        "rows": [
            [
                (cell.style if cell.style in unnamed else cell.label, cell.bits.start, len(cell.bits))
                for cell in row
            ]
            for row in form.rows()
        ],
    }
