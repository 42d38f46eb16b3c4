"""Groups runs: seeds are averaged in an `Entry`, and entries compete in a `Comparison`."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lightning_uq.errors import InputError
from lightning_uq.report.palette import method_order
from lightning_uq.results.run_folder import RunResults

_TASK_ORDER = ("single", "segmentation", "mpv")
# Hashes say that two runs differ, but not how.
_HASHED = ("fingerprint", "split", "inputs")
# Dropout is idle if its epistemic part is a smaller share of the entropy than this.
_IDLE_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Entry:
    """Runs that differ only in their seed.

    Attributes:
        variant: Its index among the entries of the same method, which differ in `settings`.
        failed: With `is_ensemble`, known only to a sweep: how many more runs it had planned.
    """

    method: str
    title: str
    runs: Sequence[RunResults]
    variant: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)
    failed: int = 0
    is_ensemble: bool = False

    @property
    def names(self) -> dict[str, Any]:
        """The columns that identify it in a CSV file."""
        return {"method": self.method, "title": self.title}

    @cached_property
    def idle_note(self) -> str:
        """For MC dropout whose passes hardly differ, a sentence that says so."""
        try:
            shares = [run.epistemic_share() for run in self.runs if self.method == "mc_dropout"]
        except (InputError, OSError):
            return ""
        if not shares or not (share := np.array(shares, float).mean()) < _IDLE_SHARE:
            return ""
        percent = np.format_float_positional(100 * share, 1, fractional=False, trim="-")
        return (
            f"{self.title} is idle: its epistemic part is about {percent}% of the entropy, so its "
            "passes hardly differ, and its row is that of one network trained with dropout."
        )

    def stack(self, *keys: str) -> np.ndarray:
        """The value under these nested keys in each run's summary, as `[runs, …]`."""
        found: list[Any] = [run.summary for run in self.runs]
        for key in keys:
            found = [each[key] for each in found]
        return np.array(found, float)

    def mean(self, *keys: str) -> Any:
        return self.stack(*keys).mean(axis=0)

    def values(self, metric: str) -> np.ndarray:
        return np.array([run.metrics[metric] for run in self.runs], float)

    def has(self, key: str) -> bool:
        return all(run.summary.get(key) for run in self.runs)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Methods with the same task, data, split, network and training.

    Attributes:
        settings: Those in which it differs from the other comparisons of its task.
        reference: The first earlier comparison that was tested on the same events, if any.
        unpaired: If its task has earlier comparisons and none was, a sentence that says so.
    """

    task: str
    data: str
    settings: Mapping[str, str]
    entries: Sequence[Entry]
    reference: "Comparison | None" = None
    unpaired: str = ""

    @property
    def title(self) -> str:
        return ", ".join([self.task, *(f"{key}={value}" for key, value in self.settings.items())])

    @property
    def first(self) -> RunResults:
        return self.entries[0].runs[0]

    @property
    def classes(self) -> list[str]:
        return self.first.summary["classes"]

    @property
    def baseline(self) -> Entry | None:
        return next((each for each in self.entries if each.method == "deterministic"), None)

    @property
    def pairs(self) -> list[tuple[Entry, Entry]]:
        """Each entry with that of its method in `reference`, or if none has one, with the first."""
        if not self.reference:
            return []
        pairs, others = [], self.reference.entries
        for entry in self.entries:
            if alike := [other for other in others if other.method == entry.method]:
                same = (other for other in alike if _own(other.runs[0]) == _own(entry.runs[0]))
                pairs.append((entry, next(same, alike[0])))
        return pairs or [(entry, others[0]) for entry in self.entries]

    @cached_property
    def _tested_events(self) -> np.ndarray | None:
        found = (run.tested_events() for entry in self.entries for run in entry.runs)
        return next((events for events in found if events is not None), None)

    def unlike_events(self, other: "Comparison") -> str:
        """Say why the two are not known to have the same test events, or return "" if they are."""
        ours, theirs = (each.first.record["shared_settings"] for each in (self, other))
        if ours["fingerprint"] != theirs["fingerprint"]:
            return "they read different data files"
        if self.classes != other.classes:
            return "they have different classes"
        if ours["split"] == theirs["split"]:
            return ""
        if self._tested_events is None or other._tested_events is None:
            return "they split the data differently, and one has no record of its test events"
        is_same = np.array_equal(self._tested_events, other._tested_events)
        return "" if is_same else "they were tested on different events"

    def studies(self, name: str) -> list[tuple[Entry, dict[str, Any]]]:
        """Each entry's first study of this name, with its run's folder name as `run`."""
        found: dict[Entry, dict[str, Any]] = {}
        for entry in self.entries:
            for run in entry.runs:
                if entry not in found and run.folder and (study := run.study(name)):
                    found[entry] = study | {"run": run.folder.name}
        return list(found.items())


def compare(runs: Iterable[RunResults]) -> list[Comparison]:
    """Group runs into comparisons, with the first of each task before the second of any."""
    groups = _grouped(runs, lambda run: run.record["shared_settings"])
    ranked = []
    for alike in _grouped(groups, lambda group: group[0].metrics["task"]):
        labels = _differences([_readable(group[0]) for group in alike])
        earlier: list[Comparison] = []
        for rank, (group, label) in enumerate(zip(alike, labels, strict=True)):
            task, data = group[0].metrics["task"], group[0].record["data"]["description"]
            earlier.append(_paired(Comparison(task, data, label, _entries(group)), earlier))
            ranked.append((rank, earlier[-1]))
    ranked.sort(key=lambda pair: (pair[0], (*_TASK_ORDER, pair[1].task).index(pair[1].task)))
    return [comparison for _, comparison in ranked]


def _paired(comparison: Comparison, earlier: Sequence[Comparison]) -> Comparison:
    """Give a comparison its `reference` among the earlier ones, or the reason that it has none."""
    if reference := next((each for each in earlier if not comparison.unlike_events(each)), None):
        return replace(comparison, reference=reference)
    if not earlier:
        return comparison
    reason = comparison.unlike_events(earlier[0])
    sentence = f"It has no paired differences with ({earlier[0].title}), since {reason}."
    return replace(comparison, unpaired=sentence)


def _entries(runs: Sequence[RunResults]) -> list[Entry]:
    entries = []
    ordered = sorted(runs, key=lambda r: (method_order(r.metrics["method"]), r.metrics["seed"]))
    for of_method in _grouped(ordered, lambda run: run.metrics["method"]):
        kinds = [part for same in _grouped(of_method, _own) for part in _independent(same)]
        labels = _differences([_own(kind[0]) for kind in kinds])
        repeats = Counter(map(str, labels))
        for variant, (kind, label) in enumerate(zip(kinds, labels, strict=True)):
            words = [f"{key}={value}" for key, value in label.items()]
            if repeats[str(label)] > 1:
                words.append(f"set {variant + 1}")
            title = kind[0].record["title"] + (f" ({', '.join(words)})" if words else "")
            entries.append(Entry(kind[0].metrics["method"], title, kind, variant, label))
    return entries


def _independent(runs: Sequence[RunResults]) -> list[list[RunResults]]:
    """Split runs into sets that share no network. A copy of a run counts once."""
    parts: list[list[RunResults]] = []
    for run, *_ in _grouped(runs, lambda run: run.record["networks"]):
        own = set(run.record["networks"])
        free = (p for p in parts if all(own.isdisjoint(each.record["networks"]) for each in p))
        if (part := next(free, None)) is None:
            parts.append(part := [])
        part.append(run)
    return parts


def _own(run: RunResults) -> dict[str, Any]:
    return run.record["own_settings"] | {"members": run.metrics["members"]}


def _readable(run: RunResults) -> dict[str, Any]:
    shared = run.record["shared_settings"]
    named = {
        "data": shared["fingerprint"][:6],
        "train_events": run.record["data"]["events"]["train"],
        "split": shared["split"][:6],
    }
    return {key: value for key, value in shared.items() if key not in _HASHED} | named


def _differences(settings: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    keys = dict.fromkeys(key for each in settings for key in each)
    varying = [
        key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)
    ]
    return [{key: str(each.get(key, "default")) for key in varying} for each in settings]


def _grouped(things: Iterable[Any], key: Callable[[Any], Any]) -> list[list[Any]]:
    groups: dict[str, list[Any]] = {}
    for thing in things:
        groups.setdefault(json.dumps(key(thing), sort_keys=True), []).append(thing)
    return list(groups.values())
