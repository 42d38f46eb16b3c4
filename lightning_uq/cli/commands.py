"""Each command calls one function and returns what to print.

They import what they need when they run, so that `--help` does not wait for torch.
"""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_uq.cli.printing import format_metrics, listing, table
from lightning_uq.errors import InputError


def fit(arguments: Namespace) -> str:
    """Train and test one method on one task."""
    from lightning_uq import experiment

    run = experiment.fit(experiment.load_config(arguments.config, arguments.words))
    return format_metrics(run.metrics | {"run": str(run.path)})


def sweep(arguments: Namespace) -> str:
    """Run a sweep file's grid, and compare the methods in a table and a report."""
    from lightning_uq import experiment

    if arguments.dry_run:
        return experiment.dry_run(arguments.file, arguments.words)
    try:
        found = experiment.sweep(arguments.file, arguments.words, launcher=arguments.launcher)
    except experiment.SweepError as error:
        print(f"\n{error.table}", flush=True)
        raise
    return f"\n{found}" if found else "The last job writes the table and the report."


def evaluate(arguments: Namespace) -> str:
    """Test a finished run again, on its own test split or on other data."""
    from lightning_uq import experiment

    return format_metrics(experiment.evaluate(arguments.run, arguments.words), arguments.json)


def predict(arguments: Namespace) -> str:
    """Write a run's probabilities and uncertainties for new events, labelled or not."""
    from lightning_uq import experiment

    files, settings = _files_and_settings(arguments.words)
    rows = experiment.predict(arguments.run, files, arguments.output, settings)
    return f"Wrote {rows:,} rows to {arguments.output}"


def duq(arguments: Namespace) -> str:
    """Give each item's dropout significance, its closure, and efficiencies with their bands."""
    from lightning_uq import experiment

    result = experiment.duq(arguments.run, arguments.words, study=arguments.study)
    if arguments.json:
        return listing(result, as_json=True)
    closure = ("calculated", "observed", "residual_width")
    if rows := result.get("rows"):
        return table(rows, [next(iter(rows[0])), *closure, "accuracy", "ace"])
    shown = ("passes", "centre", *closure, "undecided", "undecided_width")
    parts = [
        f"Sampled: {result['subset']}.",
        listing({name: result[name] for name in shown}),
        "That closure tests a Gaussian approximation of the passes. Against the truth:",
        listing({name: result[name] for name in ("accuracy", "ace")}),
    ]
    if points := result["working_points"]:
        band = ("test_items", "efficiency", "efficiency_error", "correlated_low", "correlated_high")
        parts.append(table(points, ["signal", "target", "cut", *band, "residual_width"]))
    return "\n\n".join(parts)


def calibrate(arguments: Namespace) -> str:
    """Fit runs' temperatures and prediction sets again, at another level or on other events."""
    from lightning_uq import experiment

    files, settings = _split(arguments.words)
    rows = [
        {"run": run.path.name, "temperature": run.metrics["temperature"]["value"]}
        | {"ace": run.metrics["ace"], "scaled_ace": run.metrics["temperature"]["ace"]}
        | {name: run.metrics["conformal"][name] for name in ("level", "coverage", "size")}
        for run in experiment.calibrate(arguments.folder, files, settings)
    ]
    return table(rows, list(rows[0]), arguments.json)


def scan(arguments: Namespace) -> str:
    """Test a finished sweep under detector shifts of rising strength."""
    from lightning_uq import experiment

    rows = experiment.scan(
        arguments.folder, arguments.words, seeds=arguments.seeds, events=arguments.events
    )
    shown = ["shift", "run", "strength", "items", "accuracy", "ace", "entropy", "coverage"]
    return table(rows, shown, arguments.json)


def ood(arguments: Namespace) -> str:
    """Say how well each method of a finished sweep flags particles that it does not know."""
    from lightning_uq import experiment

    rows = experiment.ood(arguments.folder, *_split(arguments.words), seeds=arguments.seeds)
    aurocs = [name for name in rows[0] if name.startswith("auroc")]
    return table(rows, ["set", "run", "unknown_items", *aurocs], arguments.json)


def combine(arguments: Namespace) -> str:
    """Make one ensemble of finished runs, and tell architecture from seed in their spread."""
    from lightning_uq import experiment

    run = experiment.combine(*_files_and_settings(arguments.words), output=arguments.output)
    return format_metrics(run.metrics | {"run": str(run.path)}, arguments.json)


def score(arguments: Namespace) -> str:
    """Give all metrics for any model's saved predictions."""
    from lightning_uq import scoring

    return listing(scoring.score(arguments.file, report=arguments.report), arguments.json)


def report(arguments: Namespace) -> str:
    """Make the tables, figures and report.html for the runs under a folder."""
    from lightning_uq.report import report

    return f"Wrote {report(arguments.folder, target_accuracy=arguments.target_accuracy)}"


def describe(arguments: Namespace) -> str:
    """Say what data files hold, and which tasks they can serve."""
    from lightning_uq import data

    files, settings = _files_and_settings(arguments.words)
    return listing(data.describe(files, products=_products(settings)), arguments.json)


def prepare(arguments: Namespace) -> str:
    """Convert data files to one event store, which is small and quick to read."""
    from lightning_uq import data

    files, settings = _files_and_settings(arguments.words)
    events = data.prepare(files, arguments.output, products=_products(settings))
    return f"Wrote {events:,} events to {arguments.output}"


def simulate(arguments: Namespace) -> str:
    """Make PILArNet-like events with Geant4."""
    from lightning_uq import simulation

    names = ("events", "seed", "output", "workers", "species")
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
    files, settings = _split(words)
    if not files:
        raise InputError(f"no data file is named, and {settings[0]} is taken for a setting")
    return files, settings


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    settings = [
        w for w in words if "=" in w and "/" not in w.split("=")[0] and not Path(w).exists()
    ]
    return [word for word in words if word not in settings], settings


def _products(settings: Sequence[str]) -> Any:
    from lightning_uq.data.readers.products import products_from

    return products_from(settings)
