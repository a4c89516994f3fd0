"""Putting the findings together. No comparison crosses from one environment to another."""

from collections.abc import Iterator, Mapping, Sequence

from kernelscope.core.comparison import Comparison
from kernelscope.experiment.failures import Signatures
from kernelscope.experiment.findings.anomalies import anomalies
from kernelscope.experiment.findings.causes import causes, tallies
from kernelscope.experiment.findings.cells import report_cell
from kernelscope.experiment.findings.conclusion import conclude, regressions
from kernelscope.experiment.findings.explaining import Explainer
from kernelscope.experiment.findings.model import CellReport, Effect, Findings, Pair, Place, Ranking
from kernelscope.experiment.history import History
from kernelscope.experiment.matrix import Cell, Design, Experiment, Point, identical_cells
from kernelscope.experiment.statistics import Family, families


def findings_of(experiment: Experiment, history: History) -> Findings:
    """Judge an experiment by its journal."""
    name, cells = experiment.folder.name, experiment.cells
    findings = gather(name, cells, experiment.design, history, experiment.signatures)
    findings.question = experiment.spec.question
    known = {k: v for cell in findings.cells for k, v in cell.made_of.items() if len(v) > 12}
    findings.anomalies += [f"{warning}." for warning in identical_cells(cells, known)]
    if gone := {cell for _, cell in history.results} - {cell.id for cell in cells}:
        findings.anomalies.append(
            f"The results of {len(gone):,} cells are left out, as experiment.toml no longer has their settings."
        )
    return findings


def gather(
    name: str, points: Sequence[Point], design: Design, history: History, signatures: Signatures
) -> Findings:
    """Judge any points by their results."""
    environments = history.used()
    envs = [environment.id for environment in environments] or [""]
    groups, everything, pairs, rankings = design.groups(points), [], [], []
    cells: list[CellReport] = []
    worse: list[str] = []
    for env in envs:
        # On a cluster, a kind of node may never have met a cell.
        here = [p for p in points if history.runs(env, p.id) or _never_ran(p, env, envs, history)]
        reports = {p.id: _report(p, env, history) for p in here}
        cells += reports.values()
        for title, group in design.groups(here).items():
            runs = {p.id: {} if "build" in reports[p.id].stages else history.runs(env, p.id) for p in group}
            found = families(group, runs, design, 1 / (len(groups) * len(envs)))
            title += f" in environment {env}" if envs[1:] else ""
            everything += found
            explainer = Explainer(reports, runs)
            pairs += [pair for family in found for pair in _pairs(family, env, explainer)]
            rankings += [_ranking(family, title, reports) for family in found]
            if not _is_superseded(group, env, envs, history):
                worse += regressions(design.baselines(group), {p.id: reports[p.id] for p in group}, found)
    findings = Findings(
        name=name,
        question="",
        conclusion=[],
        environments=environments or list(history.environments.values())[-1:],
        cells=cells,
        comparisons=pairs,
        rankings=rankings,
        tallies=tallies(cells),
        failures=causes(cells, history, signatures),
        anomalies=anomalies(cells, everything, history, signatures),
        regressions=worse,
    )
    findings.conclusion = conclude(findings)
    return findings


def _never_ran(point: Point, env: str, envs: Sequence[str], history: History) -> bool:
    return env == envs[-1] and not any(history.runs(other, point.id) for other in envs)


def _is_superseded(group: Sequence[Point], env: str, envs: Sequence[str], history: History) -> bool:
    later = [other for other in envs if other not in history.retired]
    return env in history.retired and all(any(history.runs(other, p.id) for other in later) for p in group)


def _report(point: Point, env: str, history: History) -> CellReport:
    build = history.failed_build(point) if isinstance(point, Cell) else None
    return report_cell(point, env, history.runs(env, point.id), build)


def _pairs(family: Family, env: str, explainer: Explainer) -> Iterator[Pair]:
    for a, b in family.pairs():
        if found := family.compare([(a, b)]):
            pair = Pair(
                workload=a.workload,
                environment=env,
                metric=family.metric,
                a=a.axes,
                b=b.axes,
                ratio=found.ratio,
                low=found.low,
                high=found.high,
                verdict=found.verdict,
            )
            explainer.explain(pair, a, b, family.better)
            yield pair


def _ranking(family: Family, title: str, reports: Mapping[str, CellReport]) -> Ranking:
    best = family.ranking[0]

    def against_best(point: Point) -> Comparison | None:
        return None if point is best else family.compare([(best, point)])

    places = [
        Place(
            axes={axis: label for axis, label in point.axes.items() if axis not in family.design.separate},
            figure=reports[point.id].metrics[family.metric],
            against_best=against_best(point),
        )
        for point in family.ranking
    ]
    effects = []
    for each in family.contrasts:
        if found := family.compare(each.pairs):
            ratios = [family.means[b.id] / (family.means[a.id] or 1) for a, b in each.pairs]
            spread = {"least": min(ratios), "most": max(ratios)}
            effects.append(
                Effect(axis=each.axis, a=each.a, b=each.b, comparison=found, pairs=len(ratios), **spread)
            )
    return Ranking(title=title, metric=family.metric, places=places, effects=effects)
