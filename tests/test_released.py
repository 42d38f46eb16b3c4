"""What each release offered and stored. The files are named after its commit."""

import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import pytest
import yaml

from lightning_uq.cli import main
from lightning_uq.data import open_events
from lightning_uq.experiment import Run, calibrate, evaluate, fit, load_config, predict, scan, sweep
from lightning_uq.experiment.config.loader import build_config, flat_settings
from lightning_uq.experiment.config.parsing import flatten
from lightning_uq.experiment.training import networks
from lightning_uq.report import report
from lightning_uq.scoring import score

RELEASED = Path(__file__).parent / "released"
DATA = {"mpv": "multi.h5", "single": "single.h5", "segmentation": "multi.h5"}


@pytest.fixture(params=sorted(RELEASED.glob("stored-*.zip")), ids=lambda path: path.stem)
def stored(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("path", sorted(RELEASED.glob("surface-*.yaml")), ids=lambda p: p.stem)
def test_names_arguments_flags_and_keys_are_all_still_there(path, capsys):
    surface = yaml.safe_load(path.read_bytes())
    for name, arguments in surface["names"].items():
        found = pkgutil.resolve_name(name)
        if arguments:
            assert list(inspect.signature(found).parameters)[: len(arguments)] == arguments, name
    for command, flags in surface["commands"].items():
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        assert set(flags) <= set(
            capsys.readouterr().out.replace("[", " ").replace("]", " ").split()
        )
    for task, keys in surface["settings"].items():
        assert set(keys) <= flat_settings(build_config({"task": task})).keys()


@pytest.mark.parametrize("task", DATA)
def test_a_stored_run_gives_its_results_again_and_can_be_calibrated(stored, task):
    run, where = Run(next(stored.glob(f"runs/{task}-*"))), [f"data.path={DATA[task]}"]
    again = evaluate(run, where)
    assert again.keys() - {"ood"} == {*run.metrics, "seen_events"}
    assert (again["items"], again["seen_events"]) == (run.metrics["items"], 0)
    for name in ("accuracy", "nll", "brier"):
        assert again[name] == pytest.approx(run.metrics[name], rel=1e-3)
    assert score(run.path / "predictions.h5")["nll"] == pytest.approx(run.metrics["nll"])
    assert predict(run, DATA[task], "new.h5") >= len(open_events(DATA[task])) == 14
    (calibrated,) = calibrate(run, overrides=[*where, "report.enabled=false"])
    for name, stored_value in run.metrics.items():
        if name in ("temperature", "vector", "conformal"):
            # These are fitted again, and another processor rounds differently.
            assert flatten(calibrated.metrics[name]) == {
                key: pytest.approx(value, rel=1e-3) if isinstance(value, float) else value
                for key, value in flatten(stored_value).items()
            }
        else:
            assert calibrated.metrics[name] == stored_value
    # Runs of the first release kept no events for calibration.
    assert calibrated.metrics["conformal"]["guaranteed"] == ("conformal" in run.metrics)


def test_a_stored_output_folder_trains_nothing_again(stored, monkeypatch):
    monkeypatch.setattr(networks, "train", None)
    for task, data in DATA.items():
        folder = next(stored.glob(f"runs/{task}-*"))
        config = load_config(folder / "config.yaml", [f"data.path={data}", "data.cache=null"])
        assert fit(config).path.samefile(folder)


@pytest.mark.slow
def test_a_stored_run_is_reported(stored):
    assert "partial" not in report(next(stored.glob("runs/mpv-*"))).read_text().split("<script>")[0]


@pytest.mark.parametrize(
    ("task", "own"),
    [("single", "method=edl_br model.head_width=4"), ("segmentation", "model.depth=2")],
)
def test_the_documented_settings_go_on_with_an_older_sweep(task, own, tmp_path, monkeypatch):
    shutil.unpack_archive(RELEASED / "stored-b0ff436.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(networks, "train", None)
    page = (RELEASED.parents[1] / "docs/upgrading.md").read_text(encoding="utf-8")
    (added,) = re.findall(rf"0\.2\.0 \| `{task}` \| `(.*)`", page)
    stored_with = (
        f"{own} data.path={DATA[task]} output=runs data.test_fraction=0.08 data.batch_size=4 "
        "trainer.max_epochs=2 model.filters=2 wandb.mode=disabled"
    )
    (folder,) = tmp_path.glob(f"runs/{task}-*")
    assert fit(load_config(task, f"{added} {stored_with}".split())).path.samefile(folder)


# What each sweep of 0.3.0 was run with, beyond the packaged config.
SWEEPS = {
    "mpv": "model.node_width=4 model.edge_width=4 model.rounds=1 "
    "method=[mc_dropout,bootstrap_ensemble,variational]",
    "single": "model.filters=2 model.head_width=4 method=[edl_br,naive_ensemble]",
    "segmentation": "model.filters=2 model.depth=2 method=[deterministic,naive_ensemble]",
}


@pytest.mark.parametrize("stored", [RELEASED / "stored-e4ae95f.zip"], indirect=True, ids=["0.3.0"])
@pytest.mark.parametrize("task", SWEEPS)
def test_a_stored_sweep_trains_nothing_and_gives_its_table_again(stored, task, monkeypatch):
    monkeypatch.setattr(networks, "train", None)
    table = (stored / "sweeps" / task / "results.csv").read_text()
    settings = (
        f"{SWEEPS[task]} data.path={DATA[task]} output=sweeps/{task} data.test_fraction=0.08 "
        "data.batch_size=4 trainer.max_epochs=2 seed=[0,1] mc_dropout.passes=3 "
        "variational.passes=2 wandb.mode=disabled launch.parallel=0 report.enabled=false"
    )
    assert sweep(task, settings.split()).path.read_text() == table


@pytest.mark.parametrize("stored", [RELEASED / "stored-e4ae95f.zip"], indirect=True, ids=["0.3.0"])
def test_a_stored_scan_is_not_done_again(stored):
    (path,) = stored.glob("runs/mpv-*/studies/shift_energy_scale.json")
    before = path.stat().st_ino
    words = ["shift.energy_scale=0.9", "data.path=multi.h5"]
    assert [row["strength"] for row in scan(path.parents[1], words)] == [0.9, 1]
    assert path.stat().st_ino == before
