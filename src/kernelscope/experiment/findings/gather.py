"""Putting the findings together. No samples are pooled across environments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kernelscope.experiment.design import Design, Point
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.across import compare_matches, differences
from kernelscope.experiment.findings.anomalies import anomalies
from kernelscope.experiment.findings.causes import causes, tallies
from kernelscope.experiment.findings.cells import NOT_NEEDED, report_cells
from kernelscope.experiment.findings.conclusion import conclude
from kernelscope.experiment.findings.explaining import Explainer
from kernelscope.experiment.findings.first_bad import Line
from kernelscope.experiment.findings.gate import Gate, Regression, against_baselines
from kernelscope.experiment.findings.grids import grids, total_wins
from kernelscope.experiment.findings.model import CellReport, Findings, Upgrade
from kernelscope.experiment.findings.rankings import pairs_of, ranking_of
from kernelscope.experiment.findings.rebuilds import BEFORE, rebuild_matches
from kernelscope.experiment.findings.references import check_references, missed_reference
from kernelscope.experiment.history import History, Runs
from kernelscope.experiment.matrix import Experiment, identical_cells
from kernelscope.experiment.statistics import Family, families

# Sets up the comparisons of a group from its runs, with a share of alpha.
Families = Callable[[Sequence[Point], Mapping[str, Runs], Design, float], Sequence[Family]]


def findings_of(experiment: Experiment, history: History, gate: Gate) -> Findings:
    """Judge an experiment by its journal."""
    name, cells = experiment.folder.name, experiment.cells
    findings = gather(name, cells, experiment.design, history, experiment.signatures, gate)
    findings.question, findings.excluded = experiment.spec.question, experiment.excluded
    known = {k: v for cell in findings.cells for k, v in cell.made_of.items() if len(v) > 12}
    findings.anomalies += [f"{warning}." for warning in identical_cells(cells, known)]
    if gone := {cell for _, cell in history.results} - {cell.id for cell in cells}:
        findings.anomalies.append(
            f"The results of {len(gone):,} cells are left out, as experiment.toml no longer has their settings."
        )
    return findings


def gather(
    name: str,
    points: Sequence[Point],
    design: Design,
    history: History,
    signatures: Signatures,
    gate: Gate | None = None,
    make_families: Families = families,
) -> Findings:
    """Judge any points by their results. Without a `gate`, no cell is a baseline that the conclusion speaks of."""
    environments = history.used()
    findings = Findings(
        name=name,
        question="",
        conclusion=[],
        environments=environments or list(history.environments.values())[-1:],
        cells=[],
        comparisons=[],
        rankings=[],
        tallies=[],
        failures=[],
        anomalies=[],
        regressions=[],
    )
    envs = [environment.id for environment in environments] or [""]
    gathering = _Gathering(findings, design, history, envs, gate or Gate(), make_families)
    for env in envs:
        gathering.add_environment(points, env)
    gathering.add_upgrades(points)
    findings.tallies = tallies(findings.cells)
    findings.failures = causes(findings.cells, history, signatures)
    findings.anomalies = anomalies(findings.cells, gathering.families, history, signatures)
    findings.regressions, findings.accepted = gathering.gate.failing, gathering.gate.accepted
    if design.separate:
        findings.grids = grids(findings.rankings, findings.cells, design.separate)
        findings.wins = total_wins(findings.grids)
    findings.conclusion = conclude(findings, with_regressions=gate is not None)
    return findings


@dataclass
class _Gathering:
    findings: Findings
    design: Design
    history: History
    envs: list[str]
    gate: Gate
    make_families: Families
    families: list[Family] = field(default_factory=list)

    def add_environment(self, points: Sequence[Point], env: str) -> None:
        history, share = self.history, 1 / (len(self.design.groups(points)) * len(self.envs) or 1)
        # On a cluster, a kind of node may never have met a cell.
        here = [p for p in points if history.runs(env, p.id) or self._never_ran(p, env)]
        reports = report_cells(here, self.design, history, env)
        self.findings.cells += reports.values()
        for title, group in self.design.groups(here).items():
            title += f" in environment {env}" if self.envs[1:] else ""
            self._add_group(title, group, {p.id: reports[p.id] for p in group}, env, share)

    def add_upgrades(self, points: Sequence[Point]) -> None:
        """Compare each environment in use with those that it replaced, and with itself before its software changed."""
        found, retired, drift = self.findings, self.history.retired, self.design.drift
        cells = {
            each.id: {c.id: c for c in found.cells if c.environment == each.id} for each in found.environments
        }
        upgrades = []
        for new in (each for each in found.environments if each.id not in retired):
            for old in (each for each in found.environments if each.id in retired):
                before = cells[old.id]
                upgrades.append(
                    (old, new, [(before[id], cell) for id, cell in cells[new.id].items() if id in before])
                )
            if matches := list(rebuild_matches(points, cells[new.id], self.history, drift)):
                upgrades.append((new, new, matches))
        for old, new, matches in upgrades:
            against = BEFORE if old is new else f"environment {old.id}"
            across = compare_matches(matches, against, drift, 1 / len(upgrades))
            found.comparisons += [] if old is new else across.comparisons
            changed = differences(old, new, matches)
            found.upgrades.append(
                Upgrade(
                    old=old.id,
                    new=new.id,
                    differences=changed,
                    comparisons=across.comparisons,
                    status_changes=across.status_changes,
                )
            )
            self.gate.judge(across.regressions)

    def _add_group(
        self, title: str, group: list[Point], reports: dict[str, CellReport], env: str, share: float
    ) -> None:
        findings, design = self.findings, self.design
        runs = {
            id: {} if "build" in cell.stages else self.history.runs(env, id) for id, cell in reports.items()
        }
        found, explainer = self.make_families(group, runs, design, share), Explainer(reports, runs)
        self.families += found
        findings.comparisons += [pair for family in found for pair in pairs_of(family, env, explainer)]
        findings.rankings += [ranking_of(family, title, env, reports) for family in found]
        lines = [
            Line(axis, line, reports, found, self.history)
            for axis in design.ordered
            for line in design.lines(group, axis)
        ]
        findings.first_bad += [each for line in lines for each in line.first_bad()]
        checks = [(check, reports[p.id]) for p in group for check in check_references(p, reports[p.id])]
        findings.references += [check for check, _ in checks]
        if not self._is_superseded(group, env):
            judged = [point for point in group if reports[point.id].reason != NOT_NEEDED]
            worse = [*against_baselines(design.baselines(judged), reports, found)]
            self.gate.judge(_without_repeats(worse, (each for line in lines for each in line.regressions())))
            self.gate.judge(filter(None, (missed_reference(*each) for each in checks)))

    def _never_ran(self, point: Point, env: str) -> bool:
        return env == self.envs[-1] and not any(self.history.runs(other, point.id) for other in self.envs)

    def _is_superseded(self, group: Sequence[Point], env: str) -> bool:
        history = self.history
        later = [other for other in self.envs if other not in history.retired]
        ran = (point for point in group if history.runs(env, point.id))
        return env in history.retired and all(any(history.runs(other, p.id) for other in later) for p in ran)


def _without_repeats(first: list[Regression], more: Iterable[Regression]) -> list[Regression]:
    named = {(each.shortfall.cell, each.shortfall.what) for each in first}
    return first + [each for each in more if (each.shortfall.cell, each.shortfall.what) not in named]
