"""What nvdisasm's text does not show: ignored bits, the widths of operands, and CuAssembler's control prefix."""

import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope import InputError, disassemble, open_isa, solve_isa
from kernelscope.isa import ignored_bits, registers
from kernelscope.isa.bits import from_hex, to_hex
from kernelscope.isa.image import Image
from kernelscope.isa.store import read_spec


@pytest.fixture(scope="module")
def blackwell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sm_120a")
    return solve_isa("sm_120a", folder / "spec", cache_file=folder / "cache", only=["634.QMMA"]).spec


def test_qmma_has_the_bit_that_ptxas_sets_even_with_an_older_spec(blackwell, compiled, caplog, tmp_path):
    def without_bit(found):
        return f'"word":"{to_hex(from_hex(found[1]) & ~(1 << 74))}"'

    cubin = compiled("fp8", "sm_120a")
    (tmp_path / "isa.json").write_text(
        re.sub(r'"word":"(\w+)"', without_bit, (blackwell / "isa.json").read_text())
    )
    for spec in (blackwell, tmp_path):
        address, line = re.search(r"/\*(\w+)\*/ +(QMMA.*)", disassemble(cubin, spec=spec)).groups()
        word = Image(cubin.read_bytes(), "fp8").words[int(address, 16) // 16]
        assert "ignored" not in line
        assert word >> 74 & 1
        assert open_isa(spec).encode(line) == word
    assert "guess" not in caplog.text


def test_ignored_bits_that_no_compiled_code_confirms_are_never_guessed_in_silence(
    cli, spec, compiled, tmp_path
):
    def warnings(*lines):
        (tmp_path / "lines").write_text("\n".join(lines))
        outcome = cli("isa", "encode", tmp_path / "lines", "--spec", spec)
        assert outcome.code == 0
        return outcome.err.count("are a guess")

    assert warnings("FADD R1, R2, R3") == 0
    assert warnings("GETLMEMBASE R2", "GETLMEMBASE R4") == 1
    assert warnings("GETLMEMBASE R2 ; ignored=none") == 0
    text = disassemble(compiled("add1"), spec=spec).replace(
        "    /*0010*/", "GETLMEMBASE R20 ; stall=9\n    /*0010*/"
    )
    (tmp_path / "k.sass").write_text(text)
    assert (
        "k.sass:9: nvdisasm ignores bits"
        in cli("isa", "assemble", tmp_path / "k.sass", "--spec", spec, "-o", tmp_path / "k").err
    )


def test_a_kernel_keeps_unusual_ignored_bits_in_its_text(spec, compiled, build):
    done = build(
        re.sub(r"(FADD.*?) *//", r"\1 ignored=64,66-67 //", disassemble(compiled("add1"), spec=spec))
    )
    assert done.changed == 1
    assert re.search(r"FADD.* ignored=64,66-67 ", disassemble(done.file, spec=spec))


@pytest.mark.parametrize(
    ("item", "why"), [("16", "does not ignore bits 16"), ("9-3", "should list"), ("", "should list")]
)
def test_bits_that_are_not_ignored_are_refused(codec, item, why):
    with pytest.raises(InputError, match=why):
        codec.encode(f"FADD R1, R2, R3 ; ignored={item}")


@given(st.integers(0, (1 << 128) - 1))
def test_a_list_of_ignored_bits_reads_back(bits):
    assert ignored_bits.parse(ignored_bits.spell(bits)) == bits


@pytest.mark.parametrize(
    ("line", "writes", "reads"),
    [
        ("TEX.LL RZ, R5, R4, R7, UR4, 0x0, 2D, 0x1", "R5", "R4-R5 R7"),
        ("TEX.LL R8, R2, R12, R7, UR4, 0x0, 3D, 0xd", "R2-R3 R8", "R7 R12-R14"),
        ("TEX.LL R8, R2, R12, R7, UR4, 0x0, 1D", "R2-R3 R8-R9", "R7 R12"),
        # The sources of these four are as in nvdisasm's life ranges.
        ("TEX.LL.AOFFI.DC R22, R20, R4, R8, UR4, 0x0, ARRAY_2D", "R20-R23", "R4-R6 R8-R10"),
        ("TLD4.G.AOFFI.DC R10, R8, R8, R10, UR4, 0x0, 2D", "R8-R11", "R8-R11"),
        ("TXD.AOFFI R10, R8, R4, R8, UR4, 0x0, 2D", "R8-R11", "R4-R6 R8-R11"),
        ("TXD.AOFFI R10, R8, R4, R8, UR4, 0x0, ARRAY_2D", "R8-R11", "R4-R6 R8-R11"),
        ("HMMA.1684.F32.TF32 R8, R4, R0, R8", "R8-R11", "R0 R4-R5 R8-R11"),
        ("LDG.E.128 R4, desc[UR4][R2.64]", "R4-R7", "R2-R3"),
        ("R2P PR, R2, 0x1c", "P2-P4", "R2"),
    ],
)
def test_the_registers_of_an_instruction(codec, line, writes, reads):
    word = codec.encode(line)
    operands = [one for one in registers.operands(codec.layout_of(word), word) if one.file != "UR"]
    found = [
        registers.describe(sum({one.registers for one in operands if access in one.access}))
        for access in "WR"
    ]
    assert found == [writes, reads]


def test_only_jumps_lack_roles(spec):
    assert {encoding.mnemonic for encoding in read_spec(spec).encodings if encoding.roles is None} <= {
        "JMP",
        "CALL",
    }


def test_a_tex_with_one_channel_may_write_any_register(spec, compiled, build):
    text = disassemble(compiled("tex"), spec=spec)
    assert build(re.sub(r"(TEX.*stall=)\d+", r"\g<1>9", text)).changed == 2
    assert build(re.sub(r"(TEX\S* RZ), R\d+", r"\1, R21", text, count=1)).changed == 1
    with pytest.raises(InputError, match="uses 2 registers from R21"):
        build(re.sub(r"(TEX\S* RZ), R\d+(.*), 0x1 ", r"\1, R21\2, 0x3 ", text, count=1))


def test_cuassemblers_example(codec, part_of_sm_89, tmp_path):
    line = "[B------:R3:W4:-:S06] @P2 LDG.E.EL.128 R16, desc[UR6][R20.64] ;"
    # The word is for sm_86, whose LDG is sm_89's.
    cache = shutil.copy(part_of_sm_89.spec.parent / "cache", tmp_path)
    loads = solve_isa("sm_89", tmp_path / "spec", cache_file=cache, only=["2433.LDG"]).spec
    assert to_hex(open_isa(loads).encode(line)) == "8129101406000000001d2e0c202c0700"
    assert codec.encode("[----:B0-----:R-:W-:Y:S05] /*0040*/ BRA 0x80 ;") == codec.encode(
        "BRA .+0x40 ; stall=5 yield wait=0"
    )
    for bad, why in (
        ("[B1-----:R-:W-:-:S01] NOP", "no control prefix"),
        ("[B------:R-:W-:-:S01] NOP ; stall=2", "twice"),
    ):
        with pytest.raises(InputError, match=why):
            codec.encode(bad)


@given(
    st.integers(0, 63),
    st.sampled_from("-012345"),
    st.sampled_from("-012345"),
    st.booleans(),
    st.integers(1, 11),
)
def test_cuassemblers_prefix_gives_the_control_bits(codec, waits, read, write, yields, stall):
    listed = "".join(str(barrier) if waits >> barrier & 1 else "-" for barrier in range(6))
    word = codec.encode(f"[B{listed}:R{read}:W{write}:{'-Y'[yields]}:S{stall:02}] LDS R0, [R2] ;")
    barriers = int(read.replace("-", "7")) << 3 | int(write.replace("-", "7"))
    assert word >> 105 == waits << 11 | barriers << 5 | (not yields) << 4 | stall
