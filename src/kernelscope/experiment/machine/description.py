"""The note on the machine that people's scripts leave beside their logs, such as system_info.json."""

import re

import msgspec

from kernelscope.experiment.hashes import digest
from kernelscope.experiment.machine.environment import MachineFacts, public_parameters

# Only these are read, so that host names and serial numbers stay out of the findings.
_FACTS = {
    "Kernel": r"(linux_?)?kernel(_?(version|release))?|uname(_r)?",
    "Kernel parameters": r"(kernel_?)?(cmdline|parameters)",
    "Distribution": r"distro|distribution|os(_?(name|release|version))?|pretty_name",
    "Firmware package": r"(linux_?)?firmware(_?version)?",
    "CPU": r"cpu(_?(name|model))?",
    "GPU": r"gpu(_?(name|model))?",
    "ROCm": r"rocm(_?version)?",
    "HIP": r"hip_?version",
    "CUDA": r"cuda(_?version)?",
    "Vulkan": r"vulkan_?version",
    "Mesa": r"mesa(_?version)?",
    "Driver": r"((amdgpu|nvidia|gpu)_?)?driver(_?version)?",
    "Power profile": r"(host|power|tuned)_?profile",
}
_FILE_NAME = re.compile(r"(?i)sys|machine|host|env|hardware|hw|meta|spec")
_LINE = re.compile(r"(?m)^[ \t]*([A-Za-z][\w -]{0,30}?)[ \t]*[:=][ \t]*(\S.*)")
_MAX_CHARS, _MAX_VALUE = 1 << 18, 200


def may_describe_machine(name: str) -> bool:
    """Tell whether a file's name is one that such notes have."""
    return bool(_FILE_NAME.search(name))


def read_description(name: str, text: str) -> MachineFacts | None:
    """Read a JSON object, or lines of `key: value`. None means that the file called `name` is something else."""
    if len(text) > _MAX_CHARS:
        return None
    try:
        pairs = list(msgspec.json.decode(text, type=dict[str, object]).items())
        # A log may open with such lines too, so only its name tells.
        needed = 1 if may_describe_machine(name) else 2
    except (msgspec.DecodeError, RecursionError):
        pairs, needed = _LINE.findall(text) if may_describe_machine(name) else [], 1
    facts: dict[str, str] = {}
    for key, value in pairs:
        word = re.sub(r"[ -]", "_", key.lower())
        fact = next((fact for fact, pattern in _FACTS.items() if re.fullmatch(pattern, word)), None)
        if (
            fact
            and isinstance(value, str | int | float)
            and (said := " ".join(str(value).split()).strip('"'))
        ):
            if fact == "Kernel parameters":
                said = public_parameters(said)
            elif fact == "Kernel":
                # `uname -a` names the host.
                said = re.sub(r"^Linux \S+ (\d\S*).*", r"\1", said)
            if not said.startswith("{"):
                facts.setdefault(fact, said[:_MAX_VALUE])
    return MachineFacts(digest(facts), "unknown", {"Machine": facts}) if len(facts) >= needed else None
