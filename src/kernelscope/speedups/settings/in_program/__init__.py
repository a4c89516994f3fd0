"""The plugin that times a PyTorch program's steps, applies settings and checks them, inside the program.

It imports nothing of kernelscope, and torch only after the program has. `settings/observed.py` reads its reports.
"""

from __future__ import annotations

import sys
from typing import Any

_OLDEST_PYTHON, _OLDEST_TORCH = (3, 10), (2, 6)


def start(hook: Any) -> None:
    """Wait for the program to import torch."""
    hook.when_imported("torch", lambda torch: _attach(hook, str(torch.__version__)))


def _attach(hook: Any, version: str) -> None:
    checked = hook.options.get("torch_version")
    if sys.version_info < _OLDEST_PYTHON or tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
        hook.report({"error": "settings need Python 3.10 and PyTorch 2.6, or later"})
    elif checked and checked != version:
        hook.report({"error": f"the settings were checked on PyTorch {checked}, and this is {version}"})
    else:
        from .plugin import Plugin

        hook.report({"kind": "torch", "version": version})
        Plugin(hook).install()
