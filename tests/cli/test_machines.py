"""The commands on a full disk, beside each other, and in a container."""

import os
import re
import resource
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from multiprocessing import current_process
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import lightning_uq
from lightning_uq.cli import main
from lightning_uq.data import open_events, write_events
from lightning_uq.data.loading.samplers import EvalSampler, loader
from lightning_uq.runtime.files import sole_writer, stamp_of, write_array
from tests.commands import PROGRAM, run, started
from tests.extras import needs_program

PACKAGE = Path(lightning_uq.__file__).parent


@contextmanager
def file_size_limit(size):
    """As `ulimit -f`. Use `capsys`, as pytest's own capture is a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def commands(trained, quick, small_store, tmp_path):
    """The words of each command, and a file that it writes."""
    folder, output = trained().path, tmp_path / "new.h5"
    scored = ["score", folder / "predictions.h5", "--report", tmp_path]
    words = {
        "prepare": (["prepare", small_store, "--output", output], output),
        "predict": (["predict", folder, small_store, "--output", output], output),
        "calibrate": (["calibrate", folder], folder / "calibration.json"),
        "fit": (["fit", "--config", "mpv", *quick, "method=mc_dropout"], None),
        "score": (scored, tmp_path / "report.html"),
    }
    return {name: (list(map(str, each)), path) for name, (each, path) in words.items()}


def files_under(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.parent.name != ".locks"
    }


@pytest.mark.parametrize("name", ["prepare", "predict", "calibrate", "fit"])
def test_a_failed_write_names_its_file_and_changes_nothing(commands, tmp_path, capsys, name):
    before = files_under(tmp_path)
    with file_size_limit(20 * 1024):
        assert main(commands[name][0]) == 2
    message = capsys.readouterr().err.splitlines()[-1]
    assert re.match(rf"error: {tmp_path}/\S+ could not be written: File too large", message)
    assert files_under(tmp_path) == before


def test_a_store_is_whole_or_absent_wherever_the_disk_fills(multi_events, tmp_path, capsys):
    path = tmp_path / "a.h5"
    write_events(path, multi_events[:3])
    size = path.stat().st_size
    path.unlink()
    for limit in (0, 100, *range(2000, size, size // 10), size - 1):
        with pytest.raises(OSError, match=r"a\.h5 could not be written"), file_size_limit(limit):
            write_events(path, multi_events[:3])
        assert not list(tmp_path.iterdir())
    with file_size_limit(size):
        write_events(path, multi_events[:3])
    np.testing.assert_array_equal(open_events(path)[2].coords, multi_events[2].coords)


def test_an_array_is_never_cut_short_in_silence(tmp_path, capsys):
    with pytest.raises(OSError, match=r"a\.npy could not be written"), file_size_limit(500):
        write_array(tmp_path / "a.npy", np.zeros(100))


@pytest.mark.parametrize("name", ["prepare", "predict", "calibrate", "score"])
def test_an_output_that_is_being_written_is_refused(commands, capsys, name):
    words, output = commands[name]
    with sole_writer(output, stamp_of(output)):
        assert main(words) == 2
    assert f"another command is writing {output}" in capsys.readouterr().err


@pytest.mark.slow
def test_of_two_commands_started_at_once_one_is_refused(commands):
    words, output = commands["predict"]
    with started(*words) as first, started(*words) as second:
        outputs = first.communicate()[0] + second.communicate()[0]
    assert sorted([first.returncode, second.returncode]) == [0, 2], outputs
    assert "another command" in outputs
    assert output.exists()


@pytest.mark.parametrize("fault", ["none", "long TMPDIR", "no shared memory"])
def test_a_worker_delivers_its_batches(tmp_path, monkeypatch, fault):
    if fault == "long TMPDIR":
        (tmp_path / ("t" * 129)).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / ("t" * 129)))
        monkeypatch.setitem(current_process()._config, "tempdir", None)
    if fault == "no shared memory":
        full = Mock(side_effect=RuntimeError("unable to allocate shared memory"))
        monkeypatch.setattr(torch.UntypedStorage, "_share_fd_cpu_", full)
    sampler = EvalSampler(np.arange(6), 2)
    batches = loader(sampler, lambda spec: torch.tensor(spec.events).repeat(10_000), workers=1)
    batches.timeout = 60
    received = list(batches)
    assert [each[-2:].tolist() for each in received] == [[0, 1], [2, 3], [4, 5]]
    assert received[0].is_shared() == (fault == "none")


@pytest.mark.slow
def test_a_read_only_install_and_home_with_a_long_tmpdir(quick, tmp_path):
    # Permissions do not stop root, but nobody can make a folder where a file is.
    install, scratch = tmp_path / "install", tmp_path / ("t" * 129)
    shutil.copytree(
        PACKAGE, install / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__", "*.h5")
    )
    for folder in [each.parent for each in install.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    for name in ("conf", "sweeps"):
        shutil.copytree(PACKAGE.parent / name, install / name)
    (tmp_path / "home").touch()
    scratch.mkdir()
    ours = ("WANDB_DIR", "WANDB_DATA", "WANDB_CACHE", "WANDB_CONFIG", "XDG_", "NUMBA_CACHE", "MPL")
    unset = [word for name in os.environ if name.startswith(ours) for word in ("-u", name)]
    env = {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(install), "TMPDIR": str(scratch)}
    settings = [
        "data.cache=null",
        "data.num_workers=1",
        "wandb.mode=offline",
        "report.enabled=true",
    ]
    words = ["sweep", "mpv", *quick, *settings, "method=deterministic", "seed=0"]
    output = run(*words, program=["env", *unset, *PROGRAM], env=env, cwd=install)
    assert "set NUMBA_CACHE_DIR" in output
    assert "W&B failed" not in output
    assert "Traceback" not in output
    assert " INFO " not in output
    assert list(tmp_path.glob("out/**/report.html"))
    assert list(tmp_path.glob("out/wandb/offline-run-*/*.wandb"))


@needs_program("make")
@pytest.mark.parametrize("goal", [["sweep"], []])
@pytest.mark.parametrize("task", ["mvp", "", "mpv single", "*"])
def test_make_refuses_a_misspelt_task_before_it_installs(tmp_path, goal, task):
    command = ["make", "--dry-run", *goal, f"TASK={task}", f"VENV={tmp_path / 'venv'}"]
    done = subprocess.run(command, cwd=PACKAGE.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "must be one of: mpv segmentation single" in done.stderr
    assert "pip install" not in done.stdout
