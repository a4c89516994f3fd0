"""`--run` against a stand-in for Tensile, which answers with a real logic file."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kernelscope.gemm.tensile.checkout import Checkout
from kernelscope.gemm.tensile.logic import read_logic
from kernelscope.gemm.tensile.target import Target

LOGIC = "library/src/amd_detail/rocblaslt/src/Tensile/Logic/asm_full"
NAME = "aquavanjaram_Cijk_Alik_Bljk_HHS_BH_UserArgs.yaml"
TENSILE = """#!{python}
import json, os, pathlib, re, sys, time
config, out, *flags = sys.argv[1:]
size = re.search(r"Exact: (.*)", open(config).read())[1]
with open("{root}/calls", "a") as calls:
    seen = [os.environ["HIP_VISIBLE_DEVICES"], os.environ["HIP_FORCE_DEV_KERNARG"], flags[:1], os.getpid()]
    print(json.dumps([json.loads(size)[0], *seen]), file=calls)
if flags[:1] == ["--client-build-path"]:
    pathlib.Path(flags[1], "client").mkdir(parents=True)
    pathlib.Path(flags[1], "client/tensile_client").touch()
time.sleep(float(os.environ.get("SLEEP", 0)))
if size.startswith(os.environ.get("FAIL", "none")):
    sys.exit("Tensile::FATAL: Your parameters resulted in 0 valid solutions.")
head = open("{winner}").read().partition("- [2, 3, 0, 1]")[0]
pathlib.Path(out, "3_LibraryLogic").mkdir()
rest = f"- [2, 3, 0, 1]\\n- [[{{size}}, [0, 123.0]]]\\n- null\\n- null\\n- DeviceEfficiency\\n- Equality\\n"
pathlib.Path(out, "3_LibraryLogic/{name}").write_text(head + rest)
"""


@pytest.fixture
def command(shared_data, tmp_path, monkeypatch):
    root, real = tmp_path / "hip BLASLt", shared_data / "gemm/merge"
    shutil.copytree(real / "base", root / LOGIC / "aquavanjaram/gfx942_80cu/Equality")
    script = root / "tensilelite/Tensile/bin/Tensile"
    script.parent.mkdir(parents=True)
    script.write_text(
        TENSILE.format(python=sys.executable, root=tmp_path, winner=real / "incremental" / NAME, name=NAME)
    )
    script.chmod(0o755)
    (root / "tensilelite/Tensile/Common.py").touch()
    (tmp_path / "log").write_text(
        "".join(f"hipblaslt-bench -m {m} -n 8 -k 8 --transA T\n" for m in range(11, 15))
    )
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "5,7")
    flags = ["--arch", "gfx942", "--cus", 80, "--gpus", 2, "--run", root, "-o", tmp_path / "out"]
    return ["gemm", "tensile", "--hipblaslt_log", tmp_path / "log", *flags]


def calls(tmp_path):
    path = tmp_path / "calls"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def test_a_run_goes_on_after_a_failure_and_then_resumes(command, tmp_path, cli, monkeypatch):
    library = tmp_path / "hip BLASLt" / LOGIC / "aquavanjaram/gfx942_80cu/Equality" / NAME
    monkeypatch.setenv("FAIL", "[12,")
    outcome = cli(*command)
    assert outcome.code == 1
    assert "Failed: TN 12x8x8 f16. Tensile exited with code 1: Tensile::FATAL" in outcome.out
    assert "hip BLASLt'\n  ./install.sh -idc -a gfx942" in outcome.out
    assert {tuple(call[1:3]) for call in calls(tmp_path)} == {("5", "1"), ("7", "1")}
    assert [call[3] for call in calls(tmp_path)] == [["--client-build-path"]] + [["--prebuilt-client"]] * 3
    assert sorted(row.size[0] for row in read_logic(library).rows[5:]) == [11, 13, 14]

    monkeypatch.delenv("FAIL")
    plan = cli(*command, "--json").json
    assert (plan["tensile_version"], plan["run"]["resumed"], plan["run"]["failures"]) == ("6.4", 3, [])
    assert [call[0] for call in calls(tmp_path)[4:]] == [12]
    assert [row.efficiency for row in read_logic(library).rows] == [0.0] * 9


def test_a_run_on_another_gpu_is_refused(command, tmp_path, cli, monkeypatch):
    (tmp_path / "rocminfo").write_text(
        "#!/bin/sh\nprintf 'Agent 1\\n  Name: gfx942\\n  Compute Unit: 304\\n'"
    )
    (tmp_path / "rocminfo").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = cli(*command)
    assert (outcome.code, calls(tmp_path)) == (2, [])
    assert "this machine has gfx942 with 304 CUs" in outcome.err


def test_ending_a_run_ends_its_tensile(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SLEEP", "60")
    with subprocess.Popen([sys.executable, "-m", "kernelscope", *map(str, command)]) as process:
        while not calls(tmp_path) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM
    assert not Path(f"/proc/{calls(tmp_path)[0][4]}").exists()


@pytest.mark.parametrize(
    ("target", "folder"),
    [
        (Target("gfx90a", 104), "aldebaran/104CU"),
        (Target("gfx942", 304), "aquavanjaram/gfx942"),
        (Target("gfx942", 228), "aquavanjaram/gfx942_228cu"),
        (Target("gfx950", 256), "gfx950/gfx950"),
    ],
)
def test_each_gpu_has_its_logic_folder(tmp_path, target, folder):
    (tmp_path / LOGIC).mkdir(parents=True)
    assert Checkout(tmp_path).logic_folder(target, "GridBased") == tmp_path / LOGIC / folder / "GridBased"


def test_a_failed_groups_edited_config_stays_and_no_link_is_followed(command, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FAIL", "[11")
    assert cli(*command).code == 1
    (config,) = (tmp_path / "out/tensile-run").glob("11x*/config.yaml")
    config.write_text(edited := config.read_text() + "Mine: 1\n")
    assert (cli(*command).code, config.read_text()) == (2, edited)
    config.unlink()
    config.parent.rename(tmp_path / "outside")
    config.parent.symlink_to(tmp_path / "outside")
    assert (cli(*command).code, config.exists()) == (2, False)
