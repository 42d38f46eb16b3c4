import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.experiment import duq, evaluate, fit, load_config, predict
from lightning_uq.experiment.config.parsing import flatten
from lightning_uq.experiment.runs import load_calibration
from lightning_uq.report import report
from lightning_uq.scoring import score

SHARES = [0.3, 0.02, 0.28, 0.2, 0.2]


def with_weights(path, events, weights):
    write_events(path, [replace(e, weight=float(w)) for e, w in zip(events, weights, strict=True)])
    return path


def columns(path):
    with h5py.File(path) as file:
        return {name: each[()] for name, each in file.items()} | dict(file.attrs)


def test_whole_weights_give_the_figures_of_repeated_events(trained, multi_events, tmp_path):
    run, events = trained("data.leave_out=[proton]"), multi_events[100:130]
    weights = np.random.default_rng(0).integers(0, 4, len(events))
    write_events(tmp_path / "repeated.h5", [events[n] for n in np.arange(30).repeat(weights)])
    paths = tmp_path / "repeated.h5", with_weights(tmp_path / "w.h5", events, weights * 1e-20)
    repeated, weighted = (flatten(evaluate(run, [f"data.path={path}"])) for path in paths)
    figures = [k for k, v in repeated.items() if isinstance(v, float) and not k.endswith("_error")]
    assert {"ace", "vector.nll", "conformal.coverage", "ood.auroc_entropy"} <= set(figures)
    assert {k: weighted[k] for k in figures} == pytest.approx(
        {k: repeated[k] for k in figures}, 1e-4
    )
    assert weighted["effective_events"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert weighted["ood.auroc_entropy_error"] > 1.2 * repeated["ood.auroc_entropy_error"]


@pytest.mark.parametrize("weight", [None, 2.0])
def test_score_takes_no_variable_of_our_own_file_for_a_weight(
    trained, multi_events, tmp_path, weight
):
    run, path = trained(), tmp_path / "events.h5"
    events = [
        replace(event, weight=weight, variables={"event_weight": n**2, "labels": n})
        for n, event in enumerate(multi_events[100:104])
    ]
    write_events(path, events)
    predict(run, path, tmp_path / "answers.h5")
    rows = columns(tmp_path / "answers.h5")
    label, probs = (rows[name][rows["label"] >= 0] for name in ("label", "probs"))
    expected = log_loss(label, probs, labels=range(5))
    assert score(tmp_path / "answers.h5")["nll"] == pytest.approx(expected)


@pytest.fixture
def weighted_run(quick, multi_events, tmp_path):
    weights = np.random.default_rng(0).exponential(1e-6, 100)
    path = with_weights(tmp_path / "weighted.h5", multi_events[:100], weights)
    return fit(load_config("mpv", [*quick, f"data.path={path}", "trainer.max_epochs=1"]))


def test_a_run_on_weighted_events_is_calibrated_and_tested_by_weight(weighted_run):
    rows, metrics = columns(weighted_run.path / "predictions.h5"), weighted_run.metrics
    label, weight = rows["label"][rows["label"] >= 0], rows["weight"][rows["label"] >= 0]
    right = accuracy_score(label, rows["predicted"][rows["label"] >= 0], sample_weight=weight)
    assert metrics["accuracy"] == pytest.approx(right)
    scored = score(weighted_run.path / "predictions.h5")
    assert scored["effective_events"] == pytest.approx(metrics["effective_events"])
    summary = json.loads((weighted_run.path / "summary.json").read_text())
    assert np.trace(summary["confusion"]) == pytest.approx(right * weight.sum())
    calibration = load_calibration(weighted_run)
    assert calibration.events_by_weight < calibration.events
    assert calibration.held_out.weight.max() < 1e-4


@pytest.mark.slow
def test_the_report_and_duq_use_the_weights(weighted_run):
    found = duq(weighted_run, ["duq.passes=20", "duq.signal=muon", "report.enabled=false"])
    items = np.genfromtxt(weighted_run.path / "studies/duq_items.csv", delimiter=",", names=True)
    right = np.average(items["label"] == items["predicted"], weights=items["weight"])
    assert found["accuracy"] == pytest.approx(right, 1e-5)
    page = report(weighted_run.path.parent).read_text()
    assert f"count as {weighted_run.metrics['effective_events']:.0f} unweighted" in page


def forget_held_out(run):
    saved = json.loads((run.path / "calibration.json").read_text())
    del saved["fit"]["held_out"], saved["fit"]["events_by_weight"]
    (run.path / "calibration.json").write_text(json.dumps(saved))


def test_a_prior_that_is_fitted_on_the_tested_events_says_so(
    trained, small_store, multi_events, tmp_path, capsys
):
    forget_held_out(run := trained())
    write_events(tmp_path / "new.h5", multi_events[100:102])
    where = f"data.path=[{small_store},{tmp_path / 'new.h5'}]"
    assert main(["evaluate", str(run.path), where, f"prior.shares={SHARES}"]) == 0
    assert "the prior is fitted on its test predictions" in capsys.readouterr().err


@pytest.mark.parametrize("is_from_0_3", [False, True])
def test_probabilities_and_sets_follow_the_prior(trained, multi_events, tmp_path, is_from_0_3):
    run = trained()
    if is_from_0_3:
        forget_held_out(run)
    new, prior = tmp_path / "new.h5", f"prior.shares={SHARES}"
    write_events(new, multi_events[100:140])
    predict(run, new, tmp_path / "plain.h5", ["conformal.per_class=true"])
    predict(run, new, tmp_path / "rare.h5", [prior])
    plain, rare = columns(tmp_path / "plain.h5"), columns(tmp_path / "rare.h5")
    assert rare["calibrated_probs"][:, 1].sum() < 0.4 * plain["calibrated_probs"][:, 1].sum()
    np.testing.assert_array_equal(rare["probs"], plain["probs"])
    np.testing.assert_array_equal(rare["prediction_set"], plain["prediction_set"])
    assert rare["prior_shares"] == pytest.approx(SHARES)
    found, scored = evaluate(run, [f"data.path={new}", prior])["prior"], rare["label"] >= 0
    probs, label = rare["calibrated_probs"][scored], rare["label"][scored]
    assert found["nll"] == pytest.approx(log_loss(label, probs), 1e-5)
    assert found["expected"] == pytest.approx(probs.sum(axis=0), 1e-5)
    assert found["true"] == np.bincount(label).tolist()
    # On its own test split, the correction must not be fitted on that split.
    tested = columns(run.path / "predictions.h5")["label"]
    of_test = np.bincount(tested[tested >= 0]) / (tested >= 0).sum()
    assert evaluate(run, [prior])["prior"]["source_shares"] != pytest.approx(of_test)


def test_shares_are_estimated_without_labels(trained, multi_events, tmp_path, capsys):
    run, events = trained(), multi_events[100:140]
    write_events(tmp_path / "new.h5", events)
    write_events(tmp_path / "blind.h5", [without_classes(event) for event in events])
    predict(run, tmp_path / "blind.h5", tmp_path / "out.h5", ["prior.shares=Estimate"])
    where = f"data.path={tmp_path / 'new.h5'}"
    assert main(["evaluate", str(run.path), where, "prior.shares=estimate", "--json"]) == 0
    found, written = json.loads(capsys.readouterr().out)["prior"], columns(tmp_path / "out.h5")
    assert (written["label"] == -1).all()
    assert written["prior_shares"] == pytest.approx(found["shares"], abs=1e-4)
    pulls = (found["shares"] - np.array(found["true"]) / sum(found["true"])) / found["errors"]
    assert np.abs(pulls).max() < 3


def without_classes(event):
    unknown = np.full_like(event.particles.pid, -1)
    return replace(event, particles=replace(event.particles, pid=unknown))


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ("[0.5,0.5]", r"5 numbers .* \(photon, electron"),
        ("guess", "unless it is 'estimate'"),
        (SHARES, "no proton calibrated"),
    ],
)
def test_impossible_shares_are_refused(trained, shares, message):
    with pytest.raises(InputError, match=message):
        evaluate(trained("data.leave_out=[proton]"), [f"prior.shares={shares}"])


def test_a_prior_is_not_dropped_silently(quick):
    with pytest.raises(InputError, match="for a trained run"):
        fit(load_config("mpv", [*quick, "prior.shares=estimate"]))
