from importlib.resources import files

import numpy as np
import pytest

from lightning_uq.selection.definition import SelectConfig
from lightning_uq.selection.energies import EnergyIntervals, TurnOn, range_energy
from lightning_uq.selection.reconstruction import Geometry, track_lengths
from tests.factories import event_of, line


@pytest.mark.parametrize(
    ("name", "table", "tolerance"),
    [("muon", "muE_liquid_argon.table", 0.007), ("proton", "pE_liquid_argon.table", 0.012)],
)
def test_range_agrees_with_the_pdg_and_pstar(name, table, tolerance):
    """SPINE ships the PDG's table for muons and PSTAR's for protons, in g/cm²."""
    header, *rows = (files("spine") / "physics/data/csda" / table).read_text().splitlines()
    values = np.loadtxt(rows)
    energy, length = values[:, 0], values[:, header.split().index("CSDARange")] / 1.396
    used = (energy >= 20) & (energy <= 3000)
    assert used.sum() > 20
    np.testing.assert_allclose(range_energy(length[used], name), energy[used], rtol=tolerance)


def test_the_muon_threshold_is_a_range_of_50_cm():
    assert range_energy(np.array(50), "muon") == pytest.approx(143.425, rel=0.005)


def test_the_length_of_straight_and_bent_tracks_in_any_direction():
    rng, clouds, lengths = np.random.default_rng(0), [], np.linspace(10, 300, 30)
    for length, bend in zip(lengths, np.tile([1e-6, 1.0], 15), strict=True):
        angle = np.linspace(0, bend, 3000)
        arc = length / bend * np.c_[np.sin(angle), 1 - np.cos(angle), 0 * angle]
        turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        clouds.append(np.unique(np.floor(arc @ turn + rng.random(3)), axis=0))
    owner = np.repeat(np.arange(30), list(map(len, clouds)))
    found, _ = track_lengths(owner, np.concatenate(clouds), np.ones(len(owner)), 31)
    np.testing.assert_allclose(found[:30], lengths, atol=2)
    assert found[30] == 0


def test_stopping_tracks_of_geant4_get_their_energy(multi_events):
    geometry = Geometry.of(multi_events, 0.3, SelectConfig(), true_vertex=False)
    pid, true = (
        np.concatenate([getattr(event.particles, name) for event in multi_events])
        for name in ("pid", "kinetic_energy")
    )
    for kind in (2, 4):
        rows = (pid == kind) & geometry.contained & (geometry.interaction >= 0)
        assert rows.sum() > 100
        assert np.median(geometry.energies()[rows, kind] / true[rows]) == pytest.approx(1, abs=0.03)
    truth = Geometry.of(multi_events, 0.3, SelectConfig(), true_vertex=True)
    assert (geometry.flags["fiducial"] == truth.flags["fiducial"]).mean() > 0.8


def test_the_vertex_and_containment_by_hand():
    clouds = [line((50, 50, 50), (1, 0, 0), 50), line((50, 51, 50), (0, 1, 0), 10)]
    clouds += [line((10, 20, 20), (1, 0, 0), 40), line((10, 21, 20), (0, 1, 0), 10)]
    event = event_of(*clouds, interaction=[3, 3, 7, 7], primary=[1, 1, 1, 1])
    config = SelectConfig(fiducial_cm=6, containment_cm=1)
    geometry = Geometry.of([event, event], 0.3, config, true_vertex=False)
    assert geometry.interaction_id.tolist() == [3, 7, 3, 7]
    assert geometry.flags["fiducial"].tolist() == [True, False] * 2
    assert geometry.flags["contained"].tolist() == [False, True] * 2
    assert geometry.length[:4] == pytest.approx([14.7, 2.7, 11.7, 2.7])


def particles(rng, count):
    label, contained = rng.integers(0, 2, count), rng.random(count) < 0.5
    energy = rng.uniform(50, 500, count)
    escaped = rng.exponential(100 * (1 + label))
    true = np.where(contained, energy * rng.lognormal(0, 0.1 * (1 + label)), energy + escaped)
    return {"label": label, "contained": contained, "energy": energy, "true_energy": true}


def test_the_intervals_cover_in_each_class_and_containment():
    rng, covered = np.random.default_rng(0), []
    new = particles(rng, 4000)
    kind = new["label"] * 2 + new["contained"]
    for _ in range(100):
        fitted = EnergyIntervals.fit(
            0.8, 3, event=np.arange(800), weight=np.ones(800), **particles(rng, 800)
        )
        low, high = fitted(new["label"], new["contained"], new["energy"]).T
        is_held = (low <= new["true_energy"]) & (new["true_energy"] <= high)
        covered.append(np.bincount(kind, is_held) / np.bincount(kind))
    assert np.mean(covered, axis=0) == pytest.approx([0.805] * 4, abs=0.03)
    unseen = fitted(np.array([2, 2]), np.array([True, False]), np.array([0.0, 9.0]))
    assert unseen.tolist() == [[0, np.inf]] * 2


def test_the_turn_on_is_the_chance_of_being_over_the_threshold():
    limits, held_out = np.array([300, 0]), particles(np.random.default_rng(1), 100_000)
    turn_on = TurnOn.fit(limits, weight=np.ones(100_000), **held_out)
    energy = np.array([100, 200, 400, np.nan])[:, None].repeat(2, axis=1)
    found = turn_on(energy, np.zeros(4, bool), limits)
    assert found[:, 0] == pytest.approx([np.exp(-2), np.exp(-1), 1, 0], abs=0.04)
    assert found[:, 1].tolist() == [1, 1, 1, 0]
