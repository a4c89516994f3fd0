"""A family of comparisons, as the findings show it."""

from collections.abc import Iterator, Mapping

from kernelscope.core.comparison import Comparison
from kernelscope.experiment.design import Point
from kernelscope.experiment.findings.explaining import Explainer
from kernelscope.experiment.findings.model import CellReport, Effect, Pair, Place, Ranking
from kernelscope.experiment.statistics import Family


def pairs_of(family: Family, env: str, explainer: Explainer) -> Iterator[Pair]:
    """Compare the pairs that are worth showing."""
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
                within_run=found.low is not None and family.is_within_run((a, b)),
            )
            explainer.explain(pair, a, b, family.better)
            yield pair


def ranking_of(family: Family, title: str, env: str, reports: Mapping[str, CellReport]) -> Ranking:
    """Rank the rivals. `reports` are those of the whole group."""
    best, separate = family.ranking[0], family.design.separate

    def against_best(point: Point) -> Comparison | None:
        return None if point is best else family.compare([(best, point)])

    places = [
        Place(
            axes={axis: label for axis, label in point.axes.items() if axis not in separate},
            figure=reports[point.id].metrics[family.metric],
            against_best=against_best(point),
        )
        for point in family.ranking
    ]
    return Ranking(
        title=title,
        metric=family.metric,
        places=places,
        effects=list(_effects(family)),
        workload=best.workload,
        environment=env,
        work={axis: label for axis, label in best.axes.items() if axis in separate},
        within_run=family.is_within_run(family.points),
        # An imported log that holds other tests was never a rival in this one.
        left_out={
            str(cell): f"{cell.status}: {cell.failure_class or cell.reason}"
            for id, cell in reports.items()
            if id not in family.values and cell.status != "ok"
        },
    )


def _effects(family: Family) -> Iterator[Effect]:
    for each in family.contrasts:
        if found := family.compare(each.pairs):
            ratios = [family.means[b.id] / (family.means[a.id] or 1) for a, b in each.pairs]
            yield Effect(
                axis=each.axis,
                a=each.a,
                b=each.b,
                comparison=found,
                pairs=len(ratios),
                least=min(ratios),
                most=max(ratios),
                given=each.given,
            )
