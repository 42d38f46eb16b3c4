"""Gives each input its own output in a folder. It skips those that are finished."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from lightning_uq.calibration.fitted import ESTIMATE
from lightning_uq.calibration.sample import Sample
from lightning_uq.data.inputs.converter import format_notes
from lightning_uq.data.loading.dataset import DataSource
from lightning_uq.data.loading.event_dataset import EventSource
from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.data.readers import group_files
from lightning_uq.data.readers.base import Notes
from lightning_uq.errors import DivergedError, InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.evaluation.streams import open_stream
from lightning_uq.experiment.predicting.inputs import (
    are_unchanged,
    hashes_of,
    named_inputs,
    record_inputs,
    seed_of,
)
from lightning_uq.experiment.predicting.predictor import (
    Predictor,
    PriorError,
    Written,
    log_findings,
)
from lightning_uq.experiment.runs import Run
from lightning_uq.results.prediction_formats import read_attributes
from lightning_uq.runtime import ranks
from lightning_uq.runtime.files import sole_writer, stamp_of
from lightning_uq.runtime.progress import progress
from lightning_uq.tasks import TASKS
from lightning_uq.tasks.config import cache_folder

# Thousands of inputs may have the same fault.
_MOST_LISTED = 5

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One output, and its input. larcv files that hold products of the same events are one."""

    inputs: list[Path]
    output: Path


@dataclass
class Outcome:
    """What became of the inputs. `failures` has a message for each that gave no output."""

    rows: int = 0
    written: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)
    warnings: Counter[str] = field(default_factory=Counter)
    notes: Notes = field(default_factory=Counter)

    def fail(self, error: Exception) -> None:
        self.failures.append(str(error))
        if ranks.is_global_zero():
            _log.warning(f"Left out: {error}")

    def add(self, written: Written) -> None:
        self.rows, self.written = self.rows + written.rows, self.written + 1
        self.warnings.update(written.warnings)
        self.notes.update(written.notes)

    def conclude(self, others: Sequence[Job]) -> int:
        """Log a summary, and return the number of rows written, or raise if any input failed.

        `others` are the jobs of the other shards.
        """
        common = self.warnings.most_common(_MOST_LISTED)
        warnings = [f"In {count:,} of the outputs: {warning}" for warning, count in common]
        if len(self.warnings) > len(common):
            warnings.append("There are more. Each output has its own as the attribute `warnings`.")
        log_findings(warnings, format_notes(self.notes))
        _log.info(f"Outputs: {self.written:,} written, and {self.skipped:,} finished already.")
        if left := [job for job in others if not job.output.exists()]:
            _log.info(
                f"Other shards have {len(others):,} more inputs, of which {len(left):,} have no "
                f"output yet, such as {left[0].inputs[0]}. When all have ended, the same command "
                "without --shard does any that are left."
            )
        if self.failures:
            total = self.written + self.skipped + len(self.failures)
            listed = "".join(f"\n  {each}" for each in self.failures[:_MOST_LISTED])
            raise InputError(
                f"{len(self.failures):,} of the {total:,} inputs failed, and any older output of "
                f"theirs is unchanged. Mend them, and run the same command again.{listed}"
            )
        return self.rows


def parse_shard(shard: str | tuple[int, int]) -> tuple[int, int]:
    """Return I and N. Shard N is shard 0, so that a job array may count from 0 or from 1."""
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    if match := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text):
        index, count = map(int, match.groups())
        if count and index <= count:
            return index % count, count
    raise InputError(f"the shard must be I/N with I from 0 to N, such as 3/10, and not {text}")


def plan_jobs(
    source: DataSource,
    locations: Sequence[str],
    folder: Path,
    format: str,
    shard: tuple[int, int],
    outcome: Outcome,
) -> tuple[list[Job], list[Job]]:
    """Return the jobs of one shard, and the others. Locations with no file go in `outcome`."""
    names: dict[Path, Path] = {}
    resolved, home = set(), folder.resolve()
    for location in locations:
        try:
            paths = source.find([location])
        except InputError as error:
            outcome.fail(error)
            continue
        root = Path(location).expanduser().resolve()
        for path in paths:
            real, place = path.resolve(), path.parent.resolve() / path.name
            # The output folder may lie among the data.
            if real in resolved or (real.is_relative_to(home) and read_attributes(path)):
                continue
            resolved.add(real)
            is_inside = place.parent.is_relative_to(root)
            names[path] = place.relative_to(root) if is_inside else Path(path.name)
    # In sorted order, so that all jobs agree however their lists were made.
    paths = sorted(names)
    stems, own = _stems(names), set(paths[shard[0] :: shard[1]])
    groups = [[path] for path in paths]
    if isinstance(source, EventSource):
        groups = group_files(paths, source.products)
    jobs = [
        Job(group, _earlier_output(group[0], folder / f"{stems[group[0]]}.{format}", folder))
        for group in groups
    ]
    others = [job for job in jobs if job.inputs[0] not in own]
    return [job for job in jobs if job.inputs[0] in own], others


def _stems(names: dict[Path, Path]) -> dict[Path, Path]:
    """Name each output after its input. Where two would clash, add their folders or suffixes."""
    stems = {path: name.with_suffix("") for path, name in names.items()}
    for paths in _clashes(stems):
        shared = min(len(path.parts) for path in paths) - 1
        while len({path.parts[:shared] for path in paths}) > 1:
            shared -= 1
        stems |= {path: Path(*path.parts[shared:]).with_suffix("") for path in paths}
    for paths in _clashes(stems):
        stems |= {path: Path(f"{stems[path]}_{path.suffix[1:]}") for path in paths}
    return stems


def _clashes(stems: dict[Path, Path]) -> Iterator[list[Path]]:
    alike = defaultdict(list)
    for path, stem in stems.items():
        alike[stem].append(path)
    return (paths for paths in alike.values() if len(paths) > 1)


def _earlier_output(path: Path, planned: Path, folder: Path) -> Path:
    """Keep the name that an input got in another list, or its events would be there twice."""
    for depth in range(len(path.parts) - 1):
        parents = path.parent.parts[len(path.parts) - 1 - depth :]
        for stem in (path.stem, f"{path.stem}_{path.suffix[1:]}"):
            other = folder.joinpath(*parents, stem + planned.suffix)
            if other != planned and other.is_file():
                record = (read_attributes(other) or {}).get("inputs", "[]")
                if named_inputs(record)[:1] == [path]:
                    return other
    return planned


def run_jobs(
    config: Config, run: Run, jobs: Sequence[Job], format: str, outcome: Outcome
) -> Outcome:
    """Write each output that is not finished. Call it on every rank."""
    source, digest = TASKS[config.task].source(config, cache_folder(config)), ""
    if config.prior.shares == ESTIMATE:
        digest = ranks.broadcast(_sample_digest(source, jobs) if ranks.is_global_zero() else None)
    predictor = Predictor(config, run, digest)
    for job in progress(jobs, label="inputs", unit="file"):
        try:
            with ExitStack() as lock:
                claim = _claim(job, predictor, lock) if ranks.is_global_zero() else None
                if isinstance(is_wanted := ranks.broadcast(claim), InputError):
                    raise is_wanted
                if not is_wanted:
                    outcome.skipped += 1
                    continue
                stream, inputs, seed = open_stream(source, job.inputs), "", 0
                if ranks.is_global_zero():
                    inputs = record_inputs(job.inputs, stream.linked)
                    # Each file counts its events from 0, and must not repeat another's draws.
                    seed = seed_of(inputs)
                predictor.fit_prior(partial(_read_sample, predictor, source, jobs))
                outcome.add(predictor.write(stream, job.output, format, inputs, seed))
        except PriorError:
            raise
        except InputError as error:
            outcome.fail(error)
        except (DivergedError, PermissionError) as error:
            # Only one rank may have met it, and the others would wait for that one.
            if ranks.current().world_size > 1:
                raise
            outcome.fail(InputError(f"{job.inputs[0]}: {error}"))
    return outcome


def _sample_digest(source: DataSource, jobs: Sequence[Job]) -> str:
    """Hash the content of all the inputs, since each moves the estimated shares of all."""
    hashes = []
    for job in progress(jobs, label="hashing", unit="file"):
        with suppress(InputError, PermissionError):
            hashes += hashes_of(record_inputs(job.inputs, open_stream(source, job.inputs).linked))
    return digest_of(sorted(hashes))


def _read_sample(predictor: Predictor, source: DataSource, jobs: Sequence[Job]) -> Iterator[Sample]:
    """Yield the items of each good input. A bad one is reported when its own turn comes."""
    of_one_rank = () if ranks.current().world_size > 1 else (DivergedError, PermissionError)
    for job in progress(jobs, label="estimating", unit="file"):
        with suppress(InputError, *of_one_rank):
            yield predictor.unlabelled_items(open_stream(source, job.inputs))


def _claim(job: Job, predictor: Predictor, lock: ExitStack) -> bool | InputError:
    """Lock the output if it needs writing, and return whether it does, or else why it cannot be."""
    before, first = stamp_of(job.output), job.inputs[0]
    try:
        if before:
            if not (found := read_attributes(job.output)):
                raise InputError(
                    f"{job.output}, the output for {first}, exists already and is damaged or "
                    "holds no predictions. Remove it, or choose another output folder."
                )
            record = found.get("inputs", "[]")
            is_same = are_unchanged(record, job.inputs)
            if is_same and found["digest"] == predictor.attributes["digest"]:
                return False
            owners = named_inputs(record) or [Path(name) for name in found.get("files", ())]
            others = [path for path in owners if path.exists()]
            if others and not any(a.samefile(b) for a in others for b in job.inputs):
                raise InputError(
                    f"{job.output}, the output for {first}, is that of {others[0]}. Name both "
                    "in one command, or choose another output folder."
                )
        lock.enter_context(sole_writer(job.output, before))
    except InputError as error:
        return error
    return True
