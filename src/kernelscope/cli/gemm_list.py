"""`kernelscope gemm list`."""

from argparse import Namespace

from kernelscope.cli.parsing import Subcommands, add_command, positive_int, print_json


def register(commands: Subcommands) -> None:
    parser = add_command(commands, "list", "rank the distinct GEMMs of captures or logs by their cost", run)
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a capture or a library's log")
    parser.add_argument("--arch", help="the GPU or target whose roofline to use (default: the capture's)")
    parser.add_argument("--top", type=positive_int, metavar="N", help="show only the N costliest")


def run(args: Namespace) -> None:
    from kernelscope.gemm.inputs import list_gemms
    from kernelscope.report.gemms import gemm_list_json, print_gemm_list

    ranking = list_gemms(*args.logs, arch=args.arch)
    if args.json:
        print_json(gemm_list_json(ranking, args.top))
    else:
        print_gemm_list(ranking, args.top)
