"""JAX's trace.json, whose GPU events are rewritten as PyTorch would have written them."""

import re
from typing import Any

import msgspec

from kernelscope.profile.readers.trace_json import UNREADABLE, Event

_DETAILS = re.compile(rb'"(kernel|memcpy|[mM]emset)_details"')
_PAIR = re.compile(r"(\w+):(\S+)")


class JaxEvents:
    """Knows, once all pieces have passed, which GPU each process of the trace stands for."""

    def __init__(self) -> None:
        self.devices: dict[Any, int] = {}

    def rewrite(self, events: list[Event]) -> None:
        """Give the kernels, copies and memsets a category. Their `device` is their process."""
        for event in [event for event in events if event.cat is None]:
            args = bytes(event.args)
            if event.name == "process_name" and (gpu := re.search(rb"/device:GPU:(\d{1,9})", args)):
                self.devices[event.pid] = int(gpu[1])
            elif event.ph == "X" and (kind := _DETAILS.search(args)):
                event.cat = "kernel" if kind[1] == b"kernel" else "gpu_memcpy"
                try:
                    _rewrite(event, msgspec.json.decode(args), f"{kind[1].decode()}_details")
                except (*UNREADABLE, KeyError, TypeError):
                    event.args = msgspec.Raw(b"[]")  # It is then counted as malformed.


def _rewrite(event: Event, args: dict[str, Any], key: str) -> None:
    facts = dict(_PAIR.findall(args[key]))
    made = {"device": event.pid, "stream": event.tid, "correlation": args.get("correlation_id")}
    if event.cat == "kernel":
        made |= {part: facts[part].split(",") for part in ("grid", "block") if part in facts}
        made["registers per thread"] = facts.get("regs")
        if "static_shared" in facts:
            made["shared memory"] = int(facts["static_shared"]) + int(facts.get("dynamic_shared", 0))
    else:
        made["bytes"] = facts.get("size") or facts.get("num_bytes")
        sides = " -> ".join(facts.get(side, "host").title() for side in ("kind_src", "kind_dst"))
        name = re.sub("([HDP])2([HDP])", r" \1to\2", str(event.name))
        event.name = f"{name} ({sides})" if key == "memcpy_details" else "Memset"
    event.args = msgspec.Raw(msgspec.json.encode(made))
