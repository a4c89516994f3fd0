"""`kernelscope analyze`."""

import math
import re
import sys
from argparse import ArgumentTypeError, Namespace

from kernelscope.cli.parsing import Subcommands, add_command, positive_int, print_json
from kernelscope.core.errors import InputError


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands,
        "analyze",
        "show where the time of any profile goes, and why a kernel's launches differ",
        run,
        writes=["html", "csv", "parquet", "perfetto"],
    )
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="a capture, or another profiler's file or folder"
    )
    parser.add_argument(
        "-p",
        "--path",
        action="extend",
        nargs="+",
        default=[],
        help="the same; of two, the first is the baseline",
    )

    choose = parser.add_argument_group("filters")
    several = {"action": "extend", "nargs": "+"}
    for flags, metavar, kind, text in (
        (
            ("-k", "--kernel"),
            "KERNEL",
            str,
            "a rank by total time, from 0, or a name, part of one, glob or regex",
        ),
        (("-d", "--dispatch"), "ID", str, "an id of the capture, a range such as 10-20, or '> 100'"),
        (("--gpu-id",), "ID", int, "a GPU, as the capture numbers it"),
        (("-b", "--block"), "BLOCK", str, "a panel or metric: 17, 17.1, 17.1.2 or l2_hit_rate"),
    ):
        choose.add_argument(*flags, metavar=metavar, type=kind, help=text, **several)  # type: ignore[arg-type]

    show = parser.add_argument_group("what is shown")
    show.add_argument(
        "-n",
        "--normal-unit",
        choices=("per_kernel", "per_wave", "per_cycle", "per_second"),
        default="per_kernel",
        help="what counts are divided by (default: per_kernel)",
    )
    show.add_argument("-t", "--time-unit", choices=("s", "ms", "us", "ns"), help="default: whichever suits")
    show.add_argument(
        "--decimal", type=int, choices=range(16), default=2, metavar="N", help="digits after the point"
    )
    show.add_argument("--max-stat-num", type=positive_int, metavar="N", help="kernels and dispatches to list")
    show.add_argument(
        "--cols", type=int, choices=range(10), nargs="+", metavar="N", help="a panel's columns, from 0"
    )
    show.add_argument(
        "--list-stats", action="store_true", help="list the kernels and dispatches, with no panels"
    )
    show.add_argument("--list-metrics", metavar="ARCH", help="list a target's metrics and their formulas")
    show.add_argument("--arch", help="the GPU's target, where the capture does not name it")
    show.add_argument(
        "--specs-correction", type=_specs, metavar="NAME:VALUE,..", help="for example max_sclk:2100,num_xcd:8"
    )

    write = parser.add_argument_group("files")
    write.add_argument("--html", metavar="FILE", help="write a page that works offline")
    write.add_argument("--tuning", help="show on the page what this tuning found for each GEMM")
    write.add_argument("--spec", help="show on the page each instruction's encoding, by this ISA spec")
    write.add_argument(
        "--library", action="append", default=[], help="take the page's assembly from this file or folder"
    )
    write.add_argument(
        "--csv", metavar="FILE", help="write a row for each dispatch, with its group and metrics"
    )
    write.add_argument("--parquet", metavar="FILE", help="write the same as Parquet")
    write.add_argument("--perfetto", metavar="FILE", help="write a trace for ui.perfetto.dev")
    write.add_argument("--save-dfs", metavar="DIR", help="write kernels.csv and metrics.csv")
    # rocprof-compute's own spellings.
    write.add_argument(
        "--output-format", choices=("stdout", "csv", "db"), help="csv is --save-dfs; db is the same as SQLite"
    )
    write.add_argument(
        "--output-name", default="analysis", metavar="NAME", help="the folder for csv, or NAME.db"
    )
    write.add_argument("--gui", "--tui", nargs="?", const=True, help="refused, with a pointer to --html")


def run(args: Namespace) -> None:
    from kernelscope.api.analyze import analyze, list_metrics

    if args.list_metrics:
        listing = list_metrics(args.list_metrics)
        if args.json:
            print_json(listing)
        else:
            from kernelscope.report.terminal import print_table

            rows = ((m.id, m.name, m.title, m.unit, m.formula) for m in listing.metrics)
            print_table(["id", "name", "metric", "unit", "formula"], rows)
            print_table(["term", "formula"], listing.terms.items())
        return
    if args.gui:
        raise InputError("there is no server to start. For an interactive page, add: --html FILE")
    if args.output_format == "csv":
        args.save_dfs = args.save_dfs or args.output_name
    args.database = f"{args.output_name.removesuffix('.db')}.db" if args.output_format == "db" else None
    paths = [*args.paths, *args.path]
    if not 1 <= len(paths) <= 2:
        raise InputError(
            "give one profile, or two to compare, before any filter. See: kernelscope analyze --help"
        )
    analysis = analyze(
        paths[-1],
        baseline=paths[0] if len(paths) == 2 else None,
        kernel=args.kernel,
        dispatch=args.dispatch,
        gpu=args.gpu_id,
        block=args.block,
        normal_unit=args.normal_unit,
        arch=args.arch,
        specs_correction=args.specs_correction,
        html=args.html,
        tuning=args.tuning,
        library=args.library,
        spec=args.spec,
        csv=args.csv,
        parquet=args.parquet,
        perfetto=args.perfetto,
        tables=args.save_dfs,
        database=args.database,
    )
    if args.json:
        print_json(analysis)
    else:
        from kernelscope.report.analysis_text import View, print_analysis

        view = View(
            decimals=args.decimal,
            time_unit=args.time_unit,
            limit=args.max_stat_num,
            columns=args.cols,
            list_only=args.list_stats,
            filtered=bool(args.kernel or args.dispatch),
            blocks=bool(args.block),
        )
        print_analysis(analysis, view)
    _finish(args, analysis.notes)


def _finish(args: Namespace, notes: list[str]) -> None:
    from kernelscope.report.terminal import say

    sys.stdout.flush()
    for note in notes:
        say(f"warning: {note}", "yellow", stderr=True)
    for written in filter(
        None, (args.html, args.csv, args.parquet, args.perfetto, args.save_dfs, args.database)
    ):
        say(f"wrote {written}", stderr=True)


def _specs(text: str) -> dict[str, float]:
    specs = {}
    for pair in filter(str.strip, text.split(",")):
        found = re.fullmatch(r"\s*(\w+)\s*[:=]\s*(\d+\.?\d*(?:e\d+)?)\s*", pair)
        if not found or not 0 < float(found[2]) < math.inf:
            raise ArgumentTypeError(f"{pair!r} is not a name and a positive number, such as max_sclk:2100")
        specs[found[1]] = float(found[2])
    return specs
