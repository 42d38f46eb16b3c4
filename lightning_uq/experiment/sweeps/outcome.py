"""The end of a sweep: its table and its report."""

from dataclasses import replace
from typing import Any

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.errors import InputError, TrialError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.sweeps.plan import Failures, Plan
from lightning_uq.experiment.tracking import charts
from lightning_uq.experiment.tracking.tracker import Tracker, wandb_mode
from lightning_uq.report.builder import write_report
from lightning_uq.report.comparison import compare
from lightning_uq.report.quantities import counted
from lightning_uq.report.tables.results_table import ResultsTable, results_table
from lightning_uq.results.run_folder import find_runs
from lightning_uq.runtime.files import write_json
from lightning_uq.tasks.config import output_folder


class SweepError(TrialError):
    """Some of a sweep's work failed. `table` holds the results of the runs that finished."""

    def __init__(self, message: str, table: ResultsTable) -> None:
        super().__init__(message, table)
        self.table = table

    def __str__(self) -> str:
        return self.args[0]


def conclude(plan: Plan, failures: Failures) -> ResultsTable:
    """Write the table and the report, and raise `SweepError` if any run failed."""
    reasons = {job.title: failures.get(job.folder.name, "did not finish") for job in plan.jobs()}
    table = results_table(list(plan.comparisons()), plan.output, reasons)
    try:
        table.save()
        plan.save(failures)
        if plan.config.report.enabled:
            found = find_runs(plan.output, only_planned=True)
            target = plan.config.report.target_accuracy
            page = write_report(plan.output, compare(found.runs), found.missing, target)
            table = replace(table, report=page)
    except (InputError, OSError) as error:
        raise SweepError(f"the table or the report could not be written: {error}", table) from error
    log_table(plan.config, table)
    if failed := sum(row.failed for row in table.rows):
        runs = counted(failed, "run")
        raise SweepError(f"{runs} failed. The same command tries only those again.", table)
    return table


def log_table(config: Config, table: ResultsTable) -> None:
    """Log the table to W&B as a run of its own, unless the same table was logged before."""
    records = table.records()
    note = output_folder(config) / "wandb" / f"table-{digest_of(records)}.json"
    if wandb_mode(config) == "disabled" or note.exists():
        return
    with Tracker(
        config, f"{config.task}-summary", "summary", {"method": "summary"}, None
    ) as tracker:

        def content() -> dict[str, Any]:
            write_json(note, records)
            return {charts.RESULTS_KEY: charts.table(records)}

        tracker.log(content)
