"""Fits the model of `kernelscope gemm tensile` to a table of winners, and stores it in the package."""

import argparse
from pathlib import Path

from kernelscope.gemm.tensile.model.fit import fit_model, read_winners_csv
from kernelscope.gemm.tensile.model.predict import BUILT_IN

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("winners", type=Path, help="equality_winners.csv")
    fit_model(read_winners_csv(parser.parse_args().winners)).save(BUILT_IN)
