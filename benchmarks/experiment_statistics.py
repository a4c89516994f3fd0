"""How often simulated experiments call identical cells different, and how often they find a 5% gain."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulation import DRIFTS, calls_any_different, finds_the_gain, load, simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--cells", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--precision", type=float, default=0.05)
    parser.add_argument("--drifts", nargs="+", choices=DRIFTS, default=list(DRIFTS))
    args = parser.parse_args()
    print("cells  drift    false alarms  gain found  repeats")
    for cells in args.cells:
        with tempfile.TemporaryDirectory() as folder:
            experiment = load(Path(folder), cells, args.precision)
        for drift in args.drifts:
            seeds = range(args.experiments)
            alike = [simulate(experiment, seed, drift) for seed in seeds]
            found = statistics.mean(finds_the_gain(simulate(experiment, seed, drift, 0.05)) for seed in seeds)
            alarms = statistics.mean(map(calls_any_different, alike))
            repeats = statistics.mean(len(each.cells[0].metrics["speed"].samples) for each in alike)
            print(f"{cells:5}  {drift:8} {alarms:12.1%} {found:11.1%} {repeats:8.1f}", flush=True)


if __name__ == "__main__":
    main()
