"""The way into a Python program, whose environment need not hold kernelscope.

A plugin is a package that imports nothing of ours. Its `start` gets a `site.kernelscope_hook.Hook` in each Python
process. `-I`, `-E`, `-S` and a wrapper that overwrites PYTHONPATH keep it out, so no report means "not applied".
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelscope.launch.build import plain_path
from kernelscope.launch.site.kernelscope_hook import OPTIONS, PLUGIN, REPORTS


def hook_variables(name: str, plugin: Path, reports: Path, options: Mapping[str, Any]) -> dict[str, str]:
    """Give the variables that start the package in the folder `plugin`. Those of several plugins merge."""
    site = str(plain_path(Path(__file__).with_name("site")))
    theirs = os.environ.get("PYTHONPATH")
    reports.mkdir(parents=True, exist_ok=True)
    return {
        "PYTHONPATH": f"{site}{os.pathsep}{theirs}" if theirs else site,
        PLUGIN + name.upper(): str(plugin.absolute()),
        REPORTS + name.upper(): str(reports.absolute()),
        OPTIONS + name.upper(): json.dumps(options),
    }


def read_reports(reports: Path) -> dict[int, list[dict[str, Any]]]:
    """Give what a plugin reported, by process id, less a last line that a kill cut short."""
    return {
        int(path.stem): [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        for path in sorted(reports.glob("*.jsonl"))
    }
