import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from lightning_uq.data import open_events, sample_path, write_events

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Triton reads this when it is imported, which importing Lightning can bring about.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def wandb_stays_local(tmp_path_factory):
    """No test may find the developer's login or write to their home."""
    folder = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_DIR", "WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(folder))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("NETRC", str(folder / "netrc"))
        yield


@pytest.fixture(scope="session")
def real_samples():
    """Real PILArNet-M events, which are kept outside the project."""
    folder = Path(__file__).parents[2] / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the PILArNet samples are absent")
    return folder


@pytest.fixture(scope="session")
def multi_events():
    return open_events(sample_path("multi"))[:200]


@pytest.fixture(scope="session")
def small_store(multi_events, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "small.h5"
    write_events(path, multi_events[:60])
    return path


@pytest.fixture
def quick(small_store, tmp_path):
    """Overrides for a run that takes a fraction of a second."""
    return [
        f"data.path={small_store}",
        f"output={tmp_path / 'out'}",
        "trainer.max_epochs=2",
        "trainer.accelerator=cpu",
        "data.batch_size=16",
        "model.node_width=16",
        "model.edge_width=8",
        "wandb.mode=disabled",
        "launch.parallel=0",
        "report.enabled=false",
    ]


@pytest.fixture
def own_tasks(monkeypatch, tmp_path):
    """Work in an empty folder, and forget the tasks that the test registers."""
    # Imported late, so that Triton's interpreter is chosen first.
    from lightning_uq.tasks import TASKS

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TASKS, "known", dict(TASKS.known))
    monkeypatch.setattr(TASKS, "files", set())
    monkeypatch.setenv("LIGHTNING_UQ_TASKS", "")


@pytest.fixture
def examples(own_tasks, monkeypatch):
    files = (Path(__file__).parents[1] / "examples").glob("*.py")
    monkeypatch.setenv("LIGHTNING_UQ_TASKS", os.pathsep.join(map(str, files)))
