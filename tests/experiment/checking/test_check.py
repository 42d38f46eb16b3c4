import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import Shift, open_events, sample_path, write_events
from lightning_uq.detector import Response, load_preset
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.experiment import Run, check, fit, load_config
from lightning_uq.experiment.checking import reference
from lightning_uq.experiment.checking.check import _impossible, _unscored
from lightning_uq.experiment.checking.variations import Variations

HALF = "data.test_fraction=0.5"
DESIGNED = {"events", "p_value", "compatible", "differences", "pulls", "expected_accuracy"}


@pytest.fixture(autouse=True)
def few_events_for_templates(monkeypatch):
    monkeypatch.setattr(reference, "TEMPLATES", (16, 10**9))


@pytest.fixture
def write(multi_events, tmp_path):
    def written(change=lambda event: event, count=40, name="new.h5"):
        write_events(tmp_path / name, map(change, multi_events[140 : 140 + count]))
        return tmp_path / name

    return written


def unlabelled(event):
    return replace(event, particles=None, path_length=None, is_measured=False)


def test_a_gain_is_found_explained_and_printed_as_json(trained, write, capsys):
    run, path = trained(HALF), write(lambda event: unlabelled(Shift(energy_scale=1.1)(event)))
    assert main(["check", str(run.path), str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.keys() >= DESIGNED
    assert (result["events"], result["compatible"], result["verdict"]) == (40, False, "detector")
    assert abs(result["pulls"]["gain"] - 5) < 3 * result["pull_errors"]["gain"] < 3
    assert result["unexplained"]["verdict"] == "compatible"
    assert 0 < result["expected_accuracy"] < 1
    (dedx,) = (row for row in result["differences"] if row["name"] == "dedx")
    assert dedx["data"] / dedx["simulation"] == pytest.approx(1.1, abs=0.03)
    assert any("lack the particles' true start" in note for note in result["notes"])


def test_like_events_are_compatible_and_a_second_check_needs_no_simulation(
    trained, write, monkeypatch
):
    run, path = trained(HALF), write()
    first = check(run, path)
    assert (first["compatible"], first["differences"]) == (True, [])
    assert first["expected_accuracy"] == first["reference_accuracy"]
    monkeypatch.setattr(reference, "own_data", None)
    assert check(run, path) == first


def test_shares_come_with_a_warning_where_many_items_are_not_scored():
    assert _unscored(np.array([[10, 9, 1], [10, 10, 0]])) == []
    (note,) = _unscored(np.array([[10, 0, 6], [0, 20, 4]]))
    assert "does not score 25%" in note


def test_too_few_events_get_no_verdict(trained, write, capsys):
    run = trained(HALF)
    assert main(["check", str(run.path), str(write(count=5))]) == 0
    assert "too few events" in capsys.readouterr().out
    result = check(run, write(count=5, name="few.h5"))
    assert (result["events"], result["compatible"], result["p_value"]) == (5, None, None)


def test_the_output_replaces_no_other_report(trained, write, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        check(trained(HALF), write(count=1), output=tmp_path)


@pytest.mark.slow
def test_events_count_by_their_weight(trained, write):
    weights = iter([100.0] * 3 + [1.0] * 37)
    result = check(trained(HALF), write(lambda event: replace(event, weight=next(weights))))
    assert result["verdict"] == "too_few"
    assert "count as 3." in result["notes"][0]


@pytest.mark.slow
def test_files_go_through_the_response_only_if_they_are_deposits_or_the_user_asks(trained, write):
    run, icarus = trained(HALF, "detector.preset=icarus"), Response(load_preset("icarus"))
    measured = check(run, write(lambda event: unlabelled(icarus(event)), name="measured.h5"))
    deposits = write(unlabelled, name="deposits.h5")
    assert measured["compatible"]
    assert check(run, deposits, ["detector.apply=true"])["p_value"] == measured["p_value"]
    planted = check(run, deposits, ["detector.apply=true", "detector.pull.lifetime=-9"])
    assert abs(planted["pulls"]["lifetime"] + 9) < 3 * planted["pull_errors"]["lifetime"] < 5


@pytest.mark.slow
def test_the_page_has_the_plots_and_the_lifetime(trained, write, tmp_path):
    result = check(trained(HALF), write(Shift(lifetime_ms=3)), output=tmp_path / "page")
    (slope,) = (row for row in result["differences"] if row["name"] == "attenuation")
    assert slope["data"] - slope["simulation"] == pytest.approx(-100 / (1.6 * 3), rel=0.15)
    assert json.loads((tmp_path / "page/check.json").read_text()) == result
    page = (tmp_path / "page/report.html").read_text()
    assert page.count("<img") == 3
    assert "uncorrected lifetime of" in page


@pytest.mark.slow
@pytest.mark.parametrize("task", ["single", "segmentation"])
def test_bare_voxels_in_an_npz_are_checked_for_the_image_tasks(task, quick_cnn, tmp_path):
    events = open_events(sample_path("single"))[:100]
    write_events(tmp_path / "own.h5", events[:60])
    run = fit(load_config(task, [*quick_cnn, f"data.path={tmp_path / 'own.h5'}", HALF]))
    np.savez(
        tmp_path / "new.npz",
        coords=np.concatenate([each.coords for each in events[60:]]),
        energy=np.concatenate([each.energy for each in events[60:]]) * 1.3,
        event=np.repeat(np.arange(40), [len(each) for each in events[60:]]),
    )
    result = check(run, tmp_path / "new.npz")
    assert result["verdict"] == "detector"
    assert result["pulls"]["gain"] == pytest.approx(15, abs=2.5)


@pytest.mark.slow
def test_a_run_of_the_last_release_is_checked(write, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/stored-e4ae95f.zip", tmp_path)
    run = Run(next(tmp_path.glob("runs/mpv-*")))
    result = check(run, write(), [f"data.path={tmp_path / 'multi.h5'}"])
    assert result["verdict"] == "too_few"
    assert "too few held-out events" in result["notes"][0]


@pytest.mark.slow
def test_files_without_semantic_classes_meet_a_simulation_without_them(trained, write):
    result = check(trained(HALF), write(lambda event: replace(unlabelled(event), semantic=None)))
    # With the classes, the simulation would leave out its small delta rays: two items in three.
    (items,) = (row for row in result["quantities"] if row["name"] == "multiplicity")
    assert items["data"] == pytest.approx(items["simulation"], rel=0.3)
    assert result["compatible"]


def test_a_pull_that_no_detector_can_have_gets_a_note():
    variations = Variations(DetectorConfig(preset="icarus"), 768, is_measured=False)
    (note,) = _impossible({"gain": -9.0, "diffusion": -16.6, "noise": 1e-4}, variations)
    assert note.startswith("No detector has a diffusion pull of -16.6")
