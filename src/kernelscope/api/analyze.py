"""Where the time of any profile goes, and why its dispatches differ."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import msgspec

from kernelscope.advice.steps import advise
from kernelscope.api.inputs import code_files, profile_files, spec_files, tuning_files
from kernelscope.core.atomic import write_atomic
from kernelscope.core.errors import InputError
from kernelscope.core.files import StrPath, as_paths
from kernelscope.core.outputs import check_outputs
from kernelscope.core.targets import find_device, parse_arch
from kernelscope.profile.analysis import Analysis
from kernelscope.profile.findings import summarise
from kernelscope.profile.metrics.catalog import Aggregation, catalog_for
from kernelscope.profile.selection import Filters
from kernelscope.profile.study import study_profile

T = TypeVar("T", bound=str | int)


class ListedMetric(msgspec.Struct, frozen=True, kw_only=True):
    """A row of a panel. `peak` is a formula too."""

    id: str
    name: str
    panel: str
    title: str
    unit: str
    aggregation: Aggregation
    formula: str
    peak: str | None


class MetricList(msgspec.Struct, frozen=True, kw_only=True):
    """All metrics of a target, and the terms that their formulas share."""

    arch: str
    metrics: list[ListedMetric]
    terms: dict[str, str]


def analyze(
    path: StrPath,
    *,
    kernel: str | int | Sequence[str | int] | None = None,
    dispatch: str | int | Sequence[str | int] | None = None,
    gpu: int | Sequence[int] | None = None,
    block: str | Sequence[str] | None = None,
    normal_unit: str = "per_kernel",
    arch: str | None = None,
    specs_correction: Mapping[str, float] | None = None,
    baseline: StrPath | None = None,
    html: StrPath | None = None,
    tuning: StrPath | None = None,
    library: StrPath | Sequence[StrPath] = (),
    spec: StrPath | None = None,
    csv: StrPath | None = None,
    parquet: StrPath | None = None,
    perfetto: StrPath | None = None,
    tables: StrPath | None = None,
    database: StrPath | None = None,
) -> Analysis:
    """Analyse a profile, compare it with `baseline` if given, and write the files that are named.

    A `kernel` is a rank, a name or a pattern. A `dispatch` is an id, `10-20` or `> 100`. A `block` is a
    panel or metric, as `17`, `17.1.2` or `l2_hit_rate`. `specs_correction` overrides what the capture says of
    its GPU. The `html` page also shows what a `tuning` found, assembly from `library` where the capture has
    none, and each instruction's encoding by an ISA `spec`.
    """
    filters = Filters(
        kernels=_several(kernel),
        dispatches=_several(dispatch),
        gpus=_several(gpu),
        blocks=[str(one) for one in _several(block)],
        normal_unit=normal_unit,
        arch=parse_arch(arch) if arch else "",
        device=find_device(arch) if arch else None,
        specs=dict(specs_correction or {}),
    )
    if (tuning or library or spec) and not html:
        raise InputError("--tuning, --library and --spec add to the page. Name that with --html FILE")
    inputs = [Path(one) for one in (path, baseline) if one is not None]
    named = [Path(one) for one in (html, csv, parquet, perfetto, database) if one]
    if tables:
        from kernelscope.profile.export import check_tables

        named += check_tables(Path(tables))
    check_outputs(
        named,
        chain(
            *map(profile_files, inputs),
            code_files(as_paths(library), named),
            tuning_files(tuning) if tuning else (),
            spec_files(spec) if spec else (),
        ),
    )
    winners = codec = None
    if html:
        from kernelscope.api.isa import open_isa
        from kernelscope.api.tuning import open_tuning

        winners, codec = open_tuning(tuning) if tuning else None, open_isa(spec) if spec else None
    if baseline is None:
        study = study_profile(inputs[0], filters)
        analysis = summarise(study)
    else:
        from kernelscope.profile.changes import compare_profiles

        study, analysis = compare_profiles(inputs[1], inputs[0], filters)
    analysis = msgspec.structs.replace(analysis, advice=advise(study, analysis, winners))
    if csv or parquet or perfetto or tables or database:
        from kernelscope.profile import export
        from kernelscope.profile.perfetto import write_perfetto

        for target, write in (
            (csv, export.write_csv),
            (parquet, export.write_parquet),
            (perfetto, write_perfetto),
        ):
            if target:
                write(study, Path(target))
        if tables:
            export.write_tables(analysis, Path(tables))
        if database:
            export.write_database(analysis, Path(database))
    if html:
        from kernelscope.advice.evidence import gather_evidence
        from kernelscope.report.analysis_page import analysis_page

        evidence = gather_evidence(
            study, analysis, winners, as_paths(library), tuning_path=Path(tuning) if tuning else None
        )
        write_atomic(Path(html), analysis_page(evidence, codec=codec))
    return analysis


def list_metrics(arch: str) -> MetricList:
    """List the metrics of a target, with their ids and formulas."""
    target = parse_arch(arch).partition(":")[0]
    catalog = catalog_for(target)
    rows = []
    for panel in catalog.panels:
        for id, name in panel.rows.items():
            one = catalog.metrics[name][0]
            rows.append(
                ListedMetric(
                    id=id,
                    name=name,
                    panel=panel.title,
                    title=one.title,
                    unit=one.unit,
                    aggregation=one.aggregation,
                    formula=one.formula,
                    peak=one.peak or ("100" if one.unit == "%" else None),
                )
            )
    return MetricList(arch=target, metrics=rows, terms=catalog.terms)


def _several(values: T | Sequence[T] | None) -> list[T]:
    if values is None:
        return []
    return list(values) if isinstance(values, Sequence) and not isinstance(values, str) else [values]
