"""The environment of an experiment: every lasting fact of the machine that can change a result."""

import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import msgspec

from kernelscope.core.errors import KernelscopeError
from kernelscope.core.programs import find_program, run
from kernelscope.experiment.hashes import digest
from kernelscope.experiment.machine.gpu_tools import TOOLS
from kernelscope.gemm.amd_gpus import rocm_folder

NONE = "none"
_PROBE_SECONDS = 20
_FIRMWARE = ("linux-firmware", "amd-gpu-firmware", "firmware-amd-graphics", "linux-firmware-amdgpu")
# Parameters that name a disk, a host or a secret. They also differ between nodes that are alike.
_PRIVATE = re.compile(
    r"root|resume|boot_image|bootif|ip|nfsaddrs|ds|url|cryptdevice|ostree|rd\.(luks|lvm|md|iscsi).*"
    r"|.*(host|uuid|serial|machine.?id|token|secret|passw|key|addr|credential).*",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}|[0-9a-f]{32}|\w\w(:\w\w){5}|\d+(\.\d+){3}|://|uuid=", re.IGNORECASE
)


class MachineFacts(msgspec.Struct, frozen=True):
    """Facts under their headings. `id` names them, and results carry it."""

    id: str
    recorded: str
    sections: dict[str, dict[str, str]]
    # A hash of the kernel's random name for this boot.
    boot: str = ""

    def facts(self) -> dict[str, str]:
        """Give the facts without their headings."""
        return {name: value for section in self.sections.values() for name, value in section.items()}

    def changes(self, later: "MachineFacts") -> list[str]:
        """Name what differs. A fact that only one release of ours records is no change."""
        now = later.facts()
        if self.boot and self.boot == later.boot:
            now.pop("Memory", None)  # Some virtual machines are given their memory as they use it.
        return [
            f"{name} was {value} and is {now[name]}"
            for name, value in self.facts().items()
            if now.get(name, value) != value
        ]

    def text(self) -> str:
        """Write it as ENVIRONMENT.txt has it."""
        lines = [f"=== Environment {self.id} ===", f"Recorded: {self.recorded}"]
        for title, section in self.sections.items():
            lines += ["", f"=== {title} ===", *(f"{name}: {value}" for name, value in section.items())]
        return "\n".join(lines) + "\n"


def probe(root: Path = Path("/")) -> MachineFacts:
    """Describe the machine whose /proc, /sys and /etc lie under `root`."""

    def read(pattern: str) -> str:
        return "; ".join(dict.fromkeys(filter(None, map(_read, sorted(root.glob(pattern))))))

    def field(path: str, pattern: str) -> str:
        return found[1].strip() if (found := re.search(pattern, read(path), re.MULTILINE)) else ""

    with ThreadPoolExecutor(8) as pool:
        cards = {tool: pool.submit(_cards, tool) for tool in TOOLS}
        runtimes = {name: pool.submit(_ask, name, "--version") for name in ("podman", "docker", "apptainer")}
        firmware = pool.submit(_firmware)
    card = "sys/class/drm/card[0-9]*/device"
    # The kernel keeps a few more or fewer pages for itself at each boot.
    memory = int(field("proc/meminfo", r"^MemTotal: +(\d+)") or 0) / (1 << 20)
    sections = {
        "Kernel": {
            "Kernel": f"{platform.release()} {platform.machine()}",
            "Kernel parameters": public_parameters(read("proc/cmdline")),
        },
        "Distribution": {"Distribution": field("etc/os-release", r'^PRETTY_NAME="?([^"\n]*)')},
        "Hardware": {
            "CPU": field("proc/cpuinfo", r"^(?:model name|CPU part)\s*:(.*)"),
            "CPU threads": str(os.cpu_count()),
            "CPU governor": read("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
            "Power profile": read("sys/firmware/acpi/platform_profile"),
            "Memory": f"{memory:.0f} GiB",
        },
        "GPU": {
            **{f"GPUs by {tool}": found.result() for tool, found in cards.items()},
            # A host that keeps ROCm in containers has none of those tools.
            "GPU PCI ids": "; ".join(re.findall(r"PCI_ID=(\w+:\w+)", read(f"{card}/uevent"))),
            "AMD VRAM bytes": read(f"{card}/mem_info_vram_total"),
        },
        "Drivers": {
            "amdgpu module": read("sys/module/amdgpu/version") or read("sys/module/amdgpu/srcversion"),
            "NVIDIA module": read("sys/module/nvidia/version"),
            "ROCm": _read(rocm_folder().parent / ".info/version"),
        },
        "Firmware": {
            "Firmware package": firmware.result(),
            "BIOS": read("sys/class/dmi/id/bios_version"),
            "AMD VBIOS": read(f"{card}/vbios_version"),
            "AMD MES firmware": read(f"{card}/fw_version/mes_fw_version"),
        },
        "Memory Configuration": {
            "GTT bytes": read(f"{card}/mem_info_gtt_total"),
            **{f"amdgpu.{k}": read(f"sys/module/amdgpu/parameters/{k}") for k in ("gttsize", "gartsize")},
            **{
                f"ttm.{k}": read(f"sys/module/*ttm/parameters/{k}") for k in ("pages_limit", "page_pool_size")
            },
        },
        "Container Runtime": {
            name: found.result().strip().partition("\n")[0] for name, found in runtimes.items()
        },
    }
    sections = {title: {k: v or NONE for k, v in facts.items()} for title, facts in sections.items()}
    now = datetime.now().astimezone().isoformat(timespec="seconds")
    return MachineFacts(digest(sections), now, sections, digest(read("proc/sys/kernel/random/boot_id")))


def public_parameters(command_line: str) -> str:
    """Leave out of the kernel's parameters whatever identifies the machine."""
    kept, host = [], platform.node()
    # What follows `--` is for init.
    for word in re.findall(r'(?:[^\s"]|"[^"]*")+', command_line.partition(" -- ")[0]):
        name, equals, value = word.partition("=")
        names_host = len(host) > 2 and host in value
        private = _PRIVATE.fullmatch(name) or _IDENTIFIER.search(value) or names_host
        kept.append(f"{name}=..." if equals and private else word)
    return " ".join(kept)


def _cards(tool: str) -> str:
    reader, arguments = TOOLS[tool]
    cards = [str(card) for card in reader(_ask(tool, *arguments.split()))]
    return "; ".join(
        card if (n := cards.count(card)) == 1 else f"{n} x {card}" for card in dict.fromkeys(cards)
    )


def _firmware() -> str:
    said = (
        _ask("dpkg-query", "-W", *_FIRMWARE)
        + _ask("rpm", "-q", *_FIRMWARE)
        + _ask("pacman", "-Q", *_FIRMWARE)
    )
    return "; ".join(" ".join(line.split()) for line in said.splitlines() if re.search(r"\d", line))


def _ask(program: str, *arguments: str) -> str:
    path = find_program(program) or find_program(program, rocm_folder())
    try:
        return run([path, *arguments], timeout=_PROBE_SECONDS, check=False).stdout if path else ""
    except KernelscopeError:
        return ""


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
