"""The CPU time of the `predict` command on a file of one event, beside an earlier commit's.

    python -m benchmarks.predict [commit or checkout]
    python -m benchmarks.predict --files 1000

Both use the `mpv` run that release 0.3.0 stored. With --files, there are that many inputs of one
event, one of them truncated, and the command is run twice with an output folder.
"""

import io
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from lightning_uq.data import open_events, sample_path, write_events

ROOT = Path(__file__).parents[1]


def cpu_seconds(checkout: Path, *words: object, status: int = 0) -> float:
    command = [sys.executable, "-P", "-m", "lightning_uq", "predict", *map(str, words)]
    before = sum(os.times()[2:4])
    done = subprocess.run(
        [*command, "launch.threads=1"],
        env=os.environ | {"PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return sum(os.times()[2:4]) - before


def one_event(run: Path, folder: Path, earlier: str, rounds: int) -> None:
    if not (checkout := Path(earlier)).is_dir():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", earlier])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(checkout := folder / "earlier", filter="data")
    write_events(folder / "one.h5", open_events(sample_path("multi"))[100:101])
    words = (run, folder / "one.h5", "--output", folder / "answers.h5")
    # The first round compiles, and is not counted.
    times = [[cpu_seconds(each, *words) for each in (checkout, ROOT)] for _ in range(rounds + 1)]
    then, now = (statistics.median(column) for column in zip(*times[1:], strict=True))
    print(f"{earlier}: {then:.2f} s. Now: {now:.2f} s. Ratio: {now / then:.2f}")


def many_files(run: Path, folder: Path, count: int) -> None:
    events, output = open_events(sample_path("multi")), folder / "answers"
    for number in range(count):
        write_events(folder / "in" / f"{number}.h5", [events[number % len(events)]])
    os.truncate(folder / "in" / f"{count // 2}.h5", 2000)
    stamps = {}
    for name in ("First", "Second"):
        seconds = cpu_seconds(ROOT, run, folder / "in", "--output", f"{output}/", status=2)
        before, stamps = stamps, {path: path.stat().st_mtime_ns for path in output.iterdir()}
        written = len(stamps.items() - before.items())
        print(f"{name} run: {seconds:.1f} s, {written:,} written, {len(stamps):,} outputs")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("earlier", nargs="?", default="e4ae95f")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", type=int)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.unpack_archive(ROOT / "tests/released/stored-e4ae95f.zip", folder)
        (run,) = folder.glob("runs/mpv-*")
        if arguments.files:
            many_files(run, folder, arguments.files)
        else:
            one_event(run, folder, arguments.earlier, arguments.rounds)


if __name__ == "__main__":
    main()
