"""A sweep's plan: the runs that its grid asks for, and the jobs that are left to do."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from tabulate import tabulate

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.datamodule import EventDataModule
from lightning_uq.experiment.config.loader import flat_settings
from lightning_uq.experiment.sweeps.grid import Grid
from lightning_uq.experiment.sweeps.jobs import Job
from lightning_uq.experiment.trial import Trial, prepare_data
from lightning_uq.report.comparison import Comparison, Entry
from lightning_uq.results.run_folder import RunResults, write_manifest
from lightning_uq.strategies import STRATEGIES
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import output_folder

# Why each job failed, by the name of its folder.
Failures = Mapping[str, str]


class Plan:
    """The trials of a grid. It opens all their data, so a bad file fails before any training."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self.config = grid, grid.configs[0]
        self.output = output_folder(self.config)
        self._rows: dict[tuple[str, ...], list[Trial]] = {}
        self._titles: dict[Trial, str] = {}
        prepared: dict[str, EventDataModule] = {}
        for config in grid.configs:
            settings, flat = asdict(config), flat_settings(config)
            inputs = [name for name in TASKS[config.task].sections if name != "model"]
            key = digest_of([settings[name] for name in ("task", "data", "detector", *inputs)])
            if key not in prepared:
                prepared[key] = prepare_data(config)
            trial = Trial(config, prepared[key])
            values = {column: str(flat.get(column, "")) for column in grid.columns}
            row = self._rows.setdefault((config.task, config.method, *values.values()), [])
            # All the seeds of one ensemble lead to the same run.
            if all(trial.folder != other.folder for other in row):
                row.append(trial)
                self._titles[trial] = " ".join([trial.name, *map("=".join, values.items())])
        self._trials = list({trial.folder: trial for trial in self._titles}.values())

    def jobs(self) -> list[Job]:
        """What is left to do, trainings first. No two jobs train the same network."""
        pending = [trial for trial in self._trials if not trial.folder.exists()]
        trainings, tests, claimed = [], [], set()
        # A run of one network trains it itself, so that its curves reach W&B as they grow.
        for trial in sorted(pending, key=lambda each: STRATEGIES[each.config.method].is_ensemble):
            title, folders = self._titles[trial], [network.folder for network in trial.networks]
            lacking = [
                folder for folder in folders if not folder.exists() and folder not in claimed
            ]
            claimed.update(lacking)
            if lacking and not STRATEGIES[trial.config.method].is_ensemble:
                trainings.append(Job(title, trial.config, trial.folder, trains=lacking[0]))
                continue
            for member in map(folders.index, lacking):
                part = f"{title}, member with seed {trial.networks[member].member.seed}"
                trainings.append(Job(part, trial.config, folders[member], member, folders[member]))
            tests.append(Job(title, trial.config, trial.folder, needs=tuple(folders)))
        return trainings + tests

    def warn_if_recalibrated(self) -> None:
        for trial in self._trials:
            if trial.folder.exists():
                trial.warn_if_recalibrated()

    def save(self, failures: Failures) -> None:
        """Write `sweep.json`, from which a report can tell which runs are missing."""
        titles = {trial.folder.name: self._titles[trial] for trial in self._trials}
        write_manifest(self.output, titles, failures)

    def overview(self) -> str:
        finished = sum(trial.folder.exists() for trial in self._trials)
        return (
            f"Runs: {len(self._trials)}, of which {finished} finished. "
            f"Networks to train: {sum(job.trains is not None for job in self.jobs())}."
        )

    def __str__(self) -> str:
        """For each run, what it would train and what it would reuse."""
        jobs = self.jobs()
        lines = []
        for trial in self._trials:
            trains = sum(job.trains is not None and job.config is trial.config for job in jobs)
            counts = [trains, len(trial.networks) - trains]
            state = ["finished", "", ""] if trial.folder.exists() else ["to do", *counts]
            lines.append([self._titles[trial], *state])
        listing = tabulate(lines, ["Run", "State", "Trains", "Reuses"], disable_numparse=True)
        return f"{listing}\n\n{self.overview()}"

    def comparisons(self) -> Iterator[Comparison]:
        """The runs so far, with one entry for each row of the results table, in grid order."""
        for (task, method, *values), trials in self._rows.items():
            runs = [RunResults.load(trial.folder) for trial in trials if trial.folder.exists()]
            strategy, failed = STRATEGIES[method], len(trials) - len(runs)
            entry = Entry(
                method, strategy.title, runs, failed=failed, is_ensemble=strategy.is_ensemble
            )
            settings = dict(zip(self.grid.columns, values, strict=True))
            yield Comparison(task, trials[0].data.describe(), settings, [entry])
