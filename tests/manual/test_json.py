"""Each command's `--json` has the pinned keys."""

import pytest

from support import interface
from support.json_shapes import SHAPES, SOLVING, misfits


@pytest.mark.parametrize("line", SHAPES)
def test_the_keys(line, cli, samples):
    ours, dashes, program = line.partition(" -- ")
    assert set(misfits(cli(*f"{ours} --json{dashes}{program}".split()).json, SHAPES[line])) == set()


def test_every_command_has_a_line():
    lines = [f"kernelscope {line} " for line in (*SHAPES, *SOLVING)]
    names = [name for name, _, _ in interface.commands()]
    assert [name for name in names if not any(line.startswith(f"{name} ") for line in lines)] == []


def test_a_renamed_key_is_noticed_at_any_depth(cli, samples):
    printed = cli("analyze", "sweep.csv", "--json").json
    figure = printed["kernels"][0]["groups"][1]["metrics"]["l2_hit_rate"]
    figure["average"] = figure.pop("mean")
    assert sorted(misfits(printed, SHAPES["analyze run run"])) == [
        ".kernels.groups.metrics.average",
        ".kernels.groups.metrics.mean",
    ]
