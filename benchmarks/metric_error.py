"""The metrics' largest error against a float64 reference, from 10^4 to 10^8 rows.

    python -m benchmarks.metric_error [largest power of ten]

The reference needs all rows in memory. So past 10^7 rows, the metrics see the same 10^7 again and
again, which leaves every true value as it was and still tests the sums for drift.
"""

import sys

import torch
from tabulate import tabulate
from tqdm import tqdm

from lightning_uq.metrics import standard_metrics
from tests.metrics.reference import reference_metrics, synthetic

KINDS = ("calibrated", "overconfident", "saturated", "timid", "tied")
DISTINCT_ROWS = 10**7


def errors(rows: int, kind: str) -> dict[str, float]:
    probs, target = synthetic(min(rows, DISTINCT_ROWS), kind, seed=rows)
    metrics = standard_metrics(5)
    for _ in range(rows // len(target)):
        metrics.update(torch.from_numpy(probs), torch.from_numpy(target))
    expected = reference_metrics(probs, target)
    return {name: abs(float(value) - expected[name]) for name, value in metrics.compute().items()}


def main() -> None:
    largest = 10 ** int(sys.argv[1] if len(sys.argv) > 1 else 8)
    # At 4 × 10^5 rows the histogram has just taken over from the kept values.
    sizes = [rows for rows in (10**4, 10**5, 4 * 10**5, 10**6, 10**7, 10**8) if rows <= largest]
    table = []
    for rows in tqdm(sizes, leave=False):
        found = [errors(rows, kind) for kind in KINDS]
        table.append(
            {"rows": rows} | {name: max(each[name] for each in found) for name in found[0]}
        )
    print(tabulate(table, headers="keys", floatfmt=".0e", intfmt=","))


if __name__ == "__main__":
    main()
