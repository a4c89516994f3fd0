"""Did the upgrade hurt? Experiments of different days and machines, side by side."""

from collections.abc import Sequence
from pathlib import Path

from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath
from kernelscope.core.outputs import check_outputs
from kernelscope.experiment.comparing import Compared, compare_sides
from kernelscope.experiment.findings.gate import Gate
from kernelscope.experiment.imports.collection import axes_pattern
from kernelscope.experiment.sides import find_sources, open_sides
from kernelscope.report.experiment_compare import comparison_page
from kernelscope.report.experiment_csv import comparisons_csv


def compare_experiments(
    folders: Sequence[StrPath],
    *,
    drift: float | None = None,
    axes: str | None = None,
    accept_regressions: bool = False,
    html: StrPath | None = None,
    csv: StrPath | None = None,
) -> Compared:
    """Compare the last of `folders` with the one before it, and give the history of more than two.

    Each is an experiment, `DIR@ENVIRONMENT`, a folder of logs, or a folder of experiments. One experiment alone stands
    for its environments. `drift` is the standard deviation of a figure between days, as a share of it.
    """
    if not folders or isinstance(folders, str):
        raise InputError("give a list of at least one folder")
    if drift is not None and not 0 <= drift < 1:
        raise InputError(f"the drift is {drift:g}, and must be a share from 0 to 1, such as 0.03")
    sources = find_sources([Path(folder) for folder in folders])
    newest = sources[-1]
    if accept_regressions and not newest.folder.is_dir():
        raise InputError(f"{newest.folder} is one log, and regressions are accepted in a folder")
    inputs = [path for source in sources for path in source.inputs()]
    check_outputs([Path(path) for path in (html, csv) if path is not None], inputs)
    sides, own_drift = open_sides(sources, axes_pattern(axes))
    gate = Gate({source.folder for source in sources}, accept_all=accept_regressions)
    compared = compare_sides(sides, own_drift if drift is None else drift, gate)
    gate.store(newest.folder)
    if html is not None:
        write_atomic(Path(html), comparison_page(compared))
    if csv is not None:
        write_atomic(Path(csv), comparisons_csv(compared.comparisons))
    return compared
