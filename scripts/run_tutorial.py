"""Runs docs/tutorial.md as it is written, in the working folder, with this Python's lightning-uq.

python scripts/run_tutorial.py trainer.max_epochs=1   # settings are added to its sweep
python scripts/run_tutorial.py --pictures             # also renew its pictures in docs/figures
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).resolve().parents[1] / "docs"
# The file that the tutorial writes for each of its pictures.
PICTURES = {
    "tutorial_event.png": "event.png",
    "tutorial_reliability.png": "runs/tutorial/report/mpv/reliability.png",
    "tutorial_energy.png": "failures/by_kinetic_energy.png",
    "tutorial_selection.png": "selected/report/selection/yields_and_budget.png",
}
WIDTH = 900


def run_blocks(settings: list[str]) -> None:
    page = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL):
        if code.startswith("lightning-uq sweep"):
            code = f"{code.rstrip()} {shlex.join(settings)}\n"
        print(code, flush=True)
        program = ["bash", "-e"] if language == "sh" else [sys.executable]
        subprocess.run([*program, "-c", code], env=os.environ | {"PATH": path}, check=True)


def save_small(source: str, name: str) -> None:
    with Image.open(source) as picture:
        picture.thumbnail((WIDTH, picture.height), Image.Resampling.LANCZOS)
        picture.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(
            DOCS / "figures" / name, optimize=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", nargs="*", metavar="key=value", help="added to its sweep")
    parser.add_argument("--pictures", action="store_true", help="renew those in docs/figures")
    arguments = parser.parse_args()
    run_blocks(arguments.settings)
    for name, source in PICTURES.items():
        if not Path(source).is_file():
            sys.exit(f"The tutorial shows {source}, but its commands did not write that file.")
        if arguments.pictures:
            save_small(source, name)


if __name__ == "__main__":
    main()
