"""`check` on known truth: its false alarms, its power, its pulls and its expected accuracy.

python -m benchmarks.check RUN FOLDER [--events 1200] [--moved 500] [--draws 200]

The run's held-out events are reduced once under each condition, and kept in FOLDER. Every draw then
takes its files and its reference from them afresh, with no event in both.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import binomtest
from tabulate import tabulate

from lightning_uq.experiment import Run
from lightning_uq.experiment.checking.comparison import compare
from lightning_uq.experiment.checking.findings import expectation
from lightning_uq.experiment.checking.pulls import Templates, fit_pulls, with_pull_errors
from lightning_uq.experiment.checking.reducer import Reducer
from lightning_uq.experiment.checking.reference import HeldOutEvents
from lightning_uq.experiment.checking.sums import Sums
from lightning_uq.experiment.checking.variations import Variations
from lightning_uq.experiment.evaluation.finished_run import retest_config

SIZE = 200
# With the σ of `icarus` or of the ideal detector, the first is +5% and the second 10 ms.
PLANTED = [("gain", 2.5), ("lifetime", -3.0), ("diffusion", 2.0), ("threshold", -2.0)]
# The nuisances that move the accuracy, out to where it falls by several points.
SCANNED = [
    *(("gain", pull) for pull in (-8.0, -6.0, -3.0, 2.5, 6.0)),
    *(("lifetime", pull) for pull in (-15.0, -10.0, -6.0, -3.0, 6.0)),
    *((name, pull) for name in ("recombination", "diffusion", "threshold") for pull in (-6.0, 6.0)),
]
_SCANNED_DRAWS = 2


class Study:
    def __init__(self, run: Run, folder: Path, events: int, moved: int, draws: int) -> None:
        self.config = retest_config(run, {"trainer.accelerator": "cpu", "data.cache_workers": 1})
        self.reducer = Reducer(self.config, run)
        self.held_out = HeldOutEvents(self.config, run, self.reducer)
        self.events = self.held_out.events((events, 10**12))
        self.variations = Variations(self.config.detector, self.events[0].grid[0], False)
        self.folder, self.moved, self.count = folder, moved, draws
        self.rng = np.random.default_rng(0)
        folder.mkdir(parents=True, exist_ok=True)
        self.nominal = self.reduced("nominal", self.variations.at({}), len(self.events))
        made = self.kept("templates", lambda: vars(self.held_out.templates(self.variations)))
        self.templates = Templates(**made)

    def kept(self, name, make) -> dict:
        if not (path := self.folder / f"{name}.npz").exists():
            np.savez(path, **make())
        return dict(np.load(path))

    def reduced(self, name: str, transform, count: int) -> Sums:
        """The last events. The templates and the expected accuracy use the first ones."""
        events = self.events[-count:]
        return Sums(
            self.kept(name, lambda: self.held_out.sums(events, self.variations, transform).arrays)
        )

    def draws(self, pool: Sums, size: int = SIZE, chance=None, count=None):
        """Yield comparisons of files from `pool`, taken with this chance, with the other events."""
        data, first = pool.unlabelled(), len(self.nominal) - len(pool)
        for _ in range(count or self.count):
            if chance is None:
                rows = aside = self.rng.permutation(len(pool))[:size]
            else:
                # Events are set aside blindly, or the reference would have the opposite mix.
                aside = self.rng.permutation(len(pool))[: len(pool) // 2]
                rows = aside[self.rng.random(len(aside)) < chance[aside]][:size]
            others = np.setdiff1d(np.arange(len(self.nominal)), first + aside)
            yield rows, compare(data.take(rows), self.nominal.take(others))

    def conditions(self, planted) -> list[tuple]:
        return [
            (f"{name} {pull:+g}", name, pull, self.variations.at({name: pull}))
            for name, pull in planted
            if name in self.variations.names
        ]


def rate(hits) -> str:
    low, high = binomtest(int(np.sum(hits)), len(hits)).proportion_ci(0.68, "wilson")
    return f"{np.mean(hits):.1%} ({low:.1%}–{high:.1%})"


def false_alarms(study: Study) -> None:
    rows = []
    for size in (SIZE, 30):
        p = [each.p_values for _, each in study.draws(study.nominal, size)]
        alarms = np.array([list(each.values()) for each in p]) < 0.05
        rows.append([size, rate(alarms.any(axis=1)), *map(rate, alarms.T)])
    print(tabulate(rows, ["Events", "False alarms", *p[0]]), end="\n\n", flush=True)


def mixes(study: Study) -> None:
    """Choose events by their true classes, and change nothing else."""
    items, rows = study.nominal["items"][:, :-1], []
    share = items / items.sum(axis=1, keepdims=True).clip(min=1)
    for number, name in enumerate(study.reducer.module.classes):
        chance = np.where(share[:, number] > np.quantile(share[:, number], 0.7), 1, 0.15)
        found = list(study.draws(study.nominal, chance=chance, count=study.count // 4))
        verdicts = np.array([each.verdict for _, each in found])
        true = chance @ items[:, number] / (chance @ items.sum(axis=1))
        estimates = [[c.shares[number], c.share_errors[number]] for _, c in found]
        shares = items[:, number].sum() / items.sum(), true, *np.mean(estimates, axis=0)
        size = np.mean([len(each) for each, _ in found])
        rows.append([name, size, rate(verdicts == "mix"), rate(verdicts == "detector"), *shares])
    headings = ["Rich in", "Events", "Mix", "Detector", "Usual share", "True", "Estimated", "Error"]
    print(tabulate(rows, headings, floatfmt=".3f"), end="\n\n", flush=True)


def power_and_pulls(study: Study) -> None:
    conditions = study.conditions(PLANTED)
    response = study.config.detector.response()
    uncorrected = replace(response, uncorrected_lifetime_ms=10) if response else None
    if uncorrected:
        # It is no pull: more charge passes the threshold than at −3σ, which loses as much energy.
        conditions.append(("uncorrected 10 ms", "lifetime", -3.0, uncorrected))
    for title, name, pull, transform in conditions:
        found = [each for _, each in study.draws(study.reduced(title, transform, study.moved))]
        values, errors = np.transpose([fit_pulls(each, study.templates)[name] for each in found])
        misses = np.abs(values - pull) / errors
        print(
            f"{title}: found in {rate([each.verdict == 'detector' for each in found])}; pull "
            f"{values.mean():.2f}, scatter {values.std():.2f}, error {errors.mean():.2f}; "
            f"within 1σ {rate(misses < 1)}, 2σ {rate(misses < 2)}",
            flush=True,
        )


def accuracies(study: Study) -> None:
    """Fit a draw, simulate other events at its pulls, and compare with the labels."""
    misses, remainders = [], []
    for title, _, _, transform in study.conditions(SCANNED):
        pool = study.reduced(title, transform, study.moved)
        for rows, found in study.draws(pool, count=_SCANNED_DRAWS):
            fitted = fit_pulls(found, study.templates)
            pulls = {name: pull for name, (pull, _) in fitted.items()}
            moved = study.held_out.at_pulls(study.variations, pulls)
            plain = compare(pool.take(rows).unlabelled(), moved)
            after = with_pull_errors(plain, study.templates, fitted)
            expected, true = expectation(moved, after.weights), expectation(pool)
            misses.append([abs(expected[name] - true[name]) for name in ("accuracy", "coverage")])
            remainders.append([each.verdict != "compatible" for each in (after, plain)])
            cells = (
                f"{name} {expected[name]:.4f} ± {expected[name + '_error']:.4f}, true "
                f"{true[name]:.4f} ± {true[name + '_error']:.4f}"
                for name in ("accuracy", "coverage")
            )
            print(f"{title}: {'; '.join(cells)}; unexplained p {after.p_value:.2g}", flush=True)
    print("Largest miss of the accuracy, and of the coverage:", np.max(misses, axis=0).round(4))
    print(
        "False remainders, with the pulls' errors and without:",
        *map(rate, np.transpose(remainders)),
    )


def main() -> None:
    steps = {each.__name__: each for each in (false_alarms, mixes, power_and_pulls, accuracies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=1200)
    parser.add_argument("--moved", type=int, default=500)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--steps", nargs="+", choices=steps, default=list(steps))
    options = vars(parser.parse_args())
    names, study = options.pop("steps"), Study(**options)
    for name in names:
        steps[name](study)


if __name__ == "__main__":
    main()
