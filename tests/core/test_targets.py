import pytest

from kernelscope.core.errors import InputError
from kernelscope.core.targets import find_device, parse_arch


@pytest.mark.parametrize(
    ("spelled", "arch"),
    [
        ("sm_89", "sm_89"),
        ("SM89", "sm_89"),
        ("89", "sm_89"),
        ("9.0a", "sm_90a"),
        ("SM120a", "sm_120a"),
        ("GFX90A:xnack-", "gfx90a:xnack-"),
        ("MI300X", "gfx942"),
    ],
)
def test_usual_spellings(spelled, arch):
    assert parse_arch(spelled) == arch


def test_unknown_spelling_is_refused():
    with pytest.raises(InputError, match="no GPU target"):
        parse_arch("voodoo")


def test_driver_names_find_their_device():
    assert find_device("NVIDIA H100 80GB HBM3").name == "H100"
    assert find_device("NVIDIA H100 PCIe").name == "H100 PCIe"
    assert find_device("NVIDIA L40") is None
