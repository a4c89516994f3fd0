"""AMD's PCI device ids, by which the libraries tell apart the GPUs of one target."""

from kernelscope.core.targets import find_device

MI300A, MI350X = 0x74A0, 0x75A0
MI355X_IDS = (0x75A3, 0x75B3)
_BY_NAME = {"MI300A": MI300A, "MI300X": 0x74A1, "MI325X": 0x74A5, "MI350X": MI350X, "MI355X": 0x75A3}
# The other gfx950 chips, which also take the logic of the MI350X.
_LIKE_MI350X = (0x75B0, 0x75A2, 0x75B2, 0x75A3, 0x75B3, 0x75A8, 0x75B8)


def chip_named(name: str) -> int | None:
    """Give the id of a GPU such as `AMD Instinct MI355X`."""
    device = find_device(name)
    chip = _BY_NAME.get(device.name) if device else None
    # A virtual function has an id of its own.
    return chip + 0x10 if chip and chip >= MI350X and "VF" in name.split() else chip


def takes_logic_of(chip: int, tuned_for: int) -> bool:
    """Tell whether a chip may use what was tuned for another, or for itself."""
    return chip == tuned_for or (tuned_for == MI350X and chip in _LIKE_MI350X)
