"""What nvidia-smi, rocm-smi, rocminfo and vulkaninfo print. Serials and UUIDs are never taken."""

import re
from collections.abc import Callable
from xml.etree import ElementTree

import msgspec

from kernelscope.gemm.amd_gpus import read_rocminfo


class Card(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One device as one tool sees it."""

    name: str
    type: str | None = None
    gfx: str | None = None
    compute_units: int | None = None
    vram_bytes: int | None = None
    vbios: str | None = None
    power_limit: str | None = None
    performance_level: str | None = None
    driver: str | None = None
    driver_info: str | None = None
    cuda: str | None = None

    def __str__(self) -> str:
        details = {
            "": self.gfx or (self.type and self.type.removeprefix("PHYSICAL_DEVICE_TYPE_").lower()),
            "compute units ": self.compute_units,
            "memory ": self.vram_bytes and f"{self.vram_bytes / (1 << 30):.1f} GiB",
            "VBIOS ": self.vbios,
            "power limit ": self.power_limit,
            "performance level ": self.performance_level,
            "driver ": " ".join(filter(None, (self.driver, self.driver_info))),
            "CUDA ": self.cuda,
        }
        return ", ".join([self.name, *(f"{label}{value}" for label, value in details.items() if value)])


def nvidia_smi(text: str) -> list[Card]:
    """Read `nvidia-smi -q -x`."""
    try:
        root = ElementTree.fromstring(text[max(0, text.find("<nvidia_smi_log")) :])
    except ElementTree.ParseError:
        return []
    return [
        Card(
            name=gpu.findtext("product_name") or "NVIDIA GPU",
            vram_bytes=(_whole(gpu.findtext("fb_memory_usage/total")) or 0) << 20 or None,
            vbios=_known(gpu.findtext("vbios_version")),
            power_limit=_known(gpu.findtext("*/current_power_limit") or gpu.findtext("*/power_limit")),
            driver=_known(root.findtext("driver_version")),
            cuda=_known(root.findtext("cuda_version")),
        )
        for gpu in root.findall("gpu")
    ]


def rocm_smi(text: str) -> list[Card]:
    """Read `rocm-smi --json`, whose keys change case between releases."""
    try:
        whole = msgspec.json.decode(
            text[text.find("{") : text.rfind("}") + 1], type=dict[str, dict[str, object]]
        )
    except (msgspec.DecodeError, RecursionError):
        return []
    parts = {
        name: {key.lower(): _known(value) for key, value in part.items()} for name, part in whole.items()
    }
    return [
        Card(
            name=card.get("card series") or card.get("device name") or "AMD GPU",
            gfx=card.get("gfx version"),
            vram_bytes=_whole(card.get("vram total memory (b)")),
            vbios=card.get("vbios version"),
            power_limit=(watts := card.get("max graphics package power (w)")) and f"{watts} W",
            performance_level=card.get("performance level"),
            driver=parts.get("system", {}).get("driver version"),
        )
        for name, card in parts.items()
        if name.startswith("card")
    ]


def rocminfo(text: str) -> list[Card]:
    """Read `rocminfo`."""
    return [Card(name=gpu.name, gfx=gpu.arch, compute_units=gpu.compute_units) for gpu in read_rocminfo(text)]


def vulkaninfo(text: str) -> list[Card]:
    """Read `vulkaninfo --summary`."""
    blocks = (reversed(block.split("\n")) for block in re.split(r"(?m)^[ \t]*GPU\d+:", text)[1:])
    # Reversed, so that a device's own field wins over a nested one of the same name.
    pairs = ([line.partition("=") for line in block] for block in blocks)
    devices = [{key.strip(): value.strip() for key, _, value in block} for block in pairs]
    return [
        Card(
            name=device["deviceName"],
            type=device.get("deviceType"),
            driver=device.get("driverName"),
            driver_info=device.get("driverInfo"),
        )
        for device in devices
        if device.get("deviceName")
    ]


# Each tool's reader, and the arguments that make it print what the reader reads.
TOOLS: dict[str, tuple[Callable[[str], list[Card]], str]] = {
    "nvidia-smi": (nvidia_smi, "-q -x"),
    "rocminfo": (rocminfo, ""),
    "rocm-smi": (
        rocm_smi,
        "--showproductname --showvbios --showdriverversion --showmaxpower --showperflevel --showmeminfo vram --json",
    ),
    "vulkaninfo": (vulkaninfo, "--summary"),
}


def _known(value: object) -> str | None:
    return None if value in (None, "", "N/A") else str(value).strip()


def _whole(text: str | None) -> int | None:
    return int(digits[0]) if (digits := re.match(r"[0-9]{1,20}", text or "")) else None
