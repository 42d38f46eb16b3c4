"""Each command calls one function and returns what to print.

They import what they need when they run, so that `--help` does not wait for torch.
"""

import json
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_uq.errors import InputError


def fit(arguments: Namespace) -> str:
    """Train and test one method on one task."""
    from lightning_uq import experiment

    run = experiment.fit(experiment.load_config(arguments.config, arguments.words))
    return _listing(run.metrics | {"run": str(run.path)})


def sweep(arguments: Namespace) -> str:
    """Run a sweep file's grid, and compare the methods in a table and a report."""
    from lightning_uq import experiment

    if arguments.dry_run:
        return experiment.dry_run(arguments.file, arguments.words)
    try:
        table = experiment.sweep(arguments.file, arguments.words, launcher=arguments.launcher)
    except experiment.SweepError as error:
        print(f"\n{error.table}", flush=True)
        raise
    return f"\n{table}" if table else "The last job writes the table and the report."


def evaluate(arguments: Namespace) -> str:
    """Test a finished run again, on its own test split or on other data."""
    from lightning_uq import experiment

    return _listing(experiment.evaluate(arguments.run, arguments.words), arguments.json)


def predict(arguments: Namespace) -> str:
    """Write a run's probabilities and uncertainties for new events, labelled or not."""
    from lightning_uq import experiment

    files, settings = _files_and_settings(arguments.words)
    rows = experiment.predict(arguments.run, files, arguments.output, settings)
    return f"Wrote {rows:,} rows to {arguments.output}"


def score(arguments: Namespace) -> str:
    """Give all metrics for any model's saved predictions."""
    from lightning_uq import scoring

    return _listing(scoring.score(arguments.file, report=arguments.report), arguments.json)


def report(arguments: Namespace) -> str:
    """Make the tables, figures and report.html for the runs under a folder."""
    from lightning_uq.report import report

    return f"Wrote {report(arguments.folder, target_accuracy=arguments.target_accuracy)}"


def describe(arguments: Namespace) -> str:
    """Say what data files hold, and which tasks they can serve."""
    from lightning_uq import data

    files, settings = _files_and_settings(arguments.words)
    return _listing(data.describe(files, products=_products(settings)), arguments.json)


def prepare(arguments: Namespace) -> str:
    """Convert data files to one event store, which is small and quick to read."""
    from lightning_uq import data

    files, settings = _files_and_settings(arguments.words)
    events = data.prepare(files, arguments.output, products=_products(settings))
    return f"Wrote {events:,} events to {arguments.output}"


def simulate(arguments: Namespace) -> str:
    """Make PILArNet-like events with Geant4."""
    from lightning_uq import simulation

    names = ("events", "seed", "output", "workers")
    simulation.simulate(arguments.kind, **{name: getattr(arguments, name) for name in names})
    return f"Wrote {arguments.events:,} events to {arguments.output}"


def workspace(arguments: Namespace) -> str:
    """Save a W&B workspace that compares a sweep's methods."""
    from lightning_uq import experiment

    return experiment.workspace(arguments.file, arguments.words)


def sync(arguments: Namespace) -> str:
    """Upload the W&B runs under a folder, such as those of a sweep made offline."""
    from lightning_uq import experiment

    return f"Runs uploaded: {experiment.sync(arguments.folder)}"


def fetch_geant4_data(arguments: Namespace) -> str:
    """Download Geant4's physics data (326 MB) from conda-forge."""
    from lightning_uq.simulation.physics_data import fetch_data

    return f"Geant4's physics data is in {fetch_data()}"


def _files_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    settings = [
        w for w in words if "=" in w and "/" not in w.split("=")[0] and not Path(w).exists()
    ]
    if len(settings) == len(words):
        raise InputError(f"no data file is named, and {settings[0]} is taken for a setting")
    return [word for word in words if word not in settings], settings


def _products(settings: Sequence[str]) -> Any:
    from lightning_uq.data.readers.products import products_from

    return products_from(settings)


def _listing(content: Mapping[str, Any], as_json: bool = False) -> str:
    from tabulate import tabulate

    if as_json:
        return json.dumps(content, indent=2)
    lines = [(name, _in_words(value)) for name, value in content.items()]
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def _in_words(value: Any) -> str:
    match value:
        case None:
            return "undefined"
        case float():
            return f"{value:,.4f}"
        case list():
            return ", ".join(map(_in_words, value)) or "none"
        case dict():
            return "\n".join(f"{name}: {_in_words(each)}" for name, each in value.items()) or "none"
    return str(value)
