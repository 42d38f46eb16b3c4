import pytest

from lightning_uq.experiment import networks


@pytest.fixture
def trainings(monkeypatch):
    """The loss, seed and resampling of each network that really gets trained."""
    seen, train = [], networks.train

    def watched(config, member, *rest):
        seen.append((member.trained_as.method, member.seed, member.resample))
        return train(config, member, *rest)

    monkeypatch.setattr(networks, "train", watched)
    return seen
