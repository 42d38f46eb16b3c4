"""The time and memory of `duq` with 10,000 passes over 1,000 particles, against passes one by one.

python -m benchmarks.passes
"""

import sys
import time
from contextlib import suppress
from tempfile import TemporaryDirectory

import psutil
import torch
from tabulate import tabulate

from lightning_uq.experiment import fit, load_config
from lightning_uq.experiment.config.builders import build_data
from lightning_uq.experiment.evaluation.models import build_module
from lightning_uq.experiment.runs import load_model

PASSES, ITEMS, SERIAL_PASSES = 10_000, 1000, 200


def peak_gigabytes(command: list) -> float:
    process, peak = psutil.Popen(command), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.2)
    if process.returncode:
        sys.exit(process.returncode)
    return peak / 1e9


def main() -> None:
    with TemporaryDirectory() as output:
        settings = [f"output={output}", "method=mc_dropout", f"mc_dropout.passes={SERIAL_PASSES}"]
        config = load_config("mpv", [*settings, "wandb.mode=disabled", "trainer.accelerator=cpu"])
        run, data = fit(config), build_data(config)

        module, began = build_module(config, load_model(run)).eval(), time.perf_counter()
        with torch.inference_mode():
            for batch in data.test_dataloader():
                module.predict(batch)
        serial = (
            (time.perf_counter() - began) * PASSES / SERIAL_PASSES * ITEMS / run.metrics["items"]
        )

        command = [sys.executable, "-m", "lightning_uq", "duq", run.path, "trainer.accelerator=cpu"]
        began = time.perf_counter()
        peak = peak_gigabytes([*command, f"duq.passes={PASSES}", f"duq.items={ITEMS}"])
        whole = time.perf_counter() - began
    rows = [
        ["Passes one by one, extrapolated", serial, 1, None],
        ["The whole command, with its report", whole, serial / whole, peak],
    ]
    print(tabulate(rows, ["Work", "Seconds", "Speed", "All its processes (GB)"], floatfmt=".1f"))


if __name__ == "__main__":
    main()
