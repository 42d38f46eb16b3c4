import csv

import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.experiment import evaluate, scan
from lightning_uq.experiment.studies import nuisances
from lightning_uq.experiment.studies.scan_points import PairedSums
from lightning_uq.report import report
from lightning_uq.results.item_arrays import ItemArrays

ROBUST = ("detector.preset=icarus", "detector.vary=2", "detector.copies=1")


def test_a_point_equals_evaluate_and_is_done_once(trained, monkeypatch):
    run = trained(*ROBUST)
    words = ["detector.pull.gain=[2,-3]", "detector.smearing=0.5", "data.cache_workers=1"]
    low, nominal, high, smeared = rows = scan(run, words)
    assert [(row["strength"], row["unseen"], row["rank"]) for row in rows] == [
        *((-3, True, 1), (0, False, 1), (2, False, 1)),
        (0.5, True, None),
    ]
    pulled = evaluate(run, ["detector.pull.gain=2"])
    for row, metrics in ((nominal, run.metrics), (high, pulled)):
        assert (row["nll"], row["coverage"]) == (metrics["nll"], metrics["conformal"]["coverage"])
    for row in (low, high, smeared):
        for name in ("accuracy", "nll", "coverage"):
            assert row[f"{name}_change"] == pytest.approx(row[name] - nominal[name], abs=1e-6)
    assert 0 < high["nll_change_error"] < high["nll_error"] / 10
    monkeypatch.setattr(nuisances, "measure_point", None)
    assert scan(run, words) == rows


@pytest.mark.slow
def test_the_whole_scan_sets_robust_beside_nominal_in_the_report(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(nuisances, "_PULLS", (-6, 2))
    runs = [trained("detector.preset=icarus"), trained(*ROBUST)]
    rows = scan(tmp_path / "out", ["data.cache_workers=1"], events=2)
    # No detector has fewer than no dead channels, so that nuisance lacks its −6σ.
    assert len(rows) == 2 * (7 * 3 - 1 + 5)
    for run in runs:
        own = [row for row in rows if row["run"] == run.path.name and row["rank"]]
        effects = [
            max(abs(r["accuracy_change"]) for r in own if r["rank"] == n and abs(r["strength"]) < 4)
            for n in range(1, 8)
        ]
        assert effects == sorted(effects, reverse=True)
    page = report(tmp_path / "out")
    assert "Uncorrected lifetime of 3 ms" in page.read_text()
    drawn = page.parent / "report" / "mpv" / "nuisances.csv"
    records = list(csv.DictReader(drawn.open()))
    assert len({record["title"] for record in records}) == 2
    expected = [row["nll"] for row in rows if row["rank"]]
    assert sorted(float(each["nll"]) for each in records) == pytest.approx(
        sorted(expected), rel=1e-4
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("detector.pull.gain=[1]", "has the ideal detector"),
        ("detector.preset=icarus detector.pull.noise=[-20]", "not a possible detector"),
        ("detector.preset=icarus detector.pull.gain=[one]", "must be numbers"),
        ("detector.preset=icarus detector.pull.gain=[nan]", "not a possible detector"),
        ("detector.pull.gain=[1] shift.noise_mev=[1]", "one at a time"),
    ],
)
def test_a_scan_that_cannot_be_done_is_refused(trained, words, message):
    with pytest.raises(InputError, match=message):
        scan(trained(), words.split())


@pytest.mark.parametrize("flipped", [0.004, 0.05])
def test_the_paired_error_covers_the_true_change(flipped):
    """Events share their items' mistakes, and the second test loses some items, right or wrong."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(250):
        event = np.repeat(np.arange(300), rng.integers(1, 12, 300))
        is_right = rng.random(len(event)) > rng.beta(1, 9, 300)[event]
        is_still = is_right & (rng.random(len(event)) > rng.beta(1, 1 / flipped - 1, 300)[event])
        tests = PairedSums(), PairedSums()
        for sums, right, kept in zip(tests, (is_right, is_still), (1, 0.99), strict=True):
            rows = ItemArrays(np.full((len(event), 2), 0.5), 0 * event, 1 - right, event)
            sums.add(rows.where(rng.random(len(event)) < kept))
        found = tests[1].changes_from(tests[0])
        covered.append(
            abs(found["accuracy_change"] + 0.9 * flipped) < found["accuracy_change_error"]
        )
    print(np.mean(covered))
    assert np.mean(covered) == pytest.approx(0.68, abs=0.08)
