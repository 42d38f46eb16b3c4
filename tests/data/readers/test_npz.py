import zipfile
from collections import Counter

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import describe, open_events

IMAGE = {"coords": np.arange(12.0).reshape(4, 3), "energy": [1, 2, 3, 4]}


def read(tmp_path, **arrays):
    np.savez(tmp_path / "mine.npz", **IMAGE | arrays)
    return list(open_events(tmp_path / "mine.npz"))


def test_an_image_needs_no_labels(tmp_path):
    (event,) = read(tmp_path)
    assert event.coords.tolist() == IMAGE["coords"].tolist()
    assert (event.semantic, event.particle, event.particles) == (None, None, None)


def test_several_events_with_labels_in_any_letter_case(tmp_path):
    labels = {"Particle": [0, 0, 1, -1], "PDG": [13, 321, 22, 0], "semantic": [[1], [1], [0], [4]]}
    first, second = read(tmp_path, event=[7, 3, 7, 7], grid=[20, 30, 40], **labels)
    assert (first.energy.tolist(), first.particles.pid.tolist()) == ([2], [-1])
    assert (second.particle.tolist(), second.grid) == ([0, 1, -1], (20, 30, 40))
    assert (second.particles.pid.tolist(), second.particles.shape.tolist()) == ([2, 0], [1, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"coords": np.ones((4, 2))}, "3D images need"),
        ({"coords": np.full((4, 3), 0.3)}, "0.3 is not a whole number"),
        ({"energy": [1, 2]}, "but there are 4 voxels"),
        ({"energy": [1, 2, -3, 4]}, "entry 0: voxel 2 has energy -3"),
        ({"energy": np.array([{}] * 4)}, "Nothing is unpickled"),
        ({"pid": [0, 0, 1, 1]}, "differ in their pid"),
    ],
)
def test_a_fault_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"mine\.npz.*{message}"):
        read(tmp_path, **arrays)


def test_a_huge_array_is_refused_by_its_header(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name in IMAGE:
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": (10**11, 3)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="past the limit"):
        open_events(tmp_path / "huge.npz")


def test_voxels_outside_the_grid_or_of_great_energy_are_noted(tmp_path):
    coords = [[0, 0, 0], [9, 19, 29], [10, 0, 0], [0, -1, 0]]
    np.savez(tmp_path / "odd.npz", coords=coords, energy=[1, 1e6, 1, 1], grid=[10, 20, 30])
    assert describe(tmp_path / "odd.npz")["notes"] == {
        "voxels of odd.npz lie outside its grid of 10 × 20 × 30, and are kept": 2,
        "voxels of odd.npz have an energy over 10,000 MeV. Check the unit": 1,
    }


@pytest.mark.parametrize("energy", [1e38, 1e39])
def test_an_energy_that_would_overflow_is_refused(tmp_path, energy):
    np.savez(tmp_path / "odd.npz", coords=np.eye(3), energy=[1, energy, 1])
    with pytest.raises(InputError, match=r"odd\.npz, entry 0: voxel 1 has energy 1e\+3[89]"):
        open_events(tmp_path / "odd.npz")[0]


def test_arrays_that_differ_only_in_case_are_ambiguous(tmp_path):
    np.savez(tmp_path / "odd.npz", coords=np.eye(3), energy=np.ones(3), Energy=np.zeros(3))
    with pytest.raises(InputError, match="differ only in case"):
        open_events(tmp_path / "odd.npz")


@pytest.mark.parametrize(("more", "notes"), [({}, 1), ({"weight": 3}, 0)])
def test_an_array_that_is_only_named_like_a_weight_is_noted(tmp_path, more, notes):
    read(tmp_path, event_weight=2.0, **more)
    found = Counter()
    open_events(tmp_path / "mine.npz").read(0, found)
    assert found["events are not weighted by 'event_weight'. For that, name it 'weight'"] == notes
