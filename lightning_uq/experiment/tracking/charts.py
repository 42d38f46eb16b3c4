"""Converts a run's saved results to the values, tables and point clouds that W&B shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.results.curves import SHARES
from lightning_uq.results.displays import class_colours
from lightning_uq.runtime.files import read_json
from lightning_uq.tasks.module.test_metrics import logged_values

_EVENTS_PER_KEY = 2


@dataclass(frozen=True)
class Chart:
    """A line chart's title and columns. They are the same in every run, so W&B can overlay runs."""

    title: str
    x: str
    y: str


CHARTS = {
    "curves/entropy_right": Chart("Entropy of right answers", "entropy", "share"),
    "curves/entropy_wrong": Chart("Entropy of wrong answers", "entropy", "share"),
    "curves/reliability": Chart("Reliability", "confidence", "accuracy"),
    "curves/roc": Chart("ROC of the entropy", "wrong_kept", "right_kept"),
    "curves/rejection": Chart("Rejection by entropy", "rejected", "accuracy"),
}
EVENTS = {"events/confident_error": "Worst mistakes", "events/uncertain": "Most uncertain"}
RESULTS_KEY = "results"


def histories(folder: Path) -> list[list[dict[str, float]]]:
    members = sorted((folder / "members").iterdir(), key=lambda path: int(path.name))
    return [read_json(member / "network.json")["history"] for member in members]


def test_results(folder: Path) -> dict[str, Any]:
    import wandb

    metrics, summary = read_json(folder / "metrics.json"), read_json(folder / "summary.json")
    content = logged_values({name: each for name, each in metrics.items() if name != "seed"})
    for key, (x, y) in _curves(summary).items():
        chart, points = CHARTS[key], np.array([x, y], float).T
        table = wandb.Table([chart.x, chart.y], points[np.isfinite(points[:, 1])].tolist())
        content[key] = wandb.plot.line(table, chart.x, chart.y, title=chart.title)
    displays = read_json(folder / "displays.json")
    for key in EVENTS:
        matching = [each for each in displays if key == f"events/{each['kind']}"]
        if clouds := [
            _point_cloud(each, len(summary["classes"])) for each in matching[:_EVENTS_PER_KEY]
        ]:
            content[key] = [wandb.Object3D(cloud) for cloud in clouds]
    return content


def table(records: Sequence[Mapping[str, Any]]) -> Any:
    import wandb

    return wandb.Table(list(records[0]), [list(record.values()) for record in records])


def _curves(summary: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    entropy, reliability = summary["entropy"], summary["reliability"]
    centres = np.convolve(entropy["edges"], [0.5, 0.5], "valid")
    right, wrong = (np.divide(entropy[key], sum(entropy[key]) or 1) for key in ("right", "wrong"))
    return {
        "curves/entropy_right": (centres, right),
        "curves/entropy_wrong": (centres, wrong),
        "curves/reliability": (reliability["stated"], reliability["observed"]),
        "curves/roc": (SHARES, summary["roc"]),
        "curves/rejection": (SHARES, summary["rejection"]),
    }


def _point_cloud(display: dict[str, Any], classes: int) -> np.ndarray:
    """Rows of x, y, z, red, green and blue, coloured by the predicted class."""
    colours = np.array([list(bytes.fromhex(colour[1:])) for colour in class_colours(classes)])
    predicted = np.append(display["predicted"], -1).astype(int)[display["row"]]
    return np.column_stack([*display["coords"], colours[predicted]]).astype(float)
