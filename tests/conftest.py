import gc
import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from hypothesis import settings

from lightning_uq.data import open_events, sample_path, write_events
from tests.extras import ARE_REQUIRED

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Triton reads this when it is imported, which importing Lightning can bring about.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

SHORT_SWAG = ["swag.epochs=1", "swag.snapshots=2", "swag.passes=2", "swag.norm_batches=1"]


def pytest_collection_finish():
    # Otherwise every full garbage collection goes through all that has been imported.
    gc.freeze()


def pytest_sessionfinish():
    # Triton reports objects that are still there at exit as leaks.
    gc.unfreeze()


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
        if ARE_REQUIRED and folder.parent.is_dir():
            pytest.fail(f"{folder} is missing")
        pytest.skip("the PILArNet samples are absent")
    return folder


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` gives a path that `make(path)` has written, once for all workers."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent

    def made(name, make):
        path, done = folder / name, folder / f"{name}.done"
        with FileLock(folder / f"{name}.lock"):
            if not done.exists():
                make(path)
                done.touch()
        return path

    return made


@pytest.fixture(scope="session")
def multi_events():
    return open_events(sample_path("multi"))[:200]


@pytest.fixture(scope="session")
def small_store(multi_events, made_once):
    return made_once("small.h5", lambda path: write_events(path, multi_events[:60]))


@pytest.fixture
def quiet(made_once, tmp_path):
    """Overrides for a run of any task on one core, with the cache of inputs that all tests use."""
    return [
        f"output={tmp_path / 'out'}",
        f"data.cache={made_once('cache', Path.mkdir)}",
        "trainer.accelerator=cpu",
        "launch.threads=1",
        "launch.parallel=0",
        "wandb.mode=disabled",
        "report.enabled=false",
    ]


@pytest.fixture
def quick(quiet, small_store):
    """Overrides for a run of mpv on 60 events that takes a fraction of a second."""
    return [
        f"data.path={small_store}",
        *quiet,
        "trainer.max_epochs=2",
        "data.batch_size=16",
        "model.node_width=16",
        "model.edge_width=8",
        *SHORT_SWAG,
    ]


@pytest.fixture
def quick_cnn(quiet, multi_events, made_once):
    """The same for single and segmentation, on 12 events."""
    few = made_once("few.h5", lambda path: write_events(path, multi_events[:12]))
    return [
        f"data.path={few}",
        *quiet,
        "trainer.max_epochs=1",
        "data.batch_size=4",
        "model.depth=2",
        "model.filters=4",
        "mc_dropout.passes=3",
        "variational.passes=2",
        "laplace.passes=3",
        *SHORT_SWAG,
    ]


@pytest.fixture
def trained(quick, quick_cnn, made_once, tmp_path):
    """`trained(*overrides)` gives the run that `fit` makes of `quick` and these overrides.

    It is trained once for all tests. Each gets a copy in its own output folder, and may change it.
    """
    from lightning_uq.experiment import Run, fit, load_config

    def copy_of(*overrides, task="mpv"):
        settings = [*(quick if task == "mpv" else quick_cnn), *overrides]
        original = made_once(
            f"{task}-{hashlib.sha256(repr(overrides).encode()).hexdigest()[:10]}",
            lambda path: fit(load_config(task, [*settings, f"output={path}"])),
        )
        (record,) = original.glob("*/run.json")
        output = shutil.copytree(original, tmp_path / "out", dirs_exist_ok=True)
        saved = output / record.parent.name / "config.yaml"
        saved.write_text(
            yaml.safe_dump(yaml.safe_load(saved.read_text()) | {"output": str(output)})
        )
        return Run(saved.parent)

    return copy_of


@pytest.fixture
def own_tasks(monkeypatch, tmp_path):
    """Work in an empty folder, and forget the tasks and methods that the test registers."""
    # Imported late, so that Triton's interpreter is chosen first.
    from lightning_uq.runtime.user_code.registry import USER_FILES
    from lightning_uq.strategies import STRATEGIES
    from lightning_uq.tasks import TASKS

    monkeypatch.chdir(tmp_path)
    for registry in (TASKS, STRATEGIES):
        monkeypatch.setattr(registry, "known", dict(registry.known))
    monkeypatch.setattr(USER_FILES, "imported", set())
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("LIGHTNING_UQ_TASKS", "")


@pytest.fixture
def examples(own_tasks, monkeypatch):
    files = (Path(__file__).parents[1] / "examples").glob("*.py")
    monkeypatch.setenv("LIGHTNING_UQ_TASKS", os.pathsep.join(map(str, files)))
