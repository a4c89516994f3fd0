"""`kernelscope gemm tensile`."""

from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, add_workspace, positive_int, print_json, truth

_SWITCHES = {
    "--fast": "8 instructions and 64 candidates a shape",
    "--exhaustive": "all that AMD's generator asks for, and our instructions too",
    "--groups": "also try non-temporal loads on tiles more lopsided than 8:1",
    "--full-mfma": "also try the MFMAs that seldom win",
    "--full-stage": "also try the tiles that suit each halving of the shape",
}


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "tensile", "write Tensile tuning configs for hipBLASLt, and run them", run)
    add = parser.add_argument
    add(
        "--hipblaslt-log",
        nargs="+",
        action="extend",
        default=[],
        metavar="LOG",
        help="tune these calls' sizes",
    )
    add("--gridbase-config", metavar="GRID", help="or tune a grid of sizes")
    add("--tensile-config", metavar="TEMPLATE", help="take other settings from this config (default: ours)")
    add("-o", "--output", default=".", metavar="DIR", help="where to write TEMPLATE.0.yaml and so on")
    add(
        "--arch",
        help="a target such as gfx942, or a GPU's name (default: GPU_TARGET, else this machine's, else the log's)",
    )
    add("--cus", type=positive_int, metavar="N", help="its compute units (default: CU, else as detected)")
    add("--tensile-version", choices=("6.4", "current"), help="default: that of --run, else current")
    add("--gpus", type=positive_int, default=1, metavar="N", help="share the work among N GPUs")
    add("--topk", type=positive_int, metavar="K", help="tune only the K shapes that cost most time")
    add("--iters", type=positive_int, default=100, metavar="N", help="time each candidate at most N times")
    add("--budget", type=positive_int, metavar="N", help="candidates a shape (default: 400)")
    for flag, effect in _SWITCHES.items():
        add(flag, nargs="?", type=truth, const=True, default=False, metavar="BOOL", help=effect)
    add("--num-stages", type=positive_int, default=8, metavar="N", help="the most halvings, plus one")
    add("--logic", metavar="DIR", help="also learn from the winners in this checkout or logic folder")
    add("--run", dest="checkout", metavar="HIPBLASLT_DIR", help="run Tensile, and merge into this checkout")
    add_workspace(parser)


def run(args: Namespace) -> int:
    from kernelscope.api.gemm_tensile import tune_tensile
    from kernelscope.report.tensile import print_plan
    from kernelscope.report.terminal import show_progress

    same_names = "output arch cus tensile_version gpus topk iters budget num_stages logic"
    names = [*same_names.split(), *(flag[2:].replace("-", "_") for flag in _SWITCHES)]
    with show_progress() as progress:
        plan = tune_tensile(
            *args.hipblaslt_log,
            grid=args.gridbase_config,
            template=args.tensile_config,
            run=args.checkout,
            workspace_mib=args.workspace,
            progress=progress,
            **{name: getattr(args, name) for name in names},
        )
    if args.json:
        print_json(plan)
    else:
        print_plan(plan)
    return 1 if plan.run and plan.run.failures else 0
