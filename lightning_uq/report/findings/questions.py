"""The answer to each of the reader's questions, for the method that is advised."""

import math
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.findings.advice import Advice, advise, cost_text
from lightning_uq.report.findings.statements import listed, on_calibration, on_methods
from lightning_uq.report.intervals import FALSE_ALARMS, calibration_error, estimate
from lightning_uq.report.nuisance_scans import largest_effects, scans_of
from lightning_uq.report.quantities import QUANTITIES, item_noun, weights_note
from lightning_uq.report.selection.tables import STUDY as PSEUDO_EXPERIMENTS
from lightning_uq.report.tables.calibration import miscalibrated, scaled

_NLL = QUANTITIES["nll"]
_MOST_NAMED = 7


@dataclass(frozen=True)
class Answer:
    """A few words, the reason for them, and more statements for those who read on.

    Attributes:
        command: For a question that has no results yet, the command that gives them.
        points: More reasons, each under a word or two.
    """

    headline: str
    reason: str = ""
    command: str = ""
    points: dict[str, str] = field(default_factory=dict)
    details: list[str] = field(default_factory=list)


def answers(comparison: Comparison) -> dict[str, Answer]:
    """The answers by the key of their question."""
    advice = advise(comparison)
    return {
        "method": replace(_method(comparison, advice), details=[*on_methods(comparison)]),
        "trust": replace(_trust(comparison, advice.chosen), details=[*on_calibration(comparison)]),
        "failures": _failures(comparison, advice.chosen),
        "detector": _detector(comparison, advice.chosen),
        "selection": _selection(comparison, advice.chosen),
    }


def _method(comparison: Comparison, advice: Advice) -> Answer:
    chosen, best = advice.chosen, advice.best
    points = {
        "Accuracy": f"{_share(chosen, 'accuracy')} of the test {item_noun(comparison.task)}s."
    }
    if chosen.runs[0].record:
        points["Cost"] = f"{cost_text(chosen)}."
    if len(comparison.entries) == 1:
        return Answer(f"Only {chosen.title} is here, so there is no choice.", points=points)
    if not any(gap.is_tested for gap in advice.gaps.values()):
        points["How sure"] = "Not at all: there are too few test events or mistakes to compare."
        return Answer(f"Use {chosen.title}, on cost alone.", points=points)
    rivals = [entry for entry in advice.tied if entry is not best]
    measure = f"{advice.measure}, which rewards right answers and honest probabilities"
    if chosen is best:
        points["Why"] = f"It has the lowest {measure}."
    elif not (gap := advice.gaps[chosen]).is_tested:
        points["Why"] = f"It is the cheapest that cannot be told from the best, by the {measure}."
    else:
        points["Why"] = (
            f"It is the cheapest that cannot be told from the best, by the {measure}. {best.title} "
            f"is ahead by {_NLL.format(gap.value, '', 1)} ± {_NLL.format(gap.error, '', 1)} nats, "
            f"and chance gives up to {_NLL.format(gap.chance_high, '', 1)}."
        )
    sure = []
    if rivals:
        sure.append(
            f"These data cannot tell {_few(rivals)} from {best.title}. More seeds or test events "
            "might."
        )
    if firm := [entry for entry in advice.worse if advice.gaps[entry].has_seeds]:
        sure.append(f"Clearly worse, at {1 - FALSE_ALARMS:.0%} confidence: {_few(firm)}.")
    if unsure := [entry for entry in advice.worse if entry not in firm]:
        sure.append(
            f"The networks of {_few(unsure)} are worse than the best. That rests on a single run "
            "of one side, so other seeds may differ."
        )
    points["How sure"] = " ".join(sure)
    if any(entry in unsure for entry in advice.passed_over):
        return Answer(f"Use {chosen.title}, on the evidence of these networks.", points=points)
    return Answer(f"Use {chosen.title}.", points=points)


def _trust(comparison: Comparison, chosen: Entry) -> Answer:
    if not (before := calibration_error(chosen, "ace")):
        reason = (
            f"The ACE is {chosen.values('ace').mean():.1%}, but these runs give it no interval."
        )
        return Answer("Not tested.", reason)
    failed, after = miscalibrated(comparison), scaled(chosen)
    fails, tested = bool(failed[chosen, "none"]), before
    if fails and after and (error := calibration_error(after, "ace")):
        if failed[chosen, "temperature"]:
            headline = "Not fully, even after temperature scaling."
        else:
            headline = "Only after temperature scaling, which leaves no miscalibration that shows."
        start = (
            f"Scaling takes the gap between confidence and accuracy (ACE) from "
            f"{chosen.values('ace').mean():.1%} to {after.values('ace').mean():.1%}"
        )
        tested = error
    else:
        headline = "Not as they are." if fails else "No miscalibration shows."
        start = f"Confidence and accuracy differ by {chosen.values('ace').mean():.1%} (ACE)"
    reason = (
        f"{start}, where chance alone gives {tested.floor:.1%}. The true gap is "
        f"{tested.interval[0]:.1%} to {tested.interval[1]:.1%}, at 68%."
    )
    names = failed[chosen, "none" if tested is before else "temperature"]
    if not fails and failed.get((chosen, "temperature")):
        headline = "No miscalibration shows, if they are left unscaled."
        reason += " After temperature scaling they fail the test."
    if names and "ace" not in names:
        reason += f" It is the {' and the '.join(QUANTITIES[n].name for n in names)} that fails."
    return Answer(headline, reason)


def _failures(comparison: Comparison, chosen: Entry) -> Answer:
    counts, noun = chosen.mean("confusion"), item_noun(comparison.task)
    wrong = counts - np.diag(np.diag(counts))
    if not wrong.any():
        return Answer(f"It gets every test {noun} right.")
    classes, totals = comparison.classes, counts.sum(axis=1)
    worst = int(np.argmax(wrong.sum(axis=1) / np.where(totals > 0, totals, 1)))
    name, taken_for = classes[worst], classes[int(wrong[worst].argmax())]
    key = f"recall_{name}"
    if key in chosen.runs[0].metrics and key in chosen.runs[0].summary["deviations"]:
        recall = _share(chosen, key)
    else:
        recall = f"about {counts[worst, worst] / totals[worst]:.0%}"
    confident = chosen.mean("categories", "confident_wrong") / wrong.sum()
    size = "" if weights_note(chosen.runs[0].metrics) else f"the {totals[worst]:,.0f} "
    reason = (
        f"Of {size}test {noun}s of that class it finds {recall}. Of all its mistakes, "
        f"{confident:.0%} are confident ones, which a cut on the entropy hardly removes."
    )
    return Answer(f"Most often on the class {name}, taken for {taken_for}.", reason)


def _detector(comparison: Comparison, chosen: Entry) -> Answer:
    scans = [
        (e, rows) for e, scan in scans_of(comparison) if (rows := largest_effects(scan["rows"]))
    ]
    if scans:
        entry, rows = _preferring(scans, chosen)
        row = rows[0]
        change, error = 100 * row["accuracy_change"], row.get("accuracy_change_error")
        size = f"{change:+.2f}" + ("" if error is None else f" ± {100 * error:.2f}")
        where = f"{row['shift'].replace('_', ' ')} at {row['strength']:+g}σ".replace("-", "−")
        reason = (
            f"That is for {entry.title}, with the {where}: the largest change among the nuisances "
            "that were scanned within ±3σ. As the largest of several, it may be partly chance."
        )
        return Answer(
            f"The accuracy moves by up to {size} percentage points.".replace("-", "−"), reason
        )
    folders = [run.folder for entry in comparison.entries for run in entry.runs if run.folder]
    if any(any(folder.glob("studies/shift_*.json")) for folder in folders):
        reason = "Its figures show the accuracy and calibration against each shift."
        return Answer("Shifts of the detector were scanned.", reason)
    if not folders:
        return Answer("Not measured.", "It needs a trained run, and not only its predictions.")
    reason = "This tests the same networks as the detector changes, and fills in this part:"
    return Answer("Not measured yet.", reason, f"lightning-uq scan {_typed(folders[0].parent)}")


def _selection(comparison: Comparison, chosen: Entry) -> Answer:
    if studies := comparison.studies(PSEUDO_EXPERIMENTS):
        entry, study = _preferring(studies, chosen)
        row = study["rows"][-1]
        shares = [
            f"{name} {100 * row[name]:.1f} ± {row[f'{name}_error']:.1%}"
            for name in ("efficiency", "purity")
            if row[name] is not None
        ]
        reason = (
            f"That is for {entry.title}. The 68% interval of the signal strength holds the truth "
            f"in {100 * row['coverage']:.0f} ± {100 * row['coverage_error']:.0f}% of "
            "pseudo-experiments. For the error budget:"
        )
        command = _select(entry, row["selection"])
        return Answer(f"{row['selection']}: {', '.join(shares) or 'nothing'}.", reason, command)
    if comparison.task != "mpv" or not chosen.runs[0].folder:
        reason = "A selection of interactions needs a run of the task mpv:"
        return Answer("Not measured.", reason, "lightning-uq sweep mpv")
    reason = "This writes a page of its own, with the efficiency, purity and error budget:"
    return Answer("Not measured here.", reason, _select(chosen, "1muNp"))


def _select(entry: Entry, selection: str) -> str:
    run = _typed(entry.runs[0].folder or Path("RUN"))
    return f"lightning-uq select {run} {shlex.quote(selection)} --output selected"


def _preferring(found: list[tuple[Entry, Any]], chosen: Entry) -> tuple[Entry, Any]:
    return next((pair for pair in found if pair[0] is chosen), found[0])


def _typed(folder: Path) -> str:
    """A folder as one would type it in the working directory."""
    is_below = folder.is_relative_to(Path.cwd())
    return shlex.quote(str(folder.relative_to(Path.cwd()) if is_below else folder))


def _share(entry: Entry, metric: str) -> str:
    found = estimate(entry, metric)
    if math.isnan(found.low):
        return f"{found.value:.1%}"
    error = 100 * (found.high - found.low) / 2
    decimals = 1 if error >= 0.05 else 3
    return f"{100 * found.value:.{decimals}f} ± {error:.{decimals}f}%"


def _few(entries: list[Entry]) -> str:
    """The entries' titles, or their number if there are too many to read."""
    return listed(entries) if len(entries) <= _MOST_NAMED else f"{len(entries)} methods"
