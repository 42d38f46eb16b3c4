"""The response in training, `evaluate` and `predict`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy, kstest

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import open_events, write_events
from lightning_uq.data.event import voxel_keys
from lightning_uq.datamodule import EventDataModule
from lightning_uq.detector import NUISANCES, Response, load_preset
from lightning_uq.detector.transforms import DetectorTransform, DrawnDetector
from lightning_uq.experiment import evaluate, fit, load_config, load_run, predict
from tests.factories import assert_same_event, read_predictions

ICARUS = Response(load_preset("icarus"))
ROBUST = ("detector.preset=icarus", "detector.vary=2", "detector.copies=1")


def test_a_run_of_the_ideal_detector_is_tested_under_a_preset(trained, multi_events, tmp_path):
    run, events = trained(), multi_events[60:68]
    write_events(tmp_path / "deposits.h5", events)
    write_events(tmp_path / "measured.h5", map(ICARUS.pulled(gain=2), events))
    settings = ["detector.preset=icarus", "detector.pull.gain=2"]
    ours = evaluate(run, [f"data.path={tmp_path / 'deposits.h5'}", *settings])
    theirs = evaluate(run, [f"data.path={tmp_path / 'measured.h5'}"])
    assert ours["nll"] == theirs["nll"]
    assert (ours["conformal"]["guaranteed"], theirs["conformal"]["guaranteed"]) == (False, True)
    assert evaluate(run, settings)["nll"] != run.metrics["nll"]
    assert evaluate(run, ["detector.preset=icarus", "detector.apply=false"]) == evaluate(run) | {
        "conformal": run.metrics["conformal"] | {"guaranteed": False}
    }


def test_another_detector_is_named_and_skips_no_event(trained, capsys):
    run = trained()
    assert main(["evaluate", str(run.path), "detector.preset=icarus", "detector.pull.gain=2"]) == 0
    said = "".join(capsys.readouterr())
    assert "these events have detector.preset=icarus, detector.pull.gain=2" in said
    assert "nothing to score" not in said


@pytest.mark.slow
def test_real_data_must_say_that_it_needs_no_response(trained, multi_events, tmp_path):
    run, events = trained(*ROBUST), multi_events[60:64]
    assert evaluate(run)["nll"] == run.metrics["nll"]

    def probs(events, *settings):
        write_events(tmp_path / "in.h5", events)
        predict(run, tmp_path / "in.h5", tmp_path / "out.h5", settings)
        return read_predictions(tmp_path / "out.h5")["probs"]

    def without_truth(events):
        return [
            replace(e, particles=replace(e.particles, pid=None), is_measured=False) for e in events
        ]

    simulated, measured = probs(events), list(map(ICARUS, events))
    np.testing.assert_array_equal(probs(measured), simulated)
    np.testing.assert_array_equal(probs(without_truth(measured), "detector.apply=false"), simulated)
    np.testing.assert_array_equal(probs(without_truth(events), "detector.apply=true"), simulated)
    with pytest.raises(InputError, match=r"in\.h5.*may be real data.*detector\.apply=false"):
        probs(without_truth(measured))
    with pytest.raises(InputError, match="through a detector already"):
        probs(measured, "detector.pull.gain=1")
    raw = load_run(run).predict_events(events).extras["raw_probs"]
    np.testing.assert_allclose(raw, simulated, atol=1e-6)


def test_a_run_keeps_its_own_copy_of_the_preset(quick, multi_events, tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("based_on: dune_nd\n")
    write_events(tmp_path / "few.h5", multi_events[:12])
    run = fit(
        load_config("mpv", [*quick, f"data.path={tmp_path}/few.h5", f"detector.preset={path}"])
    )
    path.write_text("based_on: dune_nd\nthreshold_electrons: 9000\n")
    assert evaluate(run)["nll"] == run.metrics["nll"]
    assert evaluate(run, [f"detector.preset={path}"])["nll"] != run.metrics["nll"]
    again = load_config(run.path / "config.yaml", ["detector.preset=sbnd"])
    assert again.detector.response().preset == load_preset("sbnd")


def test_drawn_pulls_are_uniform_and_independent(multi_events):
    event = replace(multi_events[0], path_length=None)
    centre = DetectorTransform(ICARUS.pulled(gain=1))
    drawn = [DrawnDetector(centre, 2, (n,)).response_for(event) for n in range(200)]
    pulls = np.array([[each.pulls[name] for name in NUISANCES] for each in drawn]) - np.eye(7)[0]
    assert kstest(pulls.ravel(), "uniform", (-2, 4)).pvalue > 0.01
    assert np.abs(np.corrcoef(pulls.T) - np.eye(7)).max() < 0.25


@pytest.mark.parametrize("copies", [2, "null"])
def test_an_events_detector_follows_from_the_seed_and_the_epoch_on_any_rank(
    quiet, multi_events, made_once, monkeypatch, copies
):
    path = made_once("few.h5", lambda path: write_events(path, multi_events[:12]))
    settings = [*quiet, f"data.path={path}", "data.augment=false", "data.batch_size=4"]
    settings += ["detector.preset=icarus"]
    nominal = EventDataModule(load_config("mpv", settings))
    data = EventDataModule(
        load_config("mpv", [*settings, "detector.vary=2", f"detector.copies={copies}"])
    )

    def energies(loader):
        return {int(e): float(b.energy[b.event == e].sum()) for b in loader for e in b.event}

    epochs = [energies(data.member_dataloader(0, epoch=epoch)) for epoch in range(3)]
    assert all(len({each[event] for each in epochs}) == 3 for event in epochs[0])
    assert energies(data.member_dataloader(1)) != epochs[0]
    assert energies(data.test_dataloader()) == energies(nominal.test_dataloader())
    held_out = energies(data.held_out(data.split.train))
    assert held_out == energies(data.held_out(data.split.train))
    assert held_out != energies(nominal.held_out(data.split.train))
    shared = {}
    for rank in range(2):
        monkeypatch.setattr(type(data.member_dataloader(0).sampler), "rank", rank)
        monkeypatch.setattr(type(data.member_dataloader(0).sampler), "num_replicas", 2)
        shared |= energies(data.member_dataloader(0, epoch=1))
    assert shared == epochs[1]


@pytest.mark.parametrize("task", ["mpv", pytest.param("segmentation", marks=pytest.mark.slow)])
def test_the_entropy_splits_three_ways_over_the_draws(trained, multi_events, task):
    run = trained("method=naive_ensemble", "ensemble.size=2", task=task)
    events = sorted(multi_events[:30], key=len)[:2]
    settings = ["detector.preset=icarus", "detector.sigma.gain=0.2", "detector.sigma.threshold=400"]
    model, plain = load_run(run, [*settings, "detector.draws=3"]), load_run(run)
    model.calibration = plain.calibration = None
    ours, detector = model.predict_events(events), DetectorTransform.of(model.config.detector)

    def members_by_item(event):
        found = plain.predict_events(event)
        names = found.item.numpy() if task == "mpv" else voxel_keys(event.coords)
        return dict(zip(names.tolist(), found.samples.transpose(0, 1).numpy(), strict=True))

    expected = []
    for event in events:
        draws = list(map(members_by_item, detector.under_draws(event, 3)))
        for item, nominal in members_by_item(detector(event)).items():
            p = np.array([each[item] for each in draws if item in each] or [nominal])
            levels = [entropy(each, axis=-1).mean() for each in (p, p.mean(1), p.mean((0, 1)))]
            expected.append(np.diff(levels, prepend=0))
    parts = torch.column_stack([ours.aleatoric, ours.epistemic, ours.extras["detector"]])
    np.testing.assert_allclose(parts, expected, atol=2e-6)
    np.testing.assert_allclose(parts.sum(dim=1), ours.entropy, atol=1e-9)
    assert parts[:, 2].max() > 1e-5


def test_predict_and_evaluate_agree_on_the_detectors_part(trained, multi_events, tmp_path):
    run, path = trained(*ROBUST), tmp_path / "in.h5"
    write_events(path, multi_events[60:64])
    predict(run, path, tmp_path / "out.h5", ["detector.draws=2"])
    rows = read_predictions(tmp_path / "out.h5")
    means = evaluate(run, [f"data.path={path}", "detector.draws=2"])["uncertainty"]
    assert means["detector"] == pytest.approx(rows["detector"][rows["label"] >= 0].mean(), rel=1e-4)
    assert means["detector"] > 0


def test_prepare_writes_measured_events_or_marks_real_ones(multi_events, tmp_path, capsys):
    path, output = tmp_path / "in.h5", tmp_path / "out.h5"
    write_events(path, multi_events[:2])
    command = ["prepare", str(path), "--output", str(output)]
    assert main([*command, "detector.preset=icarus", "detector.pull.gain=1"]) == 0
    assert_same_event(open_events(output)[1], ICARUS.pulled(gain=1)(multi_events[1]))
    assert main([*command, "detector.apply=false"]) == 0
    assert_same_event(ICARUS(open_events(output)[1]), multi_events[1])
    assert main([*command, "detector.preset=icarus", "detector.pull.gain=high"]) == 2
    assert "detector.pull.gain cannot be 'high'" in capsys.readouterr().err
