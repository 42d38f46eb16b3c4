"""A callback that makes a training under Slurm take time, but no CPU."""

import os
import time
from pathlib import Path

from lightning import Callback


class Sleep(Callback):
    """It notes each step in `steps` beside the output folder, and sleeps while `sleep` is there."""

    def __init__(self, seconds: float):
        self.seconds = seconds

    def on_train_start(self, trainer, pl_module):
        print(f"visible GPUs: {os.environ.get('CUDA_VISIBLE_DEVICES')!r}", flush=True)

    def on_train_batch_end(self, trainer, pl_module, *_):
        if "SLURM_JOB_ID" not in os.environ:
            return
        folder = Path(pl_module.config.output).parent
        if trainer.is_global_zero:
            with (folder / "steps").open("a") as file:
                print(os.environ.get("SLURM_RESTART_COUNT", 0), trainer.global_step, file=file)
        if (folder / "sleep").exists():
            time.sleep(self.seconds)
