"""The GPUs that hipblaslt-bench and rocblas-bench list before their results."""

import re

MARK = "evice ID "
_LISTED = re.compile(r"Device ID (\d{1,9}) : (.{1,200})")
_TARGET = re.compile(r"Target device ID is (\d{1,9})")
_ARCH = re.compile(r"gfx\d[0-9a-f]{2,3}")


class Devices:
    """Finds the GPU that a bench ran on. rocblas-bench lists them all, whichever it uses."""

    def __init__(self) -> None:
        self._listed: dict[str, str] = {}
        self.target = "0"

    def read(self, text: str) -> None:
        """Take some lines."""
        for number, name in _LISTED.findall(text):
            self._listed.setdefault(number, name.strip())
        if target := _TARGET.search(text):
            self.target = target[1]

    @property
    def name(self) -> str:
        """The GPU as the log has it, such as `AMD Instinct MI350X gfx950:sramecc+:xnack-`, or nothing."""
        return self._listed.get(self.target) or next(iter(self._listed.values()), "")

    @property
    def processor(self) -> str:
        """The target within the name, or nothing."""
        found = _ARCH.search(self.name)
        return found[0] if found else ""
