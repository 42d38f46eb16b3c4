"""Against the Slurm that `make test-slurm` starts. It mostly waits, so it runs beside the rest."""

from lightning_uq.experiment import sweep
from tests.experiment.sweeps.launchers.slurm_tools import (
    NEEDS_SLURM,
    ONE_RUN,
    logs,
    sleeping,
    steps,
)

pytestmark = NEEDS_SLURM


def test_a_sweep_whose_time_limit_is_a_third_of_an_epoch_finishes(quick, tmp_path):
    settings = [*quick, *ONE_RUN, *sleeping(tmp_path, 6), "trainer.max_epochs=1"]
    settings += ["data.max_train_events=30", "data.batch_size=1"]
    local = sweep("mpv", [*settings, f"output={tmp_path / 'local'}"])
    table = sweep("mpv", [*settings, "slurm.minutes=1", "slurm.partition=apart"], launcher="slurm")
    restarts, numbers = zip(*steps(tmp_path), strict=True)
    assert max(restarts) >= 2, logs(tmp_path)
    assert sorted(set(numbers)) == list(range(1, 31))
    assert table.path.read_text() == local.path.read_text()
