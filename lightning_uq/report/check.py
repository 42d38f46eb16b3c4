"""What `check` found, as text for a terminal and as a folder with `report.html`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lightning_uq.errors import InputError
from lightning_uq.report.builder import PAGE, write_sections
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.report.drawing import draw_figure
from lightning_uq.report.page import Section
from lightning_uq.report.tables.report_table import Cell, ReportTable
from lightning_uq.results.run_folder import MANIFEST, RunResults
from lightning_uq.runtime.files import write_json

Result = Mapping[str, Any]

_RESULT = "check.json"
_MOST_LISTED = 6
_VERDICTS = {
    "compatible": "Compatible: these events look like the run's held-out ones",
    "detector": "Not compatible: the detector's response differs",
    "mix": "Not compatible: the mix of particles differs, and the detector shows no fault",
    "appearance": (
        "Not compatible: the particles look different, though their class shares and the "
        "detector's response agree"
    ),
}
_AFTER_PULLS = {
    "compatible": "The pulls explain all of it",
    "detector": "The pulls do not explain all of the detector's change",
    "mix": "The pulls explain the detector's change, and the mix of particles differs too",
    "appearance": "The pulls explain the change in tracks, but the particles still look different",
}


def check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"the output {folder} is a file. Name a folder.")
    if any((folder / name).exists() for name in ("run.json", MANIFEST, "networks")):
        raise InputError(f"{folder} holds runs and their report. Name a folder of its own.")
    if (folder / PAGE).exists() and not (folder / _RESULT).exists():
        raise InputError(f"{folder / PAGE} exists already. Choose another output.")


def write_check_report(folder: Path, result: Result, plots: Result) -> Path:
    from lightning_uq.report.figures.check import check_figures

    classes = result["classes"]
    entry = Entry("check", "check", [RunResults({}, {"classes": classes})])
    comparison = Comparison(f"Check against {Path(result['run']).resolve().name}", "", {}, [entry])
    figures = draw_figure((comparison, lambda _: check_figures(plots, classes)))
    lines = [line.strip() for line in _findings(result)]
    tables = [_quantities(result), _pulls(result), _shares(result)]
    write_json(folder / _RESULT, result)
    section = Section(comparison, "check", lines, tables, figures)
    return write_sections(folder, [section], [], result["notes"])


def check_text(result: Result) -> str:
    parts = ["\n".join(_findings(result))]
    rest = (result["unexplained"] or {}).get("verdict")
    tables = [_pulls(result)] if result["verdict"] == "detector" else []
    tables += [_shares(result)] if "mix" in (result["verdict"], rest) else []
    for table in (each for each in tables if each.rows):
        cells = [[cell.text for cell in row] for row in table.rows]
        parts.append(tabulate(cells, table.headings, disable_numparse=True))
    notes = "\n".join(f"Note: {note}" for note in result["notes"])
    return "\n\n".join(filter(None, [*parts, notes]))


def _findings(result: Result) -> Iterator[str]:
    if (verdict := result["verdict"]) == "too_few":
        yield "No verdict: too few events."
        return
    yield (
        f"{_VERDICTS[verdict]} ({_p(result['p_value'])}; {result['events']:,} events against "
        f"{result['reference_events']:,})."
    )
    yield from _listed(result["differences"])
    rest = result["unexplained"]
    if rest:
        yield f"{_AFTER_PULLS[rest['verdict']]} ({_p(rest['p_value'])})."
        yield from _listed(rest["differences"])
    is_unexplained = rest and rest["verdict"] in ("detector", "appearance")
    if verdict == "mix" and result["p_values"]["appearance"] < result["level"]:
        is_unexplained = True
        yield "Even at these shares, the particles look different: in spectrum, company or species."
    for name in ("accuracy", "coverage"):
        if result[f"expected_{name}"] is not None:
            where = {"detector": " at these pulls", "mix": " at these shares"}.get(verdict, "")
            aim = f", and the sets aim at {result['set_level']:.1%}" if name == "coverage" else ""
            yield (
                f"Expected {name}{where}: {_percent(result, f'expected_{name}')}. "
                f"The held-out events have {_percent(result, f'reference_{name}')}{aim}."
            )
    if result["expected_accuracy"] is not None and (is_unexplained or verdict == "appearance"):
        yield "That allows for nothing that is unexplained, so the truth may be far worse."


def _listed(differences: Sequence[Result]) -> Iterator[str]:
    yield from (f"  {row['text']}" for row in differences[:_MOST_LISTED])
    if len(differences) > _MOST_LISTED:
        yield f"  And {len(differences) - _MOST_LISTED} smaller differences."


def _quantities(result: Result) -> ReportTable:
    names = ("name", "group", "title", "unit", "data", "simulation", "sigma")
    records = [{name: row[name] for name in names} for row in result["quantities"]]
    rows = [
        [
            *(row[name] for name in ("title", "group", "unit")),
            *(_number(row[name], ".4g") for name in ("data", "simulation")),
            _number(row["sigma"], ".1f"),
        ]
        for row in records
    ]
    caption = (
        "The errors are those of both samples, with the event as the unit. Outside the group mix, "
        "the simulation is taken at the data's class shares."
    )
    headings = ["Quantity", "Group", "Unit", "Data", "Simulation", "Standard errors apart"]
    return _table("quantities", "What is compared", caption, headings, rows, records)


def _pulls(result: Result) -> ReportTable:
    errors, meanings = result["pull_errors"], result["pull_meanings"]
    pulls = sorted(result["pulls"].items(), key=lambda pair: -abs(pair[1]) / errors[pair[0]])
    records = [{"nuisance": name, "pull": pull, "error": errors[name]} for name, pull in pulls]
    rows = [[name, f"{pull:+.2f} ± {errors[name]:.2f}", meanings[name]] for name, pull in pulls]
    caption = "A nuisance that these events do not measure keeps an error of about 1."
    return _table("pulls", "Pulls", caption, ["Nuisance", "Pull (σ)", "That is"], rows, records)


def _shares(result: Result) -> ReportTable:
    records = [
        {"class": name, "share": share, "error": result["share_errors"][name]}
        | {"reference_share": result["reference_shares"][name]}
        for name, share in result["shares"].items()
    ]
    rows = [
        [
            row["class"],
            "undefined" if row["share"] is None else f"{row['share']:.1%} ± {row['error']:.1%}",
            _number(row["reference_share"], ".1%"),
        ]
        for row in records
    ]
    caption = "They are undefined if the network does not tell all its classes apart."
    headings = ["Class", "Estimated share", "In the simulation"]
    return _table("shares", "Class shares", caption, headings, rows, records)


def _table(
    name: str, title: str, caption: str, headings: list[str], rows: list[Any], records: list[Any]
) -> ReportTable:
    cells = [[Cell(text) for text in row] for row in rows]
    return ReportTable(name, title, caption, headings, cells, records)


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _percent(result: Result, key: str) -> str:
    return f"{result[key]:.1%} ± {_number(result[f'{key}_error'], '.1%') or 'undefined'}"


def _p(value: float) -> str:
    # So far out, a p-value says more about the test's approximations than about the data.
    return "p < 1e-6" if value < 1e-6 else f"p = {value:.2g}"
