"""isa.json as nv_isa_solver's programs read it, the HTML reference, and `isa diff`."""

import json

import pytest

from kernelscope.isa.bits import from_hex


@pytest.fixture(scope="module")
def forms(spec):
    return json.loads((spec / "isa.json").read_text())


def leaves(operand):
    return [leaf for part in operand.get("sub_operands", ()) for leaf in leaves(part)] or [operand]


def test_entries_have_the_peers_keys_and_values(forms, shared_data):
    theirs = json.loads((shared_data / "isa" / "peer_isa_sm89_excerpt.json").read_text())
    for key, their in theirs.items():
        assert forms[key].keys() == {*their, "kernelscope"}
        assert [o.keys() for o in forms[key]["parsed"]["operands"]] == [
            o.keys() for o in their["parsed"]["operands"]
        ]
    ours, their = forms["547.FFMA_R_R_R_R"], theirs["547.FFMA_R_R_R_R"]
    assert ours["operand_interactions"] == their["operand_interactions"]
    assert their["modifiers"][0] in ours["modifiers"]
    for piece in their["ranges"]["ranges"]:
        if piece["type"].startswith(("operand", "predicate", "stall", "b-mask")):
            assert piece in ours["ranges"]["ranges"]


def test_every_entry_tiles_the_word_and_agrees_with_its_example(forms):
    for key, form in forms.items():
        ranges, word = form["ranges"]["ranges"], from_hex(form["ranges"]["inst"])
        operands = [leaf for operand in form["parsed"]["operands"] for leaf in leaves(operand)]
        assert [bit for r in ranges for bit in range(r["start"], r["start"] + r["length"])] == [
            *range(128)
        ], key
        assert sum(r["type"] == "modifier" for r in ranges) == len(form["modifiers"]), key
        for r in ranges:
            assert r["constant"] in (None, word >> r["start"] & (1 << r["length"]) - 1), key
            assert r["operand_index"] is None or r["operand_index"] < len(operands), key
            assert r["type"] != "w-bar" or r["start"] == 110


def test_the_reference_can_be_searched_and_shows_the_bits(spec, open_page):
    page = open_page(spec / "index.html")
    assert page.locator("tbody tr:visible").count() >= 195
    page.fill("#search", "imad.wide")
    assert page.locator("tbody tr:visible a").all_inner_texts() == ["IMAD", "UIMAD"]
    page.fill("#search", "<no such>")
    assert page.locator("#none").is_visible()
    page.fill("#search", "ffma")
    page.click("text=FFMA")
    first = page.locator("section").first
    assert first.locator("h2").inner_text().startswith("FFMA{")
    assert first.locator(".map .f0").get_attribute("title") == "bits 16-23: field Ra"
    assert "writes 1" in first.inner_text()
    assert ".RZ" in first.inner_text()


def test_diff_tells_what_changed_between_targets(cli, spec, part_of_sm_89):
    difference = cli("isa", "diff", part_of_sm_89.spec, spec, "--json").json
    assert "HGMMA" in difference["added_mnemonics"]
    assert "FADD R,R,R" in difference["added_shapes"]
    assert (
        "operand 1: 34-81 -> 16-23, 34-81"
        in cli("isa", "diff", part_of_sm_89.spec, spec, "--filter", "BRA").out
    )
    same = cli("isa", "diff", spec, spec, "--json").json
    assert (same["changed"], same["added_shapes"], same["unchanged"] > 1000) == ([], [], True)
