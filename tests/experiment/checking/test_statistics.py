from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lightning_uq.data import Event
from lightning_uq.experiment.checking import sums as sums_module
from lightning_uq.experiment.checking.comparison import compare, hotelling_p
from lightning_uq.experiment.checking.pulls import Templates, fit_pulls, with_pull_errors
from lightning_uq.experiment.checking.quantities import DRIFT, LOG_DEDX, estimate
from lightning_uq.experiment.checking.segments import RADIUS, find_segments
from lightning_uq.experiment.checking.sums import Geometry, Sums, voxel_sums

GEOMETRY = Geometry(0.3, 90, 160, lambda at: 0.3 * (at[:, 0] + 0.5))


def track(direction, start=(5, 150, 150), length=140, mev_per_voxel=0.6):
    steps = np.arange(0, length, 0.02)[:, None] * direction / np.linalg.norm(direction)
    coords, counts = np.unique(np.floor(steps + start + 0.37), axis=0, return_counts=True)
    return Event(coords=coords.astype(int), energy=0.02 * mev_per_voxel * counts, grid=(300,) * 3)


def toy(rng, events, shares=(0.5, 0.5), gain=0.0, slope=0.0):
    """One track an event. Class 1 ionises 8% more, and the network is right in 85% of them."""
    label, row = rng.choice(2, events, p=shares), np.arange(events)
    drift = rng.integers(len(DRIFT), size=(events, 1))
    # An event's segments share a scale, so they are far from independent.
    own = 0.7 + gain + 0.08 * label + rng.normal(0, 0.05, events)
    dedx = own[:, None] + slope * DRIFT[drift] + rng.normal(0, 0.08, (events, 20))
    bins = np.rint((dedx - LOG_DEDX[0]) / (LOG_DEDX[1] - LOG_DEDX[0])).astype(int)
    tracks = np.zeros((events, 3, len(DRIFT), len(LOG_DEDX)))
    np.add.at(tracks, (row[:, None], label[:, None], drift, bins), 1)
    items, whole = np.eye(3)[label], np.eye(3)[np.full(events, 2)]
    probs = np.eye(2)[label ^ (rng.random(events) < 0.15)]
    entropy = items * (label + rng.normal(size=events))[:, None]
    arrays = {"tracks": tracks, "probs": items[..., None] * probs[:, None], "entropy": entropy}
    arrays |= dict.fromkeys(("items", "new_items", "segments"), items)
    arrays |= dict.fromkeys(("width", "lit", "faintest", "gaps"), items)
    return Sums(arrays | dict.fromkeys(("events", "filled", "filled_squares"), whole))


@given(st.tuples(*[st.integers(-5, 5)] * 3).filter(any))
def test_a_straight_track_has_its_own_dedx_in_any_direction(direction):
    found = find_segments(track(np.array(direction), start=(150, 150, 150)))
    assert len(found.energy) >= 3
    assert np.median(found.energy) / (2 * RADIUS) == pytest.approx(0.6, rel=0.06)
    assert not found.has_gap.any()


def test_a_blob_is_no_track_and_a_missing_plane_is_a_gap():
    coords = np.vstack([np.indices((12, 12, 12)).reshape(3, -1).T, [[100, 100, 100]]])
    blob = find_segments(Event(coords=coords, energy=np.ones(len(coords)), grid=(300,) * 3))
    assert (len(blob.energy), blob.isolated.tolist()) == (0, [len(coords) - 1])
    line = track(np.array([0, 0, 1]))
    kept = line.coords[:, 2] != 203
    found = find_segments(replace(line, coords=line.coords[kept], energy=line.energy[kept]))
    assert found.centre[found.has_gap, 2] == pytest.approx([203.5], abs=0.5)


@pytest.mark.parametrize("count", [0, 1])
def test_an_image_of_next_to_nothing_has_no_segments(count):
    event = Event(coords=np.zeros((count, 3), int), energy=np.zeros(count), grid=(8,) * 3)
    assert not voxel_sums(event, GEOMETRY)["segments"].any()


def test_rows_are_bounded_and_keep_the_totals_and_the_effective_size(monkeypatch):
    monkeypatch.setattr(sums_module, "_MOST_ROWS", 3)
    event, weights = track(np.array([1, 0, 0])), np.arange(1.0, 9)
    sums = Sums.of(voxel_sums(replace(event, weight=each), GEOMETRY) for each in weights)
    assert (len(sums), sums.total("voxels")) == (3, 36 * len(event))
    assert sums.effective_events == pytest.approx(36**2 / 204)


def test_one_quantity_gets_students_test():
    rng = np.random.default_rng(0)
    a, b = rng.normal(0.5, 1, 12), rng.normal(0, 1, 12)
    variance = (a.var(ddof=1) + b.var(ddof=1)) / 12
    found = hotelling_p(np.array([a.mean() - b.mean(), np.nan, 0]), np.diag([variance, 1, 0]), 22)
    assert found == pytest.approx(stats.ttest_ind(a, b).pvalue)


@pytest.mark.parametrize(("gain", "slope"), [(0.05, 0), (-0.7, 0), (0, -0.1), (0.3, -1.0)])
def test_the_peak_follows_any_gain_and_attenuation(gain, slope):
    rng = np.random.default_rng(1)
    found = compare(toy(rng, 400, gain=gain, slope=slope).unlabelled(), toy(rng, 400))
    assert found.difference[:2] == pytest.approx([gain, slope], abs=0.035)
    assert found.verdict == "detector"


def test_an_error_is_the_scatter_of_repeated_samples():
    rng = np.random.default_rng(2)
    found = [estimate(toy(rng, 60)) for _ in range(120)]
    errors = np.mean([np.linalg.norm(each.moves.sum(axis=1), axis=0)[:3] for each in found], axis=0)
    assert errors == pytest.approx(np.std([each.values[:3] for each in found], axis=0), rel=0.2)


def test_false_alarms_are_rare_though_the_reference_is_the_smaller_sample():
    rng = np.random.default_rng(3)
    p = [compare(toy(rng, 100).unlabelled(), toy(rng, 40)).p_value for _ in range(150)]
    assert 0.01 <= np.mean(np.array(p) < 0.05) <= 0.09


def test_another_mix_is_no_detector_fault_and_its_shares_are_found():
    rng = np.random.default_rng(4)
    found = [compare(toy(rng, 300, (0.1, 0.9)).unlabelled(), toy(rng, 300)) for _ in range(30)]
    assert sum(each.verdict == "mix" for each in found) >= 28
    assert sum(each.p_values["appearance"] < 0.05 for each in found) <= 2
    misses = [(each.shares[1] - 0.9) / each.share_errors[1] for each in found]
    assert abs(np.mean(misses)) < 0.6
    assert 0.6 < np.std(misses) < 1.4


def test_a_planted_pull_is_found_and_one_that_moves_nothing_keeps_its_constraint():
    def same_events(**change):
        return toy(np.random.default_rng(5), 300, **change)

    points = [("gain", pull, same_events(gain=0.02 * pull)) for pull in (-3.0, 3.0)]
    points += [("lifetime", -3.0, same_events(slope=-0.1)), ("noise", 3.0, same_events())]
    templates, rng = Templates.of(same_events(), points), np.random.default_rng(6)
    found = compare(toy(rng, 500, gain=0.16, slope=-0.3).unlabelled(), toy(rng, 500))
    pulls = fit_pulls(found, templates)
    for name, planted in (("gain", 8), ("lifetime", -9)):
        assert abs(pulls[name][0] - planted) < 3 * pulls[name][1] < 2.5
    assert pulls["noise"] == pytest.approx((0, 1), abs=1e-3)


def test_the_error_of_a_fitted_pull_is_no_remainder_but_another_fault_is():
    def same_events(gain):
        return toy(np.random.default_rng(5), 300, gain=gain)

    templates = Templates.of(same_events(0), [("gain", 3.0, same_events(0.06))])
    rng, fitted = np.random.default_rng(7), {"gain": (8.0, 1.0)}
    at_pulls = toy(rng, 500, gain=0.16)
    one_error_off = compare(toy(rng, 500, gain=0.18).unlabelled(), at_pulls)
    assert one_error_off.verdict == "detector"
    assert with_pull_errors(one_error_off, templates, fitted).verdict == "compatible"
    sloping = compare(toy(rng, 500, gain=0.16, slope=-0.1).unlabelled(), at_pulls)
    assert with_pull_errors(sloping, templates, fitted).verdict == "detector"
