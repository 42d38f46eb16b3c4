"""Which method to use: the cheapest one whose NLL is not shown to be worse than the lowest."""

from dataclasses import dataclass
from functools import lru_cache

from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.intervals import FALSE_ALARMS, Difference, difference, estimate, leader
from lightning_uq.report.quantities import QUANTITIES, counted
from lightning_uq.report.tables.calibration import scaled
from lightning_uq.report.tables.report_table import Cell, ReportTable, gap_cell, number

_NLL = QUANTITIES["nll"]
# These draw only the last layer again, so the network itself runs once.
_ONE_PASS = ("laplace",)


@dataclass(frozen=True)
class Advice:
    """The method to use, and the evidence.

    Attributes:
        best: The entry with the lowest NLL.
        judged: Each entry as it was judged, which is after temperature scaling if `is_scaled`.
        gaps: The NLL of every other entry less that of `best`.
    """

    chosen: Entry
    best: Entry
    is_scaled: bool
    judged: dict[Entry, Entry]
    gaps: dict[Entry, Difference]

    @property
    def worse(self) -> list[Entry]:
        return [entry for entry, gap in self.gaps.items() if gap.sign > 0]

    @property
    def tied(self) -> list[Entry]:
        """`best`, and the entries that are not shown to be worse."""
        return [entry for entry in self.judged if entry not in self.worse]

    @property
    def passed_over(self) -> list[Entry]:
        """The entries that cost less than the chosen one, all of which are shown to be worse."""
        return [entry for entry in self.judged if cost(entry) < cost(self.chosen)]

    @property
    def measure(self) -> str:
        return "NLL after temperature scaling" if self.is_scaled else "NLL"


@lru_cache(maxsize=8)
def advise(comparison: Comparison) -> Advice:
    """Choose by NLL, and among methods that cannot be told apart by cost.

    This is Gupta's subset selection. A method that is truly as good as any is called worse with a
    chance under `FALSE_ALARMS`, since each comparison that could rule it out gets a share of that.
    """
    entries = comparison.entries
    after = {entry: found for entry in entries if (found := scaled(entry))}
    is_scaled = len(after) == len(entries)
    judged = after if is_scaled else {entry: entry for entry in entries}
    lowest = leader(list(judged.values()), "nll")
    best = next((entry for entry in entries if judged[entry] is lowest), entries[0])
    others = [entry for entry in entries if entry is not best]
    gaps = {each: difference(judged[each], judged[best], "nll", len(others)) for each in others}
    tied = [best, *(entry for entry in others if gaps[entry].sign <= 0)]
    chosen = min(tied, key=lambda entry: (cost(entry), judged[entry].values("nll").mean()))
    return Advice(chosen, best, is_scaled, judged, gaps)


def cost(entry: Entry) -> tuple[int, int]:
    """The passes of a whole network for one answer, and the networks to train.

    These are counted, since measured times change with whatever else the machine was doing.
    """
    record = entry.runs[0].record
    passes = 1 if entry.method in _ONE_PASS else record.get("samples", 1)
    return passes, len(record.get("networks", ())) or 1


def cost_text(entry: Entry) -> str:
    passes, networks = cost(entry)
    to_predict = "1 pass" if passes == 1 else f"{passes} passes"
    return f"{counted(networks, 'network')} to train, and {to_predict} for each answer"


def choice_table(comparison: Comparison) -> ReportTable:
    advice, rows, records = advise(comparison), [], []
    for entry in sorted(comparison.entries, key=cost):
        nll, gap = estimate(advice.judged[entry], "nll"), advice.gaps.get(entry)
        (passes, networks), verdict = cost(entry), _verdict(gap)
        seconds = sum(each["seconds"] for run in entry.runs for each in run.networks)
        seconds /= len(entry.runs)
        is_chosen = entry is advice.chosen
        rows.append(
            [
                Cell(f"{entry.title} (advised)" if is_chosen else entry.title, is_bold=is_chosen),
                number(nll, _NLL),
                gap_cell(gap, _NLL) if gap else Cell("–"),
                *map(Cell, (verdict, str(networks), str(passes), f"{seconds:,.0f}")),
            ]
        )
        record = entry.names | {"is_advised": is_chosen, "is_scaled": advice.is_scaled}
        record |= {"nll": nll.value, "nll_low": nll.low, "nll_high": nll.high}
        gap = gap or Difference(0)
        record |= {"above_lowest": gap.value, "error_with_seeds": gap.error}
        record |= {"chance_high": gap.chance_high, "verdict": verdict, "networks": networks}
        records.append(record | {"passes": passes, "training_seconds": seconds})
    headings = ["Method", f"{advice.measure} (nats)", "Above the lowest (nats)", "Verdict"]
    headings += ["Networks", "Passes", "Training (s)"]
    caption = (
        "Cheapest first, by passes and then by networks. The advice is the cheapest method that is "
        "not shown to be worse than the one with the lowest NLL, and at equal cost the one with "
        "the lower NLL. A gap counts only outside the range that chance gives, so a method that is "
        f"as good as any is called worse less than {FALSE_ALARMS:.0%} of the time. A † means that "
        "one side has a single run, so that other seeds may differ. The NLL's errors are as in the "
        "table of accuracy."
    )
    return ReportTable("choice", "Quality against cost", caption, headings, rows, records)


def _verdict(gap: Difference | None) -> str:
    if gap is None:
        return "lowest"
    if not gap.is_tested:
        return "not tested"
    if gap.sign > 0:
        return "worse" if gap.has_seeds else "worse, for these networks"
    return "not told apart"
