"""Measure the correction to class shares on a trained mpv run, with electrons thinned to 2%.

    python -m benchmarks.priors RUN FILE [--draws N] [--held-out EVENTS]

FILE has labelled events that are new to the run. They stand for the population: each draw takes
held-out events and a new sample from them, independently and with replacement.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from lightning_uq.calibration import (
    Sample,
    correct_to_shares,
    estimate_shares,
    fit_conformal,
    fit_prior_scaling,
    fit_temperature,
    fit_vector_scaling,
)
from lightning_uq.data import PARTICLE_CLASSES, Event, open_events, write_events
from lightning_uq.experiment import predict

ELECTRON = PARTICLE_CLASSES.index("electron")
KEPT, CUT = 0.02, 0.8


def predicted(run: str, events: Path, output: Path) -> tuple[Sample, np.ndarray]:
    """The run's scored items, and the row of each among its event's particles."""
    predict(run, events, output, ["launch.threads=1"])
    with h5py.File(output) as file:
        sample = Sample.of(file["probs"][:], file["label"][:], event=file["event"][:])
        return sample.where(sample.label >= 0), file["item"][:][sample.label >= 0]


def without(event: Event, particles: np.ndarray) -> Event:
    names, kept = (
        ("coords", "energy", "semantic", "particle", "path_length"),
        ~np.isin(event.particle, particles),
    )
    columns = {name: getattr(event, name) for name in names}
    return replace(event, **{n: each[kept] for n, each in columns.items() if each is not None})


def populations(run: str, path: Path, scratch: Path) -> tuple[Sample, dict[str, Sample]]:
    """The whole population, and three thinned ones. A weight is the chance that an item is kept."""
    whole, item = predicted(run, path, scratch / "whole.h5")
    is_electron = whole.label == ELECTRON
    has_electron = np.isin(whole.event, whole.event[is_electron])
    goes = is_electron & (np.random.default_rng(0).random(len(item)) >= KEPT)
    events = (
        without(each, item[goes & (whole.event == n)]) for n, each in enumerate(open_events(path))
    )
    write_events(scratch / "erased.h5", events)
    return whole, {
        "Rows dropped": replace(whole, weight=np.where(is_electron, KEPT, 1)),
        "Events dropped": replace(whole, weight=np.where(has_electron, KEPT, 1)),
        "Voxels erased": predicted(run, scratch / "erased.h5", scratch / "rest.h5")[0],
    }


def drawn(
    population: Sample, events: int, rng: np.random.Generator, by_event: bool = False
) -> Sample:
    """Draw events, and keep each item, or `by_event` each event, with the chance of its weight."""
    _, starts, sizes = np.unique(population.event, return_index=True, return_counts=True)
    chosen = rng.integers(len(starts), size=events)
    event = np.arange(events).repeat(sizes[chosen])
    rows = starts[chosen][event] + np.arange(len(event)) - event.searchsorted(event)
    lots = rng.random(events)[event] if by_event else rng.random(len(rows))
    sample = Sample.of(population.probs[rows], population.label[rows], event=event)
    return sample.where(lots < population.weight[rows])


def tally(probs: np.ndarray, label: np.ndarray) -> list[float]:
    """The electrons' summed probability and true count, both after the cut, and its items."""
    p, true = probs[:, ELECTRON], label == ELECTRON
    return [p.sum(), true.sum(), p[p > CUT].sum(), true[p > CUT].sum(), (p > CUT).sum()]


def one_draw(
    held_out: Sample, samples: dict[str, tuple[Sample, np.ndarray]]
) -> Iterator[tuple[str, str, object]]:
    temperature = fit_temperature(held_out.probs, held_out.label)
    vector = fit_vector_scaling(held_out.probs, held_out.label, temperature)
    scaled = replace(held_out, probs=vector(held_out.probs))
    for name, (new, shares) in samples.items():
        found = estimate_shares(vector(new.probs), scaled, event=new.event)
        ways = {"Shares given": fit_prior_scaling(held_out, shares, vector)(new.probs)}
        if name == "Rows dropped":
            ways = {
                "No correction": temperature(new.probs),
                "Bayes' rule, temperature": correct_to_shares(
                    temperature(new.probs), held_out.shares, shares
                ),
                "Bayes' rule, vector scaling": correct_to_shares(
                    vector(new.probs), held_out.shares, shares
                ),
                **ways,
                "Shares estimated": fit_prior_scaling(held_out, found.shares, vector)(new.probs),
            }
        yield from ((name, way, tally(probs, new.label)) for way, probs in ways.items())
        sets = fit_conformal(held_out.probs, held_out.label, event=held_out.event, per_class=True)
        is_held = sets(new.probs)[np.arange(len(new.label)), new.label]
        is_covered = np.abs(found.shares - shares) <= found.errors
        own = found.shares[ELECTRON], found.errors[ELECTRON], is_covered[ELECTRON]
        yield name, "", [shares[ELECTRON], *own, is_covered.mean(), is_held.mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("file", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--held-out", type=int, default=500, help="events that calibrate")
    parser.add_argument("--events", type=int, default=2000, help="new events, before thinning")
    arguments, rng, found = parser.parse_args(), np.random.default_rng(0), defaultdict(list)
    with TemporaryDirectory() as scratch:
        whole, thinned = populations(arguments.run, arguments.file, Path(scratch))
    for _ in range(arguments.draws):
        samples = {
            name: (drawn(each, arguments.events, rng, name == "Events dropped"), each.shares)
            for name, each in thinned.items()
        }
        for name, way, values in one_draw(drawn(whole, arguments.held_out, rng), samples):
            found[name, way].append(values)

    print(
        "| Electrons | Probabilities | Summed p | True count | Excess "
        "| Stated purity | Real purity | Excess |"
    )
    print("|---" * 8 + "|")
    for (name, way), values in found.items():
        if way:
            summed, true, stated, real, selected = np.array(values, float).T
            gap, size = summed - true, selected.mean()
            print(
                f"| {name} | {way} | {summed.mean():.1f} | {true.mean():.1f} "
                f"| {gap.mean():+.1f} ({gap.std():.1f}) "
                f"| {stated.mean() / size:.3f} | {real.mean() / size:.3f} "
                f"| {(stated - real).mean() / size:+.3f} ({(stated - real).std() / size:.3f}) |"
            )
    print("Means over draws. In brackets: the standard deviation of one draw.\n")
    print("| Electrons | True share | Estimate | Error | It covers | All classes | 90% sets |")
    print("|---" * 7 + "|")
    for name in thinned:
        means = 100 * np.mean(found[name, ""], axis=0)
        cells = [f"{each:.2f}%" for each in means[:3]] + [f"{each:.1f}%" for each in means[3:]]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
