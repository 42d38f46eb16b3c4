"""Kill a sweep at random moments, and check that the same command ends with the unbroken table.

python -m scripts.kill_sweeps [kills] [seed]
"""

import os
import random
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from lightning_uq.data import open_events, sample_path, write_events
from tests.commands import is_alive, run, started, wait_for

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
SETTINGS = [
    "method=[deterministic,naive_ensemble,bootstrap_ensemble,edl_br]",
    "seed=[0,1]",
    "trainer.max_epochs=12",
    "trainer.accelerator=cpu",
    "data.batch_size=8",
    "wandb.mode=offline",
    "report.enabled=false",
]


def kill_after(seconds: float, number: signal.Signals, command: list[str]) -> bool:
    """Start the command and signal it after `seconds`. Return whether it was still running."""
    with started(*command) as process:
        time.sleep(seconds)
        if process.poll() is not None:
            return False
        workers = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, number)
        process.communicate(timeout=60)
    wait_for(lambda: not any(map(is_alive, workers)), seconds=30)
    return True


def main(kills: int = 20, seed: int = 0) -> None:
    rng = random.Random(seed)
    with TemporaryDirectory() as scratch:
        data = Path(scratch) / "events.h5"
        write_events(data, open_events(sample_path("multi"))[:100])
        command = ["sweep", "mpv", f"data.path={data}", *SETTINGS]
        began = time.monotonic()
        run(*command, f"output={scratch}/unbroken")
        length = time.monotonic() - began
        expected = Path(scratch, "unbroken", "results.csv").read_text()
        done = 0
        while done < kills:
            with TemporaryDirectory(dir=scratch) as output:
                moment, number = rng.uniform(0, length), SIGNALS[done % len(SIGNALS)]
                if not kill_after(moment, number, [*command, f"output={output}"]):
                    continue
                done += 1
                print(f"{done:2}. {number.name} at {moment:.1f} of {length:.0f} s", end=": ")
                run(*command, f"output={output}")
                if Path(output, "results.csv").read_text() != expected:
                    sys.exit("the table differs")
                print("the same table", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
