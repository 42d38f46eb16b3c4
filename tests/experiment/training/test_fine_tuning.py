import shutil

import pytest
import torch

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.experiment import Run, evaluate, fit, load_config
from lightning_uq.experiment.runs import load_members


@pytest.fixture
def new_data(multi_events, made_once):
    return f"data.path={made_once('new.h5', lambda path: write_events(path, multi_events[60:110]))}"


@pytest.mark.parametrize("method", ["deterministic", "variational"])
def test_frozen_parts_keep_their_weights_and_statistics(trained, quick, new_data, method):
    first = trained()
    words = [f"init_from={first.path}", "freeze=[embed_*,rounds.0]", f"method={method}"]
    tuned = fit(load_config("mpv", [*quick, new_data, *words, "variational.passes=2"]))
    (before,), (after,) = load_members(first), load_members(tuned)
    for name, value in before.items():
        is_frozen = name.startswith(("embed_", "rounds.0."))
        assert (name in after and torch.equal(after[name], value)) == is_frozen, name
    shutil.rmtree(first.path)
    assert evaluate(tuned)["nll"] == tuned.metrics["nll"]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", ["[10,20]", "[20,40]"])
def test_each_member_starts_from_its_own_network(trained, quick, new_data, seeds):
    first = trained("method=naive_ensemble", "ensemble.seeds=[10,20]")
    words = [
        "method=naive_ensemble",
        f"ensemble.seeds={seeds}",
        f"init_from={first.path}",
        "optim.lr=1e-12",
    ]
    tuned = fit(load_config("mpv", [*quick, new_data, *words]))
    for before, after in zip(load_members(first), load_members(tuned), strict=True):
        torch.testing.assert_close(after["head.3.weight"], before["head.3.weight"])


@pytest.mark.slow
def test_the_command_needs_no_config_and_the_first_runs_events_stay_seen(
    trained, new_data, small_store, tmp_path, capsys
):
    first = trained("method=variational", "variational.passes=2")
    assert main(["fit", f"init_from={first.path}", new_data, "method=deterministic"]) == 0
    assert "too good" not in capsys.readouterr().err
    tuned = Run(next(tmp_path.glob("out/mpv-deterministic-*")))
    assert load_config(tuned.path / "config.yaml").model.node_width == 16
    assert evaluate(tuned, [f"data.path={small_store}"])["seen_events"] == 43


def test_testing_on_the_first_runs_training_events_is_flagged(trained, quick, caplog):
    words = [f"init_from={trained().path}", "data.split_seed=1", "model.activation=relu"]
    tuned = fit(load_config("mpv", [*quick, *words]))
    assert "test events trained" in caplog.text
    assert "model.activation=leaky_relu, unlike this run" in caplog.text
    assert not tuned.metrics["conformal"]["guaranteed"]


def test_other_starting_weights_make_another_network(trained, quick, trainings, tmp_path):
    first, words = trained(), [*quick, "trainer.max_steps=1"]
    del trainings[:]
    copy = shutil.copytree(first.path, tmp_path / "copy")
    runs = [fit(load_config("mpv", [*words, f"init_from={each}"])) for each in (first.path, copy)]
    assert (len(trainings), runs[0].path) == (1, runs[1].path)
    fit(load_config("mpv", [*words, f"init_from={runs[0].path}"]))
    assert len(trainings) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.node_width=8"], r"is \[16, \d+\] in the run, and \[8, \d+\] here"),
        (["freeze=encoder"], "Its parts are: embed_nodes, embed_edges, rounds, head"),
        (["freeze=*"], "nothing to train"),
        (["init_from=null", "freeze=head"], "freeze needs init_from"),
        (["init_from=nowhere"], "must name a run's folder"),
    ],
)
def test_mistakes_are_named_before_any_training(trained, quick, trainings, words, message):
    first = trained()
    del trainings[:]
    with pytest.raises(InputError, match=message):
        fit(load_config("mpv", [*quick, f"init_from={first.path}", *words]))
    assert not trainings
