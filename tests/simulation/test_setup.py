import sys

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import open_events, sample_path
from lightning_uq.simulation import simulate


def test_missing_data_is_reported_and_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_UQ_GEANT4_DATA", str(tmp_path))
    with pytest.raises(InputError, match="make geant4"):
        simulate("multi", events=1, seed=0, output=tmp_path / "events.h5")
    assert "geant4_pybind" not in sys.modules
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"events": 0}, {"seed": -1}, {"workers": 0}, {"kind": "both"}])
def test_impossible_arguments_are_named(tmp_path, change):
    arguments = {"kind": "multi", "events": 1, "seed": 0, "output": tmp_path / "events.h5"}
    with pytest.raises(InputError, match=next(iter(change))):
        simulate(**arguments | change)


def test_an_existing_file_is_not_overwritten(small_store):
    with pytest.raises(InputError, match="exists already"):
        simulate("multi", events=1, seed=0, output=small_store)


def test_bundled_single_particles_have_the_expected_sizes():
    voxels = [[] for _ in range(5)]
    for event in open_events(sample_path("single")):
        assert event.particles.primary.tolist().count(True) == event.particles.primary[0] == 1
        voxels[event.particles.pid[0]].append(len(event))
    assert [np.mean(each) for each in voxels] == pytest.approx([1470, 1470, 900, 900, 200], rel=0.2)


def test_bundled_labels_agree_with_each_other(multi_events):
    for event in multi_events:
        assert len(np.unique(event.coords, axis=0)) == len(event)
        assert event.energy.min() >= 0.01
        np.testing.assert_array_equal(event.particle < 0, event.semantic == 4)
        truth = event.particles
        np.testing.assert_array_equal(truth.shape[event.particle[event.semantic == 1]], 1)
        tracks = truth.primary & (truth.interaction == 0) & (truth.shape == 1)
        assert not tracks.any() or np.ptp(truth.start[tracks], axis=0).max() <= 1
