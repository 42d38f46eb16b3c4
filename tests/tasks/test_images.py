import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.metrics import jaccard_score, recall_score

from lightning_uq import InputError
from lightning_uq.data import SEMANTIC_CLASSES, Event, open_events, sample_path, write_events
from lightning_uq.experiment import evaluate, fit, load_config, sweep
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.runs import load_members
from lightning_uq.networks.modes import dropout_on
from lightning_uq.prediction import Prediction
from lightning_uq.sparse.engines.numba import NumbaSites
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.base import module_class
from tests.factories import read_predictions, write_pilarnet_m


def module_and_batch(task, method, settings, members=1):
    config = load_config(task, [*settings, f"method={method}"])
    module = module_class(TASKS[task], STRATEGIES[method])(config, members).eval()
    return module, lambda: build_data(config).dataset.batch([0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("task", ["single", "segmentation"])
def test_every_method_works_on_the_task(quick_cnn, task):
    settings = ["seed=0", "ensemble.size=2", f"method=[{','.join(STRATEGIES)}]"]
    table = sweep(task, [*quick_cnn, *settings])
    assert [row.runs[0]["method"] for row in table.rows] == list(STRATEGIES)
    assert len({row.runs[0]["nll"] for row in table.rows}) == len(STRATEGIES)
    by_class = task == "segmentation"
    assert ("michel" in str(table), "iou_michel" in table.path.read_text()) == (by_class, by_class)


def test_segmentation_scores_each_voxel_and_class(quick_cnn, multi_events):
    run = fit(load_config("segmentation", [*quick_cnn, "trainer.max_epochs=4"]))
    rows = read_predictions(run.path / "predictions.h5")
    for entry in np.unique(rows["event"]):
        own = rows["event"] == entry
        assert rows["item"][own].tolist() == list(range(len(multi_events[entry])))
        np.testing.assert_array_equal(rows["label"][own], multi_events[entry].semantic)
    present = np.unique(rows["label"])
    for name, score in (("recall", recall_score), ("iou", jaccard_score)):
        expected = score(rows["label"], rows["predicted"], labels=present, average=None)
        ours = [run.metrics[f"{name}_{SEMANTIC_CLASSES[label]}"] for label in present]
        assert ours == pytest.approx(expected)


@pytest.mark.slow
def test_a_run_repeats_and_its_weights_serve_any_engine(trained, quick_cnn, tmp_path):
    run = trained(task="segmentation")
    again = fit(
        load_config("segmentation", [*quick_cnn, f"output={tmp_path / 'b'}", "data.num_workers=1"])
    )
    assert again.metrics == run.metrics
    assert evaluate(run, ["model.engine=torch"])["nll"] == pytest.approx(
        run.metrics["nll"], rel=1e-5
    )
    assert fit(load_config("segmentation", [*quick_cnn, "model.engine=torch"])).path == run.path


def test_particles_are_cut_out_and_split_by_their_event(quick_cnn, multi_events, tmp_path):
    path = write_pilarnet_m(tmp_path / "m.h5", multi_events[:12])
    data = build_data(load_config("single", [*quick_cnn, f"data.path={path}"]))
    events = open_events(path)
    for batch in data.test_dataloader():
        assert set(batch.event.tolist()) <= set(data.split.test) - set(data.split.train)
        images = batch.coords.split(batch.sizes.tolist())
        for coords, entry, row, label in zip(
            images, batch.event, batch.item, batch.label, strict=True
        ):
            event = events[entry]
            np.testing.assert_array_equal(coords, event.coords[event.particle == int(row)])
            assert (label, len(coords) >= 10) == (event.particles.pid[row], True)
            assert event.particles.shape[row] in (0, 1)


def test_a_single_particle_image_is_taken_whole(quick_cnn, tmp_path):
    events = open_events(sample_path("single"))[:20]
    write_events(tmp_path / "single.h5", events)
    data = build_data(load_config("single", [*quick_cnn, f"data.path={tmp_path / 'single.h5'}"]))
    batch = data.dataset.batch(range(20))
    assert batch.sizes.tolist() == [len(event) for event in events]
    assert batch.label.tolist() == [event.particles.pid[0] for event in events]


def test_augmentation_moves_an_image_rigidly(quick_cnn):
    dataset = build_data(load_config("segmentation", quick_cnn)).dataset
    plain, *moved = (dataset.batch([0], v).coords[::20] for v in (None, [123456789], [987654321]))
    assert not torch.equal(*moved)
    for coords in moved:
        np.testing.assert_array_equal(pdist(coords), pdist(plain))


@pytest.mark.parametrize(
    ("task", "lacking"), [("single", "particle classes"), ("segmentation", "semantic")]
)
def test_missing_labels_are_named(quick_cnn, tmp_path, task, lacking):
    write_events(tmp_path / "bare.h5", [Event(coords=[[0, 0, 0]], energy=[1.0], grid=(9, 9, 9))])
    with pytest.raises(InputError, match=rf"bare\.h5.*{lacking}"):
        fit(load_config(task, [*quick_cnn, f"data.path={tmp_path / 'bare.h5'}"]))


@pytest.mark.parametrize("task", ["single", "segmentation"])
@pytest.mark.parametrize("residual", [True, False])
@torch.no_grad()
def test_mc_dropout_shares_work_and_gives_the_samples_of_plain_passes(quick_cnn, task, residual):
    settings = [*quick_cnn, "model.depth=4", f"model.residual_dropout={residual}"]
    module, batch = module_and_batch(task, "mc_dropout", settings)
    network, stems = module.networks[0], []
    network.stem.register_forward_hook(lambda *_: stems.append(1))
    torch.manual_seed(1)
    shared = module.predict(batch()).samples
    assert len(stems) == 1
    torch.manual_seed(1)
    with dropout_on(network):
        plain = torch.stack([module.softmax(network, batch()) for _ in range(3)])
    assert len(stems) == 1 + 3
    assert torch.equal(shared, plain)
    assert not torch.equal(shared[0], shared[1])


@torch.no_grad()
def test_ensemble_members_share_maps_and_nothing_else(quick_cnn, monkeypatch):
    module, batch = module_and_batch("segmentation", "naive_ensemble", quick_cnn, members=3)
    apart = torch.stack([module.softmax(network, batch()) for network in module.networks])
    assert not torch.equal(apart[0], apart[1])
    built, build = [], NumbaSites._map_neighbours
    monkeypatch.setattr(
        NumbaSites, "_map_neighbours", lambda sites: built.append(1) or build(sites)
    )
    assert torch.equal(module.predict(batch()).samples, apart)
    assert len(built) == 2


def test_many_large_samples_are_summed_and_not_kept():
    sure = torch.eye(2).repeat(2**18, 1)
    assert Prediction.from_samples([sure, sure]).samples is not None
    prediction = Prediction.from_samples(sure.flip(1) if n % 2 else sure for n in range(6))
    assert prediction.samples is None
    assert (prediction.probs == 0.5).all()


@pytest.mark.parametrize(
    ("task", "millions"), [("single", 4.17), ("segmentation", 10.90), ("mpv", 0.15)]
)
def test_the_papers_networks_have_the_authors_sizes_and_train(
    quiet, multi_events, tmp_path, task, millions
):
    write_events(tmp_path / "few.h5", sorted(multi_events[:60], key=len)[:8])
    settings = [f"data.path={tmp_path / 'few.h5'}", "trainer.max_steps=1", "data.batch_size=1"]
    config = load_config(f"paper/{task}", [*quiet, *settings])
    torch.manual_seed(config.seed)
    (network,) = module_class(TASKS[task], STRATEGIES["deterministic"])(config).networks
    before = dict(network.named_parameters())
    assert sum(map(torch.numel, before.values())) / 1e6 == pytest.approx(millions, abs=0.006)
    (after,) = load_members(fit(config))
    # Adam's first step moves a weight by the learning rate at most.
    steps = [(after[name] - weight.detach()).abs().max() for name, weight in before.items()]
    assert config.optim.lr / 2 < np.median(steps) <= max(steps) < 1.01 * config.optim.lr


@torch.no_grad()
def test_a_variational_pass_draws_the_layers_before_dropout_anew_too(quick_cnn):
    module, batch = module_and_batch("segmentation", "variational", quick_cnn)
    stems = []
    module.networks[0].stem.register_forward_hook(lambda _, __, output: stems.append(output))
    module.predict(batch())
    assert len(stems) == 2
    assert not torch.equal(*stems)


@pytest.mark.slow
def test_evidential_training_loses_no_class_on_single(quiet):
    # Seeds give 0.84 to 0.86, and 0.67 to 0.72 with the evidential settings of the other tasks.
    assert fit(load_config("single", [*quiet, "method=edl_brier"])).metrics["accuracy"] > 0.78
