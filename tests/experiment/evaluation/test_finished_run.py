import shutil

import pytest

from lightning_uq.data.loading import cache
from lightning_uq.experiment import calibrate, evaluate, fit, load_config, ood


@pytest.fixture
def two_runs(quick, tmp_path):
    """Their cache is not in their output folder."""
    settings = [*quick, "data.leave_out=pion", f"data.cache={tmp_path / 'shared'}"]
    return [fit(load_config("mpv", [*settings, f"seed={seed}"])) for seed in (0, 1)]


@pytest.fixture
def built(two_runs, monkeypatch):
    """The shards of inputs that are built after the training."""
    shards, original = [], cache.map_on_cores

    def counting(build, missing, workers):
        shards.extend((shard.folder.parent.name, shard.folder.name) for shard in missing)
        return original(build, missing, workers)

    monkeypatch.setattr(cache, "map_on_cores", counting)
    return shards


@pytest.mark.slow
def test_a_run_is_tested_again_from_the_cache_that_it_named(two_runs, built, tmp_path):
    kept = {folder.name for folder in (tmp_path / "shared" / "inputs").iterdir()}
    assert kept
    for command in (evaluate, ood, calibrate):
        command(two_runs[0].path)
        assert not kept & {inputs for inputs, _ in built}, command


@pytest.mark.slow
def test_runs_whose_cache_is_gone_build_their_inputs_once(two_runs, built, tmp_path):
    shutil.rmtree(tmp_path / "shared")
    for command in (ood, calibrate):
        built.clear()
        command(tmp_path / "out")
        assert len(built) == len(set(built)) > 0, command
        assert not (tmp_path / "shared").exists()
