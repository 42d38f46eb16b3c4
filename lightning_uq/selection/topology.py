"""Whether an interaction's primaries have a topology: for certain, or with what probability."""

from collections.abc import Sequence

import numpy as np

from lightning_uq.selection.definition import Count, Selection

_VALUES_AT_A_TIME = 2**22


def thresholds(selection: Selection, classes: Sequence[str]) -> np.ndarray:
    return np.array([selection.primaries.get(name, Count()).threshold for name in classes])


def has_topology(
    selection: Selection,
    classes: Sequence[str],
    interaction: np.ndarray,
    label: np.ndarray,
    energy: np.ndarray,
    interactions: int,
) -> np.ndarray:
    """Return for each interaction whether its primaries, of these classes and energies, pass."""
    passes = np.ones(interactions, bool)
    for name, count in selection.primaries.items():
        is_counted = (interaction >= 0) & (label == classes.index(name))
        is_counted &= energy >= count.threshold
        found = np.bincount(interaction[is_counted], minlength=interactions)
        passes &= (found >= count.min) & (found <= (np.inf if count.max is None else count.max))
    return passes


def topology_probability(
    selection: Selection,
    classes: Sequence[str],
    interaction: np.ndarray,
    probs: np.ndarray,
    over: np.ndarray,
    interactions: int,
) -> np.ndarray:
    """Sum, over all assignments of classes to the primaries, the probability of those that pass.

    Within one member or pass the particles are independent. So the distribution of the counts is
    built up a particle at a time, which is exact and takes linear time.

    Args:
        selection: The counts that pass.
        classes: The names of the columns of `probs`.
        interaction: `[particles]`, the interaction that each is a primary of, or −1.
        probs: `[members, particles, classes]`. A row of zeros counts as no class.
        over: `[particles, classes]`, whether, or how probably, it is over that class's threshold.
        interactions: How many there are.

    Returns:
        `[members, interactions]`.
    """
    counts = list(selection.primaries.values())
    columns = [classes.index(name) for name in selection.primaries]
    rows = np.flatnonzero(interaction >= 0)
    rows = rows[np.argsort(interaction[rows], kind="stable")]
    sizes = np.bincount(interaction[rows], minlength=interactions)
    first = sizes.cumsum() - sizes
    is_counted = np.zeros(over.shape)
    is_counted[:, columns] = over[:, columns]
    counted = (probs * is_counted)[:, :, columns]
    # Not 1 − counted, which would round a small probability away.
    uncounted = (probs * (1 - is_counted)).sum(axis=2) + ~probs.any(axis=2)

    result = np.zeros((len(probs), interactions))
    shape = tuple(count.states for count in counts)
    step = max(1, _VALUES_AT_A_TIME // (len(probs) * int(np.prod(shape))))
    # With the largest first, those that still have a particle to add are a leading slice.
    order = np.argsort(-sizes, kind="stable")
    for start in range(0, interactions, step):
        part = order[start : start + step]
        state = np.zeros((*shape, len(probs), len(part)))
        state[(0,) * len(shape)] = 1
        for place in range(sizes[part[0]]):
            active = np.count_nonzero(sizes[part] > place)
            particle = rows[first[part[:active]] + place]
            state[..., :active] = _add_particle(
                state[..., :active], counts, counted[:, particle], uncounted[:, particle]
            )
        passing = state[tuple(slice(count.min, None) for count in counts)]
        result[:, part] = passing.sum(axis=tuple(range(len(shape))))
    return result.clip(max=1)


def _add_particle(
    state: np.ndarray, counts: Sequence[Count], counted: np.ndarray, uncounted: np.ndarray
) -> np.ndarray:
    """`state` has an axis for each count. What passes a `max` is lost, and can never return."""
    after = state * uncounted
    for axis, count in enumerate(counts):
        source, target = np.moveaxis(state, axis, 0), np.moveaxis(after, axis, 0)
        target[1:] += source[:-1] * counted[..., axis]
        if count.max is None:
            target[-1] += source[-1] * counted[..., axis]
    return after


def leading(interaction: np.ndarray, rank: np.ndarray, interactions: int) -> np.ndarray:
    """Return the row of each interaction's primary with the highest `rank`, or −1."""
    rows = np.flatnonzero(interaction >= 0)
    rows = rows[np.lexsort((-rank[rows], interaction[rows]))]
    present, first = np.unique(interaction[rows], return_index=True)
    result = np.full(interactions, -1)
    result[present] = rows[first]
    return result
