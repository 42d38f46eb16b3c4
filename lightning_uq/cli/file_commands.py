"""The commands that only read and write files. They do not import the training code."""

from argparse import Namespace
from typing import Any

from lightning_uq import data, simulation
from lightning_uq.cli.parser import files_and_settings
from lightning_uq.cli.printing import format_metrics, listing
from lightning_uq.data.readers.products import products_from
from lightning_uq.simulation.physics_data import fetch_data


def score(arguments: Namespace) -> str:
    from lightning_uq import scoring

    options = {name: getattr(arguments, name) for name in ("report", "by", "mistakes", "output")}
    return format_metrics(scoring.score(arguments.file, **options), arguments.json)


def report(arguments: Namespace) -> str:
    from lightning_uq.report import report

    return f"Wrote {report(arguments.folder, target_accuracy=arguments.target_accuracy)}"


def describe(arguments: Namespace) -> str:
    files, settings = files_and_settings(arguments.words)
    return listing(data.describe(files, **_reading(settings)), arguments.json)


def prepare(arguments: Namespace) -> str:
    files, settings = files_and_settings(arguments.words)
    events = data.prepare(files, arguments.output, **_reading(settings))
    return f"Wrote {events:,} events to {arguments.output}"


def _reading(settings: list[str]) -> dict[str, Any]:
    """Return the larcv products and the detector response that some `key=value` choose."""
    detector = [each for each in settings if each.lower().startswith("detector.")]
    products = products_from(each for each in settings if each not in detector)
    if not detector:
        return {"products": products}
    from lightning_uq.detector.transforms import transform_of_arguments

    return {"products": products, "transform": transform_of_arguments(detector)}


def simulate(arguments: Namespace) -> str:
    names = ("events", "seed", "output", "workers", "species", "labels")
    simulation.simulate(arguments.kind, **{name: getattr(arguments, name) for name in names})
    return f"Wrote {arguments.events:,} events to {arguments.output}"


def fetch_geant4_data(arguments: Namespace) -> str:
    return f"Geant4's physics data is in {fetch_data()}"
