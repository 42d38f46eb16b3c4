"""A user's method, network or task on events, in one file outside the package."""

import ast
import json
import sys
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import torch

from lightning_uq import InputError, strategies
from lightning_uq.experiment import (
    calibrate,
    duq,
    evaluate,
    fit,
    load_config,
    load_run,
    scan,
    sweep,
)
from lightning_uq.experiment.training import recipe
from lightning_uq.report import report
from lightning_uq.runtime.user_code.registry import USER_FILES, VARIABLE
from lightning_uq.strategies import STRATEGIES, Deterministic, MCDropout, register_strategy
from lightning_uq.tasks import TASKS, MultiParticle, register_task
from tests.commands import run
from tests.factories import read_predictions

MINE = """
import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from lightning_uq.cli import main
from lightning_uq.prediction import Prediction
from lightning_uq.strategies import Deterministic, MCDropout, positive, register_strategy
from lightning_uq.tasks import EventTask, Items, MultiParticle, register_task
from widths import WIDTH


@dataclass
class FocalConfig:
    gamma: float = positive(2.0)


@register_strategy
class Focal(MCDropout):
    method = "focal"
    sections = {"focal": FocalConfig}

    def item_losses(self, logits, labels, progress):
        loss = super().item_losses(logits, labels, progress)
        return (1 - torch.exp(-loss)) ** self.config.focal.gamma * loss


@register_strategy
class Distance(Deterministic):
    method = "distance"
    title = "Distance to the centre"
    reuses = Deterministic

    def after_training(self, batches):
        features = [self.features(self.networks[0], batch) for batch in batches]
        return {"centre": torch.cat(features).mean(dim=0)}

    def predict(self, batch):
        prediction = super().predict(batch)
        features = self.features(self.networks[0], batch)
        prediction.extras["distance"] = (features - self.fitted["centre"]).norm(dim=1)
        return prediction


@register_task
class Tracks(EventTask):
    task = "tracks"
    classes = ("other", "track")

    @classmethod
    def convert(cls, event, config):
        rows, sizes = np.unique(event.particle[event.particle >= 0], return_counts=True)
        energy = np.bincount(event.particle + 1, event.energy)[rows + 1]
        label = (event.particles.shape[rows] == 1).astype(int)
        return Items(np.log1p(np.column_stack([sizes, energy])), label, energy)

    def build_network(self):
        return nn.Sequential(nn.Linear(2, WIDTH), nn.ReLU(), nn.Dropout(0.1), nn.Linear(WIDTH, 2))


class NodesOnly(nn.Sequential):
    def forward(self, nodes, edge_index, edges):
        return super().forward(nodes)


@register_task
class FlatMpv(MultiParticle):
    task = "flat_mpv"

    def build_network(self):
        return NodesOnly(nn.Linear(self.node_channels, 8), nn.Dropout(0.1), nn.Linear(8, 5))


if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture
def load(own_tasks, monkeypatch):
    """Writes the user's files, and has them imported as by a new process."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=MINE, widths="WIDTH = 8"):
        Path("mine.py").write_text(text)
        Path("widths.py").write_text(widths)
        monkeypatch.setenv(VARIABLE, "mine.py")
        USER_FILES.imported.clear()
        sys.modules.pop("widths", None)

    yield write
    sys.modules.pop("widths", None)


@pytest.fixture
def plain(quick):
    return [word for word in quick if not word.startswith("model.")]


def trained_networks():
    return len(list(Path("out/networks").glob("*/weights.pt")))


@pytest.mark.slow
def test_own_methods_on_an_own_task_get_sweeps_studies_and_the_report(load, plain, multi_events):
    load()
    table = sweep("tracks", [*plain, "method=[deterministic,focal,distance]", "seed=0"])
    assert [row.title for row in table.rows] == ["Deterministic", "focal", "Distance to the centre"]
    assert trained_networks() == 2
    _, focal, distance = (Path("out", row.folders[0]) for row in table.rows)
    assert (read_predictions(distance / "predictions.h5")["distance"] > 0).all()
    assert evaluate(distance)["nll"] == table.rows[0].runs[0]["nll"]
    assert (
        calibrate(distance, overrides=["conformal.level=0.5"])[0].metrics["conformal"]["size"] < 2
    )
    assert duq(focal, ["duq.passes=10", "duq.items=30"])["passes"] == 10
    assert len({row["nll"] for row in scan(focal, ["shift.energy_scale=[2]"])}) == 2
    assert "Distance to the centre" in report("out").read_text()
    event = multi_events[100]
    found = load_run(distance).predict_events(event)
    assert len(found.probs) == len(np.unique(event.particle[event.particle >= 0]))
    with pytest.raises(InputError, match=r"focal\.gamma is not a test-time setting"):
        evaluate(focal, ["focal.gamma=1"])


@pytest.mark.slow
def test_an_own_network_for_a_built_in_task(load, quick):
    load()
    finished = fit(load_config("flat_mpv", [*quick, "method=laplace"]))
    assert len(load_run(finished).networks[0]) == 3
    dropout = fit(load_config("flat_mpv", [*quick, "method=mc_dropout"]))
    assert duq(dropout, ["duq.passes=10", "duq.items=30"])["passes"] == 10


@pytest.mark.parametrize(
    ("files", "words", "retrains"),
    [
        ({"text": MINE.replace("import sys", "import sys  # for exit")}, [], False),
        ({"text": MINE.replace("sys.exit(main())", "main()")}, [], False),
        ({"text": MINE.replace("nn.ReLU", "nn.Tanh")}, [], True),
        ({"text": MINE.replace("(1 - torch.exp", "(2 - torch.exp")}, [], True),
        ({"widths": "WIDTH = 9"}, [], True),
        ({}, ["focal.gamma=1"], True),
        ({}, ["mc_dropout.passes=3"], False),
    ],
)
def test_a_network_is_reused_only_while_its_code_is_the_same(load, plain, files, words, retrains):
    load()
    settings = [*plain, "method=focal", "trainer.max_steps=1"]
    fit(load_config("tracks", settings))
    load(**files)
    fit(load_config("tracks", [*settings, *words]))
    assert trained_networks() == 1 + retrains


def test_a_run_opened_with_edited_code_says_so(load, plain, caplog):
    load()
    finished = fit(load_config("tracks", [*plain, "trainer.max_steps=1"]))
    assert evaluate(finished)["conformal"]["guaranteed"]
    load(MINE.replace("np.log1p", "np.sqrt"))
    assert not load_run(finished).calibration.guaranteed
    assert "The code of the task tracks has changed" in caplog.text


def test_a_loss_in_a_plain_mixin_trains_its_own_network():
    class Loss:
        def item_losses(self, logits, labels, progress): ...

    class Mine(Loss, MCDropout): ...

    class Model(MCDropout, MultiParticle): ...

    assert (Mine.trained_as(), Model.trained_as()) == (Mine, Deterministic)


@pytest.mark.parametrize("other", ["edl_mll", "laplace"])
def test_two_methods_in_one_class_are_refused(other):
    for bases in permutations([STRATEGIES[other], STRATEGIES["naive_ensemble"]]):
        with pytest.raises(InputError, match="Define its `predict`"):
            type("Both", bases, {})


def test_what_a_run_would_ignore_or_lose_is_refused(load, quick):
    load()

    @register_task
    class Weighted(MultiParticle):
        task = "weighted"

        def item_losses(self, logits, labels, progress): ...

    @register_task
    class Biased(MultiParticle):
        task = "biased"

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.bias = torch.nn.Parameter(torch.zeros(5))

    class Converting(Deterministic, TASKS["tracks"]):
        convert = None

    for task, message in [("weighted", "never be called"), ("biased", "'bias' outside")]:
        with pytest.raises(InputError, match=message):
            fit(load_config(task, quick))
    with pytest.raises(InputError, match="would not use the `convert`"):
        Converting(load_config("tracks"))


def test_changed_inputs_are_not_taken_from_the_cache(load, plain):
    energies = []
    for text in (MINE, MINE.replace("label, energy)", "label, 2 * energy)")):
        load(text)
        finished = fit(load_config("tracks", [*plain, "trainer.max_steps=1"]))
        energies.append(read_predictions(finished.path / "predictions.h5")["energy"])
    np.testing.assert_array_equal(energies[1], 2 * energies[0])


def test_a_class_in_a_notebook_goes_by_its_code_and_the_constants_it_reads(own_tasks, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", notebook := type(sys)("notebook"))
    cell = "class Mine(Base):\n    method = 'mine'\n    def penalty(self):\n        return {}"
    digests = []
    scales = [5, 5, 2, np.ones(2), np.arange(2), torch.ones(3), torch.ones(4), {1}, {3}]
    scales += [torch.nn.CrossEntropyLoss(torch.full([2], weight)) for weight in (1.0, 2.0)]
    for scale, body in [*((scale, "SCALE") for scale in scales), (5, "-SCALE")]:
        vars(notebook).update(Base=Deterministic, SCALE=scale)
        exec(cell.format(body), vars(notebook))
        digests.append(STRATEGIES.code_digest(register_strategy(notebook.Mine)))
    assert digests[0] == digests[1]
    assert len(set(digests)) == len(digests) - 1


@pytest.mark.slow
def test_networks_stored_without_their_code_are_reused_until_it_changes(
    load, quick, monkeypatch, caplog
):
    load()
    settings = [*quick, "trainer.max_steps=1"]
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "_task_code", lambda config: None)
        first = fit(load_config("flat_mpv", settings))
    assert fit(load_config("flat_mpv", settings)).path == first.path
    assert "do not record their code" in caplog.text
    load(MINE.replace("nn.Linear(8, 5)", "nn.Linear(8, 5, bias=False)"))
    fit(load_config("flat_mpv", settings))
    assert trained_networks() == 2


@pytest.mark.parametrize("method", ["laplace", "swag"])
def test_the_two_newest_methods_work_as_a_users_file(own_tasks, quick, monkeypatch, method):
    text = Path(strategies.__file__).with_name(f"{method}.py").read_text()
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lightning_uq"):
            assert {each.name for each in node.names} <= set(sys.modules[node.module].__all__)
    for before in ('"{}"', '"{}.', "config.{}"):
        text = text.replace(before.format(method), before.format("copied"))
    Path("copied.py").write_text(text)
    monkeypatch.setenv(VARIABLE, "copied.py")
    words = [word.replace(f"{method}.", "copied.") for word in quick if word.startswith(method)]
    ours, theirs = (
        fit(load_config("mpv", [*quick, *words, f"method={m}"])) for m in (method, "copied")
    )
    assert ours.metrics | {"method": "copied"} == theirs.metrics
    assert "copied" not in (ours.path / "config.yaml").read_text().replace(str(Path.cwd()), "")
    monkeypatch.setenv(VARIABLE, "")
    del STRATEGIES.known["copied"]
    assert evaluate(ours)["nll"] == ours.metrics["nll"]
    with pytest.raises(InputError, match="For a method of your own"):
        evaluate(theirs)


def test_mistakes_in_a_method_are_named(own_tasks, quick):
    @dataclass
    class Settings:
        size: int = 1

    class Unnamed(MCDropout): ...

    class Clashing(Deterministic):
        method, sections = "clashing", {"laplace": Settings}

    class Averaging(Deterministic):
        method = "averaging"

        def item_losses(self, logits, labels, progress):
            return super().item_losses(logits, labels, progress).mean()

    for strategy, message in [(Unnamed, "must be a new name"), (Clashing, "as laplace has")]:
        with pytest.raises(InputError, match=message):
            register_strategy(strategy)
    register_strategy(Averaging)
    with pytest.raises(InputError, match="one loss for each item"):
        fit(load_config("mpv", [*quick, "method=averaging"]))
    with pytest.raises(InputError, match="Subclass EventTask"):
        type("Converting", (MultiParticle,), {"convert": None})


@pytest.mark.slow
def test_a_users_script_sweeps_on_two_ranks_in_other_processes(load, plain):
    load()
    words = ["method=[focal,distance]", "seed=0", "trainer.devices=2", "launch.parallel=1"]
    run("sweep", "tracks", *plain, *words, program=[sys.executable, "mine.py"], env={VARIABLE: ""})
    (folder,) = Path("out").glob("tracks-distance-*")
    saved = json.loads((folder / "metrics.json").read_text())
    assert evaluate(folder)["nll"] == saved["nll"]
    sweep("tracks", [*plain, *words])
    assert trained_networks() == 2
