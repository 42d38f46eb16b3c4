"""Writes a selection's `report.html`, and the folder of its tables and figures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tabulate import tabulate

from lightning_uq.report.builder import write_sections
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.drawing import draw_figure
from lightning_uq.report.page import Section
from lightning_uq.report.selection.tables import Result, reliabilities, selection_tables
from lightning_uq.results.run_folder import RunResults

# The probability is called miscalibrated if a calibrated one would fit as badly less often.
_FALSE_ALARM_RATE = 0.01


def write_selection_report(folder: Path, result: Result, classes: Sequence[str]) -> Path:
    from lightning_uq.report.figures.selection import selection_figures

    entry = Entry("selection", result["selection"], [RunResults({}, {"classes": list(classes)})])
    comparison = Comparison(f"Selection {result['selection']}", "", {}, [entry])
    figures = draw_figure((comparison, lambda _: selection_figures(result)))
    section = Section(
        comparison, "selection", [*findings(result)], selection_tables(result), figures
    )
    return write_sections(folder, [section], [], result["notes"])


def selection_text(result: Result) -> str:
    """The findings, the error budget and the notes, for a terminal."""
    budget = selection_tables(result)[0]
    cells = [[cell.text for cell in row] for row in budget.rows]
    table = tabulate(cells, budget.headings, disable_numparse=True)
    notes = [f"Note: {note}" for note in result["notes"]]
    return "\n".join([*findings(result), "", table, "", *notes])


def findings(result: Result) -> Iterator[str]:
    """The main results, as sentences."""
    yield f"{result['selection']} counts these primaries: {result['definition']}."
    yield (
        f"Of {result['interactions']:,} interactions in {result['events']:,} events, a probability "
        f"of {result['cut']:g} or more selects a yield of {result['selected']:,.1f} ± "
        f"{result['selected_error']:,.1f}."
    )
    for name in ("efficiency", "purity"):
        if result[name] is not None:
            usual = result["arg_max"][name]
            beside = "" if usual is None else f" The arg max selection has {100 * usual:.1f}%."
            yield f"{name.capitalize()}: {_with_errors(result, name)}.{beside}"
    summed = (
        f"The probabilities add up to {result['expected']:,.1f} ± {result['expected_error']:,.1f}"
    )
    if result["signal"] is None:
        yield f"{summed}."
    else:
        yield f"{summed}, and the true signal is {result['signal']:,.1f}."
    for title, found in reliabilities(result):
        is_off = found["p_value"] < _FALSE_ALARM_RATE
        verdict = "is not calibrated" if is_off else "shows no miscalibration"
        yield f"The {title} probability {verdict} on these events (p = {found['p_value']:.2g})."
    if fit := result["signal_strength"]:
        data = "the observed events" if result["observed"] else "the expected yields (Asimov data)"
        yield (
            f"Signal strength, fitted to {data}: {fit['value']:.3f}, with a 68% interval of "
            f"{_interval(fit, '')}. The data's statistics alone give "
            f"{_interval(fit, 'statistical_')}."
        )


def _interval(fit: Result, prefix: str) -> str:
    high = fit[f"{prefix}high"]
    return f"{fit[f'{prefix}low']:.3f} to {'infinity' if high is None else format(high, '.3f')}"


def _with_errors(result: Result, name: str) -> str:
    errors = dict(result[f"{name}_budget"])
    del errors["total"]
    parts = {"stat": errors.pop("statistical")}
    model = errors.pop("model")
    parts |= {"model": model} if result["members"] > 1 else {}
    parts |= {"detector": sum(each**2 for each in errors.values()) ** 0.5} if errors else {}
    shown = "".join(f" ± {100 * error:.1f} ({source})" for source, error in parts.items())
    return f"{100 * result[name]:.1f}{shown} %"
