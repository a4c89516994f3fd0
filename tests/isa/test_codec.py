"""encode, decode and verify, against nvdisasm and the compiler."""

import gzip
import json
import re
import subprocess
import sys
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, open_isa, verify_isa
from kernelscope.isa import syntax
from kernelscope.isa.bits import from_hex, opcode_of, to_bytes, to_hex
from kernelscope.isa.code import read_words
from kernelscope.isa.floats import FORMATS
from kernelscope.isa.layout import Layout
from kernelscope.isa.solver.round_trip import random_test_words
from kernelscope.isa.store import read_spec

SHOWN = (1 << 105) - 1
FFMA = "@!P1 FFMA.FTZ R1, -R2.reuse, 0.5, |R3| ; stall=4 write=2 wait=0,3"


@pytest.fixture(scope="module")
def words(corpus):
    return [word for some in read_words(corpus(), "sm_90a") for word in some]


@pytest.fixture(scope="module")
def dump(corpus, prober):
    command = [prober.program.with_name("cuobjdump"), "-sass", corpus()]
    return subprocess.check_output(command, text=True, env={"NVDISASM_PATH": str(prober.program.parent)})


def test_compiled_code_comes_back_bit_for_bit_and_reads_as_in_nvdisasm(cli, spec, corpus):
    result = cli("isa", "verify", corpus(), "--spec", spec, "--cross-check", "--json").json
    assert result["exact"] == result["instructions"] > 3000
    assert len(result["forms"]) > 180
    assert {"HGMMA", "UTMALDG", "TEX", "DMMA", "BRX"} <= {form["form"].split()[1] for form in result["forms"]}


def test_the_lines_of_cuobjdump_encode_to_their_bits(codec, dump, words):
    lines = re.findall(r"^\s+/\*[0-9a-f]{4}\*/.*", dump, re.MULTILINE)
    pairs = {line: word for line, word in zip(lines, words, strict=True) if not re.search("[QS]NAN", line)}
    assert len(pairs) > 2000
    assert [line for line, word in pairs.items() if (codec.encode(line) ^ word) & SHOWN] == []


def test_random_lines_of_every_form_read_back_the_same_in_nvdisasm(spec, codec, prober):
    random = Random(5)
    layouts = [Layout(encoding) for encoding in read_spec(spec).encodings if not encoding.unproven]
    lines = [codec.decode(word) for layout in layouts for word in random_test_words(layout, 6, random)]
    words = [codec.encode(line) for line in lines]
    answers = prober.read(words, {word for word in words if opcode_of(word) in codec.branching}, ())
    pairs = [(line.partition(" ;")[0], answer) for line, answer in zip(lines, answers, strict=True)]
    assert len(pairs) > 5 * len(layouts)
    assert [pair for pair in pairs if pair[0] != pair[1] and not re.search("[QS]NAN", pair[1])] == []


def test_a_hidden_descriptor_is_shown_and_must_be_given(part_of_sm_89, corpus):
    codec = open_isa(part_of_sm_89.spec)
    stores = [w for some in read_words(corpus("sm_89"), "sm_89") for w in some if w & 0xFFF == 0x986]
    lines = [codec.decode(word) for word in stores]
    assert len({re.search(r"desc=(UR\d+)", line)[1] for line in lines}) > 1
    assert [codec.encode(line) for line in lines] == stores
    with pytest.raises(InputError, match="desc=UR4"):
        codec.encode("STG.E [R2.64], R5")


def test_verify_counts_refused_and_wrong_words_by_form(cli, spec, part_of_sm_89, corpus, tmp_path):
    result = verify_isa(part_of_sm_89.spec, corpus("sm_89"), cross_check=True)
    assert (result.wrong, result.exact > 100, result.refused > 2000) == (0, True, True)
    assert "no opcode" in result.forms[0].reason
    # A spec that has two modifiers mixed up agrees with itself, but not with nvdisasm.
    (liar := tmp_path / "isa.json").write_text((spec / "isa.json").read_text().replace('[".GE"]', '[".GQ"]'))
    outcome = cli("isa", "verify", corpus(), "--spec", liar, "--cross-check")
    assert outcome.code == 1
    assert "ISETP.GQ" in outcome.out


def test_control_fields_lie_where_the_hardware_has_them(codec):
    word = codec.encode(FFMA)
    assert word >> 105 == 4 | 1 << 4 | 2 << 5 | 7 << 8 | 0b1001 << 11 | 1 << 17
    assert codec.decode(word) == FFMA


@pytest.mark.parametrize(
    ("line", "same"),
    [
        ("  /*0010*/   FADD   R1 ,R2,0.10 ;  /* 0x1234 */ // note", "FADD R1, R2, 0f3DCCCCCD"),
        ("/*0040*/ BRA 0x20 ;", "BRA .-0x20"),
        ("/*0040*/ CALL.REL.NOINC 0x80 ;", "CALL.REL.NOINC .+0x40"),
        ("/*0040*/ CALL.ABS.NOINC 0x80 ;", "CALL.ABS.NOINC 0x80"),
        ("LDS R1, [ R2 + 0x0 ]", "LDS R1, [R2]"),
        ("IMAD.U32 R1, RZ, RZ, R3", "IMAD.MOV.U32 R1, RZ, RZ, R3"),
    ],
)
def test_other_spellings_give_the_same_word(codec, line, same):
    assert codec.encode(line) == codec.encode(same)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("FMAD R1, R2, R3, R4", "no instruction 'FMAD'"),
        ("FADD R1, R2", "no form FADD R,R"),
        ("FADD R256, R2, R3", "R256 is outside R0 to R254"),
        ("FADD.FZT R1, R2, R3", "no .FZT"),
        ("FADD.RZ.RM R1, R2, R3", "mix or order"),
        ("FADD R1, R2, -QNAN", "which NaN"),
        ("FADD R1, R2, 1e99", "too large"),
        ("DADD R2, R4, 0.1", "does not fit"),
        ("LDS R1, [R2+0x1000000]", "is outside"),
        ("BRA .+0x21", "steps of 4"),
        ("BRA 0x40", "the line's own is not known"),
        ("IMAD.MOV R1, R2, R3, R4", "written otherwise: IMAD R1"),
        ("@UP0 FADD R1, R2, R3", "a guard such as @P0"),
        ("FADD R1, R2.reuse, R3 ; yield", "does not go with yield"),
        ("FADD R1, R2, R3 ; stall=14", "stall=14 without yield"),
        ("FADD R1, R2, R3 ; wait=6", "from 0 to 5"),
        ("STS [R1], R2 ; write=1", "does not take write=1"),
        ("FADD R1, R2, R3 ; desc=UR4", "no hidden descriptor"),
    ],
)
def test_what_cannot_be_encoded_is_refused_with_the_reason(codec, line, why):
    with pytest.raises(InputError, match=re.escape(why)):
        codec.encode(line)


@given(st.data())
def test_a_damaged_word_is_refused_or_comes_back(codec, words, data):
    word = data.draw(st.sampled_from(words))
    for bit in data.draw(st.lists(st.integers(0, 127), min_size=1, max_size=3)):
        word ^= 1 << bit
    try:
        line = codec.decode(word)
    except InputError:
        return
    assert codec.encode(line) == word


@given(st.data())
def test_a_damaged_line_is_refused_or_gives_a_word_that_decodes(codec, words, data):
    line = codec.decode(data.draw(st.sampled_from(words)))
    at = data.draw(st.integers(0, len(line)))
    line = (
        line[:at]
        + data.draw(st.text("RUPZT.,-|[]+0x19f;=% é", max_size=3))
        + line[at + data.draw(st.integers(0, 2)) :]
    )
    try:
        word = codec.encode(line)
    except InputError:
        return
    assert codec.encode(codec.decode(word)) == word


@given(st.sampled_from(sorted(FORMATS)), st.integers(0, 2**32 - 1), st.booleans())
def test_every_float_survives_its_text(name, bits, is_huge):
    form = FORMATS[name]
    raw = (bits | 0x7FF0_0000 * is_huge) >> 32 - form.width
    assert form.raw(syntax.parse(f"X {form.text(raw)}").numbers[0]) == raw


def test_encode_and_decode_answer_line_for_line_without_nvdisasm(spec, codec):
    def run(command, text):
        hidden = (
            "import kernelscope.binary.nvdisasm as n, kernelscope.cli.main as m; n.find_all_nvdisasm = list; "
        )
        arguments = [sys.executable, "-c", hidden + "exit(m.main())", "isa", command, "--spec", spec]
        done = subprocess.run(arguments, input=text.encode(), capture_output=True)
        return done.returncode, done.stdout.decode().splitlines()

    code, lines = run("encode", f"\ufeff{FFMA}\r\n\r\nnonsense\r\nEXIT")
    assert (code, lines[1], lines[2][:7], len(lines)) == (1, "", "error: ", 4)
    assert from_hex(lines[0]) == codec.encode(FFMA)
    assert run("decode", f"{lines[0].upper()}\n{lines[3]}\n") == (0, [FFMA, "EXIT ; stall=1"])


def test_words_are_read_from_every_kind_of_file(cli, spec, corpus, dump, words, tmp_path):
    files = {
        "raw": to_bytes(words),
        "hex": "\r\n".join(map(to_hex, words)).encode("utf-16"),
        "dump": dump.encode(),
        "packed": gzip.compress(corpus().read_bytes()),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert [word for some in read_words(tmp_path / name, "sm_90a") for word in some] == words, name
    assert len(cli("isa", "decode", corpus(), "--spec", spec, "--json").json["lines"]) == len(words)
    with pytest.raises(InputError, match=r"no code for sm_89\. Its targets are sm_90a"):
        list(read_words(tmp_path / "dump", "sm_89"))
    (tmp_path / "raw").write_bytes(files["raw"][:-1])
    assert "no multiple of 16" in cli("isa", "verify", tmp_path / "raw", "--spec", spec).err


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda entry: entry.pop("kernelscope"), "not written by kernelscope"),
        (lambda entry: entry["kernelscope"].update(version=2), "Upgrade kernelscope"),
        (lambda entry: entry["kernelscope"]["encodings"][0].update(word="xyz"), "not 32 hex digits"),
        (lambda entry: entry["kernelscope"]["encodings"][0]["fields"].pop(), "not those of the shape"),
        (lambda entry: entry["kernelscope"]["encodings"][0]["tables"].pop(), "marks do not fit"),
    ],
)
def test_a_spec_that_is_not_whole_is_refused(cli, part_of_sm_89, tmp_path, change, why):
    entry = json.loads((part_of_sm_89.spec / "isa.json").read_text())["1057.FADD_R_R_FI"]
    change(entry)
    (tmp_path / "isa.json").write_text(json.dumps({"1057.FADD_R_R_FI": entry}))
    outcome = cli("isa", "encode", "--spec", tmp_path, "/dev/null")
    assert (outcome.code, why in outcome.err) == (2, True), outcome.err
