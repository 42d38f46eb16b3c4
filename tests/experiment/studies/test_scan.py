import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.known_truth import _models
from lightning_uq import InputError
from lightning_uq.data import Shift, write_events
from lightning_uq.experiment import evaluate, fit, load_config, scan, sweep
from lightning_uq.experiment.studies import scan as scan_module
from lightning_uq.experiment.studies.metric_errors import MetricErrors
from tests.factories import read_predictions


@pytest.mark.slow
def test_a_shift_is_the_same_as_testing_on_shifted_events(quick, multi_events, tmp_path, trainings):
    run = fit(load_config("mpv", quick))
    words = ["shift.noise_mev=0.2", "shift.dead_fraction=0.2", "shift.rotation_deg=20"]
    shift = Shift(noise_mev=0.2, dead_fraction=0.2, rotation_deg=20)
    tested = np.unique(read_predictions(run.path / "predictions.h5")["event"])
    write_events(tmp_path / "shifted.h5", [shift(multi_events[each]) for each in tested])
    shifted = evaluate(run, words)
    stored = evaluate(run, [f"data.path={tmp_path / 'shifted.h5'}"])
    assert shifted == stored | {"conformal": stored["conformal"] | {"guaranteed": False}}
    assert shifted["nll"] != run.metrics["nll"]
    assert fit(load_config("mpv", [*quick, *words])).metrics | {"seen_events": 0} == shifted
    assert len(trainings) == 1
    assert evaluate(run, ["shift.energy_scale=1", "shift.seed=4"]) == evaluate(run)
    with pytest.raises(InputError, match="leaves nothing to score"):
        evaluate(run, ["shift.threshold_mev=1e6"])


@pytest.mark.slow
def test_a_scan_is_exact_at_no_strength_and_resumes(quick, tmp_path, monkeypatch):
    settings = ["method=[mc_dropout,edl_br]", "seed=[0,1]", "mc_dropout.passes=3"]
    table = sweep("mpv", [*quick, *settings, "data.cache=null"])
    words = ["shift.lifetime_ms=[1,4]", "shift.energy_scale=0.7"]
    rows = scan(tmp_path / "out", words)
    assert [row["strength"] for row in rows] == [0, 0.25, 1] * 2 + [0.7, 1] * 2
    for swept in table.rows:
        own = {(r["shift"], r["strength"]): r for r in rows if r["run"] == swept.folders[0]}
        shifted = evaluate(tmp_path / "out" / swept.folders[0], ["shift.lifetime_ms=4"])
        for key, metrics in ((("lifetime_ms", 0), swept.runs[0]), (("lifetime_ms", 0.25), shifted)):
            assert (own[key]["nll"], own[key]["ace"]) == (metrics["nll"], metrics["ace"])
            assert own[key]["coverage"] == metrics["conformal"]["coverage"]
    entropy = read_predictions(tmp_path / "out" / swept.folders[0] / "predictions.h5")
    assert own["energy_scale", 1]["entropy"] == pytest.approx(
        entropy["entropy"][entropy["label"] >= 0].mean()
    )
    scored = entropy["label"] >= 0
    event, values = entropy["event"][scored], entropy["entropy"][scored]
    without = np.array([values[event != each].mean() for each in np.unique(event)])
    jackknife = np.sqrt(len(without) - 1) * without.std()
    # Student's t widens it a little.
    assert jackknife < own["energy_scale", 1]["entropy_error"] < 1.5 * jackknife
    monkeypatch.setattr(scan_module, "measure_point", None)
    assert scan(tmp_path / "out", words) == rows
    assert not list(tmp_path.glob("out/cache/.partial*"))


def test_the_errors_are_the_scatter_between_test_sets():
    drawn = [_models.Events(seed).items(_models.Model(scale=2)) for seed in range(80)]
    errors = MetricErrors(_models.CLASSES)
    errors.add(drawn[0])
    aurocs = [roc_auc_score(~each.is_right, each.entropy) for each in drawn]
    found = errors.result(aurocs[0])
    for name, values in (
        ("accuracy_error", [each.is_right.mean() for each in drawn]),
        ("nll_error", [each.nll.mean() for each in drawn]),
        ("auroc_error", aurocs),
    ):
        assert found[name] == pytest.approx(np.std(values), rel=0.3), name
    assert found["ace_floor"] < found["ace_low"] < found["ace_high"]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("shift.gain=[2]", "unknown key"),
        ("shift.dead_fraction=[5]", "below 1"),
        ("seed=1", "not a test"),
    ],
)
def test_a_mistyped_scan_is_refused(trained, word, message):
    run = trained()
    with pytest.raises(InputError, match=message):
        scan(run, [word])
