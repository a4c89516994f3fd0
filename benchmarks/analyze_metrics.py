"""Our number of metrics for each target, beside rocprof-compute's.

    python benchmarks/analyze_metrics.py PEER/src/rocprof_compute_soc/analysis_configs

A metric may have a row in several panels. Both sides are counted by rows, and by distinct formulas.
"""

import argparse
import re
from pathlib import Path

import yaml

from kernelscope import list_metrics


def peer_formulas(folder: Path) -> list[str]:
    """Give each row's formula, without its brackets and wrappers. A row that shows nothing has `None`."""
    rows = []
    for file in sorted(folder.glob("*.yaml")):
        for source in yaml.safe_load(file.read_text())["Panel Config"]["data source"]:
            for name, row in (source.get("metric_table", {}).get("metric") or {}).items():
                if name != "placeholder_range":
                    formula = str(
                        row.get("avg") or row.get("value") or row.get("expr") or next(iter(row.values()))
                    )
                    rows.append(re.sub(r"[\s()]|ROUND|AVG|,\s*\d\)$", "", formula))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", type=Path)
    configs = parser.parse_args().configs
    print(f"{'target':8}{'our rows':>10}{'peer rows':>11}{'our formulas':>14}{'peer formulas':>15}")
    for arch in ("gfx908", "gfx90a", "gfx940", "gfx941", "gfx942", "gfx950", "gfx1100", "sm_90"):
        ours, theirs = list_metrics(arch).metrics, peer_formulas(configs / arch)
        distinct = len({row.formula for row in ours})
        print(f"{arch:8}{len(ours):10}{len(theirs):11}{distinct:14}{len(set(theirs) - {'None'}):15}")


if __name__ == "__main__":
    main()
