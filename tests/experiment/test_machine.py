"""The environment and the sensors, on copies of the kernel's files and a stand-in for NVML."""

import platform
import subprocess

import pytest

from kernelscope.experiment.machine import environment
from kernelscope.experiment.machine.environment import probe, public_parameters
from kernelscope.experiment.machine.sensors import Sensors

CARD = "sys/class/drm/card1/device"
UUID = "0b5e9c1a-7f00-4c1e-9d52-3a6f0e8b7c44"
FILES = {
    "proc/cmdline": f"BOOT_IMAGE=/vmlinuz root=UUID={UUID} amd_iommu=off ttm.pages_limit=32505856",
    "proc/meminfo": "MemTotal:       131072000 kB",
    "proc/cpuinfo": "processor\t: 0\nmodel name\t: AMD RYZEN AI MAX+ 395\nSerial\t: 5eed",
    "proc/loadavg": "0.00 0.00 0.00 1/500 1",
    "proc/sys/kernel/random/boot_id": UUID,
    "etc/os-release": 'NAME=Fedora\nPRETTY_NAME="Fedora Linux 43"',
    "sys/module/ttm/parameters/pages_limit": "32505856",
    f"{CARD}/uevent": "DRIVER=amdgpu\nPCI_ID=1002:1586\nPCI_SLOT_NAME=0000:c5:00.0",
    f"{CARD}/mem_info_gtt_total": "133143986176",
    f"{CARD}/fw_version/mes_fw_version": "0x00000080",
    f"{CARD}/hwmon/hwmon2/temp1_input": "61000",
    f"{CARD}/hwmon/hwmon2/temp1_crit": "100000",
    f"{CARD}/hwmon/hwmon2/power1_average": "85000000",
}
NVML = """
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned at, void **gpu) { *gpu = (void *)0x7f0000000001; return 0; }
#define ANSWER(value) { if (gpu != (void *)0x7f0000000001) return 2; *out = value; return 0; }
int nvmlDeviceGetTemperature(void *gpu, int sensor, unsigned *out) ANSWER(83)
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *out) ANSWER(698500)
int nvmlDeviceGetCurrentClocksThrottleReasons(void *gpu, unsigned long long *out) ANSWER(0x25)
int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, void *infos) { return 7; }
"""


@pytest.fixture
def root(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return tmp_path


def test_the_record_has_the_lasting_facts_and_nothing_private(root):
    record = probe(root)
    assert (
        record.facts().items()
        >= {
            "Kernel parameters": "BOOT_IMAGE=... root=... amd_iommu=off ttm.pages_limit=32505856",
            "Distribution": "Fedora Linux 43",
            "CPU": "AMD RYZEN AI MAX+ 395",
            "Memory": "125 GiB",
            "GPU PCI ids": "1002:1586",
            "GTT bytes": "133143986176",
            "ttm.pages_limit": "32505856",
            "AMD MES firmware": "0x00000080",
        }.items()
    )
    assert UUID[:8] not in repr(record)
    assert "5eed" not in record.text()


def test_parameters_that_identify_the_machine_are_left_out(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "halo7")
    line = f'quiet x=halo7.lan disk={UUID} net=10.1.2.3 systemd.machine_id="a b" iommu=pt -- secret'
    assert public_parameters(line) == "quiet x=... disk=... net=... systemd.machine_id=... iommu=pt"


def test_a_change_is_named_but_memory_that_grows_within_a_boot_is_none(root):
    before = probe(root)
    (root / "proc/meminfo").write_text("MemTotal: 262144000 kB")
    assert not before.changes(probe(root))
    (root / "proc/sys/kernel/random/boot_id").write_text("another")
    (root / CARD / "fw_version/mes_fw_version").write_text("0x00000083")
    assert before.changes(probe(root)) == [
        "Memory was 125 GiB and is 250 GiB",
        "AMD MES firmware was 0x00000080 and is 0x00000083",
    ]


def test_a_tool_that_hangs_does_not_stop_the_record(root, stand_in, monkeypatch):
    monkeypatch.setattr(environment, "_PROBE_SECONDS", 0.5)
    stand_in("rocm-smi", "exec sleep 600")
    assert probe(root).facts()["GPUs by rocm-smi"] == "none"


def test_amd_temperatures_throttling_and_other_load(root):
    sensors = Sensors(root)
    sensors.sample()
    calm = sensors.end()
    assert (calm.peak_celsius >= 61, calm.peak_watts >= 85, calm.other_threads) == (True, True, 0)
    (root / "proc/loadavg").write_text("9.00 9.00 9.00 1001/2000 1")
    (root / CARD / "hwmon/hwmon2/temp1_input").write_text("99000")
    sensors.begin()
    sensors.sample()
    hot = sensors.end()
    assert (hot.peak_celsius, "temperature" in hot.throttled, hot.other_threads) == (99, True, 1000)


def test_nvidia_temperatures_and_throttling_reach_the_findings(lab, program, tmp_path, monkeypatch):
    build = [program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=NVML, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    lab.write(
        'repeats = 1\n[[workload]]\nname = "hot"\nbench = ["sleep", "0.6"]\nextended = { stress = 0.5 }'
    )
    assert lab.start().wait() == 0
    findings = lab("report", "--json").json
    (stress,) = findings["cells"][0]["extended"]
    assert (stress["peak_celsius"], stress["peak_watts"]) == (83, 698.5)
    assert stress["throttled"] == ["power cap", "temperature"]
    assert "In 2 of 2 timed runs the clock was throttled (power cap): hot." in findings["anomalies"]
    assert "In 2 of 2 timed runs another program was on the GPU: hot." in findings["anomalies"]
