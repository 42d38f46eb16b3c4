"""Writes results.md from a study's saved results.

`python -m scripts.study.page FOLDER` makes the study in that folder the one that the manual and the
README show. With no folder, it writes them again from docs/results.json.
"""

import math
import re
import shutil
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lightning_uq.report.nuisance_scans import variation_label
from lightning_uq.report.tables.paper import TABLE_1
from lightning_uq.runtime.files import read_json, write_json, write_text
from scripts.study.collect import collect

ROOT = Path(__file__).parents[2]
FIGURES = {"segmentation_reliability.png": "methods/report/segmentation/reliability.png"}
_IN_README = re.compile(r"(?<=<!-- make results -->\n).*(?=<!-- end -->\n)", re.DOTALL)


def with_error(value: float | None, error: float | None, scale: int = 1, sign: str = "") -> str:
    """Round to the error's first digit, or to its second if the first is 1."""
    if value is None:
        return "–"
    if not error:
        return _number(scale * value, 3, sign)
    decimals = max(0, -math.floor(math.log10(scale * error / 1.95)))
    return f"{_number(scale * value, decimals, sign)} ± {_number(scale * error, decimals)}"


def _number(value: float, decimals: int, sign: str = "") -> str:
    return f"{value:{sign}.{decimals}f}".replace("-", "−")


def interval(found: dict[str, Any]) -> str:
    """A metric with half its 68% interval."""
    error = None if found["low"] is None else (found["high"] - found["low"]) / 2
    return with_error(found["value"], error)


def calibration(found: dict[str, Any]) -> str:
    """A calibration error in percent, with the true one's interval. Bold if it fails the test."""
    text = f"{100 * found['value']:.2f}"
    text = f"**{text}**" if found["fails"] else text
    if found["low"] is None:
        return text
    return f"{text} [{100 * found['low']:.2f}, {100 * found['high']:.2f}]"


def measured(row: dict[str, Any], key: str, scale: int = 1, sign: str = "") -> str:
    return with_error(row[key], row[f"{key}_error"], scale, sign)


def verdict(gap: dict[str, Any], expected_sign: int, scale: int = 1) -> str:
    word = {1: "Holds", 0: "Not shown", -1: "The opposite"}[gap["sign"] * expected_sign]
    mark = "†" if gap["sign"] and not gap["has_seeds"] else ""
    return f"{word}{mark}: {with_error(gap['value'], gap['error'], scale, '+')}"


def render(template: str, results: dict[str, Any]) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    for function in (with_error, interval, calibration, measured, verdict, variation_label):
        templates.globals[function.__name__] = function
    return templates.get_template(template).render(results, paper=TABLE_1)


def write_results(folder: Path) -> Path:
    """Write `results.json`, `results.md` and its figures into a study's folder."""
    results = collect(folder)
    write_json(folder / "results.json", results, indent=1)
    (folder / "figures").mkdir(exist_ok=True)
    for name, source in FIGURES.items():
        if (folder / source).exists():
            shutil.copyfile(folder / source, folder / "figures" / name)
    write_text(folder / "results.md", render("results.md.j2", results))
    return folder / "results.md"


def published_pages() -> dict[Path, str]:
    """Return what the pages must say, given docs/results.json."""
    results, readme = read_json(ROOT / "docs/results.json"), ROOT / "README.md"
    headline = render("headline.md.j2", results)
    return {
        ROOT / "docs/results.md": render("results.md.j2", results),
        readme: _IN_README.sub(lambda _: headline, readme.read_text("utf-8")),
    }


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m scripts.study.page", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    if study := parser.parse_args().folder:
        write_results(study)
        for name in ("results.json", *(f"figures/{each}" for each in FIGURES)):
            shutil.copyfile(study / name, ROOT / "docs" / name)
    for path, text in published_pages().items():
        write_text(path, text)
