from dataclasses import replace

import h5py
import numpy as np
import pandas
import pytest
import torch
from torch import nn

from lightning_uq import InputError
from lightning_uq.data import write_events
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment import calibrate, evaluate, load_config, load_run, ood, predict, select
from lightning_uq.experiment.evaluation.ood.novelty import sample_features
from lightning_uq.results.run_folder import RunResults
from lightning_uq.strategies import Deterministic, Variational
from lightning_uq.tasks import MultiParticle, Segmentation, SingleParticle
from tests.factories import read_predictions


def p_values(run, events, *overrides):
    found = load_run(run, overrides).predict_events(events)
    return found.extras["novelty_p"][found.label >= 0].numpy()


def test_held_out_items_get_their_rank_and_odd_ones_the_least(trained, multi_events):
    run = trained()
    with h5py.File(run.path / "splits.h5") as file:
        entries = np.r_[file["val/event"][:], file["calibration/event"][:]]
    events = [multi_events[entry] for entry in entries]
    found = np.sort(p_values(run, events))
    own = len(found) / len(events)
    ranks = (own + np.arange(1, len(found) + 1)) / (own + len(found))
    assert found == pytest.approx(ranks, abs=1.01 / len(found))
    odd = p_values(run, [replace(each, energy=each.energy * 1e4) for each in events])
    assert np.median(odd) == pytest.approx(1 / (len(events) + 1))


def test_methods_that_share_a_network_share_its_novelty(trained, multi_events):
    events = multi_events[60:70]
    assert p_values(trained("method=mc_dropout"), events) == pytest.approx(
        p_values(trained(), events)
    )


@pytest.mark.slow
def test_an_older_run_gets_the_same_novelty_without_training(
    trained, multi_events, small_store, tmp_path
):
    run, output = trained(), tmp_path / "rows.h5"
    expected, scores = p_values(run, multi_events[:60]), evaluate(run, [f"ood.path={small_store}"])
    (run.path / "novelty.pt").unlink()
    predict(run, small_store, output)
    assert "novelty_p" not in read_predictions(output)
    assert evaluate(run, [f"ood.path={small_store}"]) == scores
    (run.path / "novelty.pt").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"is damaged\. `calibrate"):
        load_run(run)
    calibrate(run)
    predict(run, small_store, output)
    rows = read_predictions(output)
    assert rows["novelty_p"][rows["label"] >= 0] == pytest.approx(expected)


def test_a_calibration_on_other_files_makes_those_the_known_ones(trained, multi_events, tmp_path):
    events = [replace(each, energy=each.energy * 100) for each in multi_events[60:90]]
    write_events(tmp_path / "new.h5", events)
    before = p_values(trained(), events)
    (run,) = calibrate(trained(), [tmp_path / "new.h5"])
    assert before.mean() < 0.45 < p_values(run, events).mean() < 0.55
    assert p_values(run, events, "calibration.name=first") == pytest.approx(before)


def test_a_variational_network_is_read_at_its_means(quick, multi_events):
    class Model(Variational, MultiParticle): ...

    class Plain(Deterministic, MultiParticle): ...

    config, events = load_config("mpv", [*quick, "variational.initial_std=0.5"]), multi_events[:3]
    model = Model(config)
    model(events)
    torch.testing.assert_close(model.item_features(events), Plain(config).item_features(events))


def test_a_particles_calorimetry_counts_whatever_the_network_has_learnt(quick, multi_events):
    class Model(Deterministic, MultiParticle): ...

    model, event = Model(load_config("mpv", quick)), multi_events[0]
    model([event])
    for weight in model.parameters():
        nn.init.zeros_(weight)
    change = model.item_features([replace(event, energy=2 * event.energy)])
    change -= model.item_features([event])
    assert change.min() >= 0
    assert change.amax(dim=1).median() == pytest.approx(7 * np.log(2), rel=0.02)


def test_the_features_of_a_users_network(quick, multi_events):
    class Network(nn.Sequential):
        def forward(self, nodes, edge_index, edges):
            return super().forward(nodes) * self.factor

    class Model(Deterministic, MultiParticle):
        def build_network(self):
            return Network(nn.Linear(self.node_channels, 5))

    model = Model(load_config("mpv", quick))
    for factor, width in ((1, model.node_channels), (2, 5)):
        model.networks[0].factor = factor
        assert model.item_features(multi_events[:2]).shape[1] == width
    model.novelty_features = lambda network, batch: torch.zeros(1, 4)
    with pytest.raises(InputError, match=r"`novelty_features` must give \[items, width\]"):
        model.item_features(multi_events[:2])


def test_an_images_features_are_those_that_its_head_sees(quick_cnn, multi_events):
    class Model(Deterministic, SingleParticle): ...

    model, seen = Model(load_config("single", quick_cnn)), []
    network, batch = model.networks[0], model.collate(multi_events[:1])
    model.logits(network, batch)
    with network.head[0].register_forward_hook(lambda _, inputs, out: seen.append(out)):
        model(batch)
    torch.testing.assert_close(model.item_features(batch), seen[0][:, 2:98])


def test_a_few_voxels_stand_for_their_event(quick_cnn):
    class Model(Deterministic, Segmentation): ...

    config = load_config("segmentation", quick_cnn)
    data = EventDataModule(config)
    sample = sample_features(Model(config), data.in_order(np.arange(3)))
    assert np.bincount(sample.event).tolist() == [32] * 3
    assert np.bincount(sample.event, sample.stands_for) == pytest.approx(data.dataset.scored[:3])


def test_the_most_novel_events_are_kept_for_the_report(trained, multi_events, tmp_path):
    run, events = trained(), multi_events[60:70]
    events[4] = replace(events[4], energy=events[4].energy * 1e6)
    write_events(tmp_path / "odd.h5", events)
    ood(run, [tmp_path / "odd.h5"])
    displays = RunResults.load(run.path).novel_displays()
    assert [each.get("set") for each in displays] == ["odd.h5"] * 3 + [None] * 3
    assert (displays[0]["entry"], set(displays[0]["label"])) == (4, {-1})
    tested = np.unique(read_predictions(run.path / "predictions.h5")["event"])
    found = load_run(run).predict_events([multi_events[entry] for entry in tested])
    scored = found.extras["novelty_p"].where(found.label >= 0, 1)
    least = {entry: scored[found.event == n].min() for n, entry in enumerate(tested)}
    assert [least[each["entry"]] for each in displays[3:]] == sorted(least.values())[:3]


def test_a_selection_vetoes_interactions_with_a_novel_primary(trained, multi_events, tmp_path):
    run, events, path = trained(), multi_events[60:70], tmp_path / "veto.yaml"
    write_events(tmp_path / "new.h5", events)

    def vetoed(cut):
        path.write_text(
            f"primaries: {{muon: {{min: 1}}}}\nparticle_cuts: {{novelty_p: {{min: {cut}}}}}"
        )
        select(run, path, tmp_path / "new.h5", ["report.enabled=false"], output=tmp_path / "cut")
        table = pandas.read_csv(tmp_path / "cut" / "interactions.csv").query("vetoed == 1")
        return set(zip(table["event"], table["interaction"], strict=True))

    found = load_run(run).predict_events(events)
    novel = torch.column_stack([found.event, found.item])[found.extras["novelty_p"] < 0.2].tolist()
    tables = [each.particles for each in events]
    assert vetoed(0.2) == {(e, tables[e].interaction[n]) for e, n in novel if tables[e].primary[n]}
    with pytest.raises(InputError, match="would veto nothing"):
        vetoed(0.001)
    (run.path / "novelty.pt").unlink()
    with pytest.raises(InputError, match="adds one, without training"):
        vetoed(0.2)
