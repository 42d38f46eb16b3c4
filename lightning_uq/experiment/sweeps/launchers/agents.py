"""Runs a sweep through a W&B server, with agents on this machine. Agents elsewhere can join."""

import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.loader import flat_settings
from lightning_uq.experiment.launch import devices
from lightning_uq.experiment.sweeps.grid import Grid
from lightning_uq.experiment.sweeps.launchers import local
from lightning_uq.experiment.sweeps.plan import Failures, Plan
from lightning_uq.experiment.tracking.tracker import wandb_mode
from lightning_uq.runtime.files import atomic
from lightning_uq.runtime.processes import PARENT_VARIABLE, thread_limits
from lightning_uq.runtime.processes.worker import Worker

# An agent gives up after a few failed trials, unless it is told not to.
_KEEP_RUNNING_ENV = {
    "WANDB_AGENT_DISABLE_FLAPPING": "true",
    "WANDB_AGENT_MAX_INITIAL_FAILURES": "1000000",
}

_log = logging.getLogger(__name__)


def check(grid: Grid) -> None:
    local.check(grid)
    # W&B's own sweep commands contact the server whatever the mode.
    if (mode := wandb_mode(grid.configs[0])) != "online":
        raise InputError(
            f"--launcher wandb needs a W&B server, but W&B is {mode}. Run `wandb login` and leave "
            "wandb.mode and WANDB_MODE unset, or use the local launcher."
        )


def launch(plan: Plan) -> Failures:
    try:
        _run_agents(plan, _create_sweep(plan))
    except Exception as error:  # the client raises many kinds, and none may stop the sweep
        _log.warning(f"W&B failed, so the sweep goes on without its agents: {error}")
    # This also waits for what agents elsewhere are still training.
    return local.launch(plan) if plan.jobs() else {}


def _create_sweep(plan: Plan) -> str:
    import wandb

    grid, config = plan.grid, plan.config
    flat = [flat_settings(each) for each in grid.configs]
    parameters = {
        key: {"values": list({repr(each[key]): each[key] for each in flat}.values())}
        for key in dict.fromkeys(["method", "seed", *grid.varying])
    }
    description = {
        "name": config.wandb.group or config.task,
        "program": "lightning_uq.fit",
        "method": "grid",
        "metric": {"name": "test/accuracy", "goal": "maximize"},
        "parameters": parameters,
        "command": [
            *(sys.executable, "-m", "${program}"),
            *("--config", str(_save_fixed_settings(plan)), "${args_no_hyphens}"),
        ],
    }
    return wandb.sweep(description, config.wandb.entity, config.wandb.project)


def _save_fixed_settings(plan: Plan) -> Path:
    config = plan.config
    settings = plan.grid.fixed | {
        "output": str(plan.output.absolute()),
        "trainer.devices": devices.device_count(config),
    }
    if "ensemble.size" not in plan.grid.varying and "ensemble.seeds" not in plan.grid.varying:
        settings["ensemble.seeds"] = config.ensemble.seeds
    path = plan.output.absolute() / "wandb" / f"settings-{digest_of(settings)}.yaml"
    with atomic(path) as draft:
        draft.write_bytes(yaml.safe_dump(settings, encoding="utf-8"))
    return path


def _run_agents(plan: Plan, sweep: str) -> None:
    config = plan.config
    shared = _KEEP_RUNNING_ENV | thread_limits(devices.thread_count(config))
    shared["WANDB_DIR"] = str(plan.output.absolute())
    with ExitStack() as stack:
        agents = []
        for env in local.slots(config, len(plan.grid.configs)):
            agents.append(Worker(shared | env))
            stack.callback(agents[-1].close)
            agents[-1].start(_run_agent, sweep, config.wandb.entity, config.wandb.project)
        for agent in agents:
            agent.result()


def _run_agent(sweep: str, entity: str | None, project: str) -> None:
    import wandb

    os.environ[PARENT_VARIABLE] = str(os.getpid())
    wandb.agent(sweep, entity=entity, project=project)
