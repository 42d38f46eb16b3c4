import threading

import pytest

from lightning_uq.experiment.training import networks
from tests.experiment.wandb_server import StandIn


@pytest.fixture
def trainings(monkeypatch):
    """The loss, seed and resampling of each network that really gets trained."""
    seen, train = [], networks.train

    def watched(config, member, *rest):
        seen.append((member.trained_as.method, member.seed, member.resample))
        return train(config, member, *rest)

    monkeypatch.setattr(networks, "train", watched)
    return seen


@pytest.fixture
def server(monkeypatch):
    """A W&B stand-in, which commands that the test starts are logged in to."""
    with StandIn() as stand_in:
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", stand_in.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield stand_in
        stand_in.shutdown()
