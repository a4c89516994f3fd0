"""The ENVIRONMENT.txt of a SoftAb folder."""

import re

from kernelscope.experiment.hashes import digest
from kernelscope.experiment.machine.environment import NONE, MachineFacts, public_parameters

# Its closing peak figures are constants for one GPU, not measurements, and are left out.
_FACTS = {
    "Kernel": {"Kernel": r"^Version: (.*)", "Kernel parameters": r"^Kernel Parameters:\s*\n(.*)"},
    "Distribution": {"Distribution": r'^PRETTY_NAME="?([^"\n]*)'},
    "Hardware": {"CPU": r"^CPU: (.*)", "Memory": r"^Memory: (.*)"},
    "GPU": {
        "ROCm agents": r"Marketing Name: *(.*)",
        "ROCm": r"^ +Version: (.*)",
        "Vulkan drivers": r"driver(?:Name|Info) *= (.*)",
    },
    "Firmware": {"Firmware package": r"^(?:ii +)?(linux-firmware\S*(?: +\d\S*)?)"},
    "Memory Configuration": {"GTT": r"parameters/(\w+:.*)"},
    "Container Runtime": {"Container runtime": r"^(\w+ version .*)"},
}


def read_environment(text: str) -> MachineFacts | None:
    """Read the record, or give None for another text."""
    parts = re.split(r"(?m)^=== (.+) ===[ \t]*$", text)
    bodies = dict(zip(parts[1::2], parts[2::2], strict=True))
    if "SoftAb Experiment Environment" not in bodies:
        return None

    def find(title: str, pattern: str) -> str:
        found = re.findall(pattern, bodies.get(title, ""), re.MULTILINE)
        return "; ".join(" ".join(each.split()) for each in found) or NONE

    sections = {
        title: {k: find(title, pattern) for k, pattern in facts.items()} for title, facts in _FACTS.items()
    }
    sections["Kernel"]["Kernel parameters"] = public_parameters(sections["Kernel"]["Kernel parameters"])
    return MachineFacts(digest(sections), find("SoftAb Experiment Environment", r"^Recorded: (.*)"), sections)
