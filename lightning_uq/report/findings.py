"""The sentences at the top of the report: what was run, and which differences are clear."""

from collections.abc import Iterator, Sequence

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import FEWEST_EVENTS, difference, leader, rivals
from lightning_uq.report.quantities import QUANTITIES, counted
from lightning_uq.report.tables.calibration import scaling_against_ensemble

_BEST = {"accuracy": "highest accuracy", "auroc": "highest AUROC", "ace": "lowest ACE"}


def findings(comparison: Comparison) -> Iterator[str]:
    entries, first = comparison.entries, comparison.first
    runs = sum(len(entry.runs) for entry in entries)
    what = f"{counted(len(entries), 'method')} in {counted(runs, 'run')}"
    tested = f"tested on {first.metrics['items']:,} items of {comparison.data}"
    yield f"{what if first.record else 'A model'}, {tested}."
    if first.summary["independent_groups"] < FEWEST_EVENTS:
        yield f"There are under {FEWEST_EVENTS} test events, which is too few for any interval."
        return
    if len(entries) > 1:
        yield from (_ranking(entries, metric) for metric in _BEST)
    if baseline := comparison.baseline:
        yield from _against(baseline, entries)
    yield from scaling_against_ensemble(comparison)
    if best := leader(entries, "ace"):
        ace, floor = best.values("ace").mean(), best.mean("if_calibrated", "ace")
        yield (
            f"A perfectly calibrated model would show an ACE of {floor:.2%} at this sample size, "
            f"where {best.title} shows {ace:.2%}."
        )
    if len(entries) > 1 and (single := [entry for entry in entries if len(entry.runs) == 1]):
        yield f"With one run, the variation between trainings is not known for {_listed(single)}."


def _ranking(entries: Sequence[Entry], metric: str) -> str:
    shown = QUANTITIES[metric]
    if not (best := leader(entries, metric)):
        return f"{shown.name} is undefined for some methods, so they are not ranked by it."
    claim = f"{best.title} has the {_BEST[metric]}, {shown.format(best.values(metric).mean())}"
    close = rivals(entries, best, metric)
    if not close:
        return f"{claim}{shown.unit}, and clearly beats every other method."
    others = "any other method" if len(close) == len(entries) - 1 > 1 else _listed(close, "or")
    return f"{claim}{shown.unit}, but these data do not set it apart from {others}."


def _against(baseline: Entry, entries: Sequence[Entry]) -> Iterator[str]:
    for sign, word in ((-1, "better"), (1, "worse")):
        gaps = {entry: difference(entry, baseline, "ace") for entry in entries}
        if clear := [entry for entry, gap in gaps.items() if gap.is_clear and sign * gap.value > 0]:
            yield f"Clearly {word} calibrated than the deterministic network: {_listed(clear)}."


def _listed(entries: Sequence[Entry], conjunction: str = "and") -> str:
    *most, last = (entry.title for entry in entries)
    return f"{', '.join(most)} {conjunction} {last}" if most else last
