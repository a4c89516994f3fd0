"""What `record` says when it is done. The program owns stdout, so this goes to stderr."""

import shlex
from typing import Any

from kernelscope.profile.capture import Capture
from kernelscope.report.terminal import say


def recording_json(capture: Capture, folder: str) -> dict[str, Any]:
    """Sum a recording up."""
    return {
        "capture": folder,
        "exit_code": capture.info.exit_code,
        "dispatch_count": len(capture.dispatches),
        "gemm_call_count": len(capture.gemm_calls),
        "partial": capture.info.partial,
        "dropped_records": capture.info.dropped_records,
        "notes": capture.info.notes,
    }


def print_recording(capture: Capture, folder: str) -> None:
    """Say what was recorded, and what to run next."""
    if capture.info.exit_code and not len(capture.dispatches):
        return  # its warnings have said all
    kind = "a partial capture" if capture.info.partial else "a capture"
    counts = f"{len(capture.dispatches):,} dispatches and {len(capture.gemm_calls):,} GEMM calls"
    hint = f" See it with: kernelscope analyze {shlex.quote(folder)}" if len(capture.dispatches) else ""
    if capture.samples:
        hint += f"\nFor a kernel's hot instructions: kernelscope asm {shlex.quote(folder)} -k NAME"
    say(
        f"Wrote {kind} of {counts}, with {capture.info.dropped_records:,} records dropped.{hint}", stderr=True
    )
