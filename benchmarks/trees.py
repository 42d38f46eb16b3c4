"""Boosted trees on the GNN's own features and split, as the baseline that it has to beat.

python -m benchmarks.trees RUN/config.yaml
"""

import sys

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch_geometric.utils import scatter

from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS, Kind
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.metrics.collection import StandardMetrics

FAR = 2000.0


def table(data, events, features):
    """Return the scored particles' features, with distances to each nearest shape, and labels."""
    batch = data.dataset.batch(events.tolist())
    source, target = batch.edge_index
    distances = batch.edge_attr[:, EDGE_LAYOUTS[features].columns(Kind.MAGNITUDE)]
    shape = batch.x[source][:, NODE_LAYOUTS[features].columns(Kind.CODE)]
    nearest = [
        scatter(distances.where(shape == each, FAR), target, dim_size=len(batch.x), reduce="min")
        for each in range(4)
    ]
    scored = batch.label >= 0
    return torch.cat([batch.x, *nearest], dim=1)[scored].numpy(), batch.label[scored].numpy()


def main(file: str) -> None:
    config = load_config(file)
    data = build_data(config)
    train, val, test = (
        table(data, events, config.graph.features)
        for events in (data.split.train, data.split.val, data.split.test)
    )
    trees = HistGradientBoostingClassifier(
        learning_rate=0.05, max_iter=1000, l2_regularization=1, early_stopping=True
    )
    trees.fit(*train, X_val=val[0], y_val=val[1])
    metrics = StandardMetrics(np.unique(train[1]).tolist())
    metrics.update(torch.from_numpy(trees.predict_proba(test[0])), torch.from_numpy(test[1]))
    print(metrics.compute())


if __name__ == "__main__":
    main(sys.argv[1])
