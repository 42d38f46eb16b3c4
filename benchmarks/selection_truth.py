"""A selection on simulated events: a rare signal, the energy intervals, and null variations.

python -m benchmarks.selection_truth RUN FILE [--nulls 4]

RUN is of the task mpv with a detector preset, and FILE has events that it has not seen.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from lightning_uq.experiment import Run
from lightning_uq.experiment.evaluation.finished_run import retest_config
from lightning_uq.experiment.selection.analysis import analyse, vary_detector
from lightning_uq.experiment.selection.sources import RunSource, load_selection
from lightning_uq.selection.fitting.budget import Budget, Shift, Variation
from lightning_uq.selection.summary import summarise

RARE_SHARE, DRAWS = 0.005, 200


def rare_signal(analysis) -> None:
    """Thin the events that have signal, and resample the others, many times."""
    rng, scored, rows = np.random.default_rng(0), analysis.scored, []
    has_signal = scored.true_signal > 0
    others = np.count_nonzero(~has_signal[scored.event])
    keep = (
        RARE_SHARE * others / (scored.true_signal.sum() - RARE_SHARE * (len(scored.event) - others))
    )
    for _ in range(DRAWS):
        sample = replace(scored, weight=1.0 * rng.poisson(np.where(has_signal, keep, 1)))
        selector, weight = analysis.selector.for_sample(sample, "auto"), sample.interaction_weight
        probability, signal = selector.probability(sample), sample.weight @ sample.true_signal
        error = selector.recalibration.error_of_sum(sample)
        selected = weight * selector.selected(sample, probability)
        rows.append(
            {
                "share": signal / weight.sum(),
                "true signal": signal,
                "raw sum": weight @ sample.raw,
                "sum at the held-out share": weight @ analysis.selector.probability(sample),
                "sum": weight @ probability,
                "its error": error,
                "within one error": abs(weight @ probability - signal) <= error,
                "stated purity": selected @ probability / selected.sum(),
                "real purity": selected @ sample.is_signal / selected.sum(),
            }
        )
    print(tabulate([(name, np.mean([row[name] for row in rows])) for name in rows[0]]))


def null_variations(source: RunSource, analysis, count: int) -> None:
    """The same detector with other noise changes nothing, so all that it shows is noise."""
    source.nuisances = ()
    nulls = [replace(source.response, seed=1000 + number) for number in range(count)]
    nominal, weight = analysis.selector.counts(analysis.scored), analysis.scored.weight
    shifts = [
        Shift.of(nominal, Variation(counts, np.ones(len(weight), bool)), weight)
        for counts in vary_detector(source, [analysis], nulls)[0]
    ]
    for name in ("measured", "resolved"):
        print(name, "squared shifts:", [np.square(getattr(each, name)).sum() for each in shifts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("file")
    parser.add_argument("--nulls", type=int, default=4)
    arguments = parser.parse_args()
    run = Run(arguments.run)
    config = retest_config(run, {"data.test_batch_size": 128})
    selection = load_selection("1eNp")
    source = RunSource({run: config}, [Path(arguments.file)], selection)
    (analysis,) = analyse(source, selection, config, [arguments.file])
    budget = Budget(analysis.selector.tally(analysis.scored, {}))
    found = summarise(analysis.selector, analysis.scored, budget, analysis.classes)
    names = ("signal", "expected", "expected_error", "raw_expected", "efficiency", "purity")
    print({name: found[name] for name in (*names, "held_out_signal", "arg_max")})
    print({name: found[name]["p_value"] for name in ("raw_reliability", "reliability")})
    print(tabulate(found["energy_intervals"], "keys"))
    rare_signal(analysis)
    if arguments.nulls:
        null_variations(source, analysis, arguments.nulls)


if __name__ == "__main__":
    main()
