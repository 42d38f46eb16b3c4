"""How often the report's 68% intervals hold the truth, and how often it marks a false winner.

python -m benchmarks.coverage [test sets]
"""

import sys

import numpy as np
from scipy.special import softmax
from tabulate import tabulate
from tqdm import tqdm

from lightning_uq.report.intervals import difference, estimate
from tests.metrics.reference import reference_metrics
from tests.report.synthetic import draw, entry_of, run_of

EVENTS = 200
OVERCONFIDENCE = 3


def main() -> None:
    logits, label, _ = draw(2_000_000, seed=0, items=1)
    truth = reference_metrics(softmax(OVERCONFIDENCE * logits, axis=1), label)
    rows: dict[str, list[list[bool]]] = {"events": [], "items": [], "equal models differ": []}
    for seed in tqdm(range(1, 1 + int(sys.argv[1] if len(sys.argv) > 1 else 300)), leave=False):
        logits, label, event = draw(EVENTS, seed)
        for name, groups in (("events", event), ("items", np.arange(len(event)))):
            entry = entry_of(run_of(OVERCONFIDENCE * logits, label, groups))
            found = {metric: estimate(entry, metric) for metric in truth}
            rows[name].append([each.low < truth[m] < each.high for m, each in found.items()])
        noises = np.random.default_rng(seed).normal(size=(2, *logits.shape))
        twins = [entry_of(run_of(OVERCONFIDENCE * logits + n, label, event)) for n in noises]
        rows["equal models differ"].append([difference(*twins, m).is_clear for m in truth])
    table = [[name, *np.mean(outcomes, axis=0)] for name, outcomes in rows.items()]
    print(tabulate(table, ["Resampling", *truth], floatfmt=".0%"))


if __name__ == "__main__":
    main()
