from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from lightning_uq import InputError
from lightning_uq.data import Event, open_events, sample_path, write_events
from lightning_uq.experiment import evaluate, fit, load_config, ood, predict
from tests.factories import read_predictions


def without_pions(event):
    """As if each pion were of some other species."""
    pid = event.particles.pid
    return replace(event, particles=replace(event.particles, pid=np.where(pid == 3, -1, pid)))


def auroc(known, unknown):
    return roc_auc_score([0] * len(known) + [1] * len(unknown), np.r_[known, unknown])


def test_only_the_unknown_primaries_of_a_set_count(trained, multi_events, small_store, tmp_path):
    run, events = trained("method=edl_mll"), multi_events[60:100]
    write_events(tmp_path / "odd.h5", map(without_pions, events))
    found = evaluate(run, [f"ood.path={tmp_path / 'odd.h5'}"])["ood"]
    predict(run, tmp_path / "odd.h5", tmp_path / "odd_rows.h5")
    odd, own = (
        read_predictions(p) for p in (tmp_path / "odd_rows.h5", run.path / "predictions.h5")
    )
    truth = [(events[e].particles, item) for e, item in zip(odd["event"], odd["item"], strict=True)]
    is_odd = np.array([each.pid[row] == 3 and each.primary[row] for each, row in truth])
    assert (found["known_items"], found["unknown_items"]) == (run.metrics["items"], is_odd.sum())
    for rows in (odd, own):
        rows["max_probability"] = -rows["probs"].max(axis=1)
    predict(run, small_store, tmp_path / "own_rows.h5")
    every = read_predictions(tmp_path / "own_rows.h5")
    own["novelty"] = -every["novelty_p"][np.isin(every["event"], own["event"])]
    odd["novelty"] = -odd["novelty_p"]
    for name in ("entropy", "epistemic", "vacuity", "max_probability", "novelty"):
        expected = auroc(own[name][own["label"] >= 0], odd[name][is_odd])
        assert found[f"auroc_{name}"] == pytest.approx(expected, abs=1e-3)
    assert found["unknown_events"] == len(set(odd["event"][is_odd]))
    rows = [own["label"] >= 0, is_odd]
    by_event = [
        [each["entropy"][kept & (each["event"] == e)] for e in set(each["event"][kept])]
        for each, kept in zip((own, odd), rows, strict=True)
    ]
    rng = np.random.default_rng(0)
    resampled = [
        auroc(*(np.concatenate([e[n] for n in rng.choice(len(e), len(e))]) for e in by_event))
        for _ in range(100)
    ]
    assert found["auroc_entropy_error"] == pytest.approx(np.std(resampled), rel=0.35)
    everything = evaluate(run, [f"ood.path={tmp_path / 'odd.h5'}", "ood.items=all"])["ood"]
    assert everything["unknown_items"] == is_odd.sum() + (odd["label"] >= 0).sum()


@pytest.mark.slow
def test_a_class_left_out_is_never_trained_on_and_is_the_unknown_set(
    trained, quick, multi_events, tmp_path
):
    write_events(tmp_path / "same.h5", map(without_pions, multi_events[:60]))
    run = trained("data.leave_out=Pion")
    same = fit(load_config("mpv", [*quick, f"data.path={tmp_path / 'same.h5'}"]))
    assert run.metrics | {"conformal": None} == same.metrics | {"conformal": None}
    whole = read_predictions(trained().path / "predictions.h5")
    (row,) = ood(run)
    assert (row["set"], row["unknown_items"]) == ("left-out pion", (whole["label"] == 3).sum())
    assert row["auroc_epistemic"] is row["auroc_vacuity"] is None
    assert evaluate(run)["ood"].items() <= row.items()


def test_images_without_labels_are_all_unknown(quick_cnn, tmp_path):
    events = open_events(sample_path("single"))[:40]
    write_events(tmp_path / "known.h5", events[:30])
    write_events(
        tmp_path / "bare.h5",
        [Event(coords=e.coords, energy=e.energy, grid=e.grid) for e in events[30:]],
    )
    run = fit(load_config("single", [*quick_cnn, f"data.path={tmp_path / 'known.h5'}"]))
    (row,) = ood(run, [tmp_path / "bare.h5"])
    assert (row["unknown_items"], row["which"]) == (10, "all its items")
    with pytest.raises(InputError, match="no OOD items to detect"):
        ood(run)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("data.leave_out=kaon", "must name a class of mpv"),
        ("data.leave_out=[photon,electron,muon,pion]", "two or more classes"),
        ("ood.path=other.h5", "is for `evaluate`"),
    ],
)
def test_mistakes_are_refused(quick, word, message):
    with pytest.raises(InputError, match=message):
        fit(load_config("mpv", [*quick, word]))


@pytest.mark.slow
def test_a_named_set_is_the_same_whatever_was_left_out(trained, multi_events, tmp_path):
    write_events(tmp_path / "odd.h5", map(without_pions, multi_events[60:80]))
    runs = [trained(), trained("data.leave_out=muon")]
    first, second = (ood(run, [tmp_path / "odd.h5"])[-1]["unknown_items"] for run in runs)
    assert first == second
