"""How well a run's novelty flags unknown particles, and whether known ones' p-values are uniform.

python -m benchmarks.novelty.judge RUN SET... [key=value ...]

Each SET is a file from `simulate --species`. The run is left as it is.
"""

import argparse
import time
from copy import deepcopy

import numpy as np
from tabulate import tabulate

from lightning_uq.calibration.novelty import HeldOutDistances, Novelty
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import Run
from lightning_uq.experiment.config.parsing import parse_overrides
from lightning_uq.experiment.evaluation.finished_run import caching, own_data, retest_config
from lightning_uq.experiment.evaluation.ood.detection import find_ood_set, score_ood
from lightning_uq.experiment.evaluation.ood.novelty import (
    fit_run_novelty,
    module_alone,
    sample_features,
)
from lightning_uq.experiment.runs import load_model
from lightning_uq.metrics.event_errors import share_error, sums_by_event

CUTS = np.array([0.01, 0.05, 0.2, 0.5])
_SPLITS = 500


def uniformity(module: object, novelty: Novelty, data: EventDataModule) -> str:
    """The share of test items that each cut loses: as fitted, and over random splits of events."""
    sample = sample_features(module, data.in_order(data.split.test))
    distances, event = novelty.reference.distances(sample.features), sample.event
    lost = (novelty.held_out(distances)[:, None] <= CUTS) * sample.stands_for[:, None]
    hits, items = sums_by_event(event, lost), sums_by_event(event, sample.stands_for)[:, None]
    # The held-out events scatter too, as so many of the test events would.
    events, held_out = np.unique(event), novelty.held_out.events
    errors = share_error(hits, items + 0 * hits) * np.sqrt(1 + len(events) / held_out)
    rng, shares = np.random.default_rng(0), []
    for _ in range(_SPLITS):
        fits = np.isin(event, rng.permutation(events)[: min(held_out, len(events) // 2)])
        p_value = HeldOutDistances.fit(distances[fits], event[fits], None, sample.stands_for[fits])
        is_lost = p_value(distances[~fits])[:, None] <= CUTS
        shares.append(np.average(is_lost, axis=0, weights=sample.stands_for[~fits]))
    columns = CUTS, hits.sum(0) / items.sum(), errors, np.mean(shares, 0), np.std(shares, 0)
    names = ["Cut", "Lost", "±", f"Mean of {_SPLITS} splits", "Their s.d."]
    title = f"{held_out:,} held-out events, {len(events):,} test events"
    return f"{title}\n{tabulate(np.column_stack(columns), names, floatfmt='.4f')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("words", nargs="*")
    given = parser.parse_args()
    run, model = given.run, load_model(given.run)
    config = retest_config(run, parse_overrides(word for word in given.words if "=" in word))
    with caching(config, run):
        data, sets = own_data(config, run), []
        began = time.process_time()
        novelty = fit_run_novelty(config, model, data)
        print(f"Fitted in {time.process_time() - began:.2f} s of CPU")
        with module_alone(config, model) as module:
            print(uniformity(module, novelty, data), flush=True)
        for path in (word for word in given.words if "=" not in word):
            each = deepcopy(config)
            each.ood.path = [path]
            sets.append(find_ood_set(each, data))
        rows = score_ood(config, model, novelty, data, sets) if sets else []
    keys = [
        f"{figure}_{score}" for score in ("novelty", "entropy") for figure in ("auroc", "fpr95")
    ]
    cells = [
        [row["set"], row["unknown_items"]]
        + [f"{row[key]:.3f} ± {row[f'{key}_error']:.3f}" for key in keys]
        for row in rows
    ]
    print(tabulate(cells, ["Set", "Items", *keys]))


if __name__ == "__main__":
    main()
