import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.binary.demangle import _libstdcxx_demangler, demangle


@pytest.mark.parametrize(
    ("name", "readable"),
    [
        ("_Z5saxpyifPfS_", "saxpy(int, float, float*, float*)"),
        ("_Z5saxpyifPfS_.kd", "saxpy(int, float, float*, float*)"),
        ("f", "f"),
        ("_Znot a symbol", "_Znot a symbol"),
        ("Cijk_Ailk_Bljk_SB_MT32x32x32", "Cijk_Ailk_Bljk_SB_MT32x32x32"),
    ],
)
def test_names(name, readable):
    assert demangle(name) == readable


def doubling(times):
    """A name whose every parameter holds the one before it twice."""
    ids = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:times]
    return "_Z1f1AIiiE" + "".join(f"S_IS{id}_S{id}_E" for id in ids)


def test_a_name_that_stands_for_gigabytes_stays_mangled():
    assert demangle(doubling(36)) == doubling(36)
    # This one is as suspect, and so it takes the same way.
    assert demangle(doubling(13)).count("A<int, int>") == 2**14 - 1


def test_libstdcxx_stands_in():
    assert _libstdcxx_demangler()("_ZN1a1bIiEEvT_") == "void a::b<int>(int)"
    assert _libstdcxx_demangler()("_Z") is None


@given(st.text("_ZNSIE0123456789abdfiPKT\0é", max_size=60))
def test_any_text_gives_text(tail):
    assert demangle("_Z" + tail)
