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
from lightning_uq.detector import NUISANCES
from lightning_uq.experiment import load_run, pseudo_experiments
from lightning_uq.experiment.selection.sources import RunSource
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
    page = (run.path.parent / "report.html").read_text()
    assert "Does the error bar hold?" in page
    assert f"purity {100 * found['purity']:.1f} ± {found['purity_error']:.1%}" in page
    saved = json.loads((run.path / "studies/pseudo_experiments.json").read_text())
    assert saved["budgets"]["mine"]["efficiency"] == pytest.approx(found["efficiency_budget"])


def without_truth(events, **more):
    hidden = {"pid": None, "pdg": None, "kinetic_energy": None} | more
    return [replace(e, particles=replace(e.particles, **hidden)) for e in events]


@pytest.fixture
def observe(trained, multi_events, tmp_path):
    """Select by charge, with four events as the sample, the held-out events and the data."""
    events, mine = multi_events[60:64], tmp_path / "mine.yaml"
    mine.write_text(BY_CHARGE)
    write_events(tmp_path / "new.h5", events)

    def found(*words, **hidden):
        write_events(tmp_path / "data.h5", without_truth(events, **hidden))
        named = [f"select.held_out={tmp_path}/new.h5", f"select.observed={tmp_path}/data.h5"]
        return select(trained(), mine, tmp_path / "new.h5", [*named, *words], output=tmp_path / "s")

    return found


def test_to_name_a_preset_sends_no_observed_data_through_it(observe):
    # Its threshold leaves far less charge, so that the yields show who went through it.
    words = ["detector.preset=dune_nd", *(f"detector.sigma.{name}=0" for name in NUISANCES)]
    ideal, found = observe(), observe(*words)
    assert ideal["observed"] == ideal["yields"] != found["yields"]
    assert found["observed"] == ideal["observed"]
    assert observe(*words, "detector.apply=true")["observed"] == found["yields"]


def test_data_that_the_network_reads_otherwise_than_the_sample_are_refused(observe):
    with pytest.raises(InputError, match=r"true end points, but .*data\.h5 has geometric ones"):
        observe(start=None, end=None)
    found = observe("graph.end_points=geometric", start=None, end=None)
    assert found["observed"] == found["yields"]


@pytest.mark.slow
def test_to_call_the_data_measured_leaves_the_runs_own_events_their_detector(trained, tmp_path):
    words = ["detector.preset=dune_nd", *(f"detector.sigma.{name}=0" for name in NUISANCES)]
    run, mine = trained(*words), tmp_path / "mine.yaml"
    mine.write_text(BY_CHARGE)
    usual = select(run, mine, output=tmp_path / "a")
    found = select(run, mine, overrides=["detector.apply=false"], output=tmp_path / "b")
    assert (found["yields"], found["raw_expected"]) == (usual["yields"], usual["raw_expected"])


@pytest.mark.slow
def test_a_class_that_the_run_never_learned_gets_a_note(trained, tmp_path):
    found = select(trained("data.leave_out=[proton]"), "1muNp", output=tmp_path / "selected")
    assert "the class proton, which the run was trained without" in " ".join(found["notes"])


def test_a_file_without_interactions_is_refused_before_any_prediction(
    trained, multi_events, tmp_path, monkeypatch
):
    run = trained()
    write_events(tmp_path / "bare.h5", [replace(multi_events[0], particles=None)])
    monkeypatch.delattr(RunSource, "_predict")
    with pytest.raises(InputError, match=r"bare\.h5, entry 0: it has no interactions"):
        select(run, "1muNp", tmp_path / "bare.h5", output=tmp_path / "selected")
