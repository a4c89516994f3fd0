"""JAX's trace.json, whose GPU events are rewritten as PyTorch would have written them."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kernelscope.profile.readers.trace_json import UNREADABLE, Event

_OURS = re.compile(rb'"(?:(kernel|memcpy|[mM]emset)_details|correlation_id|step_num)"')
_MOST_REGISTERS = 512
_PAIR = re.compile(r"\b(\w+):(\S+)")


class JaxEvents:
    """Knows, once all pieces have passed, which GPU each process of the trace stands for."""

    def __init__(self) -> None:
        self.devices: dict[str, int] = {}
        self.hosts: set[Any] = set()

    def rewrite(self, events: list[Event]) -> None:
        """Give the GPUs' work, the launch calls and the steps a category. A kernel's `device` is its process."""
        plain = [event for event in events if event.cat is None]
        for event in plain:
            if event.name == "process_name":
                if gpu := re.search(rb"/device:GPU:(\d{1,9})", bytes(event.args)):
                    self.devices[str(event.pid)] = int(gpu[1])
                elif b"/host:" in bytes(event.args):
                    self.hosts.add(event.pid)
        for event in plain:
            if event.ph != "X" or not (kinds := _OURS.findall(args := bytes(event.args))):
                continue
            work = next((kind.decode() for kind in kinds if kind), None)
            try:
                # A copy's call has the copy's details too.
                if event.pid in self.hosts:
                    events += _on_host(event, msgspec.json.decode(args))
                elif work:
                    event.cat = "kernel" if work == "kernel" else "gpu_memcpy"
                    _rewrite(event, msgspec.json.decode(args), f"{work}_details")
            except (*UNREADABLE, KeyError, TypeError, AttributeError):
                event.args = msgspec.Raw(b"[]")  # It is then counted as malformed.


def _on_host(event: Event, args: dict[str, Any]) -> Iterator[Event]:
    """Make it a step or a launch call, whose HLO instruction and program stand as its operator and module."""
    if "step_num" in args:
        event.cat, event.name = "user_annotation", f"step {args['step_num']}"
        return
    event.cat = "cuda_runtime"
    event.args = msgspec.Raw(msgspec.json.encode({"correlation": args.get("correlation_id")}))
    if instruction := args.get("hlo_op"):
        yield msgspec.structs.replace(
            event, cat="cpu_op", name=re.sub(r"(\.\d{1,20}){1,9}$", "", instruction)
        )
    if program := args.get("hlo_module"):
        yield msgspec.structs.replace(event, cat="python_function", name=f"nn.Module: {program}")


def _rewrite(event: Event, args: dict[str, Any], key: str) -> None:
    facts = dict(_PAIR.findall(args[key]))
    made = {"device": event.pid, "stream": event.tid, "correlation": args.get("correlation_id")}
    if event.cat == "kernel":
        made |= {part: facts[part].split(",") for part in ("grid", "block") if part in facts}
        # Older JAX on ROCm prints uninitialised memory for these.
        if int(facts.get("regs", 0)) > _MOST_REGISTERS:
            facts = {}
        made["registers per thread"] = facts.get("regs")
        if "static_shared" in facts:
            made["shared memory"] = int(facts["static_shared"]) + int(facts.get("dynamic_shared", 0))
    else:
        made["bytes"] = facts.get("size") or facts.get("num_bytes")
        sides = " -> ".join(facts.get(side, "host").title() for side in ("kind_src", "kind_dst"))
        name = re.sub("([HDP])(?:2|ostTo|eviceTo)([HDP])[a-z]*", r" \1to\2", str(event.name))
        event.name = f"{name} ({sides})" if key == "memcpy_details" else "Memset"
    event.args = msgspec.Raw(msgspec.json.encode(made))
