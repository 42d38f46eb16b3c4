import json
import shutil

import numpy as np
import pytest
import torch
from scipy.stats import entropy

from benchmarks.known_truth import architecture_share
from lightning_uq import InputError
from lightning_uq.experiment import combine, evaluate, fit, load_config, predict
from lightning_uq.metrics.disagreement import Design, disagreement
from tests.factories import read_predictions


@pytest.mark.slow
def test_unlike_runs_make_a_run_of_their_mean(quick, small_store, tmp_path, trainings, caplog):
    kinds = [["seed=0"], ["seed=1"], ["model.rounds=1", "method=edl_br"]]
    runs = [fit(load_config("mpv", [*quick, *kind])) for kind in kinds]
    pair = fit(load_config("mpv", [*quick, "method=naive_ensemble", "ensemble.size=2"]))
    mixed = combine([pair, runs[0], runs[2]])
    assert len(trainings) == 3
    assert combine(runs[::-1]).path == mixed.path

    own = read_predictions(mixed.path / "predictions.h5")
    probs = np.array([read_predictions(run.path / "predictions.h5")["probs"] for run in runs])
    np.testing.assert_allclose(own["probs"], probs.mean(axis=0))
    probs = probs[:, own["label"] >= 0]
    each, of_pair, whole = (
        entropy(p, axis=-1).mean() for p in (probs[:2], probs[:2].mean(0), probs.mean(0))
    )
    structure = mixed.metrics["structure"]
    assert (structure["architectures"], mixed.metrics["members"]) == (2, 3)
    assert structure["seed_entropy"] == pytest.approx(2 / 3 * (of_pair - each))
    total = structure["seed_entropy"] + structure["architecture_entropy"]
    assert total == pytest.approx(whole - entropy(probs, axis=-1).mean())
    first, second, lone = probs
    within, across = (np.square(a - b).sum() for a, b in ((first, second), (second, lone)))
    # The lone network shares its seed with the first, so that pair does not count.
    assert structure["architecture_share"] == pytest.approx(1 - within / across)
    assert structure["architecture_share_error"] > abs(structure["architecture_share"])
    assert "only one seed" in caplog.text

    older = mixed.metrics | {"structure": {"architecture_share": 0.66}}
    (mixed.path / "metrics.json").write_text(json.dumps(older))
    assert combine(runs).metrics == mixed.metrics

    moved = mixed.path.rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "out")
    assert evaluate(moved) == mixed.metrics | {"seen_events": 0}
    predict(moved, small_store, tmp_path / "new.h5")
    assert read_predictions(tmp_path / "new.h5")["seed_entropy"].max() > 0


@pytest.mark.parametrize("between", [0, 0.02])
@pytest.mark.parametrize("seeds", [[0, 1, 2, 3, 4, 5], [0, 1, 2, 0, 1, 0]])
def test_the_variances_recover_planted_ones_whether_or_not_seeds_are_shared(between, seeds):
    torch.manual_seed(0)
    groups, seeds = torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor(seeds)
    own = 0.5 + between * torch.randn(3, 50_000)[groups] + 0.03 * torch.randn(6, 50_000)[seeds]
    found = disagreement(torch.stack([own, 1 - own], dim=2).double(), Design(groups, seeds))
    means = [float(found[name].mean()) for name in ("architecture_variance", "seed_variance")]
    assert means == pytest.approx([2 * between**2, 2 * 0.03**2], abs=3e-5)


@pytest.mark.parametrize("seeds", [[5, 6], [5]])
def test_one_unlucky_seed_under_another_name_is_no_architecture(seeds):
    # Each network lies off the common mean in a direction of its own, and the last much further.
    squares = np.r_[np.ones(4 + len(seeds)), 9]
    distances = (squares[:, None] + squares) / 2 * (1 - np.eye(len(squares)))
    design = Design([0] * 5 + [1] * len(seeds), [*range(5), *seeds])
    assert design.share(distances) == pytest.approx(0 if len(seeds) == 2 else 0.8)
    assert design.share(distances) <= design.share_error(distances) + 1e-12


@pytest.mark.parametrize(
    "case", ["5 + 2 seeds, the two scatter more", "5 + 5 shared seeds, share 0.5"]
)
def test_the_share_is_centred_on_the_truth_and_its_error_covers_it(case):
    networks = architecture_share.CASES[case]
    share, error = architecture_share.measured(networks, draws=80)
    assert share.mean() == pytest.approx(networks.share, abs=0.04)
    assert np.mean(abs(share - networks.share) <= error) > 0.68
    assert share.std() < np.median(error) < (2 if networks.share else 12) * share.std()


def test_array_runs_that_leave_out_other_classes_do_not_go_together(examples):
    few = ["wandb.mode=disabled", "trainer.max_steps=1"]
    runs = [fit(load_config("digits", [*few, *more])) for more in ([], ["data.leave_out=3"])]
    with pytest.raises(InputError, match="same inputs"):
        combine(runs)


def test_one_seed_of_each_cannot_tell_the_two_apart(trained, caplog):
    runs = [trained(), trained("model.rounds=1")]
    assert combine(runs).metrics["structure"]["architecture_share"] is None
    assert "cannot be told apart" in caplog.text


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("data.split_seed=1", "same split"),
        ("graph.features=paper", "same inputs"),
        ("seed=0", "have 1"),
    ],
)
def test_runs_that_do_not_go_together_are_refused(trained, other, words):
    runs = [trained(), trained(other)]
    with pytest.raises(InputError, match=words):
        combine(runs)
