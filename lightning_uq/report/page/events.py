"""The events of the 3D view, each with every method's answers."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

from lightning_uq.errors import InputError
from lightning_uq.report.comparison import Comparison
from lightning_uq.report.findings.advice import advise
from lightning_uq.report.quantities import item_noun
from lightning_uq.results.displays import ANSWER_KEYS, answers_for, class_colours
from lightning_uq.results.run_folder import RunResults

Display = dict[str, Any]


def event_views(comparison: Comparison, room: int) -> dict[str, Any] | None:
    """Return the events that any method's first run picked, in up to `room` bytes."""
    runs = [entry.runs[0] for entry in comparison.entries]
    own = [_displays(run) for run in runs]
    if not any(own):
        return None
    first = comparison.entries.index(advise(comparison).chosen)
    # The advised method's events come first, and then the others' by turns.
    picked: dict[tuple, Display] = {}
    for display in chain(_kinds_by_turns(own[first]), *zip_longest(*own)):
        if display:
            picked.setdefault(_identity(display), display)
    displays = list(picked.values())
    answers = [_answers(run, mine, displays) for run, mine in zip(runs, own, strict=True)]
    events, used = [], 0
    for display, found in zip(displays, zip(*answers, strict=True), strict=True):
        event = {key: display[key] for key in display if key not in ANSWER_KEYS}
        event["answers"] = found
        if used + (size := len(json.dumps(event, separators=(",", ":")))) <= room:
            events.append(event)
            used += size
    view = {
        "classes": comparison.classes,
        "colours": class_colours(len(comparison.classes)),
        "noun": item_noun(comparison.task),
        "confident_entropy": comparison.first.summary["confident_entropy"],
        "methods": [entry.title for entry in comparison.entries],
    }
    return view | {"first_method": first, "events": events, "bytes": used} if events else None


def _displays(run: RunResults) -> list[Display]:
    try:
        return run.displays() + run.novel_displays()
    except (InputError, OSError):
        return []


def _kinds_by_turns(displays: Sequence[Display]) -> Iterator[Display | None]:
    kinds: dict[tuple, list[Display]] = {}
    for each in displays:
        kinds.setdefault((each["kind"], each.get("set")), []).append(each)
    return chain(*zip_longest(*kinds.values()))


def _identity(display: Display) -> tuple:
    # Files in different folders may have one name.
    return display.get("set"), display["file"], display["entry"], display["voxels"]


def _answers(
    run: RunResults, own: Sequence[Display], displays: Sequence[Display]
) -> list[Display | None]:
    """A run's answers on each event: from its own displays, or else from its predictions."""
    found: list[Display] = [{} for _ in displays]
    if run.folder:
        with suppress(InputError, OSError):
            found = answers_for(run.folder / "predictions.h5", displays)
    for display, answers in zip(displays, found, strict=True):
        for each in own:
            if _identity(each) == _identity(display) and each["coords"] == display["coords"]:
                answers |= {key: each[key] for key in ANSWER_KEYS if key in each}
    return [each or None for each in found]
