from dataclasses import replace

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import Event, write_events
from lightning_uq.experiment import evaluate, predict
from lightning_uq.scoring import score
from tests.factories import read_predictions, write_pilarnet_m


@pytest.fixture
def segmenter(trained):
    return trained(task="segmentation")


def test_an_ensembles_rows_lead_back_to_their_particles(trained, multi_events, tmp_path):
    run = trained("method=naive_ensemble", "ensemble.size=2")
    parts = [multi_events[100:103], multi_events[103:105]]
    paths = [tmp_path / "a.h5", tmp_path / "b.h5"]
    for path, events in zip(paths, parts, strict=True):
        write_events(path, events)
    count = predict(run, paths, tmp_path / "p.h5")
    rows = read_predictions(tmp_path / "p.h5")
    assert len(rows["label"]) == count
    assert rows["files"].astype(str).tolist() == list(map(str, paths))
    assert (rows["epistemic"] > 0).all()
    for row in range(count):
        event, item = parts[rows["file"][row]][rows["event"][row]], rows["item"][row]
        assert rows["energy"][row] == pytest.approx(
            event.energy[event.particle == item].sum(), 1e-4
        )
        assert rows["label"][row] in (-1, event.particles.pid[item])
    tested = evaluate(run, [f"data.path=[{paths[0]},{paths[1]}]"])
    scored = score(tmp_path / "p.h5")
    assert [scored[key] for key in ("items", "nll")] == pytest.approx(
        [tested["items"], tested["nll"]]
    )


def test_labels_order_and_workers_change_no_answer(segmenter, multi_events, tmp_path):
    event = multi_events[100]
    write_events(tmp_path / "a.h5", [event])
    bare = Event(coords=event.coords[::-1], energy=event.energy[::-1], grid=event.grid)
    empty = Event(coords=event.coords[:0], energy=event.energy[:0], grid=event.grid)
    write_events(tmp_path / "b.h5", [empty, bare])
    predict(segmenter, tmp_path / "a.h5", tmp_path / "p.h5")
    labelled = read_predictions(tmp_path / "p.h5")
    predict(segmenter, tmp_path / "b.h5", tmp_path / "p.h5", ["data.num_workers=2"])
    unlabelled = read_predictions(tmp_path / "p.h5")
    np.testing.assert_array_equal(labelled["label"], event.semantic)
    np.testing.assert_array_equal(unlabelled["item"], np.arange(len(event)))
    assert (set(unlabelled["label"]), set(unlabelled["event"])) == ({-1}, {1})
    np.testing.assert_allclose(unlabelled["probs"][::-1], labelled["probs"], atol=1e-4)


@pytest.mark.slow
def test_real_events_get_the_same_answers_from_each_container(segmenter, real_samples, tmp_path):
    names = ["larcv2_2018_written.root", "larcv3_v3.5.0_written.h5", "pilarnet_m_v1_written.h5"]
    results = []
    for name in names:
        assert predict(segmenter, real_samples / name, tmp_path / "p.h5") == 2565
        results.append(score(tmp_path / "p.h5")["nll"])
    assert results == pytest.approx([results[0]] * 3, rel=1e-4)


@pytest.mark.parametrize(("scale", "warns"), [(1.4, False), (0.1, True), (1000, True)])
def test_another_energy_scale_is_flagged(segmenter, multi_events, tmp_path, caplog, scale, warns):
    events = [replace(event, energy=scale * event.energy) for event in multi_events[100:105]]
    write_events(tmp_path / "a.h5", events)
    predict(segmenter, tmp_path / "a.h5", tmp_path / "p.h5")
    assert ("typical voxel energy" in caplog.text) == warns


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_event_keeps_the_earlier_output(segmenter, multi_events, tmp_path, capsys, workers):
    good = write_pilarnet_m(tmp_path / "good.h5", multi_events[:3])
    np.savez(tmp_path / "bad.npz", coords=[[1, 2, 3]], energy=[np.nan])
    command = ["predict", str(segmenter.path), str(good), "--output", str(tmp_path / "p.h5")]
    assert main(command) == 0
    before = (tmp_path / "p.h5").read_bytes()
    capsys.readouterr()
    assert main([*command, str(tmp_path / "bad.npz"), f"data.num_workers={workers}"]) == 2
    warning, line = capsys.readouterr().err.splitlines()
    assert " events are too few for sets" in warning
    assert "bad.npz, entry 0: voxel 0 has energy nan" in line
    assert (tmp_path / "p.h5").read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"good.h5", "bad.npz", "p.h5", "out"}


def test_no_data_or_run_is_written_over(segmenter, small_store, tmp_path):
    write_events(tmp_path / "other.h5", [])
    for output, message in (
        (small_store, "also an input"),
        (tmp_path / "other.h5", "exists already"),
        (segmenter.path / "predictions.h5", "inside a run's folder"),
    ):
        with pytest.raises(InputError, match=message):
            predict(segmenter, small_store, output)


def test_an_output_named_as_another_format_is_flagged(segmenter, multi_events, tmp_path, caplog):
    write_events(tmp_path / "a.h5", multi_events[:1])
    predict(segmenter, tmp_path / "a.h5", tmp_path / "answers.h5")
    assert "will be an HDF5 file" not in caplog.text
    predict(segmenter, tmp_path / "a.h5", tmp_path / "answers.NPZ")
    assert "answers.NPZ will be an HDF5 file" in caplog.text
