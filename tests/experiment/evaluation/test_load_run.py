import shutil
from dataclasses import replace

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import PARTICLE_CLASSES, Event, write_events
from lightning_uq.experiment import combine, fit, load_config, load_run, predict
from tests.factories import read_predictions


def assert_as_in_the_file(run, events, folder, overrides=()):
    write_events(folder / "new.h5", events)
    predict(run, folder / "new.h5", folder / "out.h5", overrides)
    file, found = (
        read_predictions(folder / "out.h5"),
        load_run(run, overrides).predict_events(events),
    )
    ours = vars(found) | found.extras | {"calibrated_probs": found.probs}
    ours["probs"] = found.extras["raw_probs"]
    for name in (
        "probs",
        "calibrated_probs",
        "entropy",
        "prediction_set",
        "novelty_p",
        "event",
        "item",
        "label",
    ):
        np.testing.assert_allclose(ours[name], file[name], rtol=1e-4, err_msg=name)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "method"),
    [("mpv", "mc_dropout"), ("mpv", "swag"), ("single", "laplace"), ("segmentation", "laplace")],
)
def test_a_loaded_run_predicts_as_the_command_does(trained, multi_events, tmp_path, task, method):
    run = trained(f"method={method}", task=task)
    moved = shutil.move(run.path, tmp_path / "moved")
    found = assert_as_in_the_file(moved, multi_events[100:105], tmp_path, ["data.batch_size=2"])
    assert (found.epistemic > 0).any()


@pytest.mark.slow
def test_a_mixed_ensemble_loads_with_what_its_members_fitted(quick, multi_events, tmp_path):
    runs = [fit(load_config("mpv", [*quick, f"method={m}"])) for m in ("laplace", "edl_br")]
    mixed = combine(runs, ["calibration.scaling=vector"])
    found = assert_as_in_the_file(mixed, multi_events[100:103], tmp_path)
    assert found.predicted.tolist() == found.probs.argmax(dim=1).tolist()


def test_the_table_has_a_row_for_each_item_and_a_column_for_each_class(trained, multi_events):
    found = load_run(trained()).predict_events(multi_events[100:102])
    table = found.to_pandas()
    assert len(table) == len(found.probs)
    assert table.groupby("event").size().index.tolist() == [0, 1]
    np.testing.assert_array_equal(table[[f"probs_{c}" for c in PARTICLE_CLASSES]], found.probs)
    assert table["prediction_set_muon"].dtype == bool


def test_events_may_be_unlabelled_empty_or_in_another_unit(trained, multi_events, caplog):
    model, event = load_run(trained(task="segmentation")), multi_events[100]
    bare = Event(coords=event.coords, energy=event.energy, grid=event.grid)
    empty = replace(bare, coords=event.coords[:0], energy=event.energy[:0])
    found = model.predict_events([empty, bare])
    assert (found.event.unique().tolist(), found.label.unique().tolist()) == ([1], [-1])
    np.testing.assert_array_equal(found.probs, model.predict_events(event).probs)
    assert model.predict_events([]).to_pandas().empty
    assert "typical voxel energy" not in caplog.text
    model.predict_events(replace(bare, energy=1000 * event.energy))
    assert "typical voxel energy" in caplog.text
    with pytest.raises(InputError, match="takes Events"):
        model.predict_events("events.h5")


@pytest.mark.parametrize("task", ["mpv", "single", "segmentation"])
def test_an_event_is_drawn_with_each_voxel_in_the_class_of_its_item(trained, multi_events, task):
    model, event = load_run(trained(task=task)), multi_events[100]
    found = model.predict_events(event)
    items = np.arange(len(event)) if task == "segmentation" else event.particle
    for colour in ("predicted", "label"):
        traces = {trace.name: trace for trace in model.draw_event(event, colour).data}
        assert sum(len(trace.x) for trace in traces.values()) == len(event)
        for number, name in enumerate(model.classes):
            own = np.isin(items, found.item[getattr(found, colour) == number])
            assert list(traces[name].z if name in traces else []) == event.coords[own, 2].tolist()
    assert max(model.draw_event(event, "entropy").data[0].marker.color) == found.entropy.max()
