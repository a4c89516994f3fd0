"""The GPU behind an AMD profile, from sysinfo.csv, roofline.csv or rocprofv3's list of agents."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernelscope.core.environment import Environment, Gpu
from kernelscope.core.errors import InputError
from kernelscope.profile.capture import Capture, CaptureInfo
from kernelscope.profile.readers.delimited import Header, find_header, read_records
from kernelscope.profile.readers.numbers import parse_number, uses_decimal_comma
from kernelscope.profile.readers.passes import Pass

# A spec, and its other names in Omniperf 1.x and among rocprofv3's agents, in lower case.
_SPECS = {
    "cu_per_gpu": ("numcu", "cu_count"),
    "se_per_gpu": ("numse", "num_shader_banks"),
    "simd_per_cu": ("numsimd",),
    "sqc_per_gpu": ("numsqc",),
    "wave_size": ("wavesize", "wave_front_size"),
    "max_waves_per_cu": ("maxwavespercu",),
    "max_sclk": ("sclk", "max_engine_clk_fcompute"),
    "max_mclk": ("mclk",),
    "total_l2_chan": ("l2banks",),
    "num_xcd": ("num_xcc",),
    "hbm_bw": ("hbmbw",),
    "num_hbm_channels": ("num_memory_channels",),
    "lds_banks_per_cu": (),
    "pipes_per_gpu": (),
}


@dataclass(frozen=True)
class Hardware:
    """An AMD GPU. An unknown target is the empty text."""

    arch: str = ""
    name: str = ""
    specs: dict[str, float] = field(default_factory=dict)

    def capture(self, source: str, joined: Pass, notes: Collection[str] = ()) -> Capture:
        """Make the capture of a run on this GPU."""
        units = int(self.specs.get("cu_per_gpu", 0)) or None
        gpus = (Gpu(name=self.name or self.arch, arch=self.arch, compute_units=units),) if self.arch else ()
        info = CaptureInfo(
            source=source, environment=Environment(gpus=gpus), notes=tuple(notes), specs=self.specs
        )
        return Capture(info, joined.dispatches, counters=joined.counters)


def describe_gpu(record: Mapping[str, object]) -> Hardware:
    """Take what metrics need from a row of facts. Profilers write 0 for what they did not find out."""
    facts = {name.lower(): str(value) for name, value in record.items()}
    numbers = _positive_numbers(facts)
    specs = {}
    for name, others in _SPECS.items():
        if known := [numbers[spelling] for spelling in (name, *others) if spelling in numbers]:
            specs[name] = known[0]
    arch = facts.get("gpu_arch") or facts.get("gpu_soc") or facts.get("name", "")
    name = facts.get("gpu_model") or facts.get("product_name") or facts.get("name", "")
    return Hardware(arch.lower(), name, specs)


def read_sysinfo(path: Path, roofline: Path | None) -> Hardware:
    """Read Omniperf's description of the machine, and the ceilings that it measured."""
    header = find_header(path, "gpu_arch", "gpu_soc")
    if not header or not (records := _with_numbers(header)):
        raise InputError(f"{path} is empty or truncated: it names no GPU. Restore it, or remove it")
    hardware = describe_gpu(records[0])
    if roofline and (header := find_header(roofline, "HBMBw")) and (records := _with_numbers(header)):
        for name, value in _positive_numbers(records[0]).items():
            if name.endswith(("bw", "ops")):
                hardware.specs[f"measured_{name}"] = value
    return hardware


def read_agents(path: Path, used: Collection[int]) -> Hardware:
    """Describe the GPU that ran the dispatches, among rocprofv3's agents."""
    header = find_header(path, "Agent_Type", "Agent Type")
    records = read_records(header) if header else []
    rows = ({name.replace(" ", "_"): value for name, value in record.items()} for record in records)
    gpus = [row for row in rows if row.get("agent_type", "").upper() == "GPU"]
    ran = [row for row in gpus if parse_number(row.get("logical_node_id", "")) in used]
    return describe_gpu((ran or gpus)[0]) if gpus else Hardware()


def _with_numbers(header: Header) -> list[dict[str, str]]:
    """Pass over the rows that people add, such as one of units."""
    return [record for record in read_records(header) if _positive_numbers(record)]


def _positive_numbers(facts: Mapping[str, str]) -> dict[str, float]:
    comma = uses_decimal_comma(facts.values())
    return {name: value for name, text in facts.items() if (value := parse_number(text, comma)) > 0}
