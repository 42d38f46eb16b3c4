"""Files made by SPINE's own writer."""

import numpy as np
import pytest
from spine.data import ObjectList, RecoParticle, TruthParticle
from spine.io.write import HDF5Writer
from spine.post.reco.kinematics import ParticleNeutrinoLogicProcessor, ParticleThresholdProcessor

from lightning_uq import InputError
from lightning_uq.scoring import score
from tests.metrics.reference import reference_metrics, synthetic


def particles(probs, label):
    """Truth is listed backwards, so that only the matches can pair the two."""
    reco, truth = [], []
    for row, (scores, pid) in enumerate(zip(probs, label, strict=True)):
        match = len(label) - 1 - row
        truth.insert(0, TruthParticle(id=match, pid=int(pid)))
        matches = np.array([match] * int(pid >= 0), np.int32)
        scores = np.append(scores, 0).astype(np.float32)
        overlaps = np.ones(len(matches), np.float32)
        reco.append(
            RecoParticle(id=row, pid_scores=scores, match_ids=matches, match_overlaps=overlaps)
        )
    return ObjectList(reco, RecoParticle()), ObjectList(truth, TruthParticle())


@pytest.mark.parametrize("layout", [1, 2])
def test_matched_particles_are_scored_and_the_rest_counted(tmp_path, caplog, layout):
    probs, label = synthetic(60, "calibrated", seed=2)
    label[:2], probs[2] = (-1, 5), np.nan
    writer = HDF5Writer(str(tmp_path / "spine.h5"), overwrite=True, format_version=layout)
    for index, rows in enumerate((slice(25), slice(0), slice(25, 60))):
        reco, truth = particles(probs[rows], label[rows])
        reco[2:3] = [RecoParticle(id=2)] if index == 0 else reco[2:3]
        writer({"index": [index], "reco_particles": [reco], "truth_particles": [truth]})
    writer.finalize()
    writer.close()
    expected = reference_metrics(probs[3:], label[3:]) | {"items": 57, "unlabelled": 2}
    assert score(tmp_path / "spine.h5") == pytest.approx(expected, abs=1e-6)
    assert "1 kaons are not scored" in caplog.text
    assert "event 0, particle 2" in caplog.text


def write(path, reco, truth, layout=2, finish=True):
    writer = HDF5Writer(str(path), overwrite=True, format_version=layout)
    writer({"index": [0], "reco_particles": [reco], "truth_particles": [truth]})
    if finish:
        writer.finalize()
    writer.close()
    return path


@pytest.mark.parametrize("layout", [1, 2])
def test_the_marks_of_post_processing_are_read_and_noted(tmp_path, caplog, layout):
    probs = [[0, 0, 1, 0, 0], [0, 0, 0.6, 0.3, 0.1], [0, 0, 1, 0, 0], [0.7, 0.3, 0, 0, 0]]
    reco, truth = particles(probs, [2, 3, 3, 0])
    for particle in reco:
        particle.pid, particle.interaction_id = int(particle.pid_scores.argmax()), 0
    data = {"reco_particles": reco}
    ParticleNeutrinoLogicProcessor(method="score").process(data)
    ParticleThresholdProcessor({0: 0.9, 1: 0}).process({"reco_particles": reco[3:]})
    reco[0].is_valid = False
    found = score(write(tmp_path / "spine.h5", reco, truth, layout))
    assert (found["items"], found["accuracy"]) == (4, 1)
    assert found["nll"] == pytest.approx(-np.log(0.75 * 0.7) / 4)
    assert "2 particles have a class that SPINE's post-processing ruled out" in caplog.text
    assert "1 particles have a `pid` that is not their highest score" in caplog.text
    assert "1 particles are marked as not valid" in caplog.text
    assert "incomplete" not in caplog.text


def test_an_unfinished_file_and_a_true_class_of_no_probability_are_noted(tmp_path, caplog):
    reco, truth = particles([[0.5, 0.5, 0, 0, 0]] * 2, [0, 2])
    assert score(write(tmp_path / "spine.h5", reco, truth, finish=False))["items"] == 2
    assert "spine.h5 as incomplete" in caplog.text
    assert "1 particles have a score of 0 for their true class" in caplog.text


@pytest.mark.parametrize(
    ("scores", "label", "message"),
    [([1, 0, 0, 0, 0], -1, "`match` post-processor"), ([3, 2, -1, 0, 0], 0, "add up to 1")],
)
def test_a_file_without_matches_or_probabilities_is_refused(tmp_path, scores, label, message):
    with pytest.raises(InputError, match=message):
        score(write(tmp_path / "spine.h5", *particles([scores], [label])))
