from dataclasses import replace

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import open_events, write_events
from tests.factories import write_pilarnet_m, write_rows


@pytest.mark.parametrize("revision", [1, 2, 3])
def test_real_events_equal_their_published_values(real_samples, revision):
    events = open_events(real_samples / f"pilarnet_m_v{revision}_written.h5")
    assert [len(event) for event in events] == [1390, 0, 1175]
    for entry, name in ((0, "v2_test_event7675"), (2, "mini_test_event0")):
        event, truth = events[entry], np.load(real_samples / f"pilarnet_m_{name}.npz")
        ours, theirs = np.lexsort(event.coords.T), np.lexsort(truth["coords"].T)
        for column in ("coords", "energy", "semantic", "particle"):
            np.testing.assert_array_equal(getattr(event, column)[ours], truth[column][theirs])
        if revision > 1:
            pid = np.append(event.particles.pid, -1)[event.particle]
            np.testing.assert_array_equal(pid[ours], truth["pid"][theirs])
    last = events[2]
    interaction = last.particles.interaction[last.particle[last.particle >= 0]]
    assert np.bincount(interaction).tolist() == [888, 79, 89, 85]
    assert (last.particles.pid is None) == (revision == 1)
    assert (last.particles.primary is None) == (revision < 3)


def _one_event(tmp_path, clusters, points=None, extra_width=5):
    if points is None:
        points = np.ones((sum(row[0] for row in clusters), 8))
    extra = np.zeros((len(clusters), extra_width))
    path = write_rows(tmp_path / "m.h5", point=[points], cluster=[clusters], cluster_extra=[extra])
    return open_events(path)[0]


def test_the_last_column_is_the_path_length_in_cm(tmp_path):
    # The first point of PILArNet-M-mini: 20 keV, which an electron loses in about 0.001 cm.
    point = [189, 312, 379, 0.020386, 0.020386, 2.3186, 231, 0.0010605]
    event = _one_event(tmp_path, [[1, -1, -1, -1, 4, -1]], np.array([point]))
    assert event.energy / event.path_length == pytest.approx(19.2, abs=0.1)


@pytest.mark.parametrize("order", [1, -1])
def test_events_with_and_without_path_lengths_share_a_store(tmp_path, order):
    known = _one_event(tmp_path, [[1, -1, -1, -1, 4, -1]])
    write_events(tmp_path / "both.h5", [known, replace(known, path_length=None)][::order])
    lengths = [event.path_length for event in open_events(tmp_path / "both.h5")]
    assert lengths == ([1, 0] if order == 1 else [None, None])


def test_truth_comes_from_the_leading_fragment_or_else_the_largest(tmp_path):
    event = _one_event(
        tmp_path,
        [
            [1, -1, -1, -1, 4, -1],
            [3, 8, 7, 0, 0, 1],
            [1, 7, 7, 0, 2, 0],
            [1, 11, 40, 1, 3, 1],
            [2, 12, 40, 1, 1, 4],
        ],
    )
    assert event.particle.tolist() == [-1, 0, 0, 0, 0, 1, 1, 1]
    assert event.semantic.tolist() == [4, 0, 0, 0, 2, 3, 1, 1]
    assert event.particles.shape.tolist() == [2, 1]
    assert event.particles.pid.tolist() == [0, 4]


def test_species_outside_the_five_classes_are_unlabelled(tmp_path):
    event = _one_event(tmp_path, [[1, 0, 0, 0, 1, 5], [1, 1, 1, 0, 1, 6], [1, 2, 2, 0, 1, -1]])
    assert event.particles.pid.tolist() == [-1, -1, -1]


@pytest.mark.parametrize("width", [6, 9, 11])
def test_primary_flags_are_found_in_every_packing(tmp_path, width):
    extra = np.full((2, width), 1.0)
    extra[0, 5] = 0
    path = write_rows(
        tmp_path / "m.h5",
        point=[[], np.ones((2, 8))],
        cluster=[[], [[1, 0, 0, 0, 1, 2], [1, 1, 1, 0, 1, 2]]],
        cluster_extra=[[], extra],
    )
    empty, event = open_events(path)
    assert len(empty) == len(empty.particles) == 0
    assert event.particles.primary.tolist() == [False, True]


def test_thirty_cluster_values_are_read_by_revision(tmp_path):
    clusters = [[1, row, row, 0, 1] for row in range(6)]
    path = write_rows(tmp_path / "m.h5", point=[np.ones((6, 8))], cluster=[clusters])
    assert len(open_events(path)[0].particles) == 6


@pytest.mark.parametrize(
    ("clusters", "points", "message"),
    [
        ([[3, 0, 0, 0, 1, 2]], np.ones((2, 8)), "add up to 3, but there are 2"),
        ([[1, 0, 0, 0, 1, 2]], np.ones(7), "rows of 8"),
        ([[1, 0, 0, 0, 1, 2]], np.full((1, 8), 0.5), "0.5 is not a whole number"),
        ([[1, 0, 0, 0, 1, 2]], [[1, 1, 1, np.nan, 0, 0, 0, 0]], "energy nan"),
        ([[1, 0, 0, 0, 1, 2212]], None, "2212 is not a particle class"),
    ],
)
def test_a_fault_names_the_file_entry_and_cause(tmp_path, clusters, points, message):
    with pytest.raises(InputError, match=rf"m\.h5, entry 0: .*{message}"):
        _one_event(tmp_path, clusters, points)


def test_simulated_events_survive_the_layout(multi_events, tmp_path):
    events = open_events(write_pilarnet_m(tmp_path / "m.h5", multi_events[:5], revision=3))
    for ours, theirs in zip(multi_events[:5], events, strict=True):
        present = np.unique(ours.particle[ours.particle >= 0])
        np.testing.assert_array_equal(theirs.coords, ours.coords)
        np.testing.assert_array_equal(theirs.particles.primary, ours.particles.primary[present])
