"""The argument parser, with the help text of every command."""

import textwrap
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Mapping, Sequence
from pathlib import Path

from lightning_uq import __version__
from lightning_uq.errors import InputError

# `--help` lists the commands under these headings.
COMMAND_GROUPS = {
    "Train and compare methods": ("sweep", "fit", "report"),
    "Apply a trained run": ("predict", "calibrate", "select", "check"),
    "Find where a model fails": ("evaluate", "score", "scan", "ood"),
    "Study its uncertainty": ("duq", "combine", "pseudo-experiments"),
    "Prepare events": ("describe", "prepare", "simulate", "fetch-geant4-data"),
    "Weights & Biases": ("workspace", "sync"),
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="lightning-uq",
        description="How far to trust a neural network's answer on liquid-argon TPC data.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(
        required=True, metavar="COMMAND", help="one of those below; COMMAND --help says more"
    )

    def add(name: str, help: str) -> ArgumentParser:
        # An abbreviation that works today would clash with an option added later.
        sub = subparsers.add_parser(name, description=help, allow_abbrev=False)
        sub.set_defaults(command=name.replace("-", "_"))
        return sub

    def add_overrides(sub: ArgumentParser, examples: str) -> None:
        sub.add_argument(
            "words", nargs="*", default=[], metavar="key=value", help=f"such as {examples}"
        )

    def add_files(sub: ArgumentParser) -> None:
        help = "files, folders or globs, and any key=value such as data.products.energy=NAME"
        sub.add_argument("words", nargs="+", metavar="FILE", help=help)

    def add_json(sub: ArgumentParser) -> None:
        sub.add_argument("--json", action="store_true", help="print only JSON")

    def add_failures(sub: ArgumentParser) -> None:
        help = (
            "give results in bins of kinetic_energy, cos_theta, contained or any other column. "
            "NAME=0,100,inf sets the edges. It can be given several times"
        )
        sub.add_argument("--by", action="append", metavar="NAME", help=help)
        help = "list the N most confident mistakes (default: 10 with --by or any files to write)"
        sub.add_argument("--mistakes", type=int, metavar="N", help=help)
        sub.add_argument("--output", metavar="DIR", help="write those there, as CSV and figures")

    def add_runs(sub: ArgumentParser) -> None:
        sub.add_argument("folder", metavar="DIR", help="a sweep's output, or one run")
        add_json(sub)

    def add_sweep_file(sub: ArgumentParser) -> None:
        help = "a W&B sweep file, or a packaged one: mpv, single or segmentation"
        sub.add_argument("file", metavar="FILE", help=help)

    fit = add("fit", "Train and test one method on one task.")
    fit.add_argument(
        "--config",
        help="a YAML file, or a packaged one: mpv, single or segmentation "
        "(default with init_from=RUN: that run's settings)",
    )
    add_overrides(fit, "method=mc_dropout or data.path=events.h5")

    sweep = add("sweep", "Run a sweep file's grid, and compare the methods in a report.")
    add_sweep_file(sweep)
    add_overrides(sweep, "trainer.max_epochs=10, or seed=[0,1] to replace an axis")
    sweep.add_argument(
        "--launcher",
        choices=["local", "slurm", "wandb"],
        default="local",
        help="where the trials run (default: local)",
    )
    sweep.add_argument("--dry-run", action="store_true", help="list what is trained and reused")

    evaluate = add("evaluate", "Test a finished run again, on its test split or other data.")
    evaluate.add_argument("run", metavar="RUN", help="a run's folder")
    add_overrides(evaluate, "data.path=other.h5")
    add_failures(evaluate)
    add_json(evaluate)

    predict = add("predict", "Write a run's probabilities and uncertainties for new events.")
    predict.add_argument("run", metavar="RUN", help="a run's folder")
    add_files(predict)
    help = "the file to write, or a folder such as out/ for one file an input"
    predict.add_argument("--output", required=True, help=help)
    help = "h5, root, parquet or csv (default: as the file's suffix says, or h5)"
    predict.add_argument("--format", help=help)
    help = "do every Nth input from the Ith on, for one of N jobs that count from 0 or from 1"
    predict.add_argument("--shard", metavar="I/N", help=help)

    duq = add("duq", "Give dropout significances, their closure, and efficiencies with bands.")
    duq.add_argument(
        "run", metavar="RUN", help="a deterministic, mc_dropout, variational or laplace run"
    )
    add_overrides(duq, "duq.passes=10000 or duq.signal=photon")
    duq.add_argument(
        "--study",
        choices=["closure", "rotation", "dropout", "architecture", "variational"],
        default="closure",
        help="the last three train networks (default: closure)",
    )
    add_json(duq)

    calibrate = add("calibrate", "Fit finished runs' temperatures and prediction sets again.")
    add_runs(calibrate)
    help = (
        "labelled events that are new to the runs, and any key=value such as conformal.level=0.95"
    )
    calibrate.add_argument("words", nargs="*", default=[], metavar="FILE", help=help)

    scan = add("scan", "Test a finished sweep as each nuisance or shift of the detector moves.")
    add_runs(scan)
    add_overrides(scan, "detector.pull.gain=[-1,1] or shift.energy_scale=[0.9,1.1]")
    scan.add_argument("--seeds", type=int, default=1, help="runs of each method (default: 1)")
    scan.add_argument("--events", type=int, help="test events to use (default: all)")

    ood = add("ood", "Say how well each method of a sweep flags out-of-distribution particles.")
    add_runs(ood)
    help = "files of OOD particles, and any key=value such as ood.items=all"
    ood.add_argument("words", nargs="*", default=[], metavar="FILE", help=help)
    ood.add_argument("--seeds", type=int, help="runs of each method (default: all)")

    check = add("check", "Test whether unlabelled events look like a run's held-out ones.")
    check.add_argument("run", metavar="RUN", help="a run's folder")
    add_files(check)
    check.add_argument("--output", metavar="DIR", help="also write plots and report.html there")
    add_json(check)

    combine = add("combine", "Ensemble runs, and split their spread by architecture and seed.")
    help = "runs or folders of runs, and any key=value"
    combine.add_argument("words", nargs="+", metavar="RUN", help=help)
    combine.add_argument("--output", help="the folder for the new run (default: the first run's)")
    add_json(combine)

    def add_selection(sub: ArgumentParser, files: str) -> None:
        help = "a YAML file, or a packaged one: 1mu1p, 1muNp, numu_inclusive or 1eNp"
        sub.add_argument("selection", metavar="SELECTION", help=help)
        help = f"{files}, and any key=value such as select.cut=0.9"
        sub.add_argument("words", nargs="*", default=[], metavar="FILE", help=help)

    select = add("select", "Select interactions, and export their yields and error budget.")
    select.add_argument("source", metavar="RUN|FILE", help="a run of mpv, or SPINE's output")
    add_selection(select, "events in place of the run's test split, or more of SPINE's output")
    select.add_argument("--output", required=True, metavar="DIR", help="the folder to write")
    add_json(select)

    pseudo = add("pseudo-experiments", "Test whether a selection's error bar holds the truth.")
    add_runs(pseudo)
    add_selection(pseudo, "events in place of the runs' test split")
    pseudo.add_argument("--experiments", type=int, default=500, help="how many (default: 500)")
    pseudo.add_argument("--draws", type=int, default=25, help="detectors to draw (default: 25)")
    pseudo.add_argument("--seeds", type=int, default=1, help="runs of each method (default: 1)")

    score = add("score", "Give all metrics for any model's saved predictions.")
    score.add_argument("file", metavar="FILE", help="HDF5, .npz, CSV or SPINE's output")
    score.add_argument("--report", metavar="DIR", help="also write figures and report.html there")
    add_failures(score)
    add_json(score)

    report = add("report", "Make the tables, figures and report.html for the runs under a folder.")
    report.add_argument("folder", metavar="DIR", help="a sweep's output, or a folder of several")
    report.add_argument(
        "--target-accuracy",
        type=float,
        default=0.99,
        metavar="SHARE",
        help="what the entropy cut is chosen to reach (default: 0.99)",
    )

    describe = add("describe", "Say what data files hold, and which tasks they can serve.")
    add_files(describe)
    add_json(describe)

    prepare = add("prepare", "Convert data files to one small, fast event store.")
    add_files(prepare)
    prepare.add_argument("--output", required=True, help="the event store to write")

    simulate = add("simulate", "Make PILArNet-like events with Geant4.")
    simulate.add_argument("kind", choices=["single", "multi"], help="one particle, or MPV+MPR")
    simulate.add_argument("--events", type=int, required=True, help="how many")
    simulate.add_argument("--seed", type=int, required=True, help="different seeds share no event")
    simulate.add_argument("--output", required=True, help="the event store to create")
    simulate.add_argument("--workers", type=int, help="processes (default: one for each core)")
    simulate.add_argument(
        "--species",
        choices=["kaon", "deuteron", "pair"],
        help="a particle of none of the five classes: alone in single, and added to multi's vertex",
    )
    simulate.add_argument(
        "--labels",
        type=int,
        choices=[1, 2],
        default=2,
        help="2 (default) labels delta rays as PILArNet-M does, and 1 as the bundled events do",
    )

    workspace = add("workspace", "Save a W&B workspace that compares a sweep's methods.")
    add_sweep_file(workspace)
    add_overrides(workspace, "wandb.entity=my-team")

    sync = add("sync", "Upload the W&B runs under a folder, such as those of a sweep made offline.")
    sync.add_argument("folder", metavar="DIR", help="a sweep's output, or a folder of several")

    add("fetch-geant4-data", "Download Geant4's physics data (326 MB) from conda-forge.")
    parser.epilog = _grouped_commands(subparsers.choices)
    return parser


def _grouped_commands(commands: Mapping[str, ArgumentParser]) -> str:
    """The list of commands for `--help`, since argparse cannot put its own under headings."""
    indent = " " * (4 + max(map(len, commands)))
    lines = []
    for heading, names in COMMAND_GROUPS.items():
        lines.append(f"{heading}:")
        for name in names:
            start = f"  {name}".ljust(len(indent))
            text = commands[name].description or ""
            lines += textwrap.wrap(text, 79, initial_indent=start, subsequent_indent=indent)
        lines.append("")
    return "\n".join([*lines, "To start, run: lightning-uq sweep mpv"])


def files_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    files, settings = split_arguments(words)
    if not files:
        raise InputError(f"no data file is named, and {settings[0]} is taken for a setting")
    return files, settings


def split_arguments(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the positional arguments into file names and key=value settings."""
    settings = [
        w for w in words if "=" in w and "/" not in w.split("=")[0] and not Path(w).exists()
    ]
    return [word for word in words if word not in settings], settings
