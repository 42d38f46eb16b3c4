import os
import shutil

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import write_events
from lightning_uq.data.inputs.graphs import converter
from lightning_uq.data.inputs.graphs.build import GraphConfig, build_graph
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.runtime.processes import pool
from tests.factories import write_pilarnet_m


def dataset(path, cache, *settings):
    config = load_config("mpv", [f"data.path={path}", f"data.cache={cache}", *settings])
    return build_data(config).dataset


@pytest.fixture
def built(monkeypatch):
    """The events whose graphs this process builds."""
    seen = []

    def watched(event, config):
        seen.append(event)
        return build_graph(event, config)

    monkeypatch.setattr(converter, "build_graph", watched)
    return seen


@pytest.mark.parametrize(
    ("revision", "scored", "message"),
    [(1, "tracks_and_showers", "needs particle classes"), (2, "vertex_primaries", "primary flags")],
)
def test_missing_truth_is_named(multi_events, tmp_path, revision, scored, message):
    path = write_pilarnet_m(tmp_path / "m.h5", multi_events[:2], revision)
    with pytest.raises(InputError, match=rf"m\.h5, entry 0.*{message}"):
        dataset(path, tmp_path, f"graph.scored={scored}")


def test_inputs_are_built_once_for_each_content_and_setting(multi_events, tmp_path, built):
    path, cache = tmp_path / "data" / "events.h5", tmp_path / "cache"
    write_events(path, multi_events[:60])
    dataset(path, cache)
    dataset(shutil.copy(path, tmp_path / "copy.h5"), cache, "model.rounds=1", "seed=4")
    assert len(built) == 60

    shapeless = dataset(path, cache, "graph.shape=false", "data.cache_workers=1")
    assert len(built) == 120
    expected = build_graph(multi_events[59], GraphConfig(shape=False))
    np.testing.assert_array_equal(shapeless.batch([59]).x, expected.nodes)

    write_events(path, multi_events[60:70])
    changed = dataset(path, cache).batch([0]).x
    np.testing.assert_array_equal(changed, build_graph(multi_events[60], GraphConfig()).nodes)
    assert list(path.parent.iterdir()) == [path]


def test_an_edit_that_keeps_size_and_time_is_noticed(multi_events, tmp_path):
    path = write_pilarnet_m(tmp_path / "m.h5", multi_events[:2])
    before, stat = dataset(path, tmp_path).batch([0]).x, path.stat()
    write_pilarnet_m(path, multi_events[1::-1])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    np.testing.assert_array_equal(dataset(path, tmp_path).batch([1]).x, before)


def test_a_purged_cache_is_built_again(small_store, tmp_path):
    before = dataset(small_store, tmp_path).batch([3, 55]).x
    next(tmp_path.rglob("arrays")).unlink()
    np.testing.assert_array_equal(dataset(small_store, tmp_path).batch([3, 55]).x, before)


@pytest.mark.slow
def test_processes_share_the_work_and_change_nothing(multi_events, tmp_path, monkeypatch, built):
    write_events(path := tmp_path / "events.h5", multi_events[:150])
    monkeypatch.setattr(pool, "_MIN_PARALLEL_SECONDS", 0)
    shared = dataset(path, tmp_path / "shared", "data.cache_workers=2")
    assert len(built) == 50
    alone = dataset(path, tmp_path / "alone", "data.cache_workers=1")
    np.testing.assert_array_equal(shared.batch(range(150)).x, alone.batch(range(150)).x)
