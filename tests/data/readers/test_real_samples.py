"""Published events in every container, against the counts that came with them."""

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import describe, open_events, prepare
from tests.factories import assert_same_event

CONTAINERS = [
    *(f"larcv3_v{version}_written.h5" for version in ("3.0.0", "3.2.0", "3.5.0")),
    *(f"larcv2_{year}_written.root" for year in (2018, 2024)),
    *(f"pilarnet_m_v{revision}_written.h5" for revision in (2, 3)),
]
RECOVERED = {0: "pilarnet_m_v2_test_event7675.npz", 2: "pilarnet_m_mini_test_event0.npz"}


def voxel_table(event):
    columns = [*event.coords.T, event.energy, event.semantic]
    if event.particles is not None:
        columns += [event.particle, np.append(event.particles.pid, -1)[event.particle]]
    return np.stack(columns, axis=1)[np.lexsort(event.coords.T)]


@pytest.mark.parametrize(
    ("entry", "energy", "sums", "semantic"),
    [
        (0, 905.454, [661394, 138681, 151798], [571, 706, 0, 0, 113]),
        (2, 709.336, [526248, 772009, 330551], [39, 964, 18, 120, 34]),
    ],
)
def test_the_recovered_events(real_samples, entry, energy, sums, semantic):
    (event,) = open_events(real_samples / RECOVERED[entry])
    assert event.energy.sum(dtype=float) == pytest.approx(energy, abs=1e-3)
    assert event.coords.sum(axis=0).tolist() == sums
    assert np.bincount(event.semantic).tolist() == semantic


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_voxels_and_survives_prepare(real_samples, tmp_path, name):
    events = open_events(real_samples / name)
    assert [len(event) for event in events] == [1390, 0, 1175]
    for entry, recovered in RECOVERED.items():
        (truth,) = open_events(real_samples / recovered)
        np.testing.assert_array_equal(voxel_table(events[entry]), voxel_table(truth))

    assert prepare(real_samples / name, tmp_path / "store.h5") == 3
    for pair in zip(events, open_events(tmp_path / "store.h5"), strict=True):
        assert_same_event(*pair)

    found = describe(real_samples / name)
    assert (found["events"], found["voxels"], found["grid"]) == (3, 2565, [768] * 3)
    assert found["energy"] == pytest.approx(905.454 + 709.336, abs=2e-3)
    assert list(found["semantic"].values()) == [610, 1670, 18, 120, 147]
    assert list(found["particles"].values()) == [2, 6, 5, 3, 4]
    assert found["tasks"] == ["single", "segmentation", "mpv"]


@pytest.mark.parametrize(
    "name", ["pilarnet_192px_00_event48.npz", "larcv2_2018_written_192px_event48.root"]
)
def test_the_first_release_with_its_old_codes(real_samples, name):
    (event,) = open_events(real_samples / name)
    assert event.energy.sum(dtype=float) == pytest.approx(572.148, abs=1e-3)
    assert event.coords.sum(axis=0).tolist() == [472340, 404743, 564697]
    assert np.bincount(event.semantic).tolist() == [1563, 1545 + 1367, 464, 241]
    found = describe(real_samples / name)
    assert found["tasks"] == ["segmentation"]
    assert "needs particle classes" in found["cannot_serve"]["mpv"]


def test_single_particles(real_samples):
    events = open_events(real_samples / "larcv2_2024_written_single_1024px.root")
    assert [len(event) for event in events] == [9, 555, 204, 345, 18]
    assert [event.particles.pid.item() for event in events] == [0, 1, 2, 3, 4]
    energies = [event.energy.sum() for event in events]
    assert energies == pytest.approx([4.809, 334.376, 117.235, 167.965, 61.900], abs=1e-3)
    assert events[0].grid == (1024,) * 3


def test_2d_images_are_refused(real_samples):
    with pytest.raises(InputError, match=r"electron\.root: it holds 2D images only"):
        open_events(real_samples / "electron.root")
