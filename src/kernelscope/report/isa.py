"""The `isa` commands' results on a terminal."""

from kernelscope.isa.difference import SpecDifference
from kernelscope.isa.results import Seeded, Solved
from kernelscope.isa.verification import Verification
from kernelscope.report.terminal import print_table, say


def print_solved(solved: Solved) -> None:
    """Print the counts, and where the files are."""
    seeds = f", with {solved.seeds:,} seeds from the cache" if solved.seeds else ""
    say(
        f"{solved.arch}, from nvdisasm {solved.nvdisasm}{seeds}: {solved.mnemonics:,} mnemonics and "
        f"{solved.forms:,} forms, of which {len(solved.unproven):,} are unproven.",
        "bold",
    )
    for form in solved.unproven:
        say(f"  unproven: {form}")
    say(f"Wrote {solved.spec / 'isa.json'}. The reference is {solved.spec / 'index.html'}")


def print_seeded(seeded: Seeded) -> None:
    """Print what a cache holds now."""
    if seeded.words:
        say(f"{seeded.words:,} words gave {seeded.new_seeds:,} new seeds.")
    say(
        f"{seeded.cache} knows {seeded.opcodes:,} opcodes of {seeded.arch}, and {seeded.forms:,} forms so far."
    )
    say("Next, run `kernelscope isa solve` with the same flags.", "dim")


def print_verification(result: Verification, *, every_form: bool) -> None:
    """Print the totals, after the forms that have a fault."""
    forms = [form for form in result.forms if every_form or form.reason]
    if forms:
        rows = [
            (t.form, f"{t.exact:,}", f"{t.refused:,}", f"{t.wrong:,}", t.example or "", t.reason or "")
            for t in forms
        ]
        print_table(["form", ">exact", ">refused", ">wrong", "example", "why"], rows)
    # Rounded down, so that 100% means all.
    share = result.exact * 10**6 // max(result.instructions, 1) / 10**4
    say(
        f"{result.instructions:,} instructions of {len(result.forms):,} forms: {result.exact:,} exact ({share:g}%), "
        f"{result.refused:,} refused, {result.wrong:,} wrong.",
        "bold",
    )
    if result.nvdisasm:
        say(f"Each line was also compared with nvdisasm {result.nvdisasm}.")
    else:
        say("That shows only that the spec agrees with itself. --cross-check compares it with nvdisasm.")


def print_difference(difference: SpecDifference) -> None:
    """Print what is new, what is gone and what has changed."""
    say(f"From {difference.a} to {difference.b}", "bold")
    for what, names in (("New", difference.added_mnemonics), ("Gone", difference.removed_mnemonics)):
        say(f"{what} ({len(names):,} mnemonics): {' '.join(names) or 'none'}")
    lines = [
        *((shape, f"+ {shape}") for shape in difference.added_shapes),
        *((shape, f"- {shape}") for shape in difference.removed_shapes),
        *((c.shape, "\n      ".join([f"~ {c.shape}", *c.differences])) for c in difference.changed),
    ]
    say("\n".join(line for _, line in sorted(lines)))
    say(
        f"Shapes of the other mnemonics: {len(difference.added_shapes):,} new, {len(difference.removed_shapes):,} "
        f"gone, {len(difference.changed):,} changed. In all, {difference.unchanged:,} are the same.",
        "bold",
    )
