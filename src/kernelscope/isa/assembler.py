"""Puts an edited kernel back into its cubin: encodes it, fills in control fields, checks it, and moves the offsets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest

from kernelscope.core.errors import InputError
from kernelscope.isa import Refused, ignored_bits, limits
from kernelscope.isa.analysis.check import Hazard, as_hazard, find_faults
from kernelscope.isa.analysis.fill import fill_in
from kernelscope.isa.analysis.flow import Flow
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.bits import WORD_BYTES, to_bytes
from kernelscope.isa.codec import Codec
from kernelscope.isa.image import Image
from kernelscope.isa.moving import code, symbols
from kernelscope.isa.moving.attributes import move_attributes
from kernelscope.isa.moving.constants import move_constants
from kernelscope.isa.moving.debugging import move_debugging
from kernelscope.isa.moving.moves import Moves
from kernelscope.isa.source import Encoded, Source, encode_source

# ptxas pads code with this NOP, to a multiple of 128 bytes.
_PADDING, _CODE_ALIGNMENT_WORDS = 0x000FC000_00000000_00000000_00007918, 8
_MAX_NOP_ROUNDS = 16


@dataclass
class Edit:
    """A kernel as a text has it. `source` is that text, with the NOPs that its new lines needed."""

    source: Source
    encoded: Encoded
    before: Program
    after: Program
    moves: Moves
    references: list[symbols.Reference] = field(repr=False)
    # The instructions whose control fields were chosen or added to.
    filled: list[int] = field(default_factory=list)

    @property
    def changed(self) -> int:
        """How many words differ from the original's at their address."""
        return sum(old != new for old, new in zip_longest(self.before.words, self.after.words))

    def hazards(self, *, only_new: bool) -> list[Hazard]:
        """Check the edited kernel. A hazard is old if the original has its kind at that instruction and register."""
        faults = find_faults(Flow(self.after))
        if faults and only_new:
            old = {(f.at * WORD_BYTES, f.kind, f.registers) for f in find_faults(Flow(self.before))}
            faults = [f for f in faults if (self.moves.origins[f.at], f.kind, f.registers) not in old]
        return [
            as_hazard(self.source.origin.kernel, self.after, f, self.source.line_of(f.at)) for f in faults
        ]

    def guesses(self) -> list[str]:
        """Name the lines whose words may not be what their text means."""
        doubts = sorted((*self._unconfirmed_bits(), *self._numbered_targets()))
        return [f"{self.source.name}:{self.source.line_of(at)}: {doubt}" for at, doubt in doubts]

    def _unconfirmed_bits(self) -> Iterator[tuple[int, str]]:
        """The original's own words vouch for the ignored bits of their encodings."""
        vouched = {
            op.layout
            for op, word in zip(self.before.operations, self.before.words, strict=True)
            if op.layout and not (word ^ op.layout.word) & op.layout.ignored
        }
        for layout, at in self.encoded.assumed.items():
            if layout not in vouched and (doubt := ignored_bits.doubt(self.after.codec.arch, layout)):
                yield at, doubt

    def _numbered_targets(self) -> Iterator[tuple[int, str]]:
        """A number may have been meant for the code before the edit or after it."""
        for at, op in enumerate(() if self.moves.is_still else self.after.operations):
            follows = at in self.encoded.labelled or at * WORD_BYTES in self.after.landmarks.relocated
            if (
                op.distance is not None
                and not follows
                and not (op.has_register and op.mnemonic in ("CALL", "RET"))
            ):
                new = at * WORD_BYTES + op.distance
                yield at, f"lines have moved, and this leads to what is now at {new:#x}. Use a label"


def read_edit(image: Image, codec: Codec, source: Source) -> Edit:
    """Turn a text into words, with the addresses in them moved and the missing control fields filled in."""
    before = Program(codec, image.words, image.landmarks)
    references = list(symbols.find_references(image))
    for _ in range(_MAX_NOP_ROUNDS):
        edit = _laid_out(
            before, source, references, {r.address for r in references if r.section == image.section}
        )
        if not edit.encoded.open:
            return edit
        words, crowded = fill_in(edit.after, edit.encoded.open)
        if not crowded:
            mended = (at for at, word in enumerate(words) if word != edit.after.words[at])
            edit.filled = sorted({*edit.encoded.open, *mended})
            edit.after = Program(codec, words, edit.after.landmarks)
            return edit
        source = source.with_nops_after(crowded)
    raise InputError(f"{source.name}: no safe stall counts were found. Write them, as in `; stall=15 yield`")


def _laid_out(
    before: Program, source: Source, references: list[symbols.Reference], relocated_ends: set[int]
) -> Edit:
    codec, encoded = before.codec, encode_source(before.codec, source)
    words = encoded.words
    if len(words) != len(before.words):
        words = words + [_PADDING] * (-len(words) % _CODE_ALIGNMENT_WORDS)
    moves = Moves(before.words, words, source.origins(), source.anchors)
    try:
        after = Program(codec, words, moves.landmarks(before.landmarks))
        if not moves.is_still:
            after = Program(
                codec, code.with_moved_addresses(before, after, moves, relocated_ends), after.landmarks
            )
    except Refused as why:
        raise InputError(f"{source.name}: {why}") from None
    refusals = (
        *limits.unfillable(after, encoded.open),
        *limits.bad_operands(before, after, moves),
        *limits.new_barriers(before, after),
        *code.unmovable(before, after, moves, relocated_ends),
    )
    for at, reason in refusals:
        raise InputError(f"{source.name}: line {source.line_of(at)} {reason}")
    return Edit(source, encoded, before, after, moves, references)


def write_edit(image: Image, edit: Edit) -> None:
    """Change the image. After a refusal it is of no use."""
    if not edit.changed and edit.moves.is_still:
        return
    before, after, moves = edit.before, edit.after, edit.moves
    try:
        limits.raise_register_count(image, before, after)
        symbols.move_relocations(image, before, after.words, moves, edit.references)
        move_attributes(image, after, moves)
        if not moves.is_still:
            move_constants(image, before, moves)
            move_debugging(image, moves, edit.references)
            symbols.move_symbols(image, moves)
    except Refused as why:
        raise InputError(f"{edit.source.name}: {why}") from None
    image.replaced[image.section] = to_bytes(after.words)
