import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from lightning_uq import InputError
from lightning_uq.experiment import sweep
from lightning_uq.experiment.sweeps.grid import load_grid
from lightning_uq.strategies import STRATEGIES

SWEEP_FILE = Path(__file__).parents[3] / "sweeps" / "mpv.yaml"


def results(table):
    with table.path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_the_whole_grid_takes_25_trainings_and_then_none(quick, trainings):
    table = sweep("mpv", [*quick, "trainer.max_epochs=1"])
    kinds = [(loss, False) for loss in ("deterministic", "edl_mll", "edl_br", "edl_brier")]
    kinds.append(("deterministic", True))
    assert sorted(trainings) == sorted((loss, s, again) for loss, again in kinds for s in range(5))

    rows = results(table)
    runs = [json.loads(path.read_text()) for path in table.path.parent.glob("*/metrics.json")]
    assert [row["method"] for row in rows] == list(STRATEGIES)[:7]
    for row in rows:
        values = [run["nll"] for run in runs if run["method"] == row["method"]]
        assert float(row["nll"]) == pytest.approx(np.mean(values))
        if row["method"].endswith("ensemble"):
            assert (row["runs"], row["members"], row["nll_std"]) == ("1", "5", "")
        else:
            assert (row["runs"], row["members"]) == ("5", "1")
            assert float(row["nll_std"]) == pytest.approx(np.std(values, ddof=1))
    assert len({row["nll"] for row in rows}) == 7

    assert str(sweep("mpv", [*quick, "trainer.max_epochs=1"])) == str(table)
    assert len(trainings) == 25


@pytest.mark.slow
def test_another_axis_becomes_a_column(quick):
    table = sweep("mpv", [*quick, "method=naive_ensemble", "seed=[7,2,7]", "model.dropout=[0,0.5]"])
    rows = results(table)
    assert [(row["model.dropout"], row["members"]) for row in rows] == [("0.0", "2"), ("0.5", "2")]
    assert rows[0]["nll"] != rows[1]["nll"]


@pytest.mark.slow
def test_an_ensemble_size_outranks_the_seed_axis(quick):
    (row,) = results(
        sweep("mpv", [*quick, "method=naive_ensemble", "seed=[0,1,2]", "ensemble.size=2"])
    )
    assert (row["runs"], row["members"]) == ("2", "2")


def test_a_bad_point_stops_the_sweep_before_any_training(quick, trainings):
    with pytest.raises(InputError, match="mc_dropout needs"):
        sweep("mpv", [*quick, "model.dropout=[0.1,0]"])
    assert not trainings


def test_wandb_accepts_the_file_and_walks_the_same_grid():
    # The project's own folder of that name would pass for the package.
    pytest.importorskip("sweeps.config")
    sweeps = sys.modules["sweeps"]
    content = yaml.safe_load(SWEEP_FILE.read_text())
    assert not sweeps.config.schema_violations_from_proposed_config(content)
    theirs = [run.config for run in sweeps.next_runs(content, [], n=40) if run]
    ours = [(config.method, config.seed) for config in load_grid(SWEEP_FILE).configs]
    assert sorted(ours) == sorted((c["method"]["value"], c["seed"]["value"]) for c in theirs)


def test_a_users_own_file(tmp_path):
    (tmp_path / "base.yaml").write_text("model: {rounds: 2}")
    (tmp_path / "mine.yaml").write_text(
        "method: grid\nproject: mine\ncommand: [x, --config=base.yaml, seed=9]\nparameters:\n"
        "  optim: {parameters: {lr: {values: [1e-3, 0.01]}}}\n  graph.shape: {value: no}\n"
    )
    grid = load_grid(tmp_path / "mine.yaml", ["data.path=[a.h5,b.h5]"])
    assert grid.columns == ["optim.lr"]
    assert [config.optim.lr for config in grid.configs] == [0.001, 0.01]
    last = grid.configs[-1]
    assert (last.model.rounds, last.seed, last.graph.shape) == (2, 9, False)
    assert (last.wandb.project, last.data.path) == ("mine", ["a.h5", "b.h5"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("method: grid", "method: bayes", "must be `method: grid`"),
        ("parameters:", "paramters:", "Did you mean 'parameters'"),
        ("values: [0, 1, 2, 3, 4]", "min: 0", "seed needs `values"),
        ("[0, 1, 2, 3, 4]", "[]", "seed has no values"),
        ("[0, 1, 2, 3, 4]", str(list(range(2000))), "14,000 points"),
        ("  seed:", "  sead:", "Did you mean 'seed'"),
        ("--config", "--conf", "`--config`"),
        ("name: mpv", "run_cap: 3", "needs a W&B server"),
        ("name: mpv", "name:", r"mine\.yaml: `name` has no value"),
        ("project: lightning_uq", "project: [a, b]", "`project` must be one value"),
        ("  seed:", "  a.b: {value: 1}\n  a: {parameters: {b: {value: 2}}}\n  seed:", "a.b is set"),
    ],
    ids=range(11),
)
def test_a_faulty_sweep_file(tmp_path, old, new, message):
    (tmp_path / "mine.yaml").write_text(SWEEP_FILE.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_grid(tmp_path / "mine.yaml")
