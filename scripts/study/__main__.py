"""Runs the study, and writes its report and results.md. Started again, it goes on where it was."""

from argparse import ArgumentParser
from pathlib import Path

from scripts.study.page import write_results
from scripts.study.sizes import KINDS, SIZES
from scripts.study.steps import Study

if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m scripts.study", description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="cpu")
    parser.add_argument("--tasks", choices=KINDS, nargs="+", default=list(KINDS))
    parser.add_argument("--output", type=Path, help="default: runs/study-SIZE")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_intermixed_args()
    folder = arguments.output or Path(f"runs/study-{arguments.size}")
    Study(SIZES[arguments.size], folder, arguments.overrides).run(arguments.tasks)
    print(f"Results: {write_results(folder)}")
