"""Ids, weights and variables, from each reader through the store and the cache to a batch."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from lightning.pytorch.plugins.precision import HalfPrecision

from lightning_uq import InputError
from lightning_uq.data import Shift, describe, open_events, prepare, write_events
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.prediction import BatchPrediction, Prediction
from tests.data.readers.larcv_files import particles, write_larcv2, write_larcv3
from tests.factories import assert_same_event, event_of, line, write_rows

BIG = 2**62 + 1
IMAGE = {"coords": np.arange(12).reshape(4, 3), "energy": [1, 2, 3, 4]}


def numbered(number):
    """A muon along z, a proton that leaves along x, and a Michel electron."""
    event = event_of(
        line((50, 50, 20), (0, 0, 1), 12),
        line((89, 20, 20 + number), (1, 0, 0), 12),
        line((50, 51, 33), (0, 1, 0), 11),
        shape=[1, 1, 2],
        pid=[2, 4, 1],
        start=[(50, 50, 20), (89, 20, 20), (-1, -1, -1)],
        end=[(50, 50, 31), (93, 20, 17), (-1, -1, -1)],
        kinetic_energy=[100, 200, -1],
        particle_id=[BIG, BIG + 2, 7],
    )
    truth = replace(event.particles, variables={"dedx": [0.1, 0.2, 0.3]})
    ids = {"run": 9000, "subrun": 7, "event_id": BIG + number}
    return replace(event, particles=truth, **ids, weight=number + 0.1, variables={"mode": number})


def read_npz(tmp_path, **arrays):
    np.savez(tmp_path / "mine.npz", **IMAGE | arrays)
    return list(open_events(tmp_path / "mine.npz"))


@pytest.mark.parametrize("write", [write_larcv2, write_larcv3])
def test_larcv_gives_its_ids_and_kinetic_energies(tmp_path, write):
    truth = particles([2212, 1000010020], id=[5, 3], energy_init=[1038, 2000])
    clusters = [[(1, 1, 1, 2.0)], [(2, 2, 2, 1.0)]]
    (event,) = open_events(write(tmp_path / "f", BIG, cluster3d_a=clusters, particle_a=truth))
    assert event.scalars() == {"run": 1, "subrun": 0, "event_id": BIG}
    assert event.particles.particle_id.tolist() == [5, 3]
    assert event.particles.kinetic_energy == pytest.approx([1038 - 938.272, -1])


def test_pilarnet_m_gives_its_group_ids_and_kinetic_energies(tmp_path):
    path = write_rows(
        tmp_path / "m.h5",
        point=[np.ones((2, 8))],
        cluster=[[[1, 40, 40, 0, 1, 4], [1, 9, 9, 0, 1, 2]]],
        cluster_extra=[[[400, 0.3, 0, 0, 0], [-1] * 5]],
    )
    (event,) = open_events(path)
    assert event.particles.particle_id[event.particle].tolist() == [40, 9]
    assert event.particles.kinetic_energy[event.particle] == pytest.approx([100, -1])


def test_an_npz_has_ids_weights_and_variables_of_events_and_of_particles(tmp_path):
    arrays = {
        "event": [BIG + 1, BIG, BIG + 1, BIG + 1],
        "Run": 9000,
        "Weight": [0.5, 2, 0.5, 0.5],
        "particle": [BIG, 1, BIG, 3],
        "true E": [1.5, np.nan, 1.5, 1.5],
        "Charge": [-1, 1, -1, 0],
        "time": [1, 2, 3, 4],
        "label": 1,
        "words": ["a"],
    }
    first, second = read_npz(tmp_path, **arrays)
    expected = {"run": 9000, "event_id": BIG + 1, "weight": 0.5, "true_E": 1.5}
    assert (first.event_id, first.weight, second.scalars()) == (BIG, 2, expected)
    assert second.particles.particle_id[second.particle].tolist() == [BIG, BIG, 3]
    assert second.particles.variables["Charge"][second.particle].tolist() == [-1, -1, 0]
    assert "arrays were not read (time, label, words)" in describe(tmp_path / "mine.npz")["notes"]


def test_runs_that_number_their_events_alike_stay_apart(tmp_path):
    events = read_npz(tmp_path, event=[1, 1, 1, 2], run=[8, 7, 8, 7])
    found = [(each.run, each.event_id, each.energy.tolist()) for each in events]
    assert found == [(7, 1, [2]), (8, 1, [1, 3]), (7, 2, [4])]


def test_an_npz_may_have_one_value_for_each_event(tmp_path):
    events = read_npz(tmp_path, event=[3, 3, 3, 8], weight=[0, 4], subrun=[5, 6], pot=[1, 2])
    found = [(each.weight, each.subrun, each.variables) for each in events]
    assert found == [(0, 5, {"pot": 1}), (4, 6, {"pot": 2})]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"weight": -1}, "weight is -1"),
        ({"weight": np.inf}, "weight is inf"),
        ({"weight": [1, 1, 1, 2]}, "differ in their weight"),
        ({"weight": [1, 2], "event": [8, 3, 3, 3]}, "in rising order"),
        ({"run": 1.5}, "run holds 1.5"),
        ({"event": np.uint64(2**63)}, "fit in an int64"),
    ],
)
def test_a_bad_id_or_weight_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=rf"mine\.npz.*{message}"):
        read_npz(tmp_path, **arrays)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": np.nan}, "weight is nan"),
        ({"run": "nine"}, "run holds nine"),
        ({"variables": {"entropy": 1}}, "cannot be called 'entropy'"),
        ({"variables": {"dedx": 1}}, "both have a variable dedx"),
        ({"variables": {"pot": [1, 2]}}, "the variable pot has shape"),
    ],
)
def test_an_event_refuses_what_the_outputs_could_not_hold(change, message):
    with pytest.raises(InputError, match=message):
        replace(numbered(0), **change)


def test_the_store_and_a_shift_keep_them_all(tmp_path):
    events = [numbered(number) for number in range(3)]
    write_events(tmp_path / "a.h5", events)
    prepare(tmp_path / "a.h5", tmp_path / "b.h5")
    for written, read in zip(events, open_events(tmp_path / "b.h5"), strict=True):
        assert_same_event(written, read)
        shifted = Shift(rotation_deg=30, threshold_mev=0.1)(read)
        assert shifted.scalars() == written.scalars()
        assert shifted.particles.variables["dedx"].tolist() == [0.1, 0.2, 0.3]


def test_a_store_takes_events_with_and_without_them(tmp_path):
    full = numbered(2)
    truth = replace(full.particles, particle_id=None, kinetic_energy=None, variables={})
    bare = replace(event_of(full.coords), particle=full.particle, particles=truth)
    write_events(tmp_path / "old.h5", [bare])
    write_events(tmp_path / "new.h5", [bare, full, replace(bare, variables={"mode": 0.5})])
    for name, version in (("old.h5", 1), ("new.h5", 2)):
        with h5py.File(tmp_path / name) as file:
            assert file.attrs["format_version"] == version
    first, second, third = open_events(tmp_path / "new.h5")
    assert_same_event(second, full)
    assert (first.run, first.weight, third.variables) == (None, 1, {"mode": 0.5})
    assert (
        third.particles.particle_id.tolist() == third.particles.kinetic_energy.tolist() == [-1] * 3
    )


@pytest.mark.parametrize("task", ["mpv", "single", "segmentation"])
def test_each_item_of_a_batch_has_them_exactly_even_in_half_precision(tmp_path, task):
    events = [numbered(number) for number in range(40)]
    write_events(tmp_path / "a.h5", events)
    settings = [f"data.path={tmp_path / 'a.h5'}", f"data.cache={tmp_path}", "data.leave_out=[muon]"]
    dataset = build_data(load_config(task, settings[: 2 if task == "segmentation" else 3])).dataset
    shifted = dataset.shifted(Shift(energy_scale=2), np.array([3, 30]))
    predictions = []
    for batch in (dataset.batch([30, 3]), shifted.batch([3])):
        batch = HalfPrecision("bf16-true").convert_input(batch).to(torch.device("cpu"))
        assert batch.weight.tolist() == [events[n].weight for n in batch.event]
        probs = Prediction.from_probs(torch.full((len(batch.event), 5), 0.2))
        predictions.append(BatchPrediction.for_batch(probs, batch, "abcde"))
    table = Prediction.concat(predictions).to_pandas()
    row = events[0].particle[table["item"]] if task == "segmentation" else table["item"]
    assert (table["event_id"] == BIG + table["event"]).all()
    assert (table["mode"] == table["event"]).all()
    assert (table["weight"] == table["event"] + 0.1).all()
    for name, values in {
        "particle_id": [BIG, BIG + 2, 7],
        "dedx": [0.1, 0.2, 0.3],
        "kinetic_energy": [100, 200, np.nan],
        "cos_theta": [1, -0.6, np.nan],
        "contained": [1, 0, 1],
        "valid": [True, True, task != "mpv"],
    }.items():
        np.testing.assert_array_equal(table[name], np.array(values)[row], name)
