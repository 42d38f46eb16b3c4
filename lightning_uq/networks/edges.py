"""The GNN's two steps between nodes and edges, with compiled loops for float32 on the CPU.

torch's own operations take a third of a training step there, most of it in the gradient of the
maximum. The loops add in the same order as they do, and so give the same bits.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import scatter

from lightning_uq.runtime.compiled import njit


def add_ends(edges: Tensor, sources: Tensor, targets: Tensor, edge_index: Tensor) -> Tensor:
    """Return for each edge the sum of its row, its source's row and its target's row."""
    if edges.ndim == 2 and _has_loops(edge_index, edges, sources, targets):
        return _AddEnds.apply(edges, sources, targets, edge_index)
    # Unlike plain indexing, index_select has a repeatable gradient on the CPU.
    ends = sources.index_select(0, edge_index[0]).add_(targets.index_select(0, edge_index[1]))
    return ends.add_(edges)


def pool_edges(edges: Tensor, target: Tensor, nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean and the maximum of the edges into each node, which are 0 if it has none.

    The third value is `edges` again. If later steps use that, its gradients add in torch's order.
    """
    if _has_loops(target, edges):
        return _PoolEdges.apply(edges, target, nodes)
    mean, largest = (scatter(edges, target, dim_size=nodes, reduce=r) for r in ("mean", "max"))
    return mean, largest, edges


def _has_loops(index: Tensor, *tensors: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    are_plain = all(type(t) is Tensor and t.is_cpu and t.dtype == torch.float32 for t in tensors)
    return are_plain and index.numel() > 0 and not torch._C._are_functorch_transforms_active()


def _rows(values: Tensor) -> np.ndarray:
    return values.detach().contiguous().flatten(1).numpy()


def _indices(index: Tensor, rows: int, nodes: int) -> np.ndarray:
    """Compiled loops check no bounds."""
    values = index.long().contiguous().numpy()
    if len(values) != rows or values.min() < 0 or values.max() >= nodes:
        raise IndexError(f"edge_index must have {rows} edges between nodes 0 to {nodes - 1}")
    return values


class _AddEnds(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Tensor, sources: Tensor, targets: Tensor, index: Tensor) -> Tensor:
        ctx.shape = sources.shape
        ctx.ends = [_indices(each, len(edges), len(sources)) for each in index]
        result = edges.new_empty(edges.shape)
        _add_ends(_rows(edges), _rows(sources), _rows(targets), *ctx.ends, _rows(result))
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        sums = [gradient.new_zeros(ctx.shape) for _ in ctx.ends]
        for total, index in zip(sums, ctx.ends, strict=True):
            if torch.is_grad_enabled():  # a second derivative will be taken
                total.index_add_(0, torch.from_numpy(index), gradient)
            else:
                _sum_rows(_rows(gradient), index, _rows(total))
        return gradient, *sums, None


class _PoolEdges(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, edges: Tensor, target: Tensor, nodes: int) -> tuple[Tensor, ...]:
        index = _indices(target, len(edges), nodes)
        mean, largest = (edges.new_zeros(nodes, *edges.shape[1:]) for _ in range(2))
        counts = edges.new_zeros(nodes)
        _sum_and_maximum(_rows(edges), index, _rows(mean), _rows(largest), counts.numpy())
        ctx.index, ctx.counts = index, counts.clamp_(min=1).view(-1, *[1] * (edges.ndim - 1))
        ctx.save_for_backward(edges, largest)
        return mean.div_(ctx.counts), largest, edges.view_as(edges)

    @staticmethod
    def backward(ctx: Any, of_mean: Tensor, of_max: Tensor, of_edges: Tensor) -> tuple[Any, ...]:
        (edges, largest), index = ctx.saved_tensors, ctx.index
        # Edges that tie for the maximum share its gradient.
        ties = largest.new_zeros(largest.shape)
        _count_ties(_rows(edges), index, _rows(largest), _rows(ties))
        of_mean, of_max = of_mean / ctx.counts, of_max / ties.clamp_(min=1)
        if torch.is_grad_enabled():  # a second derivative will be taken
            rows = torch.from_numpy(index)
            return of_edges + of_max[rows] * (edges == largest[rows]) + of_mean[rows], None, None
        result = edges.new_empty(edges.shape)
        _pool_gradient(index, *map(_rows, (edges, largest, of_mean, of_max, of_edges, result)))
        return result, None, None


@njit()
def _add_ends(
    edges: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    out: np.ndarray,
) -> None:
    for edge in range(len(edges)):
        first, second = source[edge], target[edge]
        for k in range(edges.shape[1]):
            out[edge, k] = sources[first, k] + targets[second, k] + edges[edge, k]


@njit()
def _sum_rows(edges: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for edge in range(len(edges)):
        node = index[edge]
        for k in range(edges.shape[1]):
            out[node, k] += edges[edge, k]


@njit()
def _sum_and_maximum(
    edges: np.ndarray, index: np.ndarray, sums: np.ndarray, largest: np.ndarray, counts: np.ndarray
) -> None:
    for edge in range(len(edges)):
        node = index[edge]
        is_first = counts[node] == 0
        counts[node] += 1
        for k in range(edges.shape[1]):
            value, before = edges[edge, k], largest[node, k]
            sums[node, k] += value
            largest[node, k] = value if is_first | (value > before) else before


@njit()
def _count_ties(edges: np.ndarray, index: np.ndarray, largest: np.ndarray, out: np.ndarray) -> None:
    for edge in range(len(edges)):
        node = index[edge]
        for k in range(edges.shape[1]):
            out[node, k] += np.float32(edges[edge, k] == largest[node, k])


@njit()
def _pool_gradient(
    index: np.ndarray,
    edges: np.ndarray,
    largest: np.ndarray,
    of_mean: np.ndarray,
    of_max: np.ndarray,
    of_edges: np.ndarray,
    out: np.ndarray,
) -> None:
    for edge in range(len(edges)):
        node = index[edge]
        for k in range(edges.shape[1]):
            share = of_max[node, k]
            share = share if edges[edge, k] == largest[node, k] else np.float32(0)
            out[edge, k] = of_edges[edge, k] + share + of_mean[node, k]
