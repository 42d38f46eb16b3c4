"""The commands that train or test. Each calls one function, and returns what to print."""

from argparse import Namespace

from lightning_uq import experiment
from lightning_uq.cli.parser import files_and_settings, split_arguments
from lightning_uq.cli.printing import format_metrics, listing, table
from lightning_uq.experiment.config.loader import fine_tuning_config
from lightning_uq.report.check import check_text
from lightning_uq.report.selection.page import selection_text


def fit(arguments: Namespace) -> str:
    if arguments.config is None:
        config = fine_tuning_config(arguments.words)
    else:
        config = experiment.load_config(arguments.config, arguments.words)
    run = experiment.fit(config)
    return format_metrics(run.metrics | {"run": str(run.path)})


def sweep(arguments: Namespace) -> str:
    if arguments.dry_run:
        return experiment.dry_run(arguments.file, arguments.words)
    try:
        found = experiment.sweep(arguments.file, arguments.words, launcher=arguments.launcher)
    except experiment.SweepError as error:
        print(f"\n{error.table}", flush=True)
        raise
    return f"\n{found}" if found else "Once the jobs end, the same command prints the table."


def evaluate(arguments: Namespace) -> str:
    options = {name: getattr(arguments, name) for name in ("by", "mistakes", "output")}
    found = experiment.evaluate(arguments.run, arguments.words, **options)
    return format_metrics(found, arguments.json)


def predict(arguments: Namespace) -> str:
    files, settings = files_and_settings(arguments.words)
    options = {"format": arguments.format, "shard": arguments.shard}
    rows = experiment.predict(arguments.run, files, arguments.output, settings, **options)
    return f"Wrote {rows:,} rows to {arguments.output}"


def duq(arguments: Namespace) -> str:
    result = experiment.duq(arguments.run, arguments.words, study=arguments.study)
    if arguments.json:
        return listing(result, as_json=True)
    closure = ("calculated", "observed", "residual_width")
    if rows := result.get("rows"):
        return table(
            rows, [next(iter(rows[0])), *closure, "accuracy", "ace", "ace_low", "ace_high"]
        )

    def with_errors(*names: str) -> dict[str, object]:
        return {key: each for key, each in result.items() if key.removesuffix("_error") in names}

    shown = ("passes", "centre", *closure, "undecided", "undecided_width")
    parts = [
        f"Sampled: {result['subset']}.",
        listing(with_errors(*shown)),
        "That closure tests a Gaussian approximation of the passes. Against the truth:",
        listing(with_errors("accuracy", "ace", "ace_low", "ace_high", "ace_floor")),
    ]
    if points := result["working_points"]:
        band = ("test_items", "efficiency", "correlated_low", "correlated_high")
        parts.append(table(points, ["signal", "target", "cut", *band, "residual_width"]))
    return "\n\n".join(parts)


def calibrate(arguments: Namespace) -> str:
    files, settings = split_arguments(arguments.words)
    rows = [
        {"run": run.path.name, "temperature": run.metrics["temperature"]["value"]}
        | {"ace": run.metrics["ace"], "scaled_ace": run.metrics["temperature"]["ace"]}
        | {name: run.metrics["conformal"][name] for name in ("level", "coverage", "size")}
        for run in experiment.calibrate(arguments.folder, files, settings)
    ]
    return table(rows, list(rows[0]), arguments.json)


def scan(arguments: Namespace) -> str:
    rows = experiment.scan(
        arguments.folder, arguments.words, seeds=arguments.seeds, events=arguments.events
    )
    shown = ["shift", "run", "strength", "items", "accuracy", "ace", "ace_low", "ace_high"]
    shown += ["entropy", "coverage"]
    if any("rank" in row for row in rows):
        shown = ["rank", "shift", "run", "vary", "strength", "unseen", "accuracy"]
        shown += ["accuracy_change", "ace", "coverage"]
    return table(rows, shown, arguments.json)


def ood(arguments: Namespace) -> str:
    rows = experiment.ood(
        arguments.folder, *split_arguments(arguments.words), seeds=arguments.seeds
    )
    aurocs = [name for name in rows[0] if name.startswith("auroc") and "error" not in name]
    passing = ["fpr95_entropy", "fpr95_novelty"]
    return table(rows, ["set", "run", "unknown_items", *aurocs, *passing], arguments.json)


def check(arguments: Namespace) -> str:
    files, settings = files_and_settings(arguments.words)
    result = experiment.check(arguments.run, files, settings, output=arguments.output)
    return listing(result, as_json=True) if arguments.json else check_text(result)


def combine(arguments: Namespace) -> str:
    run = experiment.combine(*files_and_settings(arguments.words), output=arguments.output)
    return format_metrics(run.metrics | {"run": str(run.path)}, arguments.json)


def select(arguments: Namespace) -> str:
    named = arguments.source, arguments.selection, *split_arguments(arguments.words)
    result = experiment.select(*named, output=arguments.output)
    return listing(result, as_json=True) if arguments.json else selection_text(result)


def pseudo_experiments(arguments: Namespace) -> str:
    named = arguments.folder, arguments.selection, *split_arguments(arguments.words)
    options = {name: getattr(arguments, name) for name in ("experiments", "draws", "seeds")}
    rows = experiment.pseudo_experiments(*named, **options)
    return table(rows, ["run", "vary", "interval", "coverage", "width", "bias"], arguments.json)


def workspace(arguments: Namespace) -> str:
    return experiment.workspace(arguments.file, arguments.words)


def sync(arguments: Namespace) -> str:
    return f"Runs uploaded: {experiment.sync(arguments.folder)}"
