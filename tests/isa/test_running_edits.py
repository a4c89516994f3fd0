"""What `assemble` writes is what `apply --kernel` loads."""

from kernelscope import disassemble
from kernelscope.speedups.edits import Edits, read_edits

from support.gpu_code import compile_cuda, fatbin
from support.loader import SOURCE, checksum


def test_two_edits_of_a_library_reach_the_program_that_loads_it(spec, build, run_with, tmp_path):
    (library := tmp_path / "library").write_bytes(fatbin(compile_cuda("sm_90a", source=SOURCE), codec="zstd"))
    first, second = (disassemble(library, name, spec=spec) for name in ("first", "second"))
    once = build(first.replace("    /*0010*/", "NOP\n" * 20 + "    /*0010*/")).file.rename(
        tmp_path / "once.cubin"
    )
    twice = build(second.replace(", 3 ", ", 4 "), cubin=once).file
    script = "module = load('library'); launch(function(module, 'first')); launch(function(module, 'second'))"
    lines, effect = run_with([Edits(read_edits([twice]))], script)
    assert lines == [f"{name} {checksum(twice.read_bytes())}" for name in ("first", "second")]
    assert effect.summary in ("ran the edit of first, second", "ran the edit of second, first")
