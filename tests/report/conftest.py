import pytest

from lightning_uq.experiment import sweep


@pytest.fixture(scope="session")
def swept(small_store, tmp_path_factory):
    """The output folder of a small sweep, with its report. Copy it before changing it."""
    output = tmp_path_factory.mktemp("report") / "mpv"
    settings = {
        "data.path": small_store,
        "data.test_fraction": 0.4,
        "data.batch_size": 8,
        "output": output,
        "method": "[deterministic,naive_ensemble,mc_dropout,edl_mll]",
        "seed": "[0,1]",
        "mc_dropout.passes": 3,
        "model.node_width": 16,
        "trainer.max_epochs": 6,
        "trainer.accelerator": "cpu",
        "wandb.mode": "disabled",
        "launch.parallel": 0,
    }
    sweep("mpv", [f"{key}={value}" for key, value in settings.items()])
    return output
