import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from lightning_uq.data import open_events, write_events
from lightning_uq.errors import DivergedError
from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.evaluation.test_loop import measure
from lightning_uq.experiment.runs import load_members
from lightning_uq.report.comparison import compare
from lightning_uq.results.run_folder import find_runs
from lightning_uq.strategies import STRATEGIES
from tests.factories import read_predictions, write_pilarnet_m
from tests.metrics.reference import reference_metrics


def run(*overrides):
    return fit(load_config("mpv", overrides))


def predictions(finished):
    return read_predictions(finished.path / "predictions.h5")


def training_record(finished):
    return json.loads((finished.path / "members/0/network.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("method", STRATEGIES)
def test_metrics_follow_from_the_saved_predictions_and_repeat(quick, tmp_path, small_store, method):
    settings = [*quick, f"method={method}", "ensemble.size=2"]
    first = run(*settings)
    rows = predictions(first)
    scored = rows["label"] >= 0
    expected = reference_metrics(rows["probs"][scored], rows["label"][scored])
    assert {name: first.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert first.metrics["items"] == scored.sum()
    np.testing.assert_allclose(rows["aleatoric"] + rows["epistemic"], rows["entropy"])
    assert rows["epistemic"].any() == (method != "deterministic")

    events = open_events(small_store)
    places = zip(rows["event"][scored], rows["item"][scored], strict=True)
    assert [events[e].particles.pid[item] for e, item in places] == rows["label"][scored].tolist()

    again = run(*settings, f"output={tmp_path / 'again'}")
    assert (again.path / "metrics.json").read_bytes() == (first.path / "metrics.json").read_bytes()


@pytest.mark.slow
def test_it_learns_from_pilarnet_m_files(quiet, multi_events, tmp_path):
    path = write_pilarnet_m(tmp_path / "m.h5", multi_events)
    finished = run(f"data.path={path}", *quiet)
    assert finished.metrics["accuracy"] > 0.9
    assert finished.metrics["auroc"] > 0.85


@pytest.mark.slow
def test_an_ensemble_trains_only_what_it_lacks_and_is_their_mean(quick, trainings):
    members = [run(*quick, "seed=1")]
    ensemble = run(*quick, "method=naive_ensemble", "ensemble.size=3")
    members += [run(*quick, "seed=0"), run(*quick, "seed=2")]
    assert [seed for _, seed, _ in trainings] == [1, 0, 2]
    probs = [predictions(member)["probs"] for member in members]
    np.testing.assert_allclose(predictions(ensemble)["probs"], np.mean(probs, axis=0))
    assert not np.allclose(probs[0], probs[1])


@pytest.mark.parametrize(
    ("change", "retrains"),
    [
        ("optim.lr=0.001", True),
        ("model.dropout=0.3", True),
        ("graph.features=paper", True),
        ("graph.scored=vertex_primaries", True),
        ("data.split_seed=1", True),
        ("trainer.max_epochs=1", True),
        ("evidential.kl_weight=0", False),
        ("trainer.accelerator=auto", False),
        ("wandb.project=other", False),
        ("trainer.precision=32", False),
        ("data.min_val_events=50", False),
        ("method=mc_dropout", False),
    ],
)
def test_a_network_is_reused_only_when_its_weights_would_be_the_same(
    trained, quick, trainings, change, retrains
):
    trained()
    trainings.clear()
    run(*quick, change)
    assert len(trainings) == (1 if retrains else 0)


def test_changed_data_under_the_same_name_is_trained_anew(quick, multi_events, tmp_path, trainings):
    for events in (multi_events[:30], multi_events[30:60]):
        write_events(tmp_path / "mine.h5", events)
        run(*quick, f"data.path={tmp_path / 'mine.h5'}")
    assert len(trainings) == 2


@pytest.mark.slow
def test_a_vote_is_another_run_of_the_same_networks(quick, trainings):
    settings = [*quick, "method=mc_dropout", "model.dropout=0.5"]
    mean, vote = run(*settings), run(*settings, "aggregate=vote")
    rows = predictions(vote)
    scored = rows["label"] >= 0
    assert len(trainings) == 1
    np.testing.assert_array_equal(rows["probs"], predictions(mean)["probs"])
    assert (rows["predicted"] != rows["probs"].argmax(axis=1)).any()
    assert vote.metrics["accuracy"] == (rows["predicted"] == rows["label"])[scored].mean()


def test_training_stops_at_a_plateau_and_keeps_the_best_weights(quick):
    config = load_config(
        "mpv", [*quick, "trainer.max_epochs=200", "optim.patience=3", "optim.lr=0.2"]
    )
    finished = fit(config)
    history = training_record(finished)["history"]
    accuracies = [epoch["val/accuracy"] for epoch in history]
    assert len(history) == np.argmax(accuracies) + 1 + 3

    data = build_data(config)
    data.split = replace(data.split, test=data.split.val)
    kept = measure(config, load_members(finished), data)
    best = max(history, key=lambda epoch: (epoch["val/accuracy"], -epoch["val/nll"]))
    assert best != history[-1]
    assert (kept["accuracy"], kept["nll"]) == pytest.approx((best["val/accuracy"], best["val/nll"]))


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [
        ("trainer.max_steps=1", 1),
        ("trainer.max_steps=3 trainer.max_epochs=9", 2),
        ("trainer.limit_train_batches=1", 2),
        ("trainer.precision=bf16-mixed trainer.gradient_clip_val=1", 2),
        ("trainer.accumulate_grad_batches=2 method=edl_br", 2),
        ("data.batch_size=1000 model.rounds=0", 2),
    ],
)
def test_trainer_settings(quick, settings, epochs):
    history = training_record(run(*quick, *settings.split()))["history"]
    assert [epoch["epoch"] for epoch in history] == list(range(epochs))
    assert len({epoch["val/nll"] for epoch in history}) == epochs


def test_a_run_records_how_it_was_made(quick, small_store):
    finished = run(*quick, "seed=4")
    record = json.loads((finished.path / "run.json").read_text())
    assert record["format_version"] == 2
    assert torch.__version__.startswith(record["versions"]["torch"])
    assert (
        record["data"]["files"][0]["sha256"] == hashlib.sha256(small_store.read_bytes()).hexdigest()
    )
    assert fit(load_config(finished.path / "config.yaml")).path == finished.path


def test_a_diverged_training_leaves_no_result(quick, tmp_path):
    with pytest.raises(DivergedError, match=r"optim\.lr"):
        run(*quick, "optim.lr=1e30")
    assert not [*tmp_path.rglob("weights.pt"), *tmp_path.rglob("metrics.json")]


def test_the_output_folder_may_lie_among_the_data(quick, multi_events, tmp_path):
    write_events(tmp_path / "mine.h5", multi_events[:30])
    settings = [*quick, f"data.path={tmp_path}", "data.cache=null"]
    assert run(*settings).path == run(*settings).path


def test_an_ensemble_of_one_and_an_idle_seed_are_flagged(quick, caplog):
    run(*quick, "method=naive_ensemble", "ensemble.seeds=[2]", "seed=7")
    assert "has one member" in caplog.text
    assert "seed=7 has no effect" in caplog.text


@pytest.mark.slow
def test_a_learning_curve_is_labelled_by_the_events_that_really_trained(quick, caplog):
    few = run(*quick, "data.max_train_events=8")
    assert "there are only" not in caplog.text
    run(*quick, "data.max_train_events=5000")
    there = len(build_data(load_config("mpv", quick)).split.train)
    assert f"is 5,000, but there are only {there} training events" in caplog.text
    labels = [each.settings for each in compare(find_runs(few.path.parent).runs)]
    assert {label["train_events"] for label in labels} == {"8", str(there)}
