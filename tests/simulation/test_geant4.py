"""Real Geant4, against published physics."""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import pytest

from benchmarks.detector_steps import compared
from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import open_events, sample_path
from lightning_uq.data.event import Semantic, image_digest
from lightning_uq.runtime.processes import exit_with_parent
from lightning_uq.simulation import simulate, workers
from lightning_uq.simulation.generators import Primary
from lightning_uq.simulation.labelling import label_image
from lightning_uq.simulation.physics_data import check_installed
from tests.commands import is_alive, output_of, run, started, wait_for
from tests.extras import ARE_REQUIRED
from tests.factories import assert_same_event

try:
    check_installed()
except InputError:
    if ARE_REQUIRED:
        raise
    pytest.skip("run `make geant4` first", allow_module_level=True)

START = np.array([100.0, 1501.0, 1501.0])


def _along_x(pdg, energy):
    return Primary(pdg, energy, START, np.array([1.0, 0, 0]))


def _shoot(pdg, energy, count):
    rng = np.random.default_rng([abs(pdg), energy])
    return [workers._cube(3000.0).transport([_along_x(pdg, energy)], rng) for _ in range(count)]


@pytest.fixture(scope="module")
def shoot():
    spawn = get_context("spawn")
    with ProcessPoolExecutor(1, spawn, exit_with_parent, (os.getpid(),)) as pool:
        yield lambda *arguments: pool.submit(_shoot, *arguments).result()


def test_a_muon_near_the_minimum_loses_2_1_mev_per_cm_with_fluctuations(shoot):
    per_cm = []
    for history in shoot(-13, 300, 150):
        depth = history.start[:, 0] - START[0]
        per_cm += np.histogram(depth, np.arange(50, 251, 10), weights=history.energy)[0].tolist()
    assert np.mean(per_cm) == pytest.approx(2.1, abs=0.07)
    assert np.subtract(*np.percentile(per_cm, [84, 16])) / 2 > 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("pdg", "energy"), [(-13, 300), (2212, 200), (11, 100)])
def test_the_detector_response_agrees_with_the_same_physics_on_steps(shoot, pdg, energy):
    primary = [_along_x(pdg, energy)]
    found = sum(compared(each, label_image(each, primary, 1000)) for each in shoot(pdg, energy, 3))
    voxels, steps, _, measured, shared, _, estimated = found.T
    # The steps' energy includes a shower's blips that stay below the threshold.
    np.testing.assert_allclose(measured, steps, rtol=0.06)
    np.testing.assert_allclose(measured / measured[0], steps / steps[0], atol=0.01)
    np.testing.assert_allclose(estimated / estimated[0], steps / steps[0], atol=0.025)
    assert (shared > 0.7 * voxels).all()


@pytest.mark.parametrize(
    ("energy", "pstar_cm"), [(50, 2.30), (100, 7.82), (200, 25.98), (400, 81.52)]
)
def test_proton_range(shoot, energy, pstar_cm):
    lengths = [
        np.linalg.norm((history.stop - history.start)[history.track == 1], axis=1).sum() / 10
        for history in shoot(2212, energy, 60)
        if not any(track.process == "protonInelastic" for track in history.tracks.values())
    ]
    assert np.median(lengths) == pytest.approx(pstar_cm, rel=0.02)


def test_a_500_mev_photon_travels_20_cm_before_it_interacts(shoot):
    gaps = [history.start[history.time.argmin(), 0] - START[0] for history in shoot(22, 500, 300)]
    assert np.mean(gaps) / 10 == pytest.approx(20.4, abs=3 * 20.4 / np.sqrt(300))


@pytest.mark.parametrize(("pdg", "decaying"), [(-13, 1.0), (13, 0.26)])
def test_michel_electrons_of_stopped_muons(shoot, pdg, decaying):
    energies = []
    for history in shoot(pdg, 20, 300):
        truth = label_image(history, [_along_x(pdg, 20)], 1000).particles
        energies += truth.kinetic_energy[truth.shape == Semantic.MICHEL].tolist()
    assert len(energies) / 300 == pytest.approx(decaying, abs=0.08)
    if pdg == -13:
        assert 52.0 < max(energies) < 52.33
        assert np.mean(energies) == pytest.approx(0.7 * 52.83 - 0.511, abs=2)


def test_a_contained_shower_keeps_its_energy(shoot):
    for history in shoot(11, 200, 5):
        assert label_image(history, [_along_x(11, 200)], 1000).energy.sum() == pytest.approx(
            197, abs=12
        )


@pytest.mark.slow
def test_events_depend_on_seed_and_number_but_not_on_workers(tmp_path):
    simulate("multi", events=6, seed=0, output=tmp_path / "one.h5", workers=1)
    simulate("multi", events=7, seed=0, output=tmp_path / "three.h5", workers=3)
    simulate("multi", events=6, seed=1, output=tmp_path / "other.h5")
    one, three, other = (open_events(tmp_path / f"{n}.h5") for n in ("one", "three", "other"))
    for first, second in zip(one, three[:6], strict=True):
        assert_same_event(first, second)
    assert len({image_digest(event) for event in [*three, *other]}) == 13


@pytest.mark.slow
def test_a_killed_simulation_goes_on_to_the_same_events(tmp_path):
    words = ["simulate", "single", "--seed", 5, "--workers", 1, "--output", tmp_path / "a.h5"]
    with started(*words, "--events", 100_000) as process:
        (piece,) = wait_for(lambda: list(tmp_path.glob(".partial-a.h5/*/0.h5")))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert "leaked" not in output_of(process, -9)
    wait_for(lambda: not any(map(is_alive, children)), seconds=10)
    count = len(open_events(piece)) + 3
    assert "Resuming" in run(*words, "--events", count)
    assert [path.name for path in tmp_path.iterdir()] == ["a.h5"]
    simulate("single", events=count, seed=5, output=tmp_path / "whole.h5", workers=1)
    for pair in zip(*(open_events(tmp_path / name) for name in ("a.h5", "whole.h5")), strict=True):
        assert_same_event(*pair)


@pytest.mark.slow
def test_the_command_says_when_its_labels_are_not_those_of_the_bundled_events(tmp_path):
    said = run("simulate", "single", "--events", 1, "--seed", 1, "--output", tmp_path / "a.h5")
    assert "give --labels 1" in said


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["multi", "single"])
def test_the_command_makes_the_bundled_sample(tmp_path, capfd, kind):
    output = tmp_path / "new.h5"
    flags = ["--events", "4", "--seed", "2302", "--labels", "1", "--output", str(output)]
    assert main(["simulate", kind, *flags]) == 0
    assert capfd.readouterr().out == f"Wrote 4 events to {output}\n"
    # Another processor may round Geant4's steps differently, but the generated particles agree.
    for new, bundled in zip(open_events(output), open_events(sample_path(kind))[:4], strict=True):
        assert new.grid == bundled.grid
        assert new.particles.kinetic_energy[0] == bundled.particles.kinetic_energy[0]


@pytest.mark.parametrize(
    ("kind", "species", "pdg"),
    [("single", "kaon", 321), ("multi", "deuteron", 1_000_010_020), ("single", "pair", 0)],
)
@pytest.mark.slow
def test_an_unknown_species_is_one_primary_of_no_class(tmp_path, kind, species, pdg):
    simulate(kind, events=4, seed=0, output=tmp_path / "odd.h5", workers=1, species=species)
    for event in open_events(tmp_path / "odd.h5"):
        truth = event.particles
        (row,) = np.flatnonzero(truth.primary & (truth.pid < 0))
        assert (abs(truth.pdg[row]), truth.interaction[row]) == (pdg, 0)
        assert (event.particle == row).any()
        assert (truth.primary.sum() == 1) == (kind == "single")
