import json

import numpy as np
import pandas
import pytest
import torch
from scipy.special import ndtr

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.data import write_events
from lightning_uq.experiment import duq, fit, load_config, predict
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.metrics.event_errors import share_error, sums_by_event
from lightning_uq.networks.modes import dropout_on
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class
from tests.factories import read_predictions

# `duq` and `predict` would take every core, and then wait on those that other tests are using.
ONE_THREAD = "launch.threads=1"
PASSES = ["duq.passes=20", ONE_THREAD]
FEW = [*PASSES, "duq.signal=proton"]


@pytest.fixture
def run(trained):
    return trained("data.val_fraction=0.2", "trainer.max_epochs=6")


def item_rows(run):
    table = pandas.read_csv(run.path / "studies/duq_items.csv")
    return {name: column.to_numpy(float) for name, column in table.items()}


def test_the_json_agrees_with_the_items_and_those_with_the_runs_own(run, capsys):
    assert main(["duq", str(run.path), *FEW, "--json"]) == 0
    result, items = json.loads(capsys.readouterr().out), item_rows(run)
    residual = ndtr(items["z"]) - items["observed"]
    expected = [ndtr(items["z"]).mean(), items["observed"].mean(), residual.std()]
    assert [result[k] for k in ("calculated", "observed", "residual_width")] == pytest.approx(
        expected
    )
    assert 0 < result["residual_width"] < 0.1
    own = read_predictions(run.path / "predictions.h5")
    for name, column in (
        ("event", "event"),
        ("item", "item"),
        ("label", "label"),
        ("variable", "energy"),
    ):
        np.testing.assert_allclose(items[name], own[column][own["label"] >= 0])
    assert sum(each["true"] for each in result["class_counts"]) == run.metrics["items"]
    for point in result["working_points"]:
        passing = items["discriminant_centre"][items["label"] == 4] > point["cut"]
        assert point["efficiency"] == pytest.approx(passing.mean())
        event = items["event"][items["label"] == 4]
        assert point["test_events"] == len(set(event))
        by_event = sums_by_event(event.astype(int), np.c_[passing, np.ones(len(event))])
        assert point["efficiency_error"] == pytest.approx(share_error(*by_event.T), rel=1e-6)
        assert point["correlated_low"] <= point["efficiency"] <= point["correlated_high"]
    assert (items["low_2sigma"] <= items["low"]).all()
    assert main(["duq", str(run.path), *FEW]) == 0
    assert f"{point['efficiency']:.4f} ± {point['efficiency_error']:.4f}" in capsys.readouterr().out


def test_cuts_come_from_the_validation_events_whatever_is_tested(run, multi_events, tmp_path):
    def cuts(*more):
        return [point["cut"] for point in duq(run, [*FEW, *more])["working_points"]]

    own = cuts()
    assert len(own) == 4
    assert cuts("shift.energy_scale=0.5") == own
    write_events(tmp_path / "other.h5", multi_events[60:90])
    assert cuts(f"data.path={tmp_path / 'other.h5'}") == own


def test_too_few_signal_items_give_no_working_point(run, caplog):
    assert not duq(run, [*FEW, "duq.items=8"])["working_points"]
    assert "too few for a cut" in caplog.text


@pytest.mark.parametrize("architecture", ["residual", "paper"])
def test_passes_in_a_batch_are_distributed_as_passes_one_by_one(quick, architecture):
    config = load_config("mpv", [*quick, f"model.architecture={architecture}", "model.dropout=0.3"])
    torch.manual_seed(0)
    module = module_class(TASKS["mpv"], STRATEGIES["mc_dropout"])(config).eval()
    batch = build_data(config).dataset.batch([0])
    with torch.no_grad():
        plain = next(module.pass_logits(module.networks[0], batch, 2))
        torch.testing.assert_close(plain[1], module.logits(module.networks[0], batch))
        with dropout_on(module.networks[0]) as network:
            together = torch.cat(list(module.pass_logits(network, batch, 600)))
            alone = torch.stack([module.logits(network, batch) for _ in range(600)])
    assert ((together.mean(0) - alone.mean(0)).abs() < 0.3 * alone.std(0)).all()
    torch.testing.assert_close(together.std(0), alone.std(0), rtol=0.3, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mc_dropout", "variational"])
def test_voxels_are_a_stated_subset(trained, method):
    run = trained(f"method={method}", "data.test_fraction=0.4", task="segmentation")
    result = duq(run, ["duq.passes=5", "duq.items=300", "duq.events=3", ONE_THREAD])
    assert result["subset"].startswith(f"300 of the {run.metrics['items']:,} test items")
    items, own = item_rows(run), read_predictions(run.path / "predictions.h5")
    assert len(set(items["event"])) == 3
    label_of = dict(zip(zip(own["event"], own["item"], strict=True), own["label"], strict=True))
    assert [label_of[key] for key in zip(items["event"], items["item"], strict=True)] == list(
        items["label"]
    )
    assert (items["high"] > items["low"]).mean() > 0.5


@pytest.mark.slow
def test_the_studies_train_only_what_they_lack(trained, trainings):
    run = trained()
    trainings.clear()
    closure = duq(run, PASSES)
    rates = duq(run, [*PASSES, "duq.rates=[0.5,0.1]"], study="dropout")["rows"]
    assert len(trainings) == 1
    widths = [row["true_class_high"] - row["true_class_low"] for row in rates]
    assert widths[1] > 2 * widths[0]
    turned = duq(run, [*PASSES, "duq.angles=[0,45]"], study="rotation")["rows"]
    assert (
        rates[0]["observed"]
        == turned[0]["observed"]
        == closure["observed"]
        != turned[1]["observed"]
    )
    duq(run, PASSES, study="variational")
    assert trainings[1:] == [("variational", 0, False)]
    networks = duq(run, PASSES, study="architecture")["rows"]
    assert len({row["observed"] for row in networks}) == len(networks) == 7


@pytest.mark.parametrize(
    ("settings", "asked", "words"),
    [
        (["method=edl_mll"], "duq.passes=5", "Give a run of one of"),
        (["model.dropout=0"], "duq.passes=5", "model.dropout=0"),
        ([], "duq.signal=electon", "Did you mean 'electron'"),
        ([], "duq.fractions=[0.5,0.5]", "duq.fractions: .* 4 numbers"),
        ([], "duq.rates=[0.1]", "is for --study dropout"),
        ([], "duq.efficiencies=[77]", "between 0 and 1"),
    ],
)
def test_what_cannot_be_sampled_is_refused(trained, settings, asked, words):
    run = trained(*settings)
    with pytest.raises(InputError, match=words):
        duq(run, [asked])


def test_predict_gives_the_label_free_significance(run, trained, multi_events, tmp_path):
    events = tmp_path / "events.h5"
    write_events(events, multi_events[:20])
    sampling = trained("method=mc_dropout", "seed=3")
    predict(sampling, events, tmp_path / "a.h5", ["mc_dropout.passes=50", ONE_THREAD])
    rows = read_predictions(tmp_path / "a.h5")
    first, second = np.sort(rows["probs"])[:, :-3:-1].T
    assert np.corrcoef(rows["significance"].argsort().argsort(), first - second)[0, 1] > 0.7
    predict(run, events, tmp_path / "b.h5", [ONE_THREAD])
    assert "significance" not in read_predictions(tmp_path / "b.h5")


def test_other_conditions_are_named_and_seen_events_are_warned_of(
    run, multi_events, tmp_path, caplog
):
    write_events(tmp_path / "again.h5", multi_events[:20])
    result = duq(run, [*FEW, f"data.path={tmp_path / 'again.h5'}", "shift.noise_mev=0.1"])
    assert result["conditions"] == "again.h5, shift.noise_mev=0.1"
    assert "of these events trained the run" in caplog.text


def test_split_folders_that_have_moved_keep_their_working_points(quick, multi_events, tmp_path):
    for number, part in enumerate(("train", "val", "test")):
        write_events(tmp_path / f"d/{part}/a.h5", multi_events[15 * number : 15 * number + 15])
    run = fit(load_config("mpv", [*quick, f"data.path={tmp_path / 'd'}"]))
    points = duq(run, FEW)["working_points"]
    moved = (tmp_path / "d").rename(tmp_path / "e")
    assert duq(run, [*FEW, f"data.path={moved}"])["working_points"] == points != []
