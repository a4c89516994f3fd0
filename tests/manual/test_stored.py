"""What a release stored opens whole. tests/stored has an example of each version of each format."""

import json
import os
import re
import shutil
import typing
from pathlib import Path

import msgspec
import numpy as np
import pyarrow.parquet as pq
import pytest

import kernelscope
from kernelscope.experiment import journal
from kernelscope.gemm.call import KERNELS_FORMAT
from kernelscope.isa import source, store
from kernelscope.optimization import result
from kernelscope.speedups.settings import tuned as settings
from kernelscope.speedups.settings.journal import Journal

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED / "1", tmp_path / "1")


def lost(written, opened, path=""):
    """Name each stored value that the opened one lacks. Fields that were added since are no loss."""
    if isinstance(written, dict) and isinstance(opened, dict):
        return [one for key in written for one in lost(written[key], opened.get(key, ...), f"{path}.{key}")]
    if isinstance(written, list) and isinstance(opened, list) and len(written) == len(opened):
        return [one for pair in zip(written, opened, strict=True) for one in lost(*pair, f"{path}[]")]
    return [] if written == opened else [path]


def plain(value):
    return json.loads(msgspec.json.encode(value))


def lost_from(path, opened):
    return set(lost(json.loads(path.read_text()), plain(opened))) - {".format", ".version"}


def test_each_version_of_each_format_has_an_example_and_a_row_in_the_manual():
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    newest = {noun: int(version) for noun, version in re.findall(r'StoredFormat\("([\w-]+)", (\d+)', code)}
    del newest["tensile-weights"]  # It ships inside the package.
    newest["journal"] = journal.VERSION
    heads = re.compile(r'"format": ?"kernelscope\.([\w-]+)",\s*"version": ?(\d+)')
    files = [*STORED.rglob("*.json*"), *STORED.rglob("*.speedup")]
    examples = {found for path in files for found in heads.findall(path.read_text())}
    assert examples == {(noun, str(n + 1)) for noun, version in newest.items() for n in range(version)}
    assert (STORED / f"{store._VERSION}/isa/isa.json").exists()
    assert (STORED / f"{source._VERSION}/isa/toy.sass").exists()
    manual = (ROOT / "docs/formats.md").read_text()
    assert all(f"| `kernelscope.{noun}` | {version} |" in manual for noun, version in newest.items())


def test_a_capture(stored):
    folder = stored / "capture"
    capture = kernelscope.open_capture(folder)
    assert not lost_from(folder / "capture.json", capture.info)
    for name, table in (("dispatches", capture.dispatches), ("gemm_calls", capture.gemm_calls)):
        assert not lost(pq.read_table(folder / f"{name}.parquet").to_pydict(), table.to_pydict())
    assert capture.dispatches["correlation"].null_count == len(capture.dispatches)
    counters = pq.read_table(folder / "counters.parquet").to_pydict()
    assert capture.counters.replay == dict(zip(counters, (0, 1), strict=True))
    np.testing.assert_equal(dict(capture.counters.read(list(counters))), counters)
    assert [kernel.name for kernel in kernelscope.list_kernels(folder)] == ["toy"]
    kernels = kernelscope.analyze(folder).kernels
    assert [(k.name, k.total_ns, k.metrics["l2_hit_rate"].pooled) for k in kernels] == [
        ("other", 4500, 50),
        ("toy", 2000, 75),
    ]


def test_a_tuning(stored):
    tuning = kernelscope.open_tuning(stored / "tuning")
    assert lost_from(stored / "tuning/tuning.json", tuning) == {".gemms[].winner.checksum"}
    assert kernelscope.merge_tunings(stored / "tuning", output=stored / "again").plans == tuning.plans


def test_a_tuning_for_amd(stored):
    folder = stored / "hipblaslt-tuning"
    tuning = kernelscope.open_tuning(folder)
    assert not lost_from(folder / "hipblaslt.json", tuning)
    assert tuning.override_text == (folder / "override.txt").read_text()
    assert [row.gemm.m for row in kernelscope.list_gemms(folder / "override.txt").gemms] == [128]


@pytest.mark.parametrize(("name", "kind"), [("optimize", result.FORMAT), ("kernels", KERNELS_FORMAT)])
def test_what_optimize_leaves(stored, name, kind):
    path = stored / f"optimization/{name}.json"
    assert not lost_from(path, kind.read(path))


def test_kept_settings_and_their_search(stored):
    folder = stored / "settings"
    assert not lost_from(folder / "settings.json", settings.FORMAT.read(folder / "settings.json"))
    assert len(settings.open_settings(folder / "settings.json").rows) == 21
    assert Journal(folder, "made up").timings(("compile",))[0].cost == 2e7


def test_an_acceptance(stored):
    assert len(kernelscope.report_experiment(stored / "experiment").regressions) == 1
    shutil.copy(stored / "acceptance/accepted.json", stored / "experiment/journal")
    findings = kernelscope.report_experiment(stored / "experiment")
    assert (len(findings.accepted), findings.regressions) == (1, [])


def test_an_analysts_answer_is_outdated_by_later_runs(stored):
    os.utime(stored / "experiment/journal/analysis.json", (0, 0))
    assert kernelscope.report_experiment(stored / "experiment").analysis.startswith("(Written for earlier")


def test_an_experiment(stored, caplog):
    folder = stored / "experiment"
    lines = [json.loads(line) for line in (folder / "journal/runner.jsonl").read_text().splitlines()]
    assert {line["type"] for line in lines} == {
        kind.__name__.lower() for kind in typing.get_args(journal.Record)
    }
    assert not lost(lines, plain(list(journal.read_records(folder))))
    findings = kernelscope.report_experiment(folder)
    assert not caplog.text
    # The journal names cells by a hash of their settings, so this fails if that hash ever changes.
    samples = [[figure.samples for figure in cell.metrics.values()] for cell in findings.cells]
    assert samples == [[[10, 10]], [[20, 20]], []]
    assert [cell.status for cell in findings.cells] == ["ok", "ok", "failed"]
    assert findings.analysis == "A made-up reading."
    assert not lost_from(STORED / "1/experiment/ENVIRONMENT.json", findings)
    page = (folder / "FINDINGS.md").read_text()
    assert (page.count("A note of the user."), page.count("A made-up reading.")) == (1, 1)


def test_an_isa_spec_and_a_kernels_text(stored):
    folder = stored / "isa"
    entries = json.loads((folder / "isa.json").read_text()).values()
    written = [encoding for entry in entries for encoding in entry["kernelscope"]["encodings"]]
    assert not lost(written, plain(store.read_spec(folder).encodings))
    kernelscope.assemble(folder / "toy.sass", folder / "new.cubin", spec=folder)
    assert (folder / "new.cubin").read_bytes() == (folder / "toy.cubin").read_bytes()
    assert "STIR.GLAD R2, R4, 0x6 " in kernelscope.disassemble(folder / "toy.cubin", spec=folder)
