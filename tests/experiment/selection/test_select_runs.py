import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas
import pytest
from click.testing import CliRunner
from pyhf.cli import cli

from lightning_uq import InputError, experiment
from lightning_uq.cli import main
from lightning_uq.data import open_events, write_events
from lightning_uq.experiment import load_run, pseudo_experiments
from lightning_uq.report import figures
from lightning_uq.report.figures.selection import coverage

# Whatever a barely trained network says, this selects, and bins in calorimetric energy.
BY_CHARGE = "primaries: {muon: {max: 9}}\nvariable: photon_energy\nbins: [0, 200, 2000]"


def select(run, selection, files=(), overrides=(), *, output):
    overrides = ["report.enabled=false", *overrides]
    return experiment.select(run, selection, files, overrides, output=output)


def true_1munp(event):
    """Return the ids of the signal interactions."""
    table, counts = event.particles, {}
    for row in np.flatnonzero(table.primary):
        pid = table.pid[row]
        if pid >= 0 and table.kinetic_energy[row] >= (25, 25, 143.425, 25, 50)[pid]:
            counts.setdefault(table.interaction[row], Counter())[pid] += 1
    return [number for number, each in counts.items() if each.keys() == {2, 4} and each[2] == 1]


@pytest.mark.slow
def test_other_events_with_weights_and_without_truth(trained, multi_events, tmp_path):
    run, out = trained("method=mc_dropout"), tmp_path / "selected"
    events = [
        replace(e, weight=1 + n % 2, event_id=900 + n) for n, e in enumerate(multi_events[60:76])
    ]
    write_events(tmp_path / "new.h5", events)
    found = select(run, "1muNp", tmp_path / "new.h5", ["select.exposure=10"], output=out)
    table = pandas.read_csv(out / "interactions.csv")
    signal = [(e.event_id, number) for e in events for number in true_1munp(e)]
    assert table.query("signal == 1")[["event_id", "interaction"]].to_numpy().tolist() == list(
        map(list, signal)
    )
    assert found["signal"] == 10 * sum(e.weight * len(true_1munp(e)) for e in events) > 0
    assert found["expected"] == pytest.approx(table["weight"] @ table["probability"])
    assert found["members"] == 20
    assert table["probability_std"].max() > 0
    assert "no detector term" in " ".join(found["notes"])
    assert "too good" not in " ".join(found["notes"])

    blind = [
        replace(e, particles=replace(e.particles, pid=None, pdg=None, kinetic_energy=None))
        for e in events
    ]
    write_events(tmp_path / "data.h5", blind)
    assert select(run, "1muNp", tmp_path / "data.h5", output=out)["signal"] is None
    assert pandas.read_csv(out / "interactions.csv")["probability"].equals(table["probability"])

    with pytest.raises(InputError, match="some of these files have truth"):
        select(run, "1muNp", [tmp_path / "new.h5", tmp_path / "data.h5"], output=out)
    write_events(tmp_path / "bare.h5", [replace(events[0], particles=None)])
    with pytest.raises(InputError, match=r"bare\.h5, entry 0: it has no interactions"):
        select(run, "1muNp", tmp_path / "bare.h5", output=out)


def test_the_raw_probability_is_that_of_the_runs_own_predictions(trained, small_store, tmp_path):
    run, out, mine = trained(), tmp_path / "selected", tmp_path / "mine.yaml"
    mine.write_text("primaries: {proton: {min: 1}}")
    found = select(run, mine, small_store, output=out)
    assert "trained the run" in " ".join(found["notes"])
    assert "no model term" in " ".join(found["notes"])
    event = open_events(small_store)[3]
    prediction, table = load_run(run).predict_events(event), event.particles
    rows, expected = prediction.item.numpy(), {}
    for row, probs in zip(rows, prediction.probs.tolist(), strict=True):
        if table.primary[row]:
            expected[table.interaction[row]] = expected.get(table.interaction[row], 1) * (
                1 - probs[4]
            )
    own = pandas.read_csv(out / "interactions.csv").query("event == 3").set_index("interaction")
    assert (1 - own["raw_probability"]).to_dict() == pytest.approx(expected, abs=1e-5)

    rare = select(run, mine, small_store, ["prior.shares=[0.3,0.3,0.3,0.09,0.01]"], output=out)
    assert rare["raw_expected"] < found["raw_expected"] / 2
    mine.write_text("primaries: {kaon: 1}")
    with pytest.raises(InputError, match="names the class kaon"):
        select(run, mine, output=out)
    with pytest.raises(InputError, match="a folder of its own"):
        select(run, "1muNp", output=run.path.parent)


@pytest.mark.slow
def test_a_detector_to_the_fit_the_report_and_wandb(
    trained, multi_events, tmp_path, capsys, monkeypatch
):
    run = trained("method=mc_dropout")
    write_events(tmp_path / "new.h5", multi_events[60:100])
    (tmp_path / "mine.yaml").write_text(BY_CHARGE)
    fixed = ("lifetime", "recombination", "diffusion", "noise", "threshold", "dead_channels")
    words = ["detector.preset=icarus", "detector.sigma.gain=0.3", "report.enabled=true"]
    words += [f"detector.sigma.{name}=0" for name in fixed]
    out, named = tmp_path / "selected", [tmp_path / "mine.yaml", tmp_path / "new.h5"]
    command = ["select", run.path, *named, *words, "wandb.mode=offline", "--output", out]
    assert main(list(map(str, command))) == 0
    assert "(stat)" in capsys.readouterr().out
    found = json.loads((out / "selection.json").read_text())
    assert list(found["covariance"]) == ["statistical", "model", "gain", "total"]
    assert np.trace(found["covariance"]["gain"]) > 0
    fitted = json.loads(CliRunner().invoke(cli, ["fit", str(out / "workspace.json")]).stdout)
    assert fitted["mle_parameters"]["mu"] == pytest.approx([1], abs=0.01)
    assert (out / "report.html").read_text().count("data:image/png") == 2
    assert list(out.glob("wandb/offline-run-*/files/media/table/tables/selection_budget*"))

    monkeypatch.setattr(figures, "FIGURES", [each for each in figures.FIGURES if each is coverage])
    rows = pseudo_experiments(run, *named, words, experiments=10, draws=2)
    assert [row["detector_draws"] for row in rows] == [2] * 3
    assert rows[0]["width"] < rows[1]["width"]
    assert "Does the error bar hold?" in (run.path.parent / "report.html").read_text()
