"""What nvidia-smi, rocm-smi, rocminfo and vulkaninfo print. Serials and UUIDs are never taken."""

import re
from collections.abc import Callable
from xml.etree import ElementTree

import msgspec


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
    """Read `rocminfo`, which lists CPUs as agents too."""
    return [
        Card(
            name=agent.get("Marketing Name") or agent["Name"],
            gfx=agent["Name"],
            compute_units=_whole(agent.get("Compute Unit")),
        )
        for agent in _blocks(text, r"Agent \d+", ":")
        if agent.get("Device Type") == "GPU" and agent.get("Name")
    ]


def vulkaninfo(text: str) -> list[Card]:
    """Read `vulkaninfo --summary`."""
    return [
        Card(
            name=device["deviceName"],
            type=device.get("deviceType"),
            driver=device.get("driverName"),
            driver_info=device.get("driverInfo"),
        )
        for device in _blocks(text, r"GPU\d+:", "=")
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


def _blocks(text: str, heading: str, separator: str) -> list[dict[str, str]]:
    blocks = re.split(rf"(?m)^[ \t]*{heading}", text)[1:]
    # Reversed, so that a block's own field wins over a nested one of the same name.
    pairs = ([line.partition(separator) for line in reversed(block.split("\n"))] for block in blocks)
    return [{key.strip(): value.strip() for key, _, value in block} for block in pairs]


def _known(value: object) -> str | None:
    return None if value in (None, "", "N/A") else str(value).strip()


def _whole(text: str | None) -> int | None:
    return int(digits[0]) if (digits := re.match(r"[0-9]{1,20}", text or "")) else None
