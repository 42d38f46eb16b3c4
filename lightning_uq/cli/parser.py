"""The commands' arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from lightning_uq import __version__
from lightning_uq.cli import commands


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="lightning-uq",
        description="How far to trust a neural network's answer on liquid-argon TPC data.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[Namespace], str]) -> ArgumentParser:
        # An abbreviation that works today would clash with an option added later.
        sub = subparsers.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        sub.set_defaults(command=command)
        return sub

    def add_overrides(sub: ArgumentParser, examples: str) -> None:
        sub.add_argument(
            "overrides", nargs="*", default=[], metavar="key=value", help=f"such as {examples}"
        )

    fit = add("fit", commands.fit)
    fit.add_argument(
        "--config",
        required=True,
        help="a YAML file, or a packaged one: mpv, single or segmentation",
    )
    add_overrides(fit, "method=mc_dropout or data.path=events.h5")

    sweep = add("sweep", commands.sweep)
    sweep.add_argument(
        "file",
        metavar="FILE",
        help="a W&B sweep file, or a packaged one: mpv, single or segmentation",
    )
    add_overrides(sweep, "trainer.max_epochs=10, or seed=[0,1] to replace an axis")

    evaluate = add("evaluate", commands.evaluate)
    evaluate.add_argument("run", metavar="RUN", help="a run's folder")
    add_overrides(evaluate, "data.path=other.h5")
    evaluate.add_argument("--json", action="store_true", help="print the metrics as JSON")

    simulate = add("simulate", commands.simulate)
    simulate.add_argument("kind", choices=["single", "multi"], help="one particle, or MPV+MPR")
    simulate.add_argument("--events", type=int, required=True, help="how many")
    simulate.add_argument("--seed", type=int, required=True, help="different seeds share no event")
    simulate.add_argument("--output", required=True, help="the event store to create")
    simulate.add_argument("--workers", type=int, help="processes (default: one for each core)")

    add("fetch-geant4-data", commands.fetch_geant4_data)
    return parser
