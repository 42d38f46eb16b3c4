"""The advice and the other answers, on models whose truth is known, and the page's own words."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from lightning_uq.data import PARTICLE_CLASSES
from lightning_uq.report.comparison import Comparison, Entry, compare
from lightning_uq.report.figures.calibration import reliability
from lightning_uq.report.figures.outcomes import by_energy
from lightning_uq.report.findings import answers
from lightning_uq.report.findings.advice import advise
from lightning_uq.report.intervals import difference
from lightning_uq.report.page.downloads import embed
from lightning_uq.report.page.events import event_views
from lightning_uq.report.page.section import Part
from lightning_uq.report.page.terms import terms_of
from lightning_uq.report.quantities import QUANTITIES, in_task_words
from lightning_uq.report.tables.report_table import Cell, ReportTable
from lightning_uq.results.displays import _shown_voxels, answers_for
from lightning_uq.results.run_folder import find_runs
from lightning_uq.runtime.files import write_json
from tests.extras import needs_program
from tests.report.synthetic import draw, records, run_of


@pytest.fixture(scope="module")
def runs():
    """Three seeds of a calibrated model, and three of an overconfident one."""
    logits, label, event = draw(200, seed=2)
    scales = {"good": [1, 1.05, 0.95], "close": [1.1, 0.9, 1.12], "bad": [3, 3.02, 3.04]}
    return {
        name: [run_of(scale * logits, label, event, seed) for seed, scale in enumerate(own)]
        for name, own in scales.items()
    }


def entry(title, runs, passes=1):
    return Entry(title, title, [replace(run, record={"samples": passes}) for run in runs])


def answered(*entries):
    return answers(Comparison("single", "", {}, entries))


def test_methods_that_cannot_be_told_apart_are_chosen_by_cost(runs):
    dear, cheap = entry("Dear", runs["good"], 20), entry("Cheap", runs["close"])
    assert advise(Comparison("single", "", {}, [dear, cheap])).best is dear
    advice = answered(dear, cheap)["method"]
    assert advice.headline == "Use Cheap."
    assert "cannot tell Cheap from Dear" in advice.points["How sure"]
    assert "1 pass for each answer" in advice.points["Cost"]


def test_a_dearer_method_is_advised_if_it_is_better_and_one_seed_is_said_to_be_little(runs):
    advice = answered(entry("Cheap", runs["bad"]), entry("Dear", runs["good"], 20))["method"]
    assert advice.headline == "Use Dear."
    assert "20 passes" in advice.points["Cost"]
    assert advice.points["How sure"] == "Clearly worse, at 95% confidence: Cheap."
    advice = answered(entry("Cheap", runs["bad"][:1]), entry("Dear", runs["good"], 20))["method"]
    assert advice.headline == "Use Dear, on the evidence of these networks."
    assert "Clearly" not in advice.points["How sure"]


def test_too_few_events_leave_only_the_cost():
    logits, label, event = draw(9, seed=3)
    good, bad = ([run_of(scale * logits, label, event)] for scale in (1, 9))
    found = answered(entry("Dear", good, 5), entry("Cheap", bad))
    assert found["method"].headline == "Use Cheap, on cost alone."
    assert found["trust"].headline == "Not tested."


def test_trust_and_failures_follow_the_model(runs):
    assert answered(entry("A", runs["good"]))["trust"].headline == "No miscalibration shows."
    assert answered(entry("A", runs["bad"]))["trust"].headline == "Not as they are."
    logits, label, event = draw(200, seed=2)
    logits[label == 2, 0] += 3
    failures = answered(entry("A", [run_of(logits, label, event)]))["failures"]
    assert failures.headline == "Most often on the class c, taken for a."
    assert f"finds about {np.mean(logits[label == 2].argmax(axis=1) == 2):.0%}" in failures.reason


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("bad", "good", "Only after temperature scaling"),
        ("bad", "bad", "Not fully"),
        ("good", "bad", "No miscalibration shows, if they are left unscaled"),
    ],
)
def test_trust_says_whether_to_scale(runs, tmp_path, before, after, said):
    raw, scaled = runs[before][0], runs[after][0]
    write_json(tmp_path / "calibration.json", {"temperature": scaled.summary})
    run = replace(raw, metrics=raw.metrics | {"temperature": scaled.metrics}, folder=tmp_path)
    assert answered(entry("A", [run]))["trust"].headline.startswith(said)


@pytest.mark.parametrize("metric", QUANTITIES)
def test_a_difference_counts_exactly_when_it_leaves_the_range_that_is_shown(runs, metric):
    for ours, theirs in (("good", "close"), ("good", "bad"), ("bad", "good")):
        gap = difference(entry("A", runs[ours]), entry("B", runs[theirs]), metric)
        assert gap.sign == int(gap.value > gap.chance_high) - int(gap.value < gap.chance_low)


def test_items_are_called_what_they_are():
    text = "An item's entropy. Items of an item set, in my/items/x, items.h5 and n_items."
    said = "A voxel's entropy. Voxels of a voxel set, in my/items/x, items.h5 and n_items."
    assert in_task_words(text, "voxel") == said
    assert in_task_words("an item", "example") == "an example"


@pytest.mark.slow
def test_every_part_has_its_question_and_every_heading_its_meaning(swept):
    page = (swept / "report.html").read_text(encoding="utf-8")
    assert 'id="mpv-question-other"' not in page
    for path in swept.glob("report/mpv/*.md"):
        line = path.read_text(encoding="utf-8").splitlines()[2].replace("\\", "")
        headings = [each.strip() for each in line.strip("|").split("|")]
        assert len(set(headings)) == len(headings), path.name
        table = ReportTable(path.stem, "", "", headings, [], [])
        terms = terms_of(table, "mpv", list(PARTICLE_CLASSES))
        assert [x for x, term in zip(headings, terms, strict=True) if not term] == []


def test_overconfidence_is_positive_in_every_figure():
    logits, label, event = draw(200, seed=0)
    run = run_of(3 * logits, label, event, energy=np.full(len(label), 50.0))
    comparison = Comparison("single", "", {}, [entry("A", [run])])
    panels = [figure(comparison).axes[1] for figure in (reliability, by_energy)]
    assert panels[0].get_ylabel() == panels[1].get_ylabel()
    assert min(np.mean(axes.lines[0].get_ydata()) for axes in panels) > 5


def test_the_papers_calibration_error_is_called_an_ece(swept):
    (row,) = records(swept, "table1", method="deterministic")
    assert row["paper_ece_other_data"] == row["paper_ace_other_data"] == "0.0153"


def test_every_method_has_its_own_answers_on_every_event(swept):
    (comparison,) = compare(find_runs(swept).runs)
    view = event_views(comparison, 10**7)
    assert all(all(event["answers"]) for event in view["events"])
    run = comparison.entries[-1].runs[0]
    displays = run.displays()
    early = [{key: each[key] for key in each if key != "item"} for each in displays]
    for shown in (displays, early):
        found = answers_for(run.folder / "predictions.h5", shown)
        for display, read in zip(displays, found, strict=True):
            assert read["predicted"] == display["predicted"]
            assert np.array(read["probs"]) == pytest.approx(np.array(display["probs"]), abs=1.1e-3)
    assert answers_for(run.folder / "predictions.h5", [displays[0] | {"file": "other.h5"}]) == [{}]
    assert event_views(comparison, view["bytes"] // 2)["bytes"] <= view["bytes"] // 2


def test_the_smallest_particle_of_a_large_event_is_drawn():
    item = np.zeros(100_000, int)
    item[17] = 1
    shown = _shown_voxels(item)
    assert 17 in shown
    assert len(shown) <= 2500


def test_tables_are_embedded_first_and_nothing_past_the_limit():
    figure = Part("f", "figure", "f", "", files={"pdf": bytes(300), "csv": bytes(300)})
    table = Part("t", "table", "t", "", files={"csv": bytes(300)})
    assert embed([figure, table], 900)[0].keys() == {("t", "csv"), ("f", "csv")}


@needs_program("pdflatex")
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_every_table_compiles_without_packages_and_fits_the_page(swept, tmp_path, size):
    odd = "[a]_&%$#{}\\~^<>| σ ≥ é " + "W" * 40
    rows = [[Cell(odd), *[Cell("0.970", "0.005", "0.006", "0.002", True)] * 12]] * 9
    hard = ReportTable("hard", odd, odd, [odd] * 13, rows, []).latex(odd)
    tables = [path.read_text(encoding="utf-8") for path in sorted(swept.glob("report/**/*.tex"))]
    body = "\\clearpage\n".join([*tables, hard])
    source = rf"\documentclass[{size}]{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "all.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert [x for x in done.stdout.splitlines() if "Overfull" in x or "too large" in x] == []
