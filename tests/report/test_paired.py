import pytest

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.tables.paired import paired_findings, paired_tables
from tests.report.synthetic import draw, run_of


def test_a_methods_settings_are_paired_and_other_items_are_mentioned():
    logits, label, event = draw(200, seed=0)
    few, many = (
        Entry("mc_dropout", f"{n} passes", [run_of(scale * logits, label, event)], 0, {"passes": n})
        for n, scale in (("3", 3), ("20", 1))
    )
    (table,) = paired_tables(Comparison("mpv", "", {}, [few, many]))
    found = {row["metric"]: row for row in table.records}
    assert (table.name, found["nll"]["less"]) == ("paired_settings", "3 passes")
    gap = many.runs[0].metrics["nll"] - few.runs[0].metrics["nll"]
    assert found["nll"]["difference"] == pytest.approx(gap)
    assert [found[name]["sign"] for name in ("nll", "accuracy")] == [-1, 0]
    assert not found["nll"]["is_clear"]

    half = Entry("mc_dropout", "", [run_of(logits[::2], label[::2], event[::2])])
    for entry, has_other_items in ((few, False), (half, True)):
        paired = Comparison("mpv", "", {}, [entry], Comparison("mpv", "", {}, [many]))
        (line,) = paired_findings(paired)
        assert ("other items of those events, 1,000 against 2,000" in line) == has_other_items
