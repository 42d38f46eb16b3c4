"""Files made by SPINE's own writer."""

import numpy as np
import pytest
from spine.data import ObjectList, RecoParticle, TruthParticle
from spine.io.write import HDF5Writer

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
