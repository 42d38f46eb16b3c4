"""Sentences on what was run, and on which differences are clear."""

from collections.abc import Iterator, Sequence

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import (
    FEWEST_EVENTS,
    calibration_error,
    difference,
    have_seeds,
    leader,
    rivals,
)
from lightning_uq.report.quantities import (
    HEADLINE,
    QUANTITIES,
    counted,
    in_task_words,
    item_noun,
    weights_note,
)
from lightning_uq.report.tables.calibration import miscalibrated, scaled
from lightning_uq.report.tables.metrics import against_baseline
from lightning_uq.report.tables.paired import paired_findings

_BEST = {"accuracy": "highest accuracy", "auroc": "highest AUROC", "ace": "lowest ACE"}


def findings(comparison: Comparison) -> Iterator[str]:
    """What was run, and what limits the conclusions."""
    entries, first = comparison.entries, comparison.first
    runs = sum(len(entry.runs) for entry in entries)
    what = f"{counted(len(entries), 'method')} in {counted(runs, 'run')}"
    tested = (
        f"tested on {first.metrics['items']:,} {item_noun(comparison.task)}s of {comparison.data}"
    )
    yield f"{what if first.record else 'A model'}, {tested}."
    if note := weights_note(first.metrics):
        yield in_task_words(note, item_noun(comparison.task))
    yield from (in_task_words(x, item_noun(comparison.task)) for x in paired_findings(comparison))
    events = "effective test events" if note else "test events"
    yield from (entry.idle_note for entry in entries if entry.idle_note)
    if first.summary["independent_groups"] < FEWEST_EVENTS:
        yield f"There are under {FEWEST_EVENTS} {events}, which is too few for any interval."
        return
    if perfect := [entry for entry in entries if (entry.values("accuracy") == 1).any()]:
        count = int(first.summary["independent_groups"])
        yield (
            f"A run of {listed(perfect)} makes no mistake, so resampling gives it no interval, "
            f"floor or verdict. With none in {count:,} events, the share of events that have a "
            f"mistake is under {1 - 0.05 ** (1 / count):.2%}, at 95% confidence."
        )


def on_methods(comparison: Comparison) -> Iterator[str]:
    """Which differences between the methods are clear."""
    entries = comparison.entries
    if comparison.first.summary["independent_groups"] < FEWEST_EVENTS:
        return
    if len(entries) > 1:
        yield from (_ranking(entries, metric) for metric in _BEST)
    yield from _against_baseline(comparison)
    yield from _one_against_ensemble(comparison)
    if len(entries) > 1 and (single := [entry for entry in entries if len(entry.runs) == 1]):
        yield (
            f"With one run, the variation between trainings is not known for {listed(single)}. "
            "So what is said of that run is about its networks, and not about the method."
        )


def _ranking(entries: Sequence[Entry], metric: str) -> str:
    shown = QUANTITIES[metric]
    if not (best := leader(entries, metric)):
        return f"{shown.name} is undefined for some methods, so they are not ranked by it."
    value = shown.format(best.values(metric).mean())
    tied = [each for each in entries if each.values(metric).mean() == best.values(metric).mean()]
    if len(tied) > 1:
        return f"{listed(tied)} share the {_BEST[metric]}, {value}{shown.unit}."
    claim = f"{best.title} has the {_BEST[metric]}, {value}{shown.unit}"
    if close := rivals(entries, best, metric, len(HEADLINE)):
        is_all = len(close) == len(entries) - 1 > 1
        others = "any other method" if is_all else listed(close, "or")
        return f"{claim}, but these data do not set it apart from {others}."
    if have_seeds(entries):
        return f"{claim}, and clearly beats every other method."
    return f"{claim}. It beats the other networks here, but other seeds may not repeat that."


def _against_baseline(comparison: Comparison) -> Iterator[str]:
    gaps = against_baseline(comparison, "ace")
    for sign, word in ((-1, "better"), (1, "worse")):
        found = [entry for entry, gap in gaps.items() if gap.sign == sign]
        claim = f"{word} calibrated than the deterministic network, both before scaling"
        if methods := [entry for entry in found if gaps[entry].is_clear]:
            yield f"Clearly {claim}: {listed(methods)}."
        if networks := [entry for entry in found if not gaps[entry].is_clear]:
            yield f"For these networks only, {claim}: {listed(networks)}."


def _one_against_ensemble(comparison: Comparison) -> Iterator[str]:
    """Whether an ensemble still gains once both it and the single network have a temperature."""
    ensemble = next((e for e in comparison.entries if e.method == "naive_ensemble"), None)
    single = comparison.baseline and scaled(comparison.baseline)
    if not (single and ensemble and (ensemble := scaled(ensemble))):
        return
    verdicts, metrics = [], ("ace", "nll")
    for metric in metrics:
        gap, shown = difference(single, ensemble, metric, len(metrics)), QUANTITIES[metric]
        ours, theirs = (shown.format(each.values(metric).mean()) for each in (single, ensemble))
        word = "worse" if gap.sign > 0 else "better"
        real = f"clearly {word}" if gap.is_clear else f"{word} for these networks"
        verdict = real if gap.networks_differ else "no clear difference"
        verdicts.append(f"{shown.heading} {ours} against {theirs}, {verdict}")
    members = ensemble.runs[0].metrics["members"]
    yield (
        f"One network against an ensemble of {members}, both temperature-scaled: "
        f"{'; '.join(verdicts)}."
    )


def on_calibration(comparison: Comparison) -> Iterator[str]:
    """Which networks are not calibrated, and what a calibrated one would show."""
    entries, failed = comparison.entries, miscalibrated(comparison)
    if (best := leader(entries, "ace")) and (error := calibration_error(best, "ace")):
        yield (
            f"A perfectly calibrated model would show an ACE of {error.floor:.2%} on these events, "
            f"where {best.title} shows {best.values('ace').mean():.2%}. Its true ACE is from "
            f"{error.interval[0]:.2%} to {error.interval[1]:.2%}, at 68%."
        )
    for scaling, when in (("none", "before scaling"), ("temperature", "after temperature scaling")):
        if found := [entry for entry in entries if failed.get((entry, scaling))]:
            yield f"Networks that are shown not to be calibrated {when}: {listed(found)}."
    if early := [entry for entry in entries if not entry.has("calibration_bins")]:
        yield (
            f"Calibration errors have no interval, floor or verdict for {listed(early)}, since an "
            "earlier release tested some runs. Delete those runs' folders and sweep again: the "
            "networks are stored apart, so that trains nothing."
        )


def listed(entries: Sequence[Entry], conjunction: str = "and") -> str:
    *most, last = (entry.title for entry in entries)
    return f"{', '.join(most)} {conjunction} {last}" if most else last
