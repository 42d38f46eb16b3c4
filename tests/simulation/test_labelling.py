"""The labelling rules, on histories written by hand. Geant4 is not needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq.data.event import Semantic
from lightning_uq.simulation.generators import Primary
from lightning_uq.simulation.history import History, Track
from lightning_uq.simulation.labelling import label_image
from tests.factories import line

SHOWER, TRACK, MICHEL, DELTA, LOW_ENERGY = Semantic


def run(start, count, step=(1, 0, 0)):
    return line(start, step, count)


def image(*tracks, energy=None, version=2):
    """Label tracks given as (parent, pdg, process, voxels), whose ids count from 1."""
    cells = np.concatenate([np.reshape(track[3], (-1, 3)) for track in tracks])
    ids = np.repeat(np.arange(1, len(tracks) + 1), [len(track[3]) for track in tracks])
    history = History(
        tracks={id: Track(*track[:3], len(track[3])) for id, track in enumerate(tracks, start=1)},
        track=ids,
        start=3.0 * cells + 1.5,
        stop=3.0 * cells + 1.5,
        time=np.arange(len(cells), dtype=float),
        energy=np.ones(len(cells)) if energy is None else np.array(energy)[ids - 1],
    )
    generated = [track for track in tracks if not track[0]]
    primaries = [Primary(t[1], 0, np.zeros(3), np.zeros(3), n) for n, t in enumerate(generated)]
    return label_image(history, primaries, 100, version)


def counts(event):
    return {Semantic(code): n for code, n in enumerate(np.bincount(event.semantic)) if n}


@pytest.mark.parametrize(("version", "short", "long"), [(1, 2, 3), (2, 10, 11)])
def test_a_muon_with_delta_rays_and_a_michel_electron(version, short, long):
    # Each delta ray's first voxel is the muon's too.
    event = image(
        (0, -13, "primary", run((29, 0, 0), 30, (-1, 0, 0))),
        (1, 11, "muIoni", run((10, 0, 0), short, (0, 1, 0))),
        (1, 11, "muIoni", run((20, 0, 0), long, (0, 1, 0))),
        (1, -11, "Decay", run((0, 0, 0), 8, (0, 0, 1))),
        (1, 12, "Decay", []),
        version=version,
    )
    assert counts(event) == {TRACK: 30 + short - 1, DELTA: long - 1, MICHEL: 7}
    assert event.particles.shape.tolist() == [TRACK, DELTA, MICHEL]
    assert event.particles.pid.tolist() == [2, 1, 1]
    assert event.particles.primary.tolist() == [True, False, False]
    assert event.particles.start[0].tolist() == [29, 0, 0]
    assert event.particles.end[0].tolist() == [0, 0, 0]
    assert event.energy.sum() == 38 + short + long


def test_a_long_delta_ray_that_stays_on_its_track_is_part_of_it():
    along = np.r_[run((5, 0, 0), 15), run((20, 1, 0), 9, (0, 1, 0))]
    event = image((0, 13, "primary", run((0, 0, 0), 30)), (1, 11, "muIoni", along))
    assert counts(event) == {TRACK: 39}
    assert event.particles.end.tolist() == [[29, 0, 0]]


@pytest.mark.parametrize(("neutrino", "shape"), [(-12, MICHEL), (14, SHOWER)])
def test_only_a_stopped_muon_that_decays_has_a_michel_electron(neutrino, shape):
    event = image(
        (0, 13, "primary", run((0, 0, 0), 5)),
        (1, 11, "muMinusCaptureAtRest", [(50, 50, 50)]),
        (1, 11, "muMinusCaptureAtRest", run((5, 0, 0), 12)),
        (1, neutrino, "muMinusCaptureAtRest", []),
    )
    assert counts(event) == {TRACK: 5, shape: 12, LOW_ENERGY: 1}


def test_a_pi0_gives_two_photons_whose_touching_fragments_merge():
    event = image(
        (0, 111, "primary", []),
        (1, 22, "Decay", []),
        (1, 22, "Decay", []),
        (2, 11, "conv", run((10, 0, 0), 6)),
        (2, -11, "conv", run((16, 1, 1), 5)),
        (4, 22, "eBrem", []),
        (6, 11, "compt", run((60, 0, 0), 10)),
        (3, 11, "compt", run((0, 50, 0), 11)),
    )
    assert counts(event) == {SHOWER: 22, LOW_ENERGY: 10}
    assert np.bincount(event.particle + 1).tolist() == [10, 11, 11]
    assert event.particles.pdg.tolist() == [22, 22]
    assert event.particles.primary.all()
    assert event.particles.start.tolist() == [[10, 0, 0], [0, 50, 0]]


def test_nuclei_and_neutron_recoils_are_tracks_only_when_long():
    event = image(
        (0, 2212, "primary", run((0, 0, 0), 4)),
        (1, 2112, "protonInelastic", [(90, 90, 90)]),
        (2, 2212, "neutronInelastic", run((0, 10, 0), 10)),
        (1, 1000010020, "protonInelastic", run((0, 20, 0), 11)),
        (1, 1000020040, "protonInelastic", run((0, 30, 0), 2)),
        (1, 2212, "protonInelastic", run((0, 40, 0), 2)),
    )
    assert counts(event) == {TRACK: 17, LOW_ENERGY: 13}
    assert event.particles.pid.tolist() == [4, -1, 4]


def test_a_shared_voxel_goes_by_class_then_by_energy_and_faint_ones_are_cut():
    event = image(
        (0, 13, "primary", run((0, 0, 0), 2)),
        (0, 2212, "primary", run((1, 0, 0), 2)),
        (0, 11, "primary", run((2, 0, 0), 12)),
        (0, 211, "primary", [(70, 70, 70)]),
        energy=[1, 2, 9, 0.009],
    )
    assert event.particle.tolist() == [0, 1, 1] + [2] * 11
    assert event.energy[:4].tolist() == [1, 3, 11, 9]
    assert event.particles.interaction.tolist() == [0, 1, 2, 3]


def test_a_photon_that_escapes_leaves_an_empty_image():
    event = image((0, 22, "primary", []))
    assert len(event) == 0
    assert event.particles.pid.tolist() == [0]


def test_a_voxel_has_the_length_of_the_steps_inside_it():
    # Steps of 1 mm along x, from 2 mm to 8 mm, through voxels of 3 mm.
    start = np.array([[x, 1.5, 1.5] for x in range(2, 8)], float)
    tracks, ones = {1: Track(0, 13, "primary", 100)}, np.ones(6)
    history = History(tracks, ones.astype(int), start, start + np.eye(3)[0], ones, ones)
    event = label_image(history, [Primary(13, 0, np.zeros(3), np.zeros(3))], 100)
    np.testing.assert_allclose(event.path_length, [0.1, 0.3, 0.2], rtol=1e-3)


@given(st.tuples(*[st.floats(3, 9)] * 3), st.tuples(*[st.floats(-1, 1)] * 3))
def test_a_step_is_shared_among_voxels_by_its_length_in_each(start, step):
    start, step = np.array([start]), np.array([step])
    whole = History({}, np.array([1]), start, start + step, np.zeros(1), np.ones(1))
    pieces = whole.cut_at_voxel_faces(3)
    shares = np.zeros((2, 4, 4, 4))
    np.add.at(shares[0], tuple(((pieces.start + pieces.stop) // 6).astype(int).T), pieces.energy)
    fine = start + (np.arange(2000)[:, None] + 0.5) / 2000 * step
    np.add.at(shares[1], tuple((fine // 3).astype(int).T), 1 / 2000)
    np.testing.assert_allclose(*shares, atol=1e-3)
