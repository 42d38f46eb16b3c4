"""Uploading, outages and the workspace, with the real W&B client and a stand-in server."""

import json
import shutil

import pytest

from lightning_uq import InputError
from lightning_uq.experiment import sync, workspace
from lightning_uq.experiment.tracking.charts import CHARTS
from lightning_uq.report.page.questions import QUESTIONS
from tests.commands import output_of, run, started, wait_for

ONE_RUN = ["method=deterministic", "seed=0"]


def finished(server):
    return {each["displayName"]: each for each in server.runs.values() if "exit_code" in each}


@pytest.mark.slow
def test_a_sweep_made_offline_is_uploaded_once_from_another_machine(quick, server, tmp_path):
    home = tmp_path / "home"
    run("sweep", "mpv", *quick, *ONE_RUN, "wandb.mode=offline", env={"WANDB_DATA_DIR": str(home)})
    assert not server.operations
    shutil.rmtree(home)
    (tmp_path / "out").rename(tmp_path / "copy on a laptop")
    assert sync(tmp_path) == 2
    tables = [json.loads(file) for file in server.artifact_files]
    assert len(tables) == len(CHARTS) + 1
    assert sum("method" in table["columns"] for table in tables) == 1
    runs = finished(server)
    assert runs.keys() == {"mpv-deterministic-seed0", "mpv-summary"}
    assert {each["groupName"] for each in runs.values()} == {"mpv"}
    assert sync(tmp_path) == 0


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "during"])
def test_an_outage_loses_nothing(quick, server, tmp_path, moment):
    server.is_down = moment == "before"
    settings = ["wandb.mode=auto", "wandb.timeout=5", "trainer.max_epochs=20", "optim.patience=20"]
    with started("fit", "--config", "mpv", *quick, *settings) as process:
        wait_for(lambda: server.is_down or server.runs)
        server.is_down = True
        assert "logged offline" in output_of(process)
    (metrics,) = tmp_path.glob("out/mpv-*/metrics.json")
    assert not finished(server)
    server.is_down = False
    sync(tmp_path)
    (logged,) = finished(server).values()
    assert logged["summary"]["test/nll"] == json.loads(metrics.read_text())["nll"]
    assert sum("train/loss" in row for row in logged["history"]) == 20
    assert {f"{key}_table" for key in CHARTS} <= logged["summary"].keys()


@pytest.mark.slow
def test_the_workspace_groups_by_method_and_shows_what_runs_log(server):
    assert "/team/lightning_uq" in run("workspace", "mpv", "model.dropout=[0.1,0.2]")
    (view,) = server.views
    section = json.loads(view["spec"])["section"]
    groups = [each["name"] for each in section["runSets"][0]["grouping"]]
    assert [name.replace(".value", "") for name in groups] == ["method", "model.dropout"]
    # A plain fit has no group.
    filters = json.dumps(section["runSets"][0]["filters"])
    assert '"task' in filters
    assert "group" not in filters.lower()
    names = [each["name"] for each in section["panelBankConfig"]["sections"]]
    assert names[:6] == [*(question.title for question in QUESTIONS), "Training"]
    for key in (*CHARTS, "gain/accuracy", "test/auroc", "val/accuracy", "events/uncertain"):
        assert key in view["spec"]


def test_what_needs_an_account_says_so(tmp_path):
    with pytest.raises(InputError, match="wandb login"):
        workspace("mpv")
    with pytest.raises(InputError, match="holds no W&B runs"):
        sync(tmp_path)
