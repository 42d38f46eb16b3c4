"""Why a segmentation run does worse on real PILArNet-M events than on its own test events.

python -m benchmarks.real_events RUN FILE [--events 300]

FILE holds labelled events as the makers' loader gives them, without voxels of 0.13 MeV or less.
"""

import argparse

import numpy as np
from tabulate import tabulate

from lightning_uq.data import SEMANTIC_CLASSES, Event, Shift, open_events
from lightning_uq.experiment import Run, load_run
from lightning_uq.experiment.evaluation.finished_run import caching, own_data

CUT = Shift(threshold_mev=0.13)
_TRACK, _DELTA = (SEMANTIC_CLASSES.index(name) for name in ("track", "delta"))


def figures(model, events: list[Event]) -> list[str]:
    """The accuracy, the central 68% of single events', each class's recall, and the delta rays."""
    confusions = np.zeros((len(events), *[len(SEMANTIC_CLASSES)] * 2))
    for confusion, event in zip(confusions, events, strict=True):
        np.add.at(confusion, (event.semantic, model([event]).predicted.numpy()), 1)
    total, each = confusions.sum(axis=0), confusions.trace(axis1=1, axis2=2)
    low, high = np.quantile(each / confusions.sum(axis=(1, 2)), [0.16, 0.84])
    deltas = [np.unique(e.particle[e.semantic == _DELTA], return_counts=True)[1] for e in events]
    short = 1000 * np.count_nonzero(np.concatenate(deltas) < 7) / total[_TRACK].sum()
    return [
        f"{total.trace() / total.sum():.3f}",
        f"{low:.3f}–{high:.3f}",
        *(f"{right:.2f}" for right in total.diagonal() / total.sum(axis=1)),
        f"{total[_TRACK, _DELTA] / total[_TRACK].sum():.1%}",
        f"{short:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("file")
    parser.add_argument("--events", type=int, default=300, help="of the run's own")
    given = parser.parse_args()
    model = load_run(given.run)
    with caching(model.config, given.run):
        data = own_data(model.config, given.run)
        own = [data.dataset.read(index) for index in data.split.test[: given.events].tolist()]
    samples = {
        "Its test events": own,
        "The same, cut at 0.13 MeV": list(map(CUT, own)),
        "The file": [event for event in open_events(given.file) if len(event)],
    }
    rows = [[name, len(events), *figures(model, events)] for name, events in samples.items()]
    headings = ["", "Events", "Accuracy", "68% of events", *SEMANTIC_CLASSES, "Track called delta"]
    print(tabulate(rows, [*headings, "Deltas under 7 voxels, in 1,000 of track"]))


if __name__ == "__main__":
    main()
