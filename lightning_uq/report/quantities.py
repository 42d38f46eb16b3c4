"""How each metric is shown."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Quantity:
    """A metric's name and format. `sense` is 1 if higher is better, and −1 if lower is."""

    name: str
    sense: int
    unit: str = ""
    decimals: int = 3

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def format(self, value: float, sign: str = "", more_decimals: int = 0) -> str:
        return f"{self.scale * value:{sign}.{self.decimals + more_decimals}f}"


QUANTITIES = {
    "accuracy": Quantity("Accuracy", 1),
    "auroc": Quantity("AUROC", 1),
    "w1": Quantity("W1", 1, "nats"),
    "ace": Quantity("ACE", -1, "%", 2),
    "ace_marginal": Quantity("Marginal ACE", -1, "%", 2),
    "ece": Quantity("ECE", -1, "%", 2),
    "nll": Quantity("NLL", -1, "nats"),
    "brier": Quantity("Brier", -1),
}
HEADLINE = ("accuracy", "auroc", "w1", "ace")
CLASS_SCORES = {"recall_": "Recall", "iou_": "IoU"}

_ITEM_NOUNS = {"mpv": "particle", "single": "particle", "segmentation": "voxel"}
_ITEM = re.compile(r"(?P<article>\b[Aa]n )?(?<![\w/.=-])(?P<word>[Ii]tem)(?=s?(?![\w/=-]|\.\w))")


def quantity(metric: str) -> Quantity:
    """The format of a metric. One that is not listed is a class score, such as `iou_track`."""
    return QUANTITIES.get(metric) or Quantity(metric.partition("_")[2], 1)


def item_noun(task: str) -> str:
    """What a task gives a label to."""
    return _ITEM_NOUNS.get(task, "example")


def in_task_words(text: str, noun: str) -> str:
    """Replace the word "item" by `noun`, except in a path or a name."""

    def replacement(match: re.Match[str]) -> str:
        article = match["article"] or ""
        if noun[0] not in "aeiou":
            article = article.replace("n", "")
        return article + (noun.capitalize() if match["word"] == "Item" else noun)

    return _ITEM.sub(replacement, text)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def partial_note(missing_runs: int) -> str:
    return f"PARTIAL: this leaves out {counted(missing_runs, 'failed or missing run')}."


def weights_note(metrics: Mapping[str, Any]) -> str:
    """A sentence on the effective size of a weighted test set, or "" for an unweighted one."""
    if "effective_events" not in metrics:
        return ""
    return (
        f"The test events are weighted, and count as {metrics['effective_events']:,.0f} unweighted "
        f"ones, with {metrics['effective_items']:,.0f} items. Every figure and error uses the "
        "weights."
    )
