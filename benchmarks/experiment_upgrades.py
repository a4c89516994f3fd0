"""How often `experiment compare` and `run --bisect` are right, on a simulated machine that drifts between days."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulation import bisect, compare_days, load


def comparisons(folder: Path, count: int, repeats: int, noise: float) -> None:
    experiment = load(folder, 10, top=f"repeats = {repeats}")
    for shared in (False, True):
        machine = {"noise": noise, "shared": shared}
        alike = [compare_days(experiment, seed, **machine)[0] for seed in range(count)]
        lossy = [compare_days(experiment, seed, 0.2, **machine) for seed in range(count)]
        print(
            f"compare, {repeats} repeats, drift of {'all cells alike' if shared else 'each cell'}: "
            f"any false verdict {mean(any(p.differs for p in each.comparisons) for each in alike):.1%}, "
            f"false regression {mean(bool(each.regressions) for each in alike):.1%}, "
            f"20% loss found {mean(each.comparisons[hit].verdict == 'worse' for each, hit in lossy):.1%}",
            flush=True,
        )


def bisections(folder: Path, count: int, repeats: int, noise: float) -> None:
    experiment, right, ran = load(folder, 32, top=f'repeats = {repeats}\nordered = ["cell"]'), [], []
    for seed in range(count):
        step = int(np.random.default_rng([seed, 1]).integers(1, 32))
        findings, _ = bisect(experiment, seed, lambda at, step=step: 0.85 if at >= step else 1, noise=noise)
        ran.append(sum(cell.status != "skipped" for cell in findings.cells))
        right.append(
            [(each.value, each.between) for each in findings.first_bad] == [(step, [])] and ran[-1] <= 10
        )
    false = mean(
        bool(bisect(experiment, seed, lambda _: 1, noise=noise)[0].first_bad) for seed in range(count)
    )
    print(
        f"bisect, {repeats} repeats: 15% step found within 10 versions {mean(right):.1%}, versions run "
        f"{mean(ran):.1f} and at most {max(ran)}, a step where there is none {false:.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--repeats", type=int, nargs="+", default=[3, 5])
    parser.add_argument("--noise", type=float, default=0.02)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for repeats in args.repeats:
            comparisons(Path(folder), args.experiments, repeats, args.noise)
            bisections(Path(folder), args.experiments, repeats, args.noise)


if __name__ == "__main__":
    main()
