"""Builds the graph of one event: its nodes, their features, and which of them are scored."""

from dataclasses import dataclass

import numpy as np

from lightning_uq.data import labels
from lightning_uq.data.event import UNKNOWN, Event, Semantic, majority_class, voxel_keys
from lightning_uq.data.inputs.graphs.features import PointClouds, edge_features, node_features
from lightning_uq.data.inputs.graphs.layout import EDGE_LAYOUTS, NODE_LAYOUTS, Layout
from lightning_uq.errors import InputError
from lightning_uq.runtime.settings import at_least, choice

MAX_NODES = 1000
# The time to find the closest pairs grows as this product.
MAX_NODES_TIMES_VOXELS = 10**9


@dataclass
class GraphConfig:
    features: str = choice("extended", "extended", "paper")
    scored: str = choice("tracks_and_showers", "tracks_and_showers", "vertex_primaries")
    shape: bool = True
    end_points: str = choice("auto", "auto", "geometric")
    min_delta_voxels: int = at_least(10, 0)


@dataclass(frozen=True)
class Graph:
    """A complete graph. Positions are in voxels from the image's centre.

    Attributes:
        nodes: `[nodes, features]`.
        edges: `[nodes × (nodes − 1), features]`, in the order of `complete_edges`.
        label: Each node's particle class, or −1 if it is not scored.
        particle: Each node's row in the event's particles.
    """

    nodes: np.ndarray
    edges: np.ndarray
    label: np.ndarray
    particle: np.ndarray


def complete_edges(nodes: int) -> np.ndarray:
    """Return `[2, edges]`: the source and target of every ordered pair of different nodes."""
    return np.stack(np.nonzero(~np.eye(nodes, dtype=bool)))


def uses_true_ends(event: Event, config: GraphConfig) -> bool:
    has_them = event.particles is not None and event.particles.start is not None
    return has_them and config.end_points == "auto"


def build_graph(event: Event, config: GraphConfig) -> Graph:
    truth, particle = labels.particle_table(event), labels.require_grouping(event)
    label = labels.particle_labels(truth, vertex_primaries=config.scored == "vertex_primaries")
    node_layout, edge_layout = NODE_LAYOUTS[config.features], EDGE_LAYOUTS[config.features]

    sizes = labels.particle_sizes(event, truth)
    small_delta = (truth.shape == Semantic.DELTA) & (sizes < config.min_delta_voxels)
    is_node = (sizes > 0) & ~small_delta
    rows = np.flatnonzero(is_node)
    if len(rows) > MAX_NODES:
        raise InputError(f"{len(rows):,} particles is past the limit of {MAX_NODES:,} a graph")
    if len(rows) * (count := int(sizes[rows].sum())) > MAX_NODES_TIMES_VOXELS:
        raise InputError(
            f"{len(rows):,} particles × {count:,} voxels is past the limit of "
            f"{MAX_NODES_TIMES_VOXELS:,} a graph. Divide the event into smaller ones."
        )
    if not len(rows):
        no_nodes = np.zeros((0, node_layout.width), np.float32)
        return Graph(no_nodes, np.zeros((0, edge_layout.width), np.float32), label[rows], rows)

    # One fixed order, so that ties fall the same way however a file lists its voxels.
    key = (particle.astype(np.int64) << 48) + voxel_keys(event.coords)
    voxels = np.flatnonzero(np.append(is_node, False)[particle])
    voxels = voxels[np.argsort(key[voxels], kind="stable")]
    centre = (np.array(event.grid) - 1) / 2
    points = event.coords.take(voxels, axis=0) - centre
    clouds = PointClouds(points, event.energy[voxels].astype(float), sizes[rows])

    if not config.shape:
        shape = np.full(len(rows), UNKNOWN)
    elif event.semantic is None:
        shape = truth.shape[rows]
    else:
        shape = majority_class(particle, event.semantic, len(truth))[rows]
    start, end = (
        point[rows] - centre if point is not None and uses_true_ends(event, config) else None
        for point in (truth.start, truth.end)
    )
    nodes = node_features(clouds, shape, start, end)
    edges = edge_features(clouds, nodes["start"], nodes["end"], complete_edges(len(rows)))
    return Graph(_stack(nodes, node_layout), _stack(edges, edge_layout), label[rows], rows)


def _stack(features: dict[str, np.ndarray], layout: Layout) -> np.ndarray:
    return np.column_stack([features[name] for name in layout.kinds]).astype(np.float32)
