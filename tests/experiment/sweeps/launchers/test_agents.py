"""The real W&B client and its agents, against a stand-in server."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from lightning_uq import InputError
from lightning_uq.experiment import sweep
from tests.commands import output_of, run, started

WANDB = [sys.executable, "-m", "wandb"]
SWEEP_FILE = Path(__file__).parents[4] / "sweeps" / "mpv.yaml"


def methods_logged(server):
    return sorted(json.loads(run["config"])["method"]["value"] for run in server.runs.values())


@pytest.mark.slow
def test_two_agents_give_the_local_table_and_train_each_network_once(quick, server, tmp_path):
    settings = [*quick, "method=[naive_ensemble,mc_dropout]", "seed=[0,1]"]
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    output = run(
        "sweep", "mpv", "--launcher=wandb", *settings, "wandb.mode=auto", "launch.parallel=2"
    )
    assert "W&B failed" not in output
    assert output.count("    trained ") == 2
    assert (tmp_path / "out" / "results.csv").read_text() == local.path.read_text()
    assert len(server.agents) == 2
    assert methods_logged(server) == [*["mc_dropout"] * 2, *["naive_ensemble"] * 2, "summary"]
    logged = [server.runs[f"trial{number}"] for number in range(4)]
    expected = [*local.rows[0].runs * 2, *local.rows[1].runs]
    assert [each["summary"]["test/nll"] for each in logged] == [each["nll"] for each in expected]
    assert {(each["sweep"], each["exit_code"]) for each in logged} == {("grid", 0)}


@pytest.mark.slow
def test_wandb_sweep_and_agent_by_hand_with_two_ranks_in_the_trial(quick, server, tmp_path):
    content = yaml.safe_load(SWEEP_FILE.read_text())
    content["parameters"] = {"method": {"values": ["edl_br"]}, "optim.lr": {"values": [0.02]}}
    content["command"] += [*quick, "wandb.mode=auto", "trainer.devices=2"]
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(content))
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    assert "team/lightning_uq/grid" in run("sweep", "mine.yaml", program=WANDB, cwd=tmp_path)
    with started("agent", "team/lightning_uq/grid", program=WANDB, env=env, cwd=tmp_path) as agent:
        output = output_of(agent)
    assert list(server.runs) == ["trial0"], output
    (metrics,) = tmp_path.glob("out/mpv-edl_br-*/metrics.json")
    logged = server.runs["trial0"]
    assert logged["summary"]["test/nll"] == json.loads(metrics.read_text())["nll"]
    assert json.loads(logged["config"])["optim"]["value"]["lr"] == 0.02
    assert [row["epoch"] for row in logged["history"] if "train/loss" in row] == [0, 1]


def test_offline_means_that_no_sweep_is_created(quick, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(InputError, match="W&B is offline"):
        sweep("mpv", [*quick, "wandb.mode=auto"], launcher="wandb")
    assert not server.operations
