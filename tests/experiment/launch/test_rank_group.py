"""Several devices, as real processes on gloo."""

import socket
import sys
from contextlib import ExitStack
from copy import deepcopy

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.experiment import evaluate, fit, load_config, load_run, predict, sweep
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.launch.rank_group import RankGroup
from lightning_uq.experiment.runs import Run
from lightning_uq.prediction import Prediction
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import read_json
from lightning_uq.strategies import STRATEGIES
from tests.commands import output_of, run, started
from tests.factories import read_predictions

pytestmark = pytest.mark.slow


def drawn_for_training(config, seed):
    loader = build_data(config).member_dataloader(seed, resample=True)
    return ranks.gather([spec.events for spec in loader.sampler])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.parametrize("task", ["mpv", "single", "segmentation"])
def test_every_method_trains_on_two_ranks_and_one_rank_confirms_its_test(quick, quick_cnn, task):
    settings = [*(quick if task == "mpv" else quick_cnn), "seed=0", "ensemble.size=2"]
    settings += ["trainer.devices=2", "launch.parallel=1", f"method=[{','.join(STRATEGIES)}]"]
    # Both ranks get events to test.
    settings += ["data.test_fraction=0.25", "data.test_batch_size=1"]
    settings += ["mc_dropout.passes=3", "variational.passes=2"]
    table = sweep(task, settings)
    assert [row.method for row in table.rows] == list(STRATEGIES)
    for row in table.rows:
        again = evaluate(table.path.parent / row.folders[0], ["trainer.devices=1"])
        assert again == row.runs[0] | {"seen_events": 0}


def test_two_ranks_evaluate_under_a_shift_and_on_ood_items_as_one_does(trained):
    finished = trained("method=mc_dropout", "data.leave_out=pion")
    words = ["shift.noise_mev=0.1", "data.test_batch_size=3"]
    one, two = (evaluate(finished, [*words, f"trainer.devices={count}"]) for count in (1, 2))
    assert one == two
    assert one["ood"]["unknown_items"]


@pytest.mark.parametrize("batch", [7, 1000])
def test_the_number_of_ranks_changes_no_prediction(trained, small_store, tmp_path, batch):
    """60 events make nine uneven batches of 7, or one of 1,000, which leaves two ranks idle."""
    finished, files = trained("method=mc_dropout", "seed=3"), []
    for count in (1, 3):
        settings = [f"trainer.devices={count}", f"data.test_batch_size={batch}"]
        predict(finished.path, [small_store], tmp_path / f"{count}.h5", settings)
        files.append(read_predictions(tmp_path / f"{count}.h5"))
    np.testing.assert_equal(*files)
    assert len(set(zip(files[1]["event"], files[1]["item"], strict=True))) == len(files[1]["item"])


def test_each_validation_event_counts_once(quick):
    """On three ranks, batches of 2 leave one rank idle, and batches of 5 are shared unevenly."""
    settings = [*quick, "method=deterministic", "seed=0", "trainer.max_epochs=1"]
    settings += ["data.test_batch_size=4", "trainer.devices=3", "launch.parallel=1"]
    table = sweep("mpv", [*settings, "data.batch_size=[2,5]"])
    assert len(table.rows) == 2
    for row in table.rows:
        folder = table.path.parent / row.folders[0]
        batches = build_data(load_config(folder / "config.yaml")).val_dataloader()
        found = Prediction.concat(list(map(load_run(folder), batches)))
        label = found.label.numpy()
        probs = found.extras["raw_probs"].numpy()[label >= 0]
        label = label[label >= 0]
        (epoch,) = read_json(folder / "members/0/network.json")["history"]
        assert epoch["val/accuracy"] == pytest.approx(np.mean(probs.argmax(1) == label))
        nll = -np.log(probs[range(len(label)), label]).mean()
        assert epoch["val/nll"] == pytest.approx(nll, rel=1e-5)


def test_the_ranks_split_one_bootstrap_resample(quick):
    config = load_config("mpv", quick)
    (alone,) = drawn_for_training(config, 3)
    shared = deepcopy(config)
    shared.trainer.devices = "2"
    with RankGroup(shared, {}) as group:
        first, second = group.run(drawn_for_training, shared, 3)
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == list(map(sorted, alone))
    assert {len(batch) for batch in first + second} == {8}
    assert len(set(np.ravel(alone))) < np.size(alone)


def test_two_nodes_and_torchrun_train_what_two_devices_do(quick, tmp_path):
    expected = fit(load_config("mpv", [*quick, "trainer.devices=2"]))
    command = ["fit", "--config", "mpv", *quick]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    with ExitStack() as stack:
        words = [*command, "trainer.num_nodes=2", f"output={tmp_path / 'nodes'}"]
        nodes = [stack.enter_context(started(*words, env=env | {"NODE_RANK": n})) for n in "01"]
        for node in nodes:
            output_of(node)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "-m", "lightning_uq"]
    words = [*command, "trainer.devices=2", f"output={tmp_path / 'torchrun'}"]
    run(*words, program=torchrun, env={"GLOO_SOCKET_IFNAME": "lo"})
    for name in ("nodes", "torchrun"):
        assert Run(tmp_path / name / expected.path.name).metrics == expected.metrics


def test_several_nodes_need_a_meeting_point(quick):
    with pytest.raises(InputError, match="start this command on each node"):
        fit(load_config("mpv", [*quick, "trainer.num_nodes=2"]))
