"""GPU targets and the devices that we know by name."""

import re
from functools import cache

import msgspec

from kernelscope.core.errors import InputError
from kernelscope.core.stored import load_table

# The processors that each of AMD's generic targets covers.
_GENERIC = {
    "gfx9-generic": "gfx90[02469c]",
    "gfx9-4-generic": "gfx94[012]|gfx950",
    "gfx10-1-generic": "gfx101.",
    "gfx10-3-generic": "gfx103.",
    "gfx11-generic": "gfx11[05].",
    "gfx12-generic": "gfx120.",
}


class Device(msgspec.Struct, frozen=True):
    """A row of devices.toml."""

    name: str
    arch: str
    compute_units: int
    memory_gb_per_s: float
    tflops: dict[str, float]
    # Other texts that identify it within the name that the driver reports.
    aliases: tuple[str, ...] = ()


class _Table(msgspec.Struct):
    device: list[Device]


@cache
def devices() -> list[Device]:
    """List the devices whose peaks we know."""
    return load_table("kernelscope.core", "devices.toml", _Table).device


def find_device(text: str) -> Device | None:
    """Find a device by a name such as `mi300x` or `NVIDIA H100 80GB HBM3`. The longest match wins."""
    words = _words(text)
    matches = [
        (len(name), device)
        for device in devices()
        for name in (device.name, *device.aliases)
        if _words(name) in words
    ]
    return max(matches, key=lambda match: match[0])[1] if matches else None


def device_for(text: str) -> Device:
    """Return the device that the user named, or the first one of the target that they named."""
    named = find_device(text)
    if named:
        return named
    arch = parse_arch(text).partition(":")[0]
    for device in devices():
        if arch in (device.arch, device.arch + "a"):
            return device
    raise InputError(f"no peaks are known for {text}. Name one of: {', '.join(d.name for d in devices())}")


def parse_arch(text: str) -> str:
    """Turn any usual spelling of a target into `sm_90a` or `gfx90a:xnack-`."""
    spelled = text.strip().lower()
    if nvidia := re.fullmatch(r"(?:sm|compute)?[_-]?(\d{1,2})\.?(\d[af]?)", spelled):
        return f"sm_{nvidia[1]}{nvidia[2]}"
    if re.fullmatch(r"gfx\d[0-9a-f]{1,3}(-\d)?(-generic)?(:[a-z]+[+-])*", spelled):
        return spelled
    if device := find_device(spelled):
        return device.arch
    raise InputError(f"{text!r} is no GPU target. Write it like sm_90, SM89, gfx942 or MI300X")


def sm_number(arch: str) -> int:
    """Give the 90 of sm_90a."""
    return int(arch.removeprefix("sm_").rstrip("af"))


def runs_on(built_for: str, wanted: str) -> bool:
    """Tell whether code for one target answers a request for another, as sm_90a does for sm_90."""
    processor, *features = built_for.split(":")
    wanted_processor, *wanted_features = wanted.split(":")
    if any(ours[:-1] == theirs[:-1] and ours != theirs for ours in features for theirs in wanted_features):
        return False
    if processor == wanted_processor:
        return True
    if processor in _GENERIC:
        return re.fullmatch(_GENERIC[processor], wanted_processor) is not None
    if processor.startswith("gfx") or processor[-1] not in "af":
        return False
    in_family = processor[-1] == "f" and processor[:-2] == wanted[:-1] and processor[-2] <= wanted[-1] <= "9"
    return processor[:-1] == wanted or in_family


def _words(text: str) -> str:
    return f" {' '.join(re.findall(r'[a-z0-9]+', text.lower()))} "
