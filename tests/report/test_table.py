import csv

from lightning_uq.metrics.collection import METRIC_KEYS
from lightning_uq.report.tables.results_table import ResultsTable, Row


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
