import json
from dataclasses import replace

import numpy as np
import pandas
import pytest
from sklearn.metrics import accuracy_score, log_loss

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.experiment import combine, evaluate, fit, load_config, predict, scan
from lightning_uq.report import figures, report
from lightning_uq.report.comparison import compare
from lightning_uq.report.tables.failures import failure_tables
from lightning_uq.results.run_folder import RunResults
from lightning_uq.scoring import score
from tests.factories import read_predictions
from tests.report.synthetic import records


@pytest.fixture
def weighted(multi_events, tmp_path):
    events = [
        replace(event, run=9000, subrun=7, event_id=1234 + n, weight=1.0 + n % 5)
        for n, event in enumerate(multi_events[100:140])
    ]
    write_events(tmp_path / "weighted.h5", events)
    return tmp_path / "weighted.h5"


def comparisons(*runs):
    return compare(RunResults.load(run.path, for_report=True) for run in runs)


def test_evaluate_agrees_with_the_scored_file_of_predict(trained, weighted, tmp_path):
    run, by = trained(), ["kinetic_energy", "angle=-1,0,1", "contained"]
    found = evaluate(run, [f"data.path={weighted}"], by=by)
    predict(run, weighted, tmp_path / "answers.h5")
    scored = score(tmp_path / "answers.h5", by=by)
    for name, rows in found["by"].items():
        assert rows == [pytest.approx(row) for row in scored["by"][name]]
        assert rows[-1]["accuracy"] == pytest.approx(found["accuracy"])
        assert rows[-1]["coverage"] == pytest.approx(found["conformal"]["item_coverage"])
    for ours, theirs in zip(found["mistakes"], scored["mistakes"], strict=True):
        assert theirs == pytest.approx(ours | {"place": theirs["place"]})
        assert (ours["run"], ours["subrun"], ours["event_id"]) == (9000, 7, 1234 + ours["event"])


def test_only_a_name_that_no_event_has_is_refused_and_before_any_prediction(
    trained, multi_events, tmp_path, monkeypatch
):
    run, last = trained(), replace(multi_events[102], variables={"nu_e": 1.5})
    write_events(tmp_path / "a.h5", multi_events[100:102])
    write_events(tmp_path / "b.h5", [last])
    where = f"data.path={tmp_path}/?.h5"
    bins = {row["bin"] for row in evaluate(run, [where], by="nu_e")["by"]["nu_e"]}
    assert bins == {"1.5", "(missing)", "(all)"}
    monkeypatch.setattr("lightning.Trainer.predict", None)
    with pytest.raises(InputError, match=r"no such column.*cos_theta.*kinetic_energy, nu_e"):
        evaluate(run, [where, "prior.shares=estimate"], by="momentum")


def test_a_run_keeps_its_mistakes_for_the_report(trained):
    run = trained()
    (table,) = failure_tables(*comparisons(run))
    listed = evaluate(run, mistakes=10)["mistakes"]
    assert table.records == [
        {"method": "deterministic", "title": table.rows[0][0].text} | each for each in listed
    ]
    assert len(listed) == 10


@pytest.mark.slow
def test_combine_and_scan_use_the_weights(quick, weighted):
    words = [*quick, f"data.path={weighted}", "trainer.max_epochs=1"]
    runs = [fit(load_config("mpv", [*words, f"seed={seed}"])) for seed in range(2)]
    mixed, first = combine(runs), read_predictions(runs[0].path / "predictions.h5")
    kept, both = first["label"] >= 0, read_predictions(mixed.path / "predictions.h5")
    label, weight = first["label"][kept], 1.0 + first["event"][kept] % 5
    nll = log_loss(label, both["probs"][kept], sample_weight=weight, labels=range(5))
    assert mixed.metrics["nll"] == pytest.approx(nll, 1e-5)
    spread = np.average(both["seed_entropy"][kept], weights=weight)
    assert mixed.metrics["structure"]["seed_entropy"] == pytest.approx(spread, 1e-5)
    row = scan(runs[0].path, ["shift.energy_scale=0.9"])[-1]
    right = accuracy_score(label, first["predicted"][kept], sample_weight=weight)
    entropy = np.average(first["entropy"][kept], weights=weight)
    assert (row["strength"], row["accuracy"], row["entropy"]) == pytest.approx((1, right, entropy))


@pytest.mark.slow
def test_the_command_prints_and_writes_tables_and_figures(trained, tmp_path, capsys):
    words = ["evaluate", str(trained().path), "--by", "ke=0,1e-3,300,inf"]
    assert main([*words, "--output", str(tmp_path / "by")]) == 0
    assert {"empty", "inf]", "overconfidence", "mistakes:"} <= set(capsys.readouterr().out.split())
    names = {path.name for path in (tmp_path / "by").iterdir()}
    assert names == {"by_ke.csv", "by_ke.pdf", "by_ke.png", "mistakes.csv"}
    assert main([*words, "--json"]) == 0
    printed = [row["items"] for row in json.loads(capsys.readouterr().out)["by"]["ke"]]
    assert pandas.read_csv(tmp_path / "by/by_ke.csv")["items"].tolist() == printed


@pytest.mark.slow
def test_sweeps_are_paired_only_on_the_same_test_events(quick, weighted, tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", (figures.paired.overlay,))

    def run_with(*words):
        return fit(load_config("mpv", [*quick, "trainer.max_epochs=1", *words]))

    first = run_with("data.test_fraction=0.4")
    fewer = run_with("data.test_fraction=0.4", "data.val_fraction=0.2")
    for other, reason in (
        (run_with("data.test_fraction=0.3", f"output={tmp_path / 'a'}"), "different events"),
        (run_with(f"data.path={weighted}", f"output={tmp_path / 'b'}"), "different data files"),
    ):
        second = comparisons(first, other)[1]
        assert second.reference is None
        assert reason in second.unpaired
    assert "Its test events are the same" in report(first.path.parent).read_text()
    earlier, later = sorted((first, fewer), key=lambda run: run.path)
    (row,) = records(first.path.parent, "paired", "mpv-2", metric="nll")
    assert float(row["difference"]) == later.metrics["nll"] - earlier.metrics["nll"]
    curves = records(first.path.parent, "paired_curves", "mpv-2", curve="reliability")
    assert {each["sweep"] for each in curves} == {row["sweep"], row["less_sweep"]}
    (fewer.path / "splits.h5").unlink()
    assert "no record" in comparisons(first, fewer)[1].unpaired
