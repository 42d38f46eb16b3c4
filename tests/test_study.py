import csv
import sys

import pytest

from lightning_uq.runtime.files import read_json
from scripts.study.page import ROOT, published_pages, verdict, with_error
from tests.commands import run
from tests.extras import needs


def test_the_manual_and_the_readme_show_the_saved_results():
    for path, text in published_pages().items():
        assert path.read_text("utf-8") == text, "run `make results`"
    assert "<!-- make results -->\n`make study` gives" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((0.98765, 0.0031), "0.988 ± 0.003"),
        ((0.98765, 0.00124), "0.9877 ± 0.0012"),
        ((-0.063, 0.005, 100, "+"), "−6.3 ± 0.5"),
        ((0.5, 0.35, 100), "50 ± 35"),
        ((None, None), "–"),
    ],
)
def test_a_figure_has_as_many_digits_as_its_error_allows(numbers, text):
    assert with_error(*numbers) == text


@pytest.mark.parametrize(
    ("sign", "has_seeds", "word"),
    [(-1, True, "Holds"), (1, False, "The opposite†"), (0, False, "Not shown")],
)
def test_a_conclusion_follows_the_test_and_not_the_value(sign, has_seeds, word):
    gap = {"value": -0.5, "error": 0.3, "sign": sign, "has_seeds": has_seeds}
    assert verdict(gap, expected_sign=-1) == f"{word}: −0.5 ± 0.3"


@pytest.mark.slow
@needs("geant4_pybind")
def test_the_study_runs_at_a_small_size(tmp_path):
    words = ["--size", "check", "--output", tmp_path, "wandb.mode=disabled"]
    run(*words, program=[sys.executable, "-m", "scripts.study"], cwd=ROOT, seconds=1200)
    with (tmp_path / "methods/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    results = read_json(tmp_path / "results.json")
    assert len(rows) == 3 * 10
    for row in rows:
        saved = results["tasks"][row["task"]]["methods"][row["method"]]["accuracy"]["value"]
        assert saved == pytest.approx(float(row["accuracy"]), abs=1e-4)
    assert [each["vary"] for each in results["detector"]] == [0, 2]
    assert "| Gain at +1σ |" in (tmp_path / "results.md").read_text("utf-8")
    assert (tmp_path / "methods/report/single/shifts_1.png").exists()
