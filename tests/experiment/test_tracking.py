import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
import wandb

from lightning_uq.experiment import fit, load_config, sweep
from lightning_uq.experiment.tracking import artifacts
from lightning_uq.experiment.tracking.tracker import wandb_mode

KEY = "0" * 40


def read_back(path):
    command = [sys.executable, "-m", "wandb", "leet", "inspect", "--summary", "--json", str(path)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.slow
def test_each_run_is_logged_once_and_offline(quick, tmp_path):
    settings = [
        *quick,
        "wandb.mode=auto",
        "method=[deterministic,mc_dropout,naive_ensemble]",
        "seed=1",
    ]
    table = sweep("mpv", settings)
    sweep("mpv", settings)
    logged = [read_back(path) for path in tmp_path.glob("out/wandb/offline-run-*/*.wandb")]
    runs = {each["config"]["method"]: each for each in logged}
    assert len(logged) == len(runs) == 4
    assert runs.pop("summary")["summary"]["results"]["nrows"] == 3
    for row in table.rows:
        run = runs[row.method]
        assert run["config"]["model"]["node_width"] == 16
        assert run["summary"]["test/ace"] == row.runs[0]["ace"]
        assert run["summary"]["epoch"] == 1
        assert 0 < run["summary"]["val/accuracy"] < 1
        assert run["summary"]["curves/roc_table"]["nrows"] > 20
        assert run["summary"]["events/uncertain"]["count"] == 2
    for part in ("config", "summary"):
        assert len({frozenset(run[part]) for run in runs.values()}) == 1


def test_online_needs_a_login_or_a_request(monkeypatch, tmp_path):
    config = load_config("mpv")
    assert wandb_mode(config) == "offline"
    (tmp_path / "netrc").write_text(f"machine localhost:1 login user password {KEY}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://localhost:1")
    assert wandb_mode(config) == "online"
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert wandb_mode(config) == "offline"
    assert wandb_mode(load_config("mpv", ["wandb.mode=disabled"])) == "disabled"


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_a_logged_in_user_who_turned_wandb_off_uploads_nothing(monkeypatch, tmp_path, mode):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    assert wandb_mode(load_config("mpv")) == "online"
    (tmp_path / "settings").write_text(f"[default]\nmode = {mode}\n")
    assert wandb_mode(load_config("mpv")) == mode


@pytest.mark.parametrize(
    "content", [b"machine localhost:1 login user password x", b"\xff{ machine"]
)
def test_a_malformed_netrc_means_offline(monkeypatch, tmp_path, content):
    (tmp_path / "netrc").write_bytes(content)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://localhost:1")
    assert wandb_mode(load_config("mpv")) == "offline"


@pytest.mark.parametrize("host", [urlsplit(wandb.Settings().base_url).netloc, "api.wandb.ai"])
def test_a_login_to_the_clients_default_server_counts(monkeypatch, tmp_path, host):
    # W&B's private modules may move in any release.
    monkeypatch.setitem(sys.modules, "wandb.sdk.lib.wbauth", None)
    (tmp_path / "netrc").write_text(f"machine {host} login user password {KEY}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert wandb_mode(load_config("mpv")) == "online"
    monkeypatch.setenv("WANDB_BASE_URL", "http://localhost:1")
    assert wandb_mode(load_config("mpv")) == "offline"


def test_a_runs_log_is_cut_into_records_as_the_client_does(tmp_path):
    with wandb.init(mode="offline", dir=tmp_path, reinit="create_new") as run:
        for size in (10, 100_000, 32_000, 700):
            run.log({"text": "x" * size})
    (log,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    content = log.read_bytes()
    records = list(artifacts._split(content))
    assert artifacts._join(records) == content
    assert list(artifacts._split(content[:-1])) == records[:-1]
    with pytest.raises(ValueError, match="damaged"):
        list(artifacts._split(content.replace(b"xxx", b"xyx", 1)))


def test_a_wandb_failure_costs_no_result(quick, monkeypatch, caplog):
    def refuse(**_):
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(wandb, "init", refuse)
    assert fit(load_config("mpv", [*quick, "wandb.mode=offline"])).metrics["items"] > 0
    assert "W&B failed" in caplog.text
