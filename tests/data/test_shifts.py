from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data import Event, Shift
from lightning_uq.data.connected_voxels import touching_groups
from tests.factories import assert_same_event, event_of, line

STRONG = {
    "rotation_deg": 37,
    "recombination_cm_per_mev": 0.07,
    "lifetime_ms": 2,
    "diffusion_mm": 2,
    "energy_scale": 0.8,
    "noise_mev": 0.2,
    "threshold_mev": 0.3,
    "dead_fraction": 0.3,
}


def in_order(event):
    order = np.lexsort(event.coords.T)
    names = ("coords", "energy", "semantic", "particle")
    return replace(event, **{name: getattr(event, name)[order] for name in names})


def test_no_strength_gives_the_very_event(multi_events):
    assert Shift(seed=5, lifetime_ms=np.inf)(multi_events[0]) is multi_events[0]


def test_energies_by_hand():
    event = event_of(np.array([[0, 0, 0], [533, 0, 0]]), energy=[0.63, 6.3], grid=(768,) * 3)
    assert Shift(energy_scale=0.9)(event).energy == pytest.approx([0.567, 5.67])
    # 533.5 voxels are 1.6 m, which take a millisecond.
    assert Shift(lifetime_ms=2)(event).energy[1] == pytest.approx(6.3 * np.exp(-0.5), rel=1e-3)
    # The first is minimum-ionising, and the second has 21 MeV/cm.
    quenched = Shift(recombination_cm_per_mev=0.1)(event).energy
    assert quenched == pytest.approx([0.63, 6.3 * 1.21 / 3.1])
    assert Shift(threshold_mev=1)(event).coords.tolist() == [[533, 0, 0]]


@pytest.mark.parametrize(("x", "sigma"), [(99, 1.496), (24, 0.742)])
def test_diffusion_is_that_of_sampled_electrons(x, sigma):
    event = event_of(np.array([[x, 50, 50]]), energy=[1e5], grid=(100,) * 3)
    spread = Shift(diffusion_mm=4.5)(event)
    rng = np.random.default_rng(0)
    landed = np.floor(50 + rng.random(10**6) + sigma * rng.normal(size=10**6)).astype(int)
    ours = np.bincount(spread.coords[:, 1], spread.energy, 100) / spread.energy.sum()
    np.testing.assert_allclose(ours, np.bincount(landed, minlength=100) / 1e6, atol=3e-3)
    assert spread.coords.max() < 100


def test_noise_has_its_width_and_follows_the_seed():
    event = event_of(line((0, 0, 0), (0, 1, 0), 5000), energy=np.full(5000, 9.0))
    noisy = [Shift(noise_mev=0.5, seed=seed)(event).energy for seed in (0, 0, 1)]
    assert (noisy[0].mean(), noisy[0].std()) == pytest.approx((9, 0.5), abs=0.02)
    assert (noisy[0] == noisy[1]).all()
    assert (noisy[0] != noisy[2]).any()


def test_dead_wires_are_the_same_in_every_event_and_only_grow():
    def alive(fraction, y):
        event = event_of(line((0, y, 0), (0, 0, 1), 800), grid=(800,) * 3)
        return set(Shift(dead_fraction=fraction)(event).coords[:, 2].tolist())

    assert len(alive(0.1, 0)) == 720
    assert alive(0.3, 0) < alive(0.1, 0) == alive(0.1, 7)


def test_four_quarter_turns_give_the_event_back(multi_events):
    event = turned = multi_events[0]
    for _ in range(4):
        turned = Shift(rotation_deg=90)(turned)
    assert_same_event(in_order(turned), in_order(event))
    point = event_of(np.array([[60, 50, 3]]), start=[[60.0, 50, 3]])
    turned = Shift(rotation_deg=90)(point)
    assert turned.coords.tolist() == turned.particles.start.tolist() == [[50, 60, 3]]


@given(st.floats(-360, 360))
def test_a_rotation_keeps_the_energy_and_leaves_a_track_in_one_piece(degrees):
    turned = Shift(rotation_deg=degrees)(event_of(line((20, 30, 5), (1, 0, 0), 60)))
    assert turned.energy.sum() == 60
    assert len(touching_groups(turned.coords, np.zeros(len(turned), int))[1]) == 1


@pytest.mark.parametrize("name", STRONG)
def test_labels_stay_with_their_particles(name):
    tracks = line((90, 20, 10), (0, 0, 1), 60), line((90, 80, 80), (-1, 0, -1), 60)
    event = event_of(*tracks, energy=np.linspace(0.1, 2, 120), shape=[1, 0], pid=[2, 1])
    shift = Shift(**{name: STRONG[name]})
    shifted = shift(event)
    assert not np.array_equal(shifted.energy, event.energy) or name == "rotation_deg"
    np.testing.assert_array_equal(shifted.semantic, event.particles.shape[shifted.particle])
    back = Shift(rotation_deg=-shift.rotation_deg)(shifted)
    np.testing.assert_array_equal(back.particle, back.coords[:, 1] > 50)
    assert shifted.particles.pid.tolist() == [2, 1]


def test_all_at_once_on_any_event_in_any_order(multi_events):
    shift, event = Shift(**STRONG | {"rotation_deg": 0}), multi_events[1]
    first, second = in_order(shift(event)), in_order(shift(in_order(event)))
    np.testing.assert_array_equal(first.coords, second.coords)
    np.testing.assert_allclose(first.energy, second.energy, atol=1e-5)
    assert (
        Shift(**STRONG)(Event(coords=event.coords, energy=event.energy, grid=event.grid)).semantic
        is None
    )
    assert not len(Shift(**STRONG)(event_of()))


@pytest.mark.parametrize("bad", [{"energy_scale": -1}, {"lifetime_ms": 0}, {"diffusion_mm": 50}])
def test_impossible_strengths_are_refused(bad):
    with pytest.raises(InputError, match=f"shift.{next(iter(bad))}"):
        Shift(**bad)(event_of())
