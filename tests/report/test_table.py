import csv

from lightning_uq.metrics.collection import METRIC_KEYS
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.tables.results_table import ResultsTable, Row, results_table
from lightning_uq.results.run_folder import RunResults


def test_mean_spread_and_undefined_values(tmp_path):
    runs = [dict.fromkeys(METRIC_KEYS, x) | {"members": 1, "items": 1200} for x in (0.1, 0.2, 0.3)]
    runs[2]["auroc"] = None
    row = Row("mpv", "deterministic", "Deterministic", {"data.path": "=cmd()"}, runs)
    table = ResultsTable([row], ["mine"], tmp_path / "results.csv")
    printed = " ".join(str(table).splitlines()[2].split())
    assert printed.endswith("3 0.200 ± 0.100 undefined 0.200 ± 0.100 20.00 ± 10.00 20.00 ± 10.00")
    table.save()
    (record,) = csv.DictReader(table.path.read_text().splitlines())
    assert record["auroc"] == record["auroc_std"] == ""
    assert record["data.path"] == "'=cmd()"


def test_a_partial_table_says_so_and_the_worst_class_is_named(tmp_path):
    sets = {"level": 0.9, "coverage_error": 0.01, "coverage_a": 0.95, "coverage_b": 0.7}
    run = dict.fromkeys(METRIC_KEYS, 0.5) | {"members": 1, "items": 9, "conformal": sets}
    done = Entry("deterministic", "One", [RunResults(run | {"temperature": {"value": 1}}, {})])
    entries = [done, Entry("edl_mll", "Other", [], failed=2)]
    table = results_table([Comparison("mpv", "mine", {}, entries)], tmp_path)
    assert "PARTIAL: this leaves out 2 failed or missing runs" in str(table)
    assert [record["missing_runs"] for record in table.records()] == [2, 2]
    assert "0.700 b" in str(table)
