"""The winners of an `optimize` result, as the program's own calls timed them."""

from kernelscope.optimization.result import Optimization
from kernelscope.report.terminal import print_table, say
from kernelscope.report.units import duration, interval, times

_MAX_ROWS = 12


def gemms_sentence(result: Optimization) -> str:
    """Add the kept winners up."""
    kept = [gain for gain in result.gemms if gain.kept]
    if not kept:
        return "No winner was faster inside the program, so none was kept."
    before, after = (
        sum(one.calls * getattr(one, side) for one in kept) for side in ("before_ns", "after_ns")
    )
    return (
        f"Inside the program, the calls of the kept winners take {duration(after)} a run in place of "
        f"{duration(before)}: {before / after:.2f} times as fast."
    )


def print_gemms(result: Optimization) -> None:
    """Print the winners that change most."""
    if not result.gemms:
        return
    rows = [
        (
            one.label,
            f"{one.calls:,}",
            duration(one.before_ns),
            duration(one.after_ns),
            times(one.speedup.ratio),
            interval(one.speedup),
            "kept" if one.kept else "dropped",
        )
        for one in result.gemms[:_MAX_ROWS]
    ]
    print_table(
        ["GEMM in the program", ">calls", ">before", ">after", ">speed-up", ">95% interval", ""], rows
    )
    more = f" The report has {len(result.gemms) - len(rows)} more." * (len(result.gemms) > len(rows))
    say(f"{gemms_sentence(result)}{more}\n")
