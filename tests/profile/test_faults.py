"""Profiles that were once read wrongly, each with its right answer."""

import json

import pytest

from kernelscope import analyze


@pytest.fixture
def faults(shared_data):
    return shared_data / "faults/profiles"


def holds(found, expected):
    """Objects may have more keys, and lists more items."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) >= len(expected) and all(map(holds, found, expected))
    return found == expected


def test_every_case(faults, cli):
    cases = [json.loads(line) for line in (faults / "cases.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        result = cli(*(word.format(faults / case["file"]) for word in case["command"]), "--json")
        assert holds(result.json, case["expect"]), case["file"]


def test_a_hidden_collective_gets_no_advice(faults):
    analysis = analyze(faults / "hidden_collective.json")
    [collective] = [kernel.rank for kernel in analysis.kernels if "nccl" in kernel.name]
    assert not [one for one in analysis.advice if one.rank == collective or one.kind == "communication"]


def test_comparisons(faults):
    [mm, *_] = analyze(faults / "renamed_b.json", baseline=faults / "renamed_a.json").comparison.operators
    assert (mm.name, mm.a_total_ns / mm.a_calls, mm.b_total_ns / mm.b_calls) == (
        "aten::mm",
        500_000,
        1_000_000,
    )
    [change] = analyze(faults / "two_shapes_b.json", baseline=faults / "two_shapes_a.json").comparison.kernels
    assert (change.ratio, change.verdict) == (pytest.approx(1.25, rel=0.01), "worse")


@pytest.mark.parametrize(
    ("name", "arch", "gpu"), [("b200", None, "B200"), ("unnamed_gpu", "MI300X", "MI300X")]
)
def test_floors(faults, name, arch, gpu):
    analysis = analyze(faults / f"{name}.json", arch=arch)
    assert analysis.operators[0].roofline_distance > 1
    assert any(f"its floor on the {gpu}" in one.evidence for one in analysis.advice)


def test_a_missing_grid(faults):
    groups = analyze(faults / "no_grid.json").kernels[0].groups
    assert groups[0].description.endswith(" or no grid was recorded")
