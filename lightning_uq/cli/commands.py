"""Each command calls one function and returns what to print.

They import what they need when they run, so that `--help` does not wait for torch.
"""

import json
from argparse import Namespace


def fit(arguments: Namespace) -> str:
    """Train and test one method on one task."""
    from lightning_uq import experiment
    from lightning_uq.report.table import format_metrics

    run = experiment.fit(experiment.load_config(arguments.config, arguments.overrides))
    return format_metrics(run.metrics | {"run": str(run.path)})


def sweep(arguments: Namespace) -> str:
    """Run a sweep file's grid, and compare the methods in a table."""
    from lightning_uq import experiment

    return f"\n{experiment.sweep(arguments.file, arguments.overrides)}"


def evaluate(arguments: Namespace) -> str:
    """Test a finished run again, on its own test split or on other data."""
    from lightning_uq import experiment
    from lightning_uq.report.table import format_metrics

    metrics = experiment.evaluate(arguments.run, arguments.overrides)
    return json.dumps(metrics, indent=2) if arguments.json else format_metrics(metrics)


def simulate(arguments: Namespace) -> str:
    """Make PILArNet-like events with Geant4."""
    from lightning_uq import simulation

    names = ("events", "seed", "output", "workers")
    simulation.simulate(arguments.kind, **{name: getattr(arguments, name) for name in names})
    return f"Wrote {arguments.events:,} events to {arguments.output}"


def fetch_geant4_data(arguments: Namespace) -> str:
    """Download Geant4's physics data (326 MB) from conda-forge."""
    from lightning_uq.simulation.physics_data import fetch_data

    return f"Geant4's physics data is in {fetch_data()}"
