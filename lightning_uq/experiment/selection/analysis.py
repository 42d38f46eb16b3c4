"""Fits a selection for each model of a source, and applies it to the sample and its variations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from lightning_uq.calibration.fitted import ESTIMATE
from lightning_uq.calibration.priors import checked_shares, estimate_shares, fit_prior_scaling
from lightning_uq.calibration.sample import Sample, SampleCollector
from lightning_uq.calibration.scaling import Scaling, fit_vector_scaling
from lightning_uq.data.event_files import find_files
from lightning_uq.detector import Response
from lightning_uq.errors import InputError
from lightning_uq.experiment.config.schema import Config
from lightning_uq.experiment.selection.sources import Blocks, RunSource, Source
from lightning_uq.selection.calibration import FEWEST_HELD_OUT, particle_sample
from lightning_uq.selection.definition import SelectConfig, Selection
from lightning_uq.selection.fitting.budget import Variation
from lightning_uq.selection.interactions import EventBlock
from lightning_uq.selection.sample import ScoredSample
from lightning_uq.selection.selector import Selector

_MOST_PARTICLES = 2**18


@dataclass
class Analysis:
    """One model's selection of the sample. `notes` are sentences for the user."""

    selector: Selector
    scored: ScoredSample
    classes: Sequence[str]
    notes: list[str]
    variations: dict[str, list[Variation]] = field(default_factory=dict)


def analyse(
    source: Source, selection: Selection, config: Config, locations: Sequence[str]
) -> list[Analysis]:
    """Return an analysis for each model. `locations` are the sample's files as the user typed."""
    settings = config.select
    factors = _exposure_factors(settings, locations, source.paths)
    read = list(source.held_out(find_files(settings.held_out) if settings.held_out else None))
    held_out = [[blocks[model] for blocks in read] for model in range(len(source.scalings))]
    if any(block.truth is None for block in held_out[0]):
        raise InputError("select.held_out must be simulated events, with their truth")
    if held_out[0]:
        selection.check_classes(held_out[0][0].classes)
    at_prior = _at_prior(source, held_out, config.prior.shares, factors)
    selectors = [
        Selector.fit(
            selection,
            settings,
            own,
            level=config.conformal.level,
            scaling=scaling,
            class_ratios=ratios,
        )
        for own, (scaling, ratios) in zip(held_out, at_prior, strict=True)
    ]
    parts: list[list[ScoredSample]] = [[] for _ in selectors]
    unknown = 0
    for blocks in source.sample():
        classes, unknown = blocks[0].classes, unknown + _count_unknown(blocks[0])
        for selector, block, own in zip(selectors, blocks, parts, strict=True):
            own.append(selector.scorer.score(block))
    if not any(len(part.event) for part in parts[0]):
        raise InputError(f"there are no interactions in {', '.join(map(str, source.paths[:3]))}")
    analyses = []
    for selector in selectors:
        scored = ScoredSample.concat(parts.pop(0)).scaled(factors)
        if not scored.interaction_weight.any():
            raise InputError("every event with an interaction has a weight of 0")
        moved = selector.for_sample(scored, settings.signal_share)
        notes = [*source.notes, *_calibration_notes(selector, moved, settings, bool(read))]
        if unknown:
            notes.append(f"{unknown:,} primaries have no scores or no energy, and are not counted.")
        analyses.append(Analysis(moved, scored, classes, notes))
    return analyses


def vary_detector(
    source: RunSource, analyses: Sequence[Analysis], others: Sequence[Response] = ()
) -> list[list[csr_array]]:
    """Give each analysis the nuisances at ±1σ, and return its counts under each of `others`."""
    if not (nominal := source.response) or not (source.nuisances or others):
        return [[] for _ in analyses]
    sides = [nominal.pulled(**{name: pull}) for name in source.nuisances for pull in (1, -1)]
    responses = [*sides, *others]
    parts: list[list[list[csr_array]]] = [[[] for _ in responses] for _ in analyses]
    for number, blocks in source.varied(responses):
        for analysis, block, own in zip(analyses, blocks, parts, strict=True):
            selector = analysis.selector
            own[number].append(selector.counts(selector.scorer.score(block, members=False)))
    results = []
    for analysis, own in zip(analyses, parts, strict=True):
        counts, every = (
            [vstack(each, "csr") for each in own],
            np.ones_like(analysis.scored.weight, bool),
        )
        for place, name in enumerate(source.nuisances):
            pair = counts[2 * place : 2 * place + 2]
            analysis.variations[name] = [Variation(each, every) for each in pair]
        results.append(counts[len(sides) :])
    return results


def score_files(
    source: Source, selector: Selector, locations: Sequence[str], *, is_observed: bool = False
) -> ScoredSample:
    """Score other files than the sample's, for a source with one model."""
    blocks = (each for (each,) in source.read(find_files(locations), is_observed=is_observed))
    if not (parts := [selector.scorer.score(block, members=False) for block in blocks]):
        raise InputError(f"there are no events in {', '.join(locations)}")
    return ScoredSample.concat(parts)


def _exposure_factors(
    config: SelectConfig, locations: Sequence[str], paths: Sequence[Path]
) -> np.ndarray:
    """Return what multiplies the weights of each file."""
    if not (exposures := config.file_exposures):
        return np.full(len(paths), config.exposure or 1.0)
    if config.exposure is None:
        raise InputError("select.file_exposures needs select.exposure, the exposure to scale to")
    if len(exposures) == 1:
        return np.full(len(paths), config.exposure / exposures[0])
    if len(exposures) != len(locations):
        raise InputError(
            f"select.file_exposures has {len(exposures)} values, and the command names "
            f"{len(locations)} files. Give one for the whole sample, or one for each file, folder "
            "or quoted glob."
        )
    exposure_of: dict[Path, float] = {}
    for location, exposure in zip(locations, exposures, strict=True):
        for path in find_files(location):
            if exposure_of.setdefault(path.resolve(), exposure) != exposure:
                raise InputError(f"{path} is named twice, with different select.file_exposures")
    return np.array([config.exposure / exposure_of[path.resolve()] for path in paths])


def _at_prior(
    source: Source, held_out: Sequence[Sequence[EventBlock]], shares: Any, factors: np.ndarray
) -> list[tuple[Scaling | None, np.ndarray | None]]:
    """Return each model's scaling of particles, and how `prior.shares` changes the classes."""
    if shares is None:
        return [(scaling, None) for scaling in source.scalings]
    if not held_out[0]:
        raise InputError(
            "prior.shares needs labelled events that did not train the model, to know the shares "
            "at which it is calibrated. Give them as select.held_out."
        )
    classes, models = held_out[0][0].classes, len(held_out)
    known = _particles(map(list, zip(*held_out, strict=True)), models, len(classes))
    new = _particles(source.sample(), models, len(classes), factors) if shares == ESTIMATE else []
    results: list[tuple[Scaling | None, np.ndarray | None]] = []
    for model, own in enumerate(each.where(each.label >= 0) for each in known):
        if not len(own.label):
            raise InputError("prior.shares needs held-out particles that are matched to true ones")
        start = fit_vector_scaling(own.probs, own.label, weight=own.weight)
        if new:
            scaled, items = replace(own, probs=start(own.probs)), new[model]
            found = estimate_shares(
                start(items.probs), scaled, event=items.event, weight=items.weight
            )
            target = found.shares
        else:
            target = checked_shares(shares, classes, "prior.shares")
        ratios = np.divide(target, own.shares, out=np.zeros(len(classes)), where=own.shares > 0)
        results.append((fit_prior_scaling(own, target, start), ratios))
    return results


def _particles(
    stream: Iterable[Blocks], models: int, classes: int, factors: np.ndarray | None = None
) -> list[Sample]:
    collectors, events = [SampleCollector(classes, _MOST_PARTICLES) for _ in range(models)], 0
    for blocks in stream:
        for collector, block in zip(collectors, blocks, strict=True):
            if factors is not None:
                block = replace(block, weight=block.weight * factors[block.ids["file"]])
            collector.add(particle_sample(block, events))
        events += len(blocks[0].weight)
    return [collector.result() for collector in collectors]


def _count_unknown(block: EventBlock) -> int:
    """Count the reconstructed and true primaries that lack what a topology needs."""
    particles, truth = block.reco.particles, block.truth
    lacks = np.isnan(particles.energy).all(axis=1) | ~particles.probs[0].any(axis=1)
    true = (np.isnan(truth.energy) & (truth.label >= 0)).sum() if truth else 0
    return int(lacks[particles.interaction >= 0].sum() + true)


def _calibration_notes(
    fitted: Selector, moved: Selector, config: SelectConfig, has_held_out: bool
) -> list[str]:
    before, after = fitted.recalibration.signal_share, moved.recalibration.signal_share
    if not has_held_out:
        return [
            "The probability is not recalibrated, and the energies have no intervals, since there "
            "are no held-out events. Give simulated ones as select.held_out."
        ]
    if before is None and config.recalibrate:
        return [
            f"The probability is not recalibrated, since the held-out events have fewer than "
            f"{FEWEST_HELD_OUT} signal or background interactions. Give more as select.held_out."
        ]
    if before and after and before != after:
        return [
            f"The probability is for a signal share of {after:.3%} of the interactions, where the "
            f"held-out events have {before:.3%}. To select other files alike, give "
            f"select.signal_share={after:.4g}."
        ]
    return []
