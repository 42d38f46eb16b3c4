"""`make torch`, with a Python that only writes down how it was called."""

import subprocess
from pathlib import Path

import pytest

from tests.extras import needs_program

pytestmark = needs_program("make")
ROOT = Path(__file__).parents[2]
PIN = next(line for line in (ROOT / "constraints.txt").read_text().split() if "torch==" in line[:7])


@pytest.fixture
def make(tmp_path):
    python = tmp_path / "bin" / "python"
    python.parent.mkdir()
    python.write_text('#!/bin/sh\nprintf "<%s>" "$@"\n')
    python.chmod(0o755)

    def run(*words):
        command = ["make", "-s", *words, f"VENV={tmp_path}", f"PYTHON={python}"]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    return run


def test_later_installs_keep_the_users_torch(make, tmp_path):
    def pins():
        assert f"<--constraint><{tmp_path}/constraints.txt>" in make("-B", "triton").stdout
        return set((tmp_path / "constraints.txt").read_text().split())

    before = pins()
    assert (
        "<--force-reinstall><torch>=2.11,<2.12>" in make("torch", "TORCH=torch>=2.11,<2.12").stdout
    )
    assert before - pins() == {PIN}


def test_an_index_alone_gives_the_tested_version(make):
    calls = make("torch", "TORCH_INDEX=file:///my wheels").stdout
    assert f"<--index-url=file:///my wheels><{PIN}>" in calls
    assert calls.count("--index-url") == 1


def test_another_goal_does_not_ignore_the_choice(make):
    result = make("sweep", "TORCH=torch==2.11.0")
    assert (result.returncode, result.stdout) == (2, "")
    assert "belong to `make torch`" in result.stderr
