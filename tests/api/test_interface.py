"""What programs may rely on is pinned, typed and in the manual."""

import inspect
import typing

import kernelscope
from kernelscope import results

from support import interface


def test_the_interface_is_the_pinned_one():
    pinned, present = interface.pinned(), set(interface.present())
    assert not pinned - present, "programs written against a release rely on these"
    assert not present - pinned, "run `make interface` to pin these"


def test_the_reference_has_every_command_and_flag():
    assert interface.REFERENCE.read_text() == interface.reference(), "run `make interface`"


def test_every_type_that_a_function_takes_or_returns_can_be_imported():
    public = [getattr(module, name) for module in (kernelscope, results) for name in module.__all__]
    for function in filter(inspect.isfunction, public):
        hints = typing.get_type_hints(function)
        assert hints.keys() == {*inspect.signature(function).parameters, "return"}
        assert {kind for hint in hints.values() for kind in interface.our_types(hint)} <= set(public)


def test_the_manual_names_every_function_and_type():
    page = interface.REFERENCE.with_name("python.md").read_text()
    assert [name for name in (*kernelscope.__all__, *results.__all__) if f"`{name}`" not in page] == []
