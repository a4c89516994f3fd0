"""`kernelscope isa disassemble`, `assemble`, `check` and `measure`."""

from argparse import Namespace
from pathlib import Path

from kernelscope.cli.isa_codec import add_spec
from kernelscope.cli.parsing import Subcommands, add_command, positive_int, print_json, progress_on_terminal
from kernelscope.report.lines import print_lines


def register(commands: Subcommands) -> None:
    parser = add_command(
        commands,
        "disassemble",
        "turn a kernel into text that can be edited",
        run_disassemble,
        writes=["output"],
    )
    parser.add_argument("path", metavar="PATH", help="a cubin, library, program or capture")
    parser.add_argument("-k", "--kernel", metavar="NAME", help="the name, mangled or not, or a part of it")
    parser.add_argument("--pick", type=positive_int, metavar="N", help="take the Nth of several matches")
    add_spec(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="where to write (default: stdout)")
    parser.add_argument("--force", action="store_true", help="replace a text that differs")
    parser = add_command(
        commands, "assemble", "turn an edited kernel into a cubin", run_assemble, writes=["output"]
    )
    parser.add_argument("path", metavar="FILE", help="the text")
    add_spec(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="CUBIN", help="the new cubin")
    parser.add_argument("--cubin", metavar="PATH", help="the original (default: the one that the text names)")
    parser = add_command(
        commands, "check", "find missing waits, short stalls and stale reuse flags", run_check
    )
    parser.add_argument(
        "path", metavar="PATH", help="a cubin, library, program or capture, or a kernel's text"
    )
    parser.add_argument(
        "-k", "--kernel", metavar="NAME", help="the name or a part of it (default: all kernels)"
    )
    parser.add_argument("--pick", type=positive_int, metavar="N", help="take the Nth of several matches")
    add_spec(parser)
    parser.add_argument(
        "--cubin", metavar="PATH", help="for a text, the original (default: the one that it names)"
    )
    add_spec(
        add_command(commands, "measure", "add the latencies of this machine's GPU to a spec", run_measure)
    )


def run_disassemble(args: Namespace) -> None:
    from kernelscope.api.isa_kernels import disassemble

    text = disassemble(
        args.path, args.kernel, spec=args.spec, output=args.output, pick=args.pick, force=args.force
    )
    if args.json:
        print_json({"file": args.output, "text": text})
    else:
        print_lines((line, "") for line in ([f"Wrote {args.output}"] if args.output else text.splitlines()))


def run_assemble(args: Namespace) -> None:
    from kernelscope.api.isa_kernels import assemble
    from kernelscope.report.isa_edits import print_assembled

    done = assemble(args.path, args.output, spec=args.spec, cubin=args.cubin)
    (print_json if args.json else print_assembled)(done)


def run_check(args: Namespace) -> int:
    from kernelscope.api.isa_kernels import check_isa
    from kernelscope.report.isa_edits import print_checked

    with progress_on_terminal() as progress:
        checked = check_isa(
            args.path, args.kernel, spec=args.spec, pick=args.pick, cubin=args.cubin, progress=progress
        )
    (print_json if args.json else print_checked)(checked)
    return int(bool(checked.hazards))


def run_measure(args: Namespace) -> None:
    from kernelscope.api.isa_latencies import measure_isa
    from kernelscope.report.isa_edits import print_measured

    with progress_on_terminal() as progress:
        measured = measure_isa(args.spec, progress=progress)
    (print_json if args.json else print_measured)(measured)
