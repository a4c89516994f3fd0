"""`kernels` and `asm` on real libraries, against what the vendors' own tools say of them."""

import hashlib
import json
import re
from pathlib import Path

from kernelscope import asm, list_kernels

from support import packages

EXPECTED = Path(__file__).parents[3] / "shared" / "data" / "binaries" / "expected.json"
AMD_FIELDS = {
    "address": "address",
    "span_bytes": "size",
    "vgpr_count": "registers",
    "sgpr_count": "scalar_registers",
    "agpr_count": "accumulator_registers",
    "group_segment_fixed_size": "shared_bytes",
    "private_segment_fixed_size": "stack_bytes",
    "wavefront_size": "wave_size",
}
NVIDIA_FIELDS = {
    "registers": "registers",
    "shared": "shared_bytes",
    "stack": "stack_bytes",
    "code_bytes": "size",
}


def cases(vendor):
    listed = json.loads(EXPECTED.read_text())[vendor] if EXPECTED.exists() else []
    named = ((case, f"{Path(case['file']).name[:40]}-{case['target']}") for case in listed)
    return [found for case, name in named for found in packages.marked(case["package"], case, name=name)]


def file_of(case, real_package):
    path = real_package(case["package"]) / case["file"]
    assert "sha256" not in case or hashlib.sha256(path.read_bytes()).hexdigest() == case["sha256"]
    return path


def chosen(kernels, expected, fields):
    """Find the copy of a kernel that has the expected figures."""
    figures = {ours: expected[theirs] for theirs, ours in fields.items() if theirs in expected}
    copies = [kernel for kernel in kernels if kernel.name == expected["name"]]
    found = [{field: getattr(kernel, field) for field in figures} for kernel in copies]
    assert figures in found
    return copies[found.index(figures)]


def plain(text):
    return re.sub(r"lit\((.*?)\)", r"\1", text)


def test_the_answers_are_there(shared_data):
    assert shared_data / "binaries" / "expected.json" == EXPECTED.resolve()
    assert len(cases("amd")) >= 2


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", cases("amd") + cases("nvidia"))


def test_expected(case, real_package):
    path = file_of(case, real_package)
    (check_amd if case["target"].startswith("gfx") else check_nvidia)(case, path)


def check_amd(case, path):
    kernels = list_kernels(path, arch=case["target"])
    assert len(kernels) == case["kernel_count"]
    assert len({kernel.name for kernel in kernels}) == case["unique_kernel_names"]
    for expected in case["kernels"]:
        listing = asm(chosen(kernels, expected, AMD_FIELDS))
        texts = [instruction.text for instruction in listing.instructions]
        last_end = max(at for at, text in enumerate(texts) if text == "s_endpgm")
        assert last_end + 1 == expected["instructions_through_last_endpgm"]
        assert texts[-1].startswith(("s_endpgm", "s_branch", "s_setpc"))
        assert (
            listing.instructions[last_end].address + 4 - expected["address"]
            == expected["bytes_through_last_endpgm"]
        )
        assert sum(listing.summary.matrix_instructions.values()) == expected["matrix_instructions"]
        assert list(map(plain, texts[:4])) == expected["first_instructions"]
        assert not any(text.startswith(".long") for text in texts)


def check_nvidia(case, path):
    compiled = [kernel for kernel in list_kernels(path) if not kernel.is_ptx]
    if "frame_file_offset" in case:
        kernels = [
            kernel for kernel in compiled if kernel.place.startswith(f"{case['frame_file_offset']:#x}+")
        ]
        assert {kernel.arch for kernel in kernels} == {case["target"]}
        assert len(compiled) >= 69_835
    else:
        visible = [kernel for kernel in compiled if kernel.container.startswith(".nv_fatbin")]
        assert len(visible) == case["all_targets_kernel_count"]
        kernels = [kernel for kernel in visible if kernel.arch == case["target"]]
        assert len({kernel.name for kernel in kernels}) == case["unique_kernel_names"]
    assert len(kernels) == case["kernel_count"]
    for expected in case["kernels"]:
        instructions = asm(chosen(kernels, expected, NVIDIA_FIELDS)).instructions
        assert len(instructions) == expected["instructions"]
        assert [instruction.text for instruction in instructions[:4]] == expected["first_instructions"]


def test_each_targets_number_is_the_one_in_its_metadata(real_package):
    from kernelscope.binary.place import read_place

    kernels = list_kernels(real_package(packages.JAX) / "jax_rocm7_plugin" / "_prng.so")
    assert len({kernel.arch for kernel in kernels}) == 27
    for kernel in kernels:
        assert f"amdhsa--{kernel.arch}".encode() in bytes(read_place(Path(kernel.file), kernel.place))
