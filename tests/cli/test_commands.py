import json
import re
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from lightning_uq.cli import main

ROOT = Path(__file__).parents[2]


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


@pytest.mark.slow
def test_a_sweep_of_the_bundled_sample_prints_its_table_and_no_noise(tmp_path):
    settings = ["method=[deterministic,edl_br]", "seed=0", "trainer.max_epochs=1"]
    done = python("-m", "lightning_uq.sweep", "mpv", *settings, "launch.parallel=1", cwd=tmp_path)
    assert [line.split()[0] for line in done.stdout.splitlines()[3:5]] == [
        "Deterministic",
        "EDL-BR",
    ]
    assert "small demonstration sample" in done.stdout
    # A slow machine also shows progress bars.
    lines = [line for line in done.stderr.replace("\x1b[A", "").splitlines() if "%|" not in line]
    assert {line.split()[0] for line in lines if line.strip()} == {
        "Data:",
        "Note:",
        "Runs:",
        "[1/2]",
        "[2/2]",
        "trained",
    }
    assert (tmp_path / "runs/mpv/results.csv").exists()


@pytest.mark.slow
def test_json_is_all_that_evaluate_prints(quick, tmp_path, capsys):
    assert main(["fit", quick[0], "--config", "mpv", *quick[1:]]) == 0
    run = capsys.readouterr().out.split()[-1]
    assert main(["evaluate", run, "--json", "data.num_workers=0"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed.items() >= json.loads(Path(run, "metrics.json").read_text()).items()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --config nothing.yaml", "nothing.yaml: no such file"),
        ("fit --config mpv sead=1", "Did you mean 'seed'"),
        ("fit --config mpv data.path=nothing.h5", "nothing.h5: no such file"),
        ("fit --config mpv trainer.devices=[99]", "GPUs to choose from"),
        ("fit --config mpv output=taken", "taken"),
        (f"fit --config {ROOT}/sweeps/mpv.yaml", "is a sweep file"),
        (f"sweep {ROOT}/conf/mpv.yaml", "is a config file"),
        ("sweep mvp", "one of: mpv"),
        ("evaluate nothing", "is not a run"),
    ],
)
def test_a_mistake_exits_with_2_and_one_line(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_help_lists_every_command_once_under_a_heading(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["no-such-command"])
    commands = re.findall(r"[\w-]+", capsys.readouterr().err.split("choose from")[1])
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    grouped = capsys.readouterr().out.split("Train and compare methods:")[1]
    assert sorted(re.findall(r"^  (\S+)", grouped, re.MULTILINE)) == sorted(commands)


@pytest.mark.parametrize("module", ["lightning_uq", "lightning_uq.fit"])
def test_help_waits_for_no_heavy_import(module):
    done = python("-X", "importtime", "-m", module, "--help")
    assert "usage: lightning-uq" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "lightning_uq.cli" in imported
    assert not imported & {"torch", "scipy", "h5py", "wandb", "matplotlib"}


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_training_fails_and_saves_no_network(quick, tmp_path, stop):
    endless = [*quick, "trainer.max_epochs=100000", "optim.patience=100000"]
    command = [sys.executable, "-m", "lightning_uq.fit", "--config", "mpv", *endless]
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        while not list(tmp_path.glob("out/networks/.partial-*")) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(stop)
        try:
            assert "Traceback" not in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode != 0
    assert not [*tmp_path.rglob("weights.pt"), *tmp_path.rglob("metrics.json")]


@pytest.mark.skipif(not shutil.which("make"), reason="make is absent")
def test_make_hands_over_a_data_path_as_text(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "bin/python").chmod(0o755)
    path = 'my "data" `id` $HOME; it\'s/*.h5'
    command = ["make", "-s", "sweep", f"VENV={tmp_path}", "-o", f"{tmp_path}/.installed"]
    done = subprocess.run(
        [*command, f"DATA={path}", "ARGS=seed=[0,1] data.cache=*"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[3:] == [
        "sweeps/mpv.yaml",
        f"data.path={path}",
        "seed=[0,1]",
        "data.cache=*",
    ]
