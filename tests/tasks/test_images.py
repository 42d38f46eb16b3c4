import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.metrics import jaccard_score, recall_score

from lightning_uq import InputError
from lightning_uq.data import SEMANTIC_CLASSES, Event, open_events, sample_path, write_events
from lightning_uq.experiment import evaluate, fit, load_config, sweep
from lightning_uq.experiment.config.builders import build_data, module_class
from lightning_uq.prediction import Prediction
from lightning_uq.sparse.engines.numba import NumbaSites
from lightning_uq.strategies import STRATEGIES
from lightning_uq.strategies.mc_dropout import dropout_on
from lightning_uq.tasks import TASKS
from tests.factories import write_pilarnet_m


@pytest.fixture
def small(multi_events, tmp_path, tmp_path_factory):
    write_events(tmp_path / "few.h5", multi_events[:12])
    return [
        f"data.path={tmp_path / 'few.h5'}",
        f"output={tmp_path / 'out'}",
        "trainer.max_epochs=1",
        "trainer.accelerator=cpu",
        "data.batch_size=4",
        "model.depth=2",
        "model.filters=4",
        f"data.cache={tmp_path_factory.getbasetemp() / 'image-cache'}",
        "mc_dropout.passes=3",
        "wandb.mode=disabled",
        "launch.parallel=0",
        "report.enabled=false",
    ]


def predictions(run):
    with h5py.File(run.path / "predictions.h5") as file:
        return {name: column[:] for name, column in file.items()}


def module_and_batch(task, method, settings, members=1):
    config = load_config(task, [*settings, f"method={method}"])
    module = module_class(TASKS[task], STRATEGIES[method])(config, members).eval()
    return module, lambda: build_data(config).dataset.batch([0, 1])


@pytest.mark.parametrize("task", ["single", "segmentation"])
def test_every_method_works_on_the_task(small, task):
    table = sweep(
        task, [*small, "seed=[0,1]", f"method=[{','.join(STRATEGIES)}]", "variational.passes=2"]
    )
    assert [row.runs[0]["method"] for row in table.rows] == list(STRATEGIES)
    assert len({row.runs[0]["nll"] for row in table.rows}) == 8
    assert (
        ("michel" in str(table)) == ("iou_michel" in table.path.read_text()) == (task != "single")
    )


def test_segmentation_scores_each_voxel_and_class(small, multi_events):
    run = fit(load_config("segmentation", [*small, "trainer.max_epochs=4"]))
    rows = predictions(run)
    for entry in np.unique(rows["event"]):
        own = rows["event"] == entry
        assert rows["item"][own].tolist() == list(range(len(multi_events[entry])))
        np.testing.assert_array_equal(rows["label"][own], multi_events[entry].semantic)
    present = np.unique(rows["label"])
    for name, score in (("recall", recall_score), ("iou", jaccard_score)):
        expected = score(rows["label"], rows["predicted"], labels=present, average=None)
        ours = [run.metrics[f"{name}_{SEMANTIC_CLASSES[label]}"] for label in present]
        assert ours == pytest.approx(expected)


def test_a_run_repeats_and_its_weights_serve_any_engine(small, tmp_path):
    run = fit(load_config("segmentation", small))
    again = fit(
        load_config("segmentation", [*small, f"output={tmp_path / 'b'}", "data.num_workers=1"])
    )
    assert again.metrics == run.metrics
    assert evaluate(run, ["model.engine=torch"])["nll"] == pytest.approx(
        run.metrics["nll"], rel=1e-5
    )
    assert fit(load_config("segmentation", [*small, "model.engine=torch"])).path == run.path


def test_particles_are_cut_out_and_split_by_their_event(small, multi_events, tmp_path):
    path = write_pilarnet_m(tmp_path / "m.h5", multi_events[:12])
    data = build_data(load_config("single", [*small, f"data.path={path}"]))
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


def test_a_single_particle_image_is_taken_whole(small, tmp_path):
    events = open_events(sample_path("single"))[:20]
    write_events(tmp_path / "single.h5", events)
    data = build_data(load_config("single", [*small, f"data.path={tmp_path / 'single.h5'}"]))
    batch = data.dataset.batch(range(20))
    assert batch.sizes.tolist() == [len(event) for event in events]
    assert batch.label.tolist() == [event.particles.pid[0] for event in events]


def test_augmentation_moves_an_image_rigidly(small):
    dataset = build_data(load_config("segmentation", small)).dataset
    plain, *moved = (dataset.batch([0], v).coords[::20] for v in (None, [123456789], [987654321]))
    assert not torch.equal(*moved)
    for coords in moved:
        np.testing.assert_array_equal(pdist(coords), pdist(plain))


@pytest.mark.parametrize(
    ("task", "lacking"), [("single", "particle classes"), ("segmentation", "semantic")]
)
def test_missing_labels_are_named(small, tmp_path, task, lacking):
    write_events(tmp_path / "bare.h5", [Event(coords=[[0, 0, 0]], energy=[1.0], grid=(9, 9, 9))])
    with pytest.raises(InputError, match=rf"bare\.h5.*{lacking}"):
        fit(load_config(task, [*small, f"data.path={tmp_path / 'bare.h5'}"]))


@pytest.mark.parametrize("task", ["single", "segmentation"])
@pytest.mark.parametrize("residual", [True, False])
@torch.no_grad()
def test_mc_dropout_shares_work_and_gives_the_samples_of_plain_passes(small, task, residual):
    settings = [*small, "model.depth=4", f"model.residual_dropout={residual}"]
    module, batch = module_and_batch(task, "mc_dropout", settings)
    network, stems = module.networks[0], []
    network.stem.register_forward_hook(lambda *_: stems.append(1))
    torch.manual_seed(1)
    shared = module.predict(batch()).samples
    assert len(stems) == 1
    torch.manual_seed(1)
    with dropout_on(network):
        plain = torch.stack([module.softmax(network, batch()) for _ in range(3)])
    assert torch.equal(shared, plain)
    assert not torch.equal(shared[0], shared[1])


@torch.no_grad()
def test_ensemble_members_share_maps_and_nothing_else(small, monkeypatch):
    module, batch = module_and_batch("segmentation", "naive_ensemble", small, members=3)
    apart = torch.stack([module.softmax(network, batch()) for network in module.networks])
    built, build = [], NumbaSites._map_neighbours
    monkeypatch.setattr(
        NumbaSites, "_map_neighbours", lambda sites: built.append(1) or build(sites)
    )
    assert torch.equal(module.predict(batch()).samples, apart)
    assert len(built) == 2


def test_many_large_samples_are_summed_and_not_kept():
    sure = torch.eye(2).repeat(2**18, 1)
    prediction = Prediction.from_samples(sure.flip(1) if n % 2 else sure for n in range(6))
    assert prediction.samples is None
    assert (prediction.probs == 0.5).all()


@pytest.mark.parametrize(
    ("task", "millions"), [("single", 4.17), ("segmentation", 10.90), ("mpv", 0.15)]
)
def test_the_papers_networks_have_the_authors_sizes_and_train(small, task, millions):
    config = load_config(
        f"paper/{task}",
        [*small[:2], "wandb.mode=disabled", "trainer.max_steps=1", "data.batch_size=1"],
    )
    weights = module_class(TASKS[task], STRATEGIES["deterministic"])(config).parameters()
    assert sum(each.numel() for each in weights) / 1e6 == pytest.approx(millions, abs=0.006)
    assert fit(config).metrics["nll"] > 0


def test_a_variational_pass_draws_the_layers_before_dropout_anew_too(small):
    module, batch = module_and_batch(
        "segmentation", "variational", [*small, "variational.passes=2"]
    )
    with torch.no_grad():
        shared = module.predict(batch()).samples
    torch.testing.assert_close(shared, module.predict(batch()).samples)


@pytest.mark.slow
def test_evidential_training_loses_no_class_on_single(tmp_path):
    # Seeds give 0.84 to 0.86, and 0.67 to 0.72 with the evidential settings of the other tasks.
    settings = [f"output={tmp_path}", "wandb.mode=disabled", "report.enabled=false"]
    assert fit(load_config("single", [*settings, "method=edl_brier"])).metrics["accuracy"] > 0.78
