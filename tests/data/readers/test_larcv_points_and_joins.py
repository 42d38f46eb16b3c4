"""larcv's start points, and products that lie in separate files."""

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import describe, open_events
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data
from tests.data.readers.larcv_files import ORIGIN, PITCH, particles, write_larcv2, write_larcv3
from tests.factories import assert_same_event

TRACK = [(1, 2, z, 1) for z in range(10)]
SHOWER = [(5, y, 3, 2) for y in range(4, 10)]
IMAGE = {"sparse3d_data": TRACK + SHOWER}
CLUSTERS = {"cluster3d_mcst": [TRACK, SHOWER]}
UNSET = (-9.2e12,) * 4

pytestmark = pytest.mark.parametrize("write", [write_larcv2, write_larcv3])


def in_cm(*voxel, time=0):
    return (*(ORIGIN + np.add(voxel, 0.5) * PITCH), time)


def in_voxels(*voxel):
    return (*np.add(voxel, 0.5), 0)


def truth(first=None, last=(UNSET, UNSET), pdg=(13, 11), **columns):
    steps = {} if first is None else {"first_step": first, "last_step": last}
    return {"particle_mcst": particles(list(pdg), shape=[1, 0], **steps, **columns)}


def data_of(path, task="mpv", *settings):
    cache = f"data.cache={path.parent.parent / 'cache'}"
    return build_data(load_config(task, [f"data.path={path}", cache, *settings]))


@pytest.mark.parametrize("at", [in_cm, in_voxels])
def test_points_in_either_unit_become_voxel_indices(tmp_path, write, at):
    table = truth([at(1, 2, 9), at(5, 4, 3)], [at(1, 2, 1), at(5, 5, 3)])
    (event,) = open_events(write(tmp_path / "a", **IMAGE, **CLUSTERS, **table))
    np.testing.assert_allclose(event.particles.start, [(1, 2, 9), (5, 4, 3)], atol=1e-5)
    # A shower's last step is that of its first electron, so its farthest voxel stands in.
    np.testing.assert_allclose(event.particles.end, [(1, 2, 1), (5, 9, 3)], atol=1e-5)


@pytest.mark.parametrize(("step", "notes"), [(UNSET, 0), ((0, 0, 0, 0), 0), ((900, 0, 0, 0), 1)])
def test_points_that_are_unset_or_elsewhere_are_not_read(tmp_path, write, step, notes):
    path = write(tmp_path / "a", **IMAGE, **CLUSTERS, **truth([step, step]))
    assert open_events(path)[0].particles.start is None
    assert len(describe(path)["notes"]) == notes


def test_one_unset_point_is_replaced_and_noted(tmp_path, write):
    path = write(tmp_path / "a", **IMAGE, **CLUSTERS, **truth([UNSET, in_cm(5, 4, 3)]))
    found = open_events(path)[0].particles
    assert {found.start[0, 2], found.end[0, 2]} == {0, 9}
    assert list(describe(path)["notes"].values()) == [1]


def test_a_particle_starts_with_its_earliest_cluster(tmp_path, write):
    table = truth([in_cm(1, 2, 0, time=5), in_cm(5, 4, 3, time=2)], group_id=[0, 0])
    start = open_events(write(tmp_path / "a", **IMAGE, **CLUSTERS, **table))[0].particles.start
    np.testing.assert_allclose(start[-1], (5, 4, 3), atol=1e-5)


def test_only_graphs_that_use_the_points_are_named_anew(tmp_path, write):
    (folder := tmp_path / "data").mkdir()
    plain = write(folder / "a", **IMAGE, **CLUSTERS, **truth())
    path = write(folder / "b", **IMAGE, **CLUSTERS, **truth([in_cm(1, 2, 9), in_cm(5, 4, 3)]))
    before, after = (data_of(each).dataset for each in (plain, path))
    assert before.identity != after.identity
    assert after.batch([0]).x[0, 19:22].tolist() == [1 - 3, 2 - 5, 9 - 6]
    geometric = [data_of(each, "mpv", "graph.end_points=geometric") for each in (plain, path)]
    assert geometric[0].dataset.identity == geometric[1].dataset.identity


def test_products_in_separate_files_are_joined_by_name(tmp_path, write):
    (folder := tmp_path / "data").mkdir()
    tables = [truth([in_cm(1, 2, 9), in_cm(5, 4, 3)], pdg=pdg) for pdg in ((13, 11), (211, 22))]
    for job, table in enumerate(tables):
        write(tmp_path / f"whole_{job}", **IMAGE, **CLUSTERS, **table)
        for kind, products in {"": IMAGE, "cluster_": CLUSTERS, "particle_": table}.items():
            write(folder / f"dlprod_{kind}192px_0{job}.root", **products)
    joined = list(open_events(folder))
    for event, whole in zip(joined, open_events(tmp_path / "whole_*"), strict=True):
        assert_same_event(event, whole)
    assert len(open_events([tmp_path / "whole_0", folder])) == 3

    before = data_of(folder / "*").fingerprint
    write(folder / "dlprod_particle_192px_01.root", **truth(pdg=(2212, 22)))
    changed = data_of(folder / "*")
    assert changed.fingerprint != before
    assert changed.dataset.batch([1]).label.tolist() == [4, 0]

    (folder / "dlprod_particle_192px_01.root").unlink()
    with pytest.raises(InputError, match="names do not say which belong together"):
        open_events(folder)


def test_files_of_other_events_are_never_joined(tmp_path, write):
    image = write(tmp_path / "a", **IMAGE)
    assert len(open_events([image, write(tmp_path / "b", sparse3d_reco=TRACK)])) == 2
    assert len(open_events([image, write(tmp_path / "c", event=7, **CLUSTERS)])) == 2
    with pytest.raises(InputError, match=r"d: it holds no voxels.*same run, subrun and event"):
        open_events([image, write(tmp_path / "d", event=7, **truth())])
    with pytest.raises(InputError, match=r"e has the same event numbers.*of another event"):
        open_events([image, write(tmp_path / "e", cluster3d_mcst=[[(6, 6, 6, 1)]])])[0]
