"""What is drawn and tabulated, against `metrics.json` and the predictions themselves."""

import shutil
from dataclasses import replace
from inspect import isgeneratorfunction
from itertools import pairwise

import numpy as np
import pandas
import pytest
from sklearn.metrics import confusion_matrix

from lightning_uq import InputError
from lightning_uq.metrics.collection import METRIC_KEYS
from lightning_uq.report import builder, report
from lightning_uq.report.comparison import Comparison, Entry, compare
from lightning_uq.report.figures import (
    FIGURES,
    calibration,
    entropy,
    nuisances,
    outcomes,
    paired,
    selection,
)
from lightning_uq.report.findings.statements import on_methods
from lightning_uq.report.palette import method_colour
from lightning_uq.report.tables.results_table import results_table
from lightning_uq.results.calibration_error import CALIBRATION_ERRORS
from lightning_uq.results.curves import Curves
from lightning_uq.results.run_folder import RunResults, find_runs
from lightning_uq.runtime.files import read_json, to_jsonable, write_json
from lightning_uq.scoring import score
from tests.factories import read_predictions
from tests.report.synthetic import draw, entry_of, items_of, records, run_of

METHODS = ["deterministic", "naive_ensemble", "mc_dropout", "edl_mll"]
ENSEMBLE = {"method": "naive_ensemble"}


@pytest.fixture
def copy(swept, tmp_path, monkeypatch):
    """A sweep to change, whose report is made without figures."""
    monkeypatch.setattr(builder, "draw", lambda comparisons: [[] for _ in comparisons])
    return shutil.copytree(swept, tmp_path / "runs" / "mpv")


@pytest.fixture(scope="module")
def comparison(swept):
    (found,) = compare(find_runs(swept).runs)
    return found


def column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


def saved(folder, method, metric):
    paths = folder.glob(f"mpv-{method}-*/metrics.json")
    return np.array([read_json(path)[metric] for path in paths])


@pytest.mark.parametrize("method", METHODS)
def test_the_tables_give_the_mean_and_spread_of_the_saved_metrics(swept, method):
    (first,), (second,) = (records(swept, n, method=method) for n in ("table1", "other_metrics"))
    row = first | second
    for metric in METRIC_KEYS:
        values = saved(swept, method, metric)
        assert float(row[metric]) == pytest.approx(values.mean())
        low, high = (float(row[f"{metric}_{end}"]) for end in ("low", "high"))
        assert 0 <= low < high if metric in CALIBRATION_ERRORS else low < values.mean() < high
        spread = values.std(ddof=1) if len(values) > 1 else np.nan
        assert column([row], f"{metric}_std") == pytest.approx([spread], nan_ok=True)
        gaps = column(records(swept, "differences", method=method, metric=metric), "difference")
        expected = values.mean() - saved(swept, "deterministic", metric).mean()
        assert gaps == pytest.approx([] if method == "deterministic" else [expected])


def test_the_curves_integrate_to_the_saved_metrics(swept):
    metrics = read_json(next(swept.glob("mpv-naive_ensemble-*/metrics.json")))
    roc = records(swept, "roc_rejection", curve="roc", **ENSEMBLE)
    area = np.trapezoid(column(roc, "y"), column(roc, "x"))
    assert area == pytest.approx(metrics["auroc"], abs=3e-3)
    kept = column(records(swept, "roc_rejection", curve="rejection", **ENSEMBLE), "y")
    assert kept[0] == pytest.approx(metrics["accuracy"], abs=1e-6)
    bins = records(swept, "reliability", **ENSEMBLE)
    gaps = column(bins, "accuracy") - column(bins, "confidence")
    # A figure's histogram can tie a hit with a miss at a bin's edge, and so move half an item.
    tie = 1 / metrics["items"]
    assert np.abs(gaps).mean() == pytest.approx(metrics["ace"], abs=tie)
    marginal = column(records(swept, "ace_by_class", **ENSEMBLE), "ace_marginal")
    assert marginal.mean() == pytest.approx(metrics["ace_marginal"], abs=tie)


def test_the_counts_are_those_of_the_predictions(swept):
    columns = read_predictions(next(swept.glob("mpv-naive_ensemble-*/predictions.h5")))
    rows = {name: each[columns["label"] >= 0] for name, each in columns.items() if name != "files"}
    expected = confusion_matrix(rows["label"], rows["predicted"], labels=range(5))
    assert column(records(swept, "confusion", **ENSEMBLE), "items").tolist() == [*expected.ravel()]
    is_right = rows["label"] == rows["predicted"]
    bins = records(swept, "entropy", **ENSEMBLE)
    assert [column(bins, n).sum() for n in ("right", "wrong")] == [sum(is_right), sum(~is_right)]
    (counts,) = records(swept, "categories", **ENSEMBLE)
    assert float(counts["confident_right"]) == np.sum(is_right & (rows["entropy"] < 0.325))
    assert float(counts["uncertain_wrong"]) == np.sum(~is_right & (rows["entropy"] >= 0.325))
    bins = records(swept, "energy", **ENSEMBLE)
    assert bins
    for each in bins:
        inside = (rows["energy"] >= float(each["low"])) & (rows["energy"] < float(each["high"]))
        assert float(each["accuracy"]) == pytest.approx(is_right[inside].mean(), abs=1e-6)


def test_an_ensemble_starts_with_the_deterministic_run_and_costs_what_its_members_do(swept):
    curve = records(swept, "sample_count", method="naive_ensemble", metric="nll")
    alone = read_json(next(swept.glob("mpv-deterministic-seed0-*/metrics.json")))["nll"]
    assert column(curve, "samples").tolist() == [1, 2]
    assert column(curve, "value") == pytest.approx([alone, *saved(swept, "naive_ensemble", "nll")])
    times = records(swept, "table2")
    single, ensemble, *_ = column(times, "training_seconds")
    assert ensemble == pytest.approx(2 * single)
    assert column(times, "forward_passes").tolist() == [1, 2, 3, 1]
    assert (column(records(swept, "table3"), "train_peak_mb") > 0).all()


def test_the_lines_that_are_drawn_are_the_numbers_that_are_saved(swept, comparison):
    lines = outcomes.overview(comparison).axes[3].lines
    points = [line.get_xdata()[0] for line in lines if line.get_markersize() == 5.5]
    assert points == pytest.approx([100 * saved(swept, m, "ace").mean() for m in METHODS])
    drawn = calibration.reliability(comparison).axes[0].lines
    curves = entropy.roc_and_rejection(comparison).axes[0].lines
    for method, line, curve in zip(METHODS, drawn[:-1], curves[:-1], strict=True):
        bins = records(swept, "reliability", method=method)
        assert line.get_ydata() == pytest.approx(column(bins, "accuracy"))
        roc = records(swept, "roc_rejection", method=method, curve="roc")
        assert curve.get_ydata() == pytest.approx(column(roc, "y"))
        assert line.get_color() == curve.get_color() == method_colour(method)


# These draw studies that a plain sweep lacks, and are tested beside those.
OF_STUDIES = (paired.overlay, nuisances.curves, nuisances.unseen, selection.coverage)


@pytest.mark.parametrize(
    "figure", [each for each in FIGURES if not isgeneratorfunction(each) and each not in OF_STUDIES]
)
def test_every_panel_has_content_and_labels_and_is_saved_three_ways(swept, comparison, figure):
    plot = figure(comparison)
    for axes in plot.axes:
        assert axes.has_data()
        assert axes.get_xlabel()
        assert axes.get_ylabel() or plot.axes[0].get_yticklabels()[0].get_text() == "Deterministic"
    for suffix, start in (("pdf", b"%PDF"), ("png", b"\x89PNG"), ("csv", b"method,")):
        assert (swept / "report" / "mpv" / f"{plot.name}.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("bins", [1, 4, 7, 12])
def test_the_energy_axis_is_legible_over_any_range(bins):
    logits, label, event = draw(200, seed=0)
    energy = 50 * 10 ** np.random.default_rng(0).uniform(0, bins / 3 - 0.1, len(label))
    entry = entry_of(run_of(logits, label, event, energy=energy))
    plot = outcomes.by_energy(Comparison("single", "", {}, [entry]))
    plot.figure.draw_without_rendering()
    low, high = plot.axes[0].get_xlim()
    labels = [text for text in plot.axes[0].get_xticklabels(which="both") if text.get_text()]
    shown = [text for text in labels if low <= text.get_position()[0] <= high]
    boxes = sorted((text.get_window_extent() for text in shown), key=lambda box: box.x0)
    assert len(boxes) >= 2
    assert all(left.x1 + 5 < right.x0 for left, right in pairwise(boxes))


def test_a_report_needs_no_weights_predictions_or_cache_and_counts_a_copy_once(swept, copy):
    shutil.copytree(next(copy.glob("mpv-deterministic-seed0-*")), copy / "backup")
    for path in [*copy.glob("**/weights.pt"), *copy.glob("*/predictions.h5")]:
        path.unlink()
    shutil.rmtree(copy / "cache")
    assert report(copy.parent) == copy.parent / "report.html"
    assert records(copy.parent, "table1") == records(swept, "table1")


def test_a_partial_report_says_what_is_missing(copy):
    shutil.rmtree(next(copy.glob("mpv-naive_ensemble-*")))
    next(copy.glob("mpv-edl_mll-seed1-*/summary.json")).write_text("{")
    (copy / "report" / "mine.txt").write_text("a user's own")
    page = report(copy).read_text()
    assert "Missing runs: 2" in page
    assert "mpv-naive_ensemble has not finished" in page
    assert "summary.json is damaged" in page
    assert [row["runs"] for row in records(copy, "table1")] == ["2", "2", "1"]
    for path in (copy / "report").rglob("*.*"):
        if path.suffix in (".md", ".tex"):
            assert "PARTIAL: this leaves out 2 failed or missing runs" in path.read_text()
        elif path.suffix == ".csv":
            assert set(pandas.read_csv(path)["missing_runs"]) == {2}
    report(copy.parent)
    assert set(pandas.read_csv(copy.parent / "results.csv")["missing_runs"]) == {2}
    assert (copy / "report" / "mine.txt").exists()
    assert not list(copy.glob("report/**/*.png"))


@pytest.mark.parametrize(("epistemic", "is_idle"), [(1e-4, True), (0.1, False)])
def test_dropout_that_changes_nothing_is_called_idle(copy, epistemic, is_idle):
    logits, label, event = draw(50, seed=0)
    rows = items_of(logits, label, event)
    curves = Curves(3)
    curves.add(
        replace(rows, aleatoric=(1 - epistemic) * rows.entropy, epistemic=epistemic * rows.entropy)
    )
    with np.errstate(invalid="ignore"):
        parts = to_jsonable(curves.result()["parts"])
    for path in copy.glob("mpv-mc_dropout-*/summary.json"):
        write_json(path, read_json(path) | {"parts": parts})
        run = RunResults.load(path.parent)
        assert run.epistemic_share() == pytest.approx(epistemic, rel=0.2)
    assert ("MC dropout is idle" in report(copy).read_text()) == is_idle
    assert ("MC dropout (idle)" in (copy / "report" / "table1.tex").read_text()) == is_idle
    printed = str(
        results_table([Comparison("mpv", "", {}, [Entry("mc_dropout", "MC dropout", [run])])], copy)
    )
    assert ("MC dropout (idle)" in printed) == ("about 0.01% of the entropy" in printed) == is_idle


def test_one_network_and_the_ensemble_are_both_scaled_when_compared(swept, comparison):
    (line,) = (each for each in on_methods(comparison) if "against an ensemble" in each)
    single, ensemble = (
        np.mean([each["nll"] for each in saved(swept, method, "temperature")])
        for method in ("deterministic", "naive_ensemble")
    )
    assert f"NLL (nats) {single:.3f} against {ensemble:.3f}" in line
    assert "clearly" not in line  # the ensemble is one run


@pytest.mark.slow
def test_another_models_names_stay_text(tmp_path):
    path = tmp_path / "=<b>a_&%.csv"
    rows = "\n".join(f"{n % 3 % 2},{n / 41},{1 - n / 41}" for n in range(1, 41))
    path.write_text(f"label,<script>$x^,=1+1\n{rows}")
    metrics = score(path, report=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "=&lt;b&gt;a_&amp;%.csv" in page
    assert "<script>$" not in page
    assert "no `event` column" in page
    folder = tmp_path / "out" / "report" / "predictions"
    assert r"=\textless{}b\textgreater{}a\_\&\%.csv" in (folder / "table1.tex").read_text()
    (row,) = records(tmp_path / "out", "table1", task="predictions")
    assert row["title"] == "'=<b>a_&%.csv"
    assert float(row["ace"]) == metrics["ace"]
    assert ",'=1+1," in (folder / "confusion.csv").read_text()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no runs"):
        report(tmp_path)
    with pytest.raises(InputError, match="a fraction"):
        report(tmp_path, target_accuracy=99)
