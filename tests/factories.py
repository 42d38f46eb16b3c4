"""Small events and files for tests."""

import h5py
import numpy as np

from lightning_uq.data import Event, Particles


def line(start, step, count):
    return np.array(start) + np.arange(count)[:, None] * np.array(step)


def event_of(*clouds, energy=None, shape=None, pid=None, grid=(101, 101, 101), **truth):
    """An event with one particle for each array of coordinates: muon tracks, unless told."""
    sizes = [len(cloud) for cloud in clouds]
    shape = np.array([1] * len(clouds) if shape is None else shape, np.int8)
    return Event(
        coords=np.concatenate([np.zeros((0, 3)), *clouds]).astype(np.int32),
        energy=np.ones(sum(sizes), np.float32) if energy is None else np.float32(energy),
        grid=grid,
        semantic=np.repeat(shape, sizes),
        particle=np.repeat(np.arange(len(clouds), dtype=np.int32), sizes),
        particles=Particles(
            shape=shape,
            pid=np.array([2] * len(clouds) if pid is None else pid, np.int8),
            **{name: np.array(values) for name, values in truth.items()},
        ),
    )


def write_rows(path, **datasets):
    """PILArNet-M's container: a flat row of any length for each event."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, rows in datasets.items():
            dtype = np.int32 if name == "cluster" else np.float32
            dataset = file.create_dataset(name, (len(rows),), h5py.vlen_dtype(dtype))
            for entry, row in enumerate(rows):
                dataset[entry] = np.ravel(row).astype(dtype)
    return path


def write_pilarnet_m(path, events, revision=2):
    points, clusters, extras = [], [], []
    for event in events:
        truth = event.particles
        order = np.argsort(event.particle, kind="stable")
        point = np.zeros((len(event), 8))
        point[:, :3], point[:, 3] = event.coords[order], event.energy[order]
        sizes = np.bincount(event.particle + 1, minlength=len(truth) + 1)
        rows = np.flatnonzero(sizes[1:])
        cluster = [[sizes[0], -1, -1, -1, 4, -1]] + [
            [sizes[row + 1], row, row, truth.interaction[row], truth.shape[row], truth.pid[row]]
            for row in rows
        ]
        extra = np.full((len(cluster), 6), -1.0)
        extra[1:, 5] = truth.primary[rows]
        points.append(point)
        clusters.append(np.array(cluster)[:, : 5 if revision == 1 else 6])
        extras.append(extra[:, : revision + 3])
    more = {"cluster_extra": extras} if revision > 1 else {}
    return write_rows(path, point=points, cluster=clusters, **more)


def assert_same_event(first, second):
    assert first.grid == second.grid
    for name in ("coords", "energy", "semantic", "particle"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    columns = [{} if e.particles is None else e.particles.columns() for e in (first, second)]
    np.testing.assert_equal(*columns)
    np.testing.assert_equal(first.scalars(), second.scalars())


def read_predictions(path):
    with h5py.File(path) as file:
        return {name: column[:] for name, column in file.items()}
