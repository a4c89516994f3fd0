"""disassemble and assemble. nvdisasm and cuobjdump judge the cubins here; tests/gpu runs them."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, disassemble, list_kernels
from kernelscope.isa.analysis.program import Program
from kernelscope.isa.image import functions_of
from kernelscope.isa.limits import bad_operands
from kernelscope.isa.moving.moves import Moves
from kernelscope.isa.source import encode_source, read_source

from support.gpu_code import compile_cuda, fatbin
from support.isa_edits import BLEND, EDITS


@pytest.fixture(scope="module")
def blend(spec, tmp_path_factory):
    (cubin := tmp_path_factory.mktemp("blend") / "blend.cubin").write_bytes(
        compile_cuda("sm_90a", source=BLEND)
    )
    return disassemble(cubin, spec=spec)


@pytest.fixture
def judge(prober):
    return lambda tool, *arguments: subprocess.check_output(
        [prober.program.with_name(tool), *arguments], text=True
    )


def swapped(text, pattern):
    """Swap the first line that has a pattern with the one before it."""
    return re.sub(rf"(    /\*.*\n)(    /\*.*{pattern}.*\n)", r"\2\1", text, count=1)


def test_every_kernel_comes_back_byte_for_byte(spec, corpus, build):
    kernels = list_kernels(corpus())
    assert len(kernels) == 16
    for kernel in kernels:
        text = disassemble(corpus(), kernel.name, spec=spec)
        assert ".bytes" not in text
        assert build(text).file.read_bytes() == corpus().read_bytes(), kernel.name


def test_words_outside_the_spec_stay_bytes(cli, part_of_sm_89, corpus, tmp_path):
    options = "--spec", part_of_sm_89.spec, "-o"
    taken = cli("isa", "disassemble", corpus("sm_89"), "-k", "calls", *options, tmp_path / "k.sass")
    assert "They stand as .bytes" in taken.err
    assert (
        cli("isa", "assemble", tmp_path / "k.sass", *options, tmp_path / "k.cubin", "--json").json["changed"]
        == 0
    )
    assert (tmp_path / "k.cubin").read_bytes() == corpus("sm_89").read_bytes()


@pytest.mark.parametrize("name", EDITS)
def test_nvdisasm_reads_an_edited_kernel_as_it_was_written(blend, build, judge, name):
    text = EDITS[name].apply(blend)
    listing = judge("nvdisasm", "--print-code", build(text).file)

    def outline(text):
        """List the instructions, with each label as the number of the instruction that it names."""
        lines, labels = [], {}
        for label, line in re.findall(
            r"^(?:(\.L\w+):|(?:\s*/\*\w+\*/)? *([@A-Z][^;\n]*);)", text, re.MULTILINE
        ):
            labels[label] = len(lines)
            lines += [line.strip()] * bool(line)
        return [
            re.sub(r"(?:`\()?(\.L[_\d]\w*)\)?", lambda found: str(labels[found[1]]), line) for line in lines
        ]

    assert outline(listing) == outline(text)
    assert len(outline(text)) == 40


def test_the_cubins_tables_follow_the_edit(spec, corpus, blend, build, judge):
    def values(file, attribute):
        return re.findall(rf"EIATTR_{attribute}\n.*\n\s*Value:\s*(.*?) *\n", judge("cuobjdump", "-elf", file))

    assert len(values(build(EDITS["a further exit"].apply(blend)).file, "EXIT_INSTR_OFFSETS")[0].split()) == 2
    assert values(build(EDITS["a new register"].apply(blend)).file, "REGCOUNT")[0].endswith("count: 103")
    assert build(blend.replace("LDC.64 R2,", "LDC.64 R20,", 1)).registers == 24
    text = disassemble(corpus(), "warps", spec=spec)
    shuffle = int(re.search(r"    /\*.*\n    /\*(\w+)\*/.*SHFL", text)[1], 16)
    (offsets,) = {*values(build(swapped(text, "SHFL")).file, "COOP_GROUP_INSTR_OFFSETS")} - {
        *values(corpus(), "COOP_GROUP_INSTR_OFFSETS")
    }
    assert hex(shuffle - 16) in offsets.split()


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (r"FADD R", "FADD.X R", r"new.sass:\d+: FADD R,R,F has no .X"),
        (r"FADD.*", "GETLMEMBASE R2", "how long the instruction stalls"),
        (r"BRA \.L0", "BRA .nowhere", "no label .nowhere"),
        (r"BRA \.L0", "BRA .+0x4000", "where the kernel has no instruction"),
        (r"LDC\.64 R2,", "LDC.64 R3,", r"line \d+ uses 2 registers from R3"),
        (r"FADD R(\d+), R(\d+)", r"FADD R\1, R|\2|", "no form"),
        (r"\.L1:", ".L0:", "defined twice"),
        (r"FADD R\d+", "FADD R254", "only go up to R252"),
        (r"NOP.*", "BAR.SYNC.DEFER_BLOCKING 0x1 ; stall=5", "named barriers"),
        (r"\.digest \"", '.digest "0', "is not the one that"),
        (r"\.source \"", '.source "gone', "Name that file with --cubin"),
        (r"sm_90a", "sm_89", "the spec is for sm_90a"),
        (r"\.format 1", ".format 2", "reads up to 1"),
        (r"\.kernel.*", "", "no .kernel line"),
    ],
)
def test_an_edit_that_needs_more_is_refused_and_nothing_is_written(blend, build, tmp_path, old, new, why):
    with pytest.raises(InputError, match=why):
        build(re.sub(old, new, blend, count=1))
    assert not (tmp_path / "new.cubin").exists()


def test_no_compiled_operand_is_misaligned(codec, corpus):
    for kernel in functions_of(corpus().read_bytes()):
        program = Program(codec, kernel.words, kernel.landmarks)
        all_new = Moves([0] * len(kernel.words), kernel.words, [], {})
        assert not list(bad_operands(program, program, all_new))


def test_edits_and_whole_specs_are_not_overwritten(cli, spec, corpus, tmp_path):
    take = ["isa", "disassemble", corpus(), "-k", "calls", "--spec", spec, "-o", tmp_path / "k.sass"]
    assert cli(*take).code == cli(*take).code == 0
    (tmp_path / "k.sass").write_text("edited")
    assert "may hold your edits" in cli(*take).err
    assert cli(*take, "--force").code == 0
    assert "holds a whole spec" in cli("isa", "solve", "--arch", "sm_90a", "--filter", "FADD", "-o", spec).err


def test_a_cut_word_and_common_slips_are_named(cli, spec, codec, tmp_path):
    (tmp_path / "words").write_text("0" * 32 + "\n" + "0" * 31 + "\n")
    assert "words:2 has 31 hex digits" in cli("isa", "verify", tmp_path / "words", "--spec", spec).err
    assert codec.encode("LDS R0, [R2-0x10]") == codec.encode("LDS R0, [R2+-0x10]")
    with pytest.raises(InputError, match="in hex"):
        codec.encode("MOV R1, 5")


def test_a_kernel_of_a_fatbin_becomes_a_cubin_and_inputs_are_kept(cli, spec, tmp_path):
    cubin, text = compile_cuda("sm_90a", source=BLEND), tmp_path / "work" / "k.sass"
    (packed := tmp_path / "k.fatbin").write_bytes(fatbin(cubin, codec="zstd"))
    assert cli("isa", "disassemble", packed, "--spec", spec, "-o", text).code == 0
    text.write_bytes(text.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert "is an input" in cli("isa", "assemble", text, "--spec", spec, "-o", packed).err
    moved = packed.rename(tmp_path / "moved")
    assert (
        cli("isa", "assemble", text, "--spec", spec, "--cubin", moved, "-o", tmp_path / "k.cubin").code == 0
    )
    assert (tmp_path / "k.cubin").read_bytes() == cubin


@given(st.data())
def test_a_damaged_text_is_refused_or_encoded(blend, codec, data):
    at = data.draw(st.integers(0, len(blend)))
    text = (
        blend[:at]
        + data.draw(st.text('.:"\\/*L0x;\n ', max_size=4))
        + blend[at + data.draw(st.integers(0, 9)) :]
    )
    try:
        words = encode_source(codec, read_source("k.sass", text.splitlines())).words
    except InputError as error:
        message = str(error)
    else:
        message = "k.sass" if all(map(codec.decode, words)) else ""
    assert message.startswith("k.sass")


def test_asm_shows_the_same_control_fields_without_a_spec(cli, spec, corpus, tmp_path):
    ours = re.findall(
        r"/\*.* ; (.*?)(?: +//.*)?$", disassemble(corpus(), "matrices", spec=spec), re.MULTILINE
    )
    command = "asm", corpus(), "-k", "matrices", "--control"
    assert [line["control"] for line in cli(*command, "--json").json["instructions"]] == ours
    assert re.findall(r" ; (stall.*)", cli(*command).out) == ours
    cli(*command, "--html", tmp_path / "k.html")
    assert re.findall(r" ; (stall.*?)<", (tmp_path / "k.html").read_text()) == ours
    assert "stall" not in cli(*command[:-1]).out
    (ptx := tmp_path / "k.ptx").write_bytes(compile_cuda("compute_90", source=BLEND))
    assert "not for compute_90" in cli("asm", ptx, "--control").err
