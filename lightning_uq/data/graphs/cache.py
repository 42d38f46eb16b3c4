"""Graphs built once for each file and setting, then mapped from disk."""

from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from lightning_uq.data.event import image_digest
from lightning_uq.data.fingerprint import DataFile, digest_of
from lightning_uq.data.graphs.build import Graph, GraphConfig, build_graph, uses_true_ends
from lightning_uq.data.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS
from lightning_uq.data.readers import open_file
from lightning_uq.errors import InputError
from lightning_uq.files import build_once
from lightning_uq.progress import progress

# Raise this whenever the same event and settings would give another graph.
GRAPH_REVISION = 1

_EVENT_ROW = np.dtype([("nodes", "<i8"), ("scored", "<i8"), ("image", "<i8"), ("true_ends", "?")])
_COLUMNS = {"nodes": "<f4", "edges": "<f4", "label": "i1", "particle": "<i4"}


class CachedGraphs:
    """The graph of every entry of one file."""

    def __init__(self, file: DataFile, config: GraphConfig, cache: Path) -> None:
        key = digest_of([GRAPH_REVISION, file.sha256, asdict(config)])
        self._folder = cache / "graphs" / key
        self._features = config.features
        build_once(self._folder, partial(_build, file.path, config))
        self.summary = np.load(self._folder / "events.npy")
        nodes = self.summary["nodes"]
        self._node_bounds = np.concatenate([[0], np.cumsum(nodes)])
        self._edge_bounds = np.concatenate([[0], np.cumsum(nodes * (nodes - 1))])
        self._columns: dict[str, np.ndarray] = {}

    def __getitem__(self, entry: int) -> Graph:
        columns = self._columns = self._columns or self._map()
        nodes, edges = (
            slice(*b[entry : entry + 2]) for b in (self._node_bounds, self._edge_bounds)
        )
        return Graph(
            columns["nodes"][nodes],
            columns["edges"][edges],
            columns["label"][nodes],
            columns["particle"][nodes],
        )

    def __getstate__(self) -> dict[str, object]:
        # A worker process maps the files itself, where pickling would copy them.
        return self.__dict__ | {"_columns": {}}

    def _map(self) -> dict[str, np.ndarray]:
        nodes, edges = self._node_bounds[-1], self._edge_bounds[-1]
        shapes = {
            "nodes": (nodes, NODE_LAYOUTS[self._features].width),
            "edges": (edges, EDGE_LAYOUTS[self._features].width),
            "label": (nodes,),
            "particle": (nodes,),
        }
        return {
            name: np.asarray(np.memmap(self._folder / name, _COLUMNS[name], "r", shape=shape))
            if shape[0]
            else np.zeros(shape, _COLUMNS[name])
            for name, shape in shapes.items()
        }


def _build(path: Path, config: GraphConfig, folder: Path) -> None:
    events = open_file(path)
    summary = np.zeros(len(events), _EVENT_ROW)
    with ExitStack() as stack:
        outputs = {name: stack.enter_context((folder / name).open("wb")) for name in _COLUMNS}
        for entry in progress(range(len(events)), label=f"graphs of {path.name}", unit="event"):
            event = events[entry]
            try:
                graph = build_graph(event, config)
            except InputError as error:
                raise InputError(f"{path}, entry {entry}: {error}") from error
            for name, dtype in _COLUMNS.items():
                outputs[name].write(getattr(graph, name).astype(dtype).tobytes())
            scored = np.count_nonzero(graph.label >= 0)
            true_ends = uses_true_ends(event, config)
            summary[entry] = len(graph.label), scored, image_digest(event), true_ends
        np.save(folder / "events.npy", summary)
