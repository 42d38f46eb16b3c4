"""The response, against values worked by hand and against electrons drifted one at a time."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data import Event, open_events, write_events
from lightning_uq.data.event import voxel_keys
from lightning_uq.detector import NUISANCES, Response, load_preset
from lightning_uq.detector.recombination import MEV_PER_ELECTRON, survival

ICARUS = load_preset("icarus")
QUIET = replace(ICARUS, noise_electrons=0, threshold_electrons=0, dead_fraction=0)
SHARP = replace(QUIET, diffusion_scale=0)


def voxels(coords, energy=0.63, path_cm=0.3, **more):
    ones = np.ones(len(coords), np.float32)
    lengths = None if path_cm is None else path_cm * ones
    coords = np.array(coords, np.int32)
    return Event(coords=coords, energy=energy * ones, grid=(768,) * 3, path_length=lengths, **more)


def apart(x, count=2500):
    """Voxels at one x, too far apart to share charge."""
    return [(x, 10 + 10 * (n // 50), 10 + 10 * (n % 50)) for n in range(count)]


def by_voxel(event):
    return dict(zip(voxel_keys(event.coords).tolist(), event.energy.tolist(), strict=True))


@pytest.mark.parametrize("name", ["icarus", "sbnd", "dune_nd"])
def test_a_minimum_ionising_track_keeps_18_000_electrons_in_3_mm(name):
    share = survival(load_preset(name), np.array(2.1))
    assert share == pytest.approx(0.69, abs=0.02)
    assert 0.63 * share / MEV_PER_ELECTRON == pytest.approx(18_300, abs=500)


def test_the_threshold_is_on_the_charge_that_arrives():
    # ξ = 0.204 × 2.1 / (1.396 × 0.4938), R = 0.67939, and 120.15 cm of drift take 0.7624 ms.
    electrons = 0.63 / 23.6e-6 * 0.67939 * math.exp(-0.76237 / 3)
    lit = [
        len(Response(replace(SHARP, threshold_electrons=electrons * each))(voxels([(400, 5, 5)])))
        for each in (0.999, 1.001)
    ]
    assert lit == [1, 0]


@pytest.mark.parametrize("name", ["icarus", "dune_nd"])
@pytest.mark.parametrize("dedx", [0.2, 2.1, 10, 40])
def test_the_nominal_calibration_gives_the_energy_back(name, dedx):
    quiet = {"noise_electrons": 0, "threshold_electrons": 0, "dead_fraction": 0}
    event = voxels([(x, 5, 5) for x in range(5, 760, 9)], 0.3 * dedx)
    measured = Response(replace(load_preset(name), **quiet))(event)
    assert measured.energy.sum() == pytest.approx(event.energy.sum(), rel=5e-3)


def _inverse_box(visible, beta=0.204):
    b = beta / (1.396 * 0.4938)
    return (math.exp(b * visible) - 0.904) / b


def _box(dedx, beta=0.204):
    b = beta / (1.396 * 0.4938)
    return math.log(0.904 + b * dedx) / b


@pytest.mark.parametrize("is_measured", [False, True])
@pytest.mark.parametrize("dedx", [2.1, 15])
@pytest.mark.parametrize(
    ("settings", "visible"),
    [
        ({"pulls": {"gain": 2.5}}, lambda dedx: 1.05 * _box(dedx)),
        ({"pulls": {"lifetime": -2}}, lambda dedx: math.exp(-0.76237 * 0.2 / 3) * _box(dedx)),
        ({"pulls": {"recombination": 1}}, lambda dedx: _box(dedx, 0.212)),
        ({"uncorrected_lifetime_ms": 10}, lambda dedx: math.exp(-0.076237) * _box(dedx)),
        ({"uncorrected_lifetime_ms": 3}, lambda dedx: math.exp(-0.76237 / 3) * _box(dedx)),
        ({"true_recombination": "birks"}, lambda dedx: 0.8 * dedx / (1 + 0.0705 * dedx)),
    ],
)
def test_a_variation_leaves_what_the_calibration_does_not_know(
    settings, visible, dedx, is_measured
):
    event = voxels([(400, 5, 5)], 0.3 * dedx, is_measured=is_measured)
    (energy,) = Response(SHARP, **settings)(event).energy
    assert energy == pytest.approx(0.3 * _inverse_box(visible(dedx)), rel=2e-4)


def test_the_drift_turns_at_each_cathode_and_anode():
    coords = np.array([[0, 0, 0], [493, 0, 0], [494, 0, 0], [767, 0, 0], [-3, 0, 0]])
    np.testing.assert_allclose(
        Response(ICARUS).drift_cm(coords), [0.15, 148.05, 148.05, 66.15, 0.75]
    )
    moved = Response(replace(ICARUS, anode_cm=100, pitch_cm=0.4))
    np.testing.assert_allclose(moved.drift_cm(coords[:2]), [99.8, 97.4])


def test_diffusion_equals_electrons_drifted_from_an_evenly_filled_voxel():
    # After 2.3 m, σ is 1.1 mm along the drift and 1.6 mm across it.
    response = Response(replace(QUIET, drift_cm=250))
    measured = response(replace(voxels([(766, 50, 50)], 6.3, 3), grid=(800,) * 3))
    rng = np.random.default_rng(0)
    start = rng.random((400_000, 3)) + np.array([766, 50, 50])
    arrived = np.floor(start + rng.normal(size=start.shape) * [1.08, 1.602, 1.602] / 3)
    keys, counts = np.unique(voxel_keys(arrived), return_counts=True)
    ours = by_voxel(measured)
    np.testing.assert_allclose([ours.get(k, 0) / 6.3 for k in keys], counts / 400_000, atol=2e-3)


def test_noise_has_its_width_and_is_the_same_under_every_pull():
    event, noisy = voxels(apart(0)), Response(replace(SHARP, noise_electrons=500))
    electrons = 0.63 / 23.6e-6 * 0.67939
    noise, more = ((r(event).energy / 0.63 - 1) * electrons for r in (noisy, noisy.pulled(noise=2)))
    assert (noise.mean(), noise.std()) == pytest.approx((0, 500), abs=25)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.06
    np.testing.assert_allclose(more, 1.2 * noise, atol=0.1)
    assert abs(np.corrcoef(replace(noisy, seed=1)(event).energy, noise)[0, 1]) < 0.06
    smeared = Response(SHARP, smearing=0.15)(event).energy
    assert smeared.std() / 0.63 == pytest.approx(0.15, abs=0.008)


@pytest.mark.parametrize("readout", ["wires", "pixels"])
def test_dead_channels_take_their_share_and_a_pull_only_adds_to_them(readout):
    event = voxels([(x, y, z) for x in (5, 9) for y in (5, 9) for z in range(768)])
    response = Response(replace(SHARP, dead_fraction=0.2, readout=readout))
    lit, fewer = (each(event).coords for each in (response, response.pulled(dead_channels=100)))
    assert (len(lit) / len(event), len(fewer) / len(event)) == pytest.approx((0.8, 0.7), abs=0.045)
    assert np.isin(voxel_keys(fewer), voxel_keys(lit)).all()
    assert set(np.bincount(lit[:, 2])) == ({0, 4} if readout == "wires" else {0, 2, 4})


def test_wires_keep_the_tails_of_a_track_and_pixels_lose_them():
    track = voxels([(450, 50, z) for z in range(50, 250)])
    cut = replace(QUIET, threshold_electrons=3000)
    wires, pixels = (Response(replace(cut, readout=each))(track) for each in ("wires", "pixels"))
    assert len(wires) == len(pixels) == 200
    assert wires.energy.sum() == pytest.approx(126, rel=0.01)
    # A voxel keeps 1 − 2σ/√(2π) on each axis, and σ is 0.276 and 0.409 voxels.
    assert pixels.energy.sum() / 126 == pytest.approx(0.78 * 0.676, abs=0.01)


def test_a_clipped_voxel_has_its_tracks_dedx_with_or_without_path_lengths():
    lengths = np.array([0.3, 0.01, 0.3], np.float32)
    proton = voxels([(400, 5, 5), (400, 6, 5), (400, 6, 6)], 15 * lengths, lengths)
    response = Response(SHARP, {"gain": 2.5})
    for known in (lengths, None, 0 * lengths):
        ratio = response(replace(proton, path_length=known)).energy / proton.energy
        np.testing.assert_allclose(ratio, _inverse_box(1.05 * _box(15)) / 15, rtol=1e-4)


def test_labels_stay_right_and_all_else_passes_through(multi_events):
    event = replace(multi_events[0], run=7, event_id=3, weight=0.5, variables={"q2": 1.5})
    measured = Response(ICARUS)(event)
    assert measured.scalars() == event.scalars()
    assert measured.particles is event.particles
    assert measured.energy.sum() == pytest.approx(event.energy.sum(), rel=0.03)
    assert len(np.unique(voxel_keys(measured.coords))) == len(measured) > len(event)
    labels = np.c_[event.semantic, event.particle]
    for place, own in zip(
        measured.coords, np.c_[measured.semantic, measured.particle], strict=True
    ):
        distance = np.abs(event.coords - place).max(axis=1)
        near = distance == 0 if distance.min() == 0 else distance <= 2
        assert (labels[near] == own).all(axis=1).any()


@settings(max_examples=25)
@given(
    st.lists(st.tuples(*[st.integers(-2, 6)] * 3, st.floats(0, 30)), max_size=30),
    st.dictionaries(st.sampled_from(list(NUISANCES)), st.floats(-3, 3)),
    st.randoms(),
)
def test_any_event_is_measured_alike_in_any_order(rows, pulls, random):
    def measured(rows):
        table = np.array(rows).reshape(-1, 4)
        event = voxels(table[:, :3] + [400, 0, 0], table[:, 3].astype(np.float32), None)
        return by_voxel(Response(ICARUS, pulls)(event))

    assert measured(random.sample(rows, len(rows))) == pytest.approx(measured(rows), rel=1e-5)


def test_an_event_is_measured_only_once_also_through_a_store(multi_events, tmp_path):
    response = Response(ICARUS)
    write_events(tmp_path / "mixed.h5", [multi_events[0], response(multi_events[1])])
    first, second = open_events(tmp_path / "mixed.h5")
    assert (first.is_measured, second.is_measured) == (False, True)
    assert response(second) is second
    with pytest.raises(InputError, match=r"detector\.pull\.noise needs deposited energies"):
        response.pulled(noise=1)(second)
