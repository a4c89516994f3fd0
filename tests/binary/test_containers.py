import gzip
import io
import re
import resource
import subprocess
import sys
import zlib

import msgspec
import pytest
import zstandard
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelscope import InputError, extract_code, list_kernels
from kernelscope.binary import cubin, index
from kernelscope.binary.elf import Elf
from kernelscope.core.programs import find_program, package_folders

from support.gpu_code import (
    CUDA_KERNELS,
    assemble_amd,
    bundle,
    ccob,
    compile_cuda,
    fatbin,
    host_object,
    kpack,
)

AMD_WRAPPINGS = {
    "bare": lambda code: code,
    "gzip": gzip.compress,
    "bundle": bundle,
    **{
        f"ccob{version}-{codec}": lambda code, version=version, codec=codec: ccob(
            bundle(code), version, codec
        )
        for version in (1, 2, 3)
        for codec in ("zlib", "zstd")
    },
    "kpack": lambda code: kpack({"lib/a.so#0": code}),
    "kpack-plain": lambda code: kpack({"lib/a.so#0": code}, "none"),
}
NVIDIA_WRAPPINGS = {
    "cubin": lambda code: code,
    "fatbin": fatbin,
    "lz4": lambda code: fatbin(code, codec="lz4"),
    "zstd": lambda code: fatbin(code, codec="zstd"),
    "frame": zstandard.compress,
}
WRAPPINGS = AMD_WRAPPINGS | NVIDIA_WRAPPINGS


def code_for(wrapping, amd_file):
    return amd_file.read_bytes() if wrapping in AMD_WRAPPINGS else compile_cuda()


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_each_wrapping_gives_its_code_back(wrapping, amd_file, tmp_path):
    code = code_for(wrapping, amd_file)
    (tmp_path / "in.dat").write_bytes(WRAPPINGS[wrapping](code))
    kernels = list_kernels(tmp_path / "in.dat")
    assert {k.name for k in kernels} == (
        {"gemm_WGM1", "gemm_WGM15"} if wrapping in AMD_WRAPPINGS else CUDA_KERNELS
    )
    assert extract_code(kernels[0], tmp_path / "out").read_bytes() == code


def test_amd_resources(cli, amd_file):
    first = cli("kernels", amd_file, "--json", "--arch", "MI250X").json["kernels"][0]
    keys = ("name", "arch", "size", "registers", "scalar_registers", "shared_bytes", "spills")
    assert [first[key] for key in keys] == ["gemm_WGM15", "gfx90a", 256, 8, 14, 1024, 3]


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_90a", "sm_100f", "sm_120"])
def test_cubin_resources_are_cuobjdumps(arch, tmp_path):
    (path := tmp_path / "k.cubin").write_bytes(compile_cuda(arch))
    peer = find_program("cuobjdump", *(folder / "cu13" / "bin" for folder in package_folders("nvidia")))
    said = subprocess.run([peer, "-res-usage", path], capture_output=True, text=True, check=True).stdout
    theirs = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)", said)
    ours = [(k.name, str(k.registers), str(k.stack_bytes), str(k.shared_bytes)) for k in list_kernels(path)]
    assert sorted(ours) == sorted(theirs)
    assert {kernel.arch for kernel in list_kernels(path)} == {arch}


def test_elf_agrees_with_pyelftools():
    data = compile_cuda()
    oracle = ELFFile(io.BytesIO(data))
    assert Elf(data).section_names() == [section.name for section in oracle.iter_sections()]
    assert data[cubin.kernel_span(data, "rows")] == oracle.get_section_by_name(".text.rows").data()
    assert set(cubin.kernel_names(data)) == CUDA_KERNELS


def test_sections_of_a_static_archive(program, amd_file, tmp_path):
    amd, noise = amd_file.read_bytes(), b"CCOB\x28\xb5\x2f\xfd\x7fELF \x50\xed\x55\xba."
    series = (
        bundle(amd).ljust(8192, b"\0") + ccob(bundle(amd), 1, "zlib").ljust(4096, b"\0") + ccob(bundle(amd))
    )
    hidden = noise + zstandard.compress(compile_cuda("sm_75")) + noise + compile_cuda("sm_120") + noise
    first = host_object(program, tmp_path / "a_member_with_a_long_name.o", hip_fatbin=series)
    second = host_object(program, tmp_path / "b.o", nv_fatbin=fatbin(compile_cuda()), ldata=hidden)
    subprocess.run([program("ar"), "rc", tmp_path / "lib.a", first, second], check=True)
    kernels = [k for k in list_kernels(tmp_path / "lib.a") if k.name in ("rows", "gemm_WGM1")]
    assert [(k.arch, k.container) for k in kernels] == [
        ("gfx90a", "a_member_with_a_long_name.o, .hip_fatbin, bundle"),
        ("gfx90a", "a_member_with_a_long_name.o, .hip_fatbin, CCOB v1, zlib, bundle"),
        ("gfx90a", "a_member_with_a_long_name.o, .hip_fatbin, CCOB v3, zstd, bundle"),
        ("sm_90", "b.o, .nv_fatbin, fatbin"),
        ("sm_75", "b.o, .ldata, zstd"),
        ("sm_120", "b.o, .ldata"),
    ]
    assert extract_code(kernels[-1], tmp_path / "out").read_bytes() == compile_cuda("sm_120")


def test_a_library_leads_to_its_kpack(cli, program, amd_file, tmp_path):
    reference = {"kernel_name": "lib/a.so", "kpack_search_paths": ["../.kpack/blas_@GFXARCH@.kpack"]}
    (tmp_path / "lib").mkdir()
    library = host_object(
        program, tmp_path / "lib" / "a.so", rocm_kpack_ref=msgspec.msgpack.encode(reference)
    )
    assert "blas_@GFXARCH@.kpack, which is not there" in cli("kernels", library).err
    (tmp_path / ".kpack").mkdir()
    pack = tmp_path / ".kpack" / "blas_gfx90a.kpack"
    pack.write_bytes(kpack({"lib/a.so#0": amd_file.read_bytes(), "lib/other.so#0": amd_file.read_bytes()}))
    assert [kernel.file for kernel in list_kernels(library)] == [str(pack)] * 2
    assert len(list_kernels(tmp_path)) == 4


def test_ptx_stands_in_only_where_machine_code_is_missing(cli, tmp_path):
    (both := tmp_path / "both").write_bytes(fatbin(compile_cuda(), compile_cuda("compute_90"), codec="zstd"))
    (text := tmp_path / "text").write_bytes(compile_cuda("compute_90"))
    assert len(list_kernels(both)) == 8
    assert {kernel.arch for kernel in list_kernels(both, arch="H100")} == {"sm_90"}
    assert {kernel.name for kernel in list_kernels(text, arch="H100")} == CUDA_KERNELS
    lines = cli("asm", both, "-k", "product", "--arch", "compute_90", "--json").json["instructions"]
    assert (lines[0]["text"], lines[-1]["text"]) == (".entry product(", "}")
    assert sum("mma.sync" in line["text"] for line in lines) == 1


def test_a_folder_outlives_a_damaged_file(cli, amd_file, cubin_file, tmp_path):
    (tmp_path / "cut.co").write_bytes(amd_file.read_bytes()[:900])
    (tmp_path / "notes.txt").write_text("no code")
    (tmp_path / "link").symlink_to(cubin_file)
    outcome = cli("kernels", tmp_path, "-k", "indexed<float>")
    assert (outcome.code, outcome.out.count("void indexed<float>(float*, int)")) == (0, 1)
    assert "cut.co" in outcome.err
    assert "Its targets are sm_90" in cli("kernels", cubin_file, "--arch", "gfx942").err
    assert "holds no GPU kernels" in cli("kernels", tmp_path / "notes.txt").err


def test_the_index_is_kept_until_the_file_changes(tmp_path, monkeypatch):
    (path := tmp_path / "big").write_bytes(fatbin(compile_cuda()) + bytes(1 << 20))
    first = list_kernels(path)
    with monkeypatch.context() as patch:
        patch.setattr(index, "index_bytes", None)
        assert list_kernels(path) == first
    path.write_bytes(fatbin(compile_cuda(), sm=89) + bytes(1 << 20))
    assert {kernel.arch for kernel in list_kernels(path)} == {"sm_89"}
    monkeypatch.setenv("KERNELSCOPE_CACHE", str(path / "not a folder"))
    assert len(list_kernels(path)) == 4


def test_a_name_never_steers_a_file(cli, program, tmp_path):
    (out := tmp_path / "a" / "b").mkdir(parents=True)
    source = assemble_amd(program, tmp_path / "k.co", ["../../escaped"])
    before = set(tmp_path.rglob("*"))
    assert cli("kernels", source, "-k", "escaped", "--extract", out).code == 0
    (written,) = set(tmp_path.rglob("*")) - before
    assert (written.parent, written.read_bytes()) == (out, source.read_bytes())
    assert "escaped" not in written.name
    assert "is an input" in cli("kernels", source, "--extract", source).err


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@given(data=st.data())
def test_truncation_is_an_error(wrapping, amd_file, data):
    whole = WRAPPINGS[wrapping](code_for(wrapping, amd_file))
    # A cubin ends in program headers, which say nothing about its kernels.
    end = len(whole) - (600 if wrapping == "cubin" else 1)
    with pytest.raises(InputError):
        index.index_bytes(memoryview(whole[: data.draw(st.integers(24, end))]))


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@settings(max_examples=150)
@given(data=st.data())
def test_corruption_gives_kernels_or_an_input_error(wrapping, amd_file, data):
    whole = bytearray(WRAPPINGS[wrapping](code_for(wrapping, amd_file)))
    # Headers and tables lie at both ends.
    places = st.one_of(
        st.integers(0, 130), st.integers(-min(2500, len(whole)), -9), st.integers(0, len(whole) - 9)
    )
    patches = st.one_of(
        st.binary(min_size=1, max_size=2), st.sampled_from([b"\xff" * 8, bytes(8), b"\xff\xff\xff\x7f"])
    )
    for at, patch in data.draw(st.lists(st.tuples(places, patches), min_size=1, max_size=4)):
        whole[at : at + len(patch)] = patch
    try:
        found = index.index_bytes(memoryview(bytes(whole)))
    except InputError:
        return
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(found), type=index.FileIndex) == found
    assert all(len(code.entries()) == code.count for code in found.objects)


def zeros_without_a_size(mebibytes):
    block = (1 << 1 | 128 << 10 << 3).to_bytes(3, "little") + b"\0"
    return b"\x28\xb5\x2f\xfd\x00\x58" + block * (8 * mebibytes) + b"\x01\0\0"


BOMBS = {
    "a size that lies": (lambda: ccob(b"x" * 99, raw_size=1 << 40), "limit"),
    "a size that is too small": (lambda: ccob(b"x", packed=zeros_without_a_size(8192)), "damaged"),
    "a frame with no size": (lambda: zeros_without_a_size(8192), "limit"),
    "zlib": (lambda: ccob(b"x", 1, "zlib", packed=zlib.compress(bytes(80 << 20))), "limit"),
    "lz4": (lambda: fatbin(b"\x7fELF", codec="lz4", raw_size=(1 << 31) - 1), "limit"),
    "entries": (lambda: b"__CLANG_OFFLOAD_BUNDLE__" + b"\xff" * 99, "entries"),
    "nesting": (lambda: [data := b"x", *(data := gzip.compress(data) for _ in range(40))][-1], "nested"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_bombs_are_refused_under_a_memory_cap(bomb, tmp_path):
    make, cause = BOMBS[bomb]
    (tmp_path / "bomb").write_bytes(make())
    done = subprocess.run(
        [sys.executable, "-m", "kernelscope", "kernels", tmp_path / "bomb"],
        capture_output=True,
        text=True,
        env={"OPENBLAS_NUM_THREADS": "1", "KERNELSCOPE_CACHE": str(tmp_path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20)),
        timeout=60,
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert cause in done.stderr.replace(str(tmp_path), "")
