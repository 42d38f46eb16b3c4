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
    return _metrics(run.metrics | {"run": str(run.path)})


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

    return _metrics(experiment.evaluate(arguments.run, arguments.words), arguments.json)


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
        return _listing(result, as_json=True)
    closure = ("calculated", "observed", "residual_width")
    if rows := result.get("rows"):
        return _table(rows, [next(iter(rows[0])), *closure, "accuracy", "ace"])
    shown = ("passes", "centre", *closure, "undecided", "undecided_width")
    parts = [
        f"Sampled: {result['subset']}.",
        _listing({name: result[name] for name in shown}),
        "That closure tests a Gaussian approximation of the passes. Against the truth:",
        _listing({name: result[name] for name in ("accuracy", "ace")}),
    ]
    if points := result["working_points"]:
        band = ("test_items", "efficiency", "efficiency_error", "correlated_low", "correlated_high")
        parts.append(_table(points, ["signal", "target", "cut", *band, "residual_width"]))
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
    return _table(rows, list(rows[0]), arguments.json)


def scan(arguments: Namespace) -> str:
    """Test a finished sweep under detector shifts of rising strength."""
    from lightning_uq import experiment

    rows = experiment.scan(
        arguments.folder, arguments.words, seeds=arguments.seeds, events=arguments.events
    )
    shown = ["shift", "run", "strength", "items", "accuracy", "ace", "entropy", "coverage"]
    return _table(rows, shown, arguments.json)


def ood(arguments: Namespace) -> str:
    """Say how well each method of a finished sweep flags particles that it does not know."""
    from lightning_uq import experiment

    rows = experiment.ood(arguments.folder, *_split(arguments.words), seeds=arguments.seeds)
    aurocs = [name for name in rows[0] if name.startswith("auroc")]
    return _table(rows, ["set", "run", "unknown_items", *aurocs], arguments.json)


def combine(arguments: Namespace) -> str:
    """Make one ensemble of finished runs, and tell architecture from seed in their spread."""
    from lightning_uq import experiment

    run = experiment.combine(*_files_and_settings(arguments.words), output=arguments.output)
    return _metrics(run.metrics | {"run": str(run.path)}, arguments.json)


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


def _metrics(metrics: Mapping[str, Any], as_json: bool = False) -> str:
    """As text, only the gist of the calibration."""
    gist = {
        "temperature": ("value", "ace", "nll"),
        "vector": ("ace", "nll"),
        "conformal": ("level", "guaranteed", "coverage", "size"),
    }
    short = {n: {key: metrics[n][key] for key in gist[n]} for n in gist if n in metrics}
    return _listing(metrics if as_json else {**metrics, **short}, as_json)


def _listing(content: Mapping[str, Any], as_json: bool = False) -> str:
    from tabulate import tabulate

    if as_json:
        return json.dumps(content, indent=2)
    lines = [(name, _in_words(value)) for name, value in content.items()]
    return tabulate(lines, tablefmt="plain", disable_numparse=True)


def _table(rows: Sequence[Mapping[str, Any]], shown: Sequence[str], as_json: bool = False) -> str:
    from tabulate import tabulate

    if as_json:
        return json.dumps(rows, indent=2)
    cells = [[_in_words(row[name]) for name in shown] for row in rows]
    return tabulate(cells, shown, disable_numparse=True)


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
