"""`Response`: what a detector measures of an event, after its nominal calibration."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lightning_uq.data.event import MAX_COORDINATE, Event, image_digest, voxel_keys
from lightning_uq.detector.ionisation import voxel_dedx
from lightning_uq.detector.preset import NUISANCES, Preset, check_nuisance
from lightning_uq.detector.readout import read_out
from lightning_uq.detector.recombination import (
    MEV_PER_ELECTRON,
    STANDARD_PARAMETERS,
    calibration_survival,
    survival,
)
from lightning_uq.errors import InputError

# Raise this whenever the same event and settings would give another event.
_REVISION = 1
# These only rescale a voxel's energy, so they can also be tried on an event that is measured.
CALIBRATION_NUISANCES = ("gain", "lifetime", "recombination")
_WIDEST_VOXELS = 2
# An attenuation is held above exp(−30), so that its correction stays finite.
_MOST_LIFETIMES = 30


@dataclass(frozen=True)
class Response:
    """A detector whose true values may differ from the nominal ones. Call it on an event.

    The result has `is_measured` set, and no path lengths. Its particles keep their rows, and all
    that is not a value of a voxel passes through. The noise and the dead channels follow from
    `seed` and the event's voxels alone, so they are the same under every pull.

    Attributes:
        preset: The nominal values, which the calibration assumes.
        pulls: For some of `NUISANCES`, how far the true value is from the nominal one, in σ.
        uncorrected_lifetime_ms: Makes this the true lifetime, and turns off its correction.
        true_recombination: Makes `box` or `birks` the true model, whatever the calibration's.
        smearing: The standard deviation of a random factor on each voxel's charge.
        seed: The seed of the noise and the dead channels.
    """

    preset: Preset
    pulls: Mapping[str, float] = field(default_factory=dict)
    uncorrected_lifetime_ms: float | None = field(default=None, kw_only=True)
    true_recombination: str | None = field(default=None, kw_only=True)
    smearing: float = field(default=0.0, kw_only=True)
    seed: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.preset, Preset):
            raise InputError(f"give what `load_preset` returns, not {self.preset!r:.60}")
        if not 0 <= self.smearing <= 1:
            raise InputError(f"detector.smearing must be a share from 0 to 1, not {self.smearing}")
        width = self._diffusion_voxels(np.array([self.preset.drift_cm])).max()
        if width > _WIDEST_VOXELS:
            raise InputError(
                f"the diffusion after the longest drift is {width:.3g} voxels of "
                f"{self.preset.pitch_cm:g} cm, past the limit of {_WIDEST_VOXELS}. Check pitch_cm, "
                "drift_cm and the diffusion coefficients, which are in cm²/s."
            )

    @property
    def nuisances(self) -> tuple[str, ...]:
        """The names of the nuisances that have a σ."""
        return tuple(name for name in NUISANCES if self.preset.sigmas.get(name))

    @property
    def identity(self) -> list[Any]:
        """All that the result depends on besides the event, for the names of caches."""
        values = [replace(each, sigmas={}).flat() for each in (self.true, self._assumed)]
        return ["detector", _REVISION, *values, self.smearing, self.seed]

    @cached_property
    def true(self) -> Preset:
        """The values by which the charge is made, drifted and read out."""
        true = self.preset
        if self.true_recombination not in (None, true.recombination_model):
            if self.true_recombination not in STANDARD_PARAMETERS:
                raise InputError("detector.true_recombination must be box or birks")
            a, b = STANDARD_PARAMETERS[self.true_recombination]
            sigma = true.sigmas.get("recombination", 0) * b / true.recombination_b
            true = replace(
                true,
                recombination_model=self.true_recombination,
                recombination_a=a,
                recombination_b=b,
                sigmas={**true.sigmas, "recombination": sigma},
            )
        if self.uncorrected_lifetime_ms is not None:
            # The error on the rate of attachment stays as it is.
            ratio = self.uncorrected_lifetime_ms / true.lifetime_ms
            sigma = true.sigmas.get("lifetime", 0) * ratio**2 if ratio < math.inf else 0
            sigmas = {**true.sigmas, "lifetime": sigma}
            true = replace(true, lifetime_ms=self.uncorrected_lifetime_ms, sigmas=sigmas)
        return _pulled(true, self.pulls)

    @cached_property
    def _assumed(self) -> Preset:
        if self.uncorrected_lifetime_ms is None:
            return self.preset
        return replace(self.preset, lifetime_ms=math.inf)

    @cached_property
    def is_nominal(self) -> bool:
        """Whether the calibration knows all about the detector."""
        return self.identity == Response(self.preset, seed=self.seed).identity

    def pulled(self, **pulls: float) -> Self:
        """Return this response with some nuisances moved further, such as `pulled(gain=1)`."""
        moved = {name: self.pulls.get(name, 0) + pull for name, pull in pulls.items()}
        return replace(self, pulls={**self.pulls, **moved})

    def drift_cm(self, coords: np.ndarray) -> np.ndarray:
        """Return the distance from the centre of each voxel `[voxels, 3]` to its anode."""
        place = self._in_drift_lengths(coords) / 2
        return 2 * self.preset.drift_cm * np.abs(place - np.rint(place))

    def __call__(self, event: Event) -> Event:
        """Measure an event. One that is measured already has only its calibration moved."""
        if event.is_measured:
            return self._recalibrated(event)
        if not len(event):
            return replace(event, path_length=None, is_measured=True)
        order, dedx = self._sorted_dedx(event)
        coords, true = event.coords.take(order, axis=0), self.true
        charge, energy = self._collected(coords, event.energy[order], dedx)
        planes = np.arange(coords[0, 0], int(coords[-1, 0]) + 1)[:, None]
        lit, energy, source = read_out(
            coords,
            charge,
            energy,
            sigmas=self._diffusion_voxels(self.drift_cm(planes)),
            volume=np.floor(self._in_drift_lengths(planes)).astype(np.int64),
            grid=tuple(min(size, MAX_COORDINATE + 1) for size in event.grid),  # type: ignore[arg-type]
            noise=true.noise_electrons,
            smearing=self.smearing,
            threshold=true.threshold_electrons,
            dead_fraction=true.dead_fraction,
            has_pixels=true.readout == "pixels",
            seed=int(np.random.SeedSequence([self.seed, image_digest(event)]).generate_state(1)[0]),
        )
        labels: dict[str, Any] = {
            name: values[order[source]]
            for name in ("semantic", "particle")
            if (values := getattr(event, name)) is not None
        }
        return replace(
            event, coords=lit, energy=energy, path_length=None, is_measured=True, **labels
        )

    def check_recalibrates(self) -> None:
        """Refuse a detector that cannot be tried on events which are measured already."""
        others = [n for n, pull in self.pulls.items() if pull and n not in CALIBRATION_NUISANCES]
        if others or self.smearing:
            key = f"pull.{others[0]}" if others else "smearing"
            raise InputError(
                f"detector.{key} needs deposited energies, but these have been through a "
                f"detector already. Only {', '.join(CALIBRATION_NUISANCES)} can move in them."
            )

    def _recalibrated(self, event: Event) -> Event:
        self.check_recalibrates()
        if self.is_nominal or not len(event):
            return event
        order, dedx = self._sorted_dedx(event)
        ones, factor = np.ones(len(event)), np.empty(len(event))
        moved, nominal = (
            each._collected(event.coords[order], ones, dedx)[1]
            for each in (self, Response(self.preset))
        )
        factor[order] = moved / nominal
        return replace(event, energy=(event.energy * factor).astype(np.float32))

    def _sorted_dedx(self, event: Event) -> tuple[np.ndarray, np.ndarray]:
        keys = voxel_keys(event.coords)
        order = keys.argsort(kind="stable")
        lengths = None if event.path_length is None else event.path_length[order].astype(float)
        energy = event.energy[order].astype(float)
        return order, voxel_dedx(keys[order], energy, lengths, self.preset.pitch_cm)

    def _collected(
        self, coords: np.ndarray, energy: np.ndarray, dedx: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each deposit's electrons at the anode, and the MeV that they are calibrated to."""
        true, assumed, time = self.true, self._assumed, self._drift_ms(self.drift_cm(coords))
        collected = survival(true, dedx) * _attenuation(time, true) * true.gain
        corrected = collected / (_attenuation(time, assumed) * assumed.gain)
        calibrated = corrected / calibration_survival(assumed, corrected * dedx)
        return energy * collected / MEV_PER_ELECTRON, energy * calibrated

    def _in_drift_lengths(self, coords: np.ndarray) -> np.ndarray:
        preset = self.preset
        return ((coords[:, 0] + 0.5) * preset.pitch_cm - preset.anode_cm) / preset.drift_cm

    def _drift_ms(self, drift_cm: np.ndarray) -> np.ndarray:
        return drift_cm / (100 * self.preset.drift_speed_mm_per_us)

    def _diffusion_voxels(self, drift_cm: np.ndarray) -> np.ndarray:
        """Return `[voxels, 2]`: the Gaussian's width along and across the drift."""
        true, seconds = self.true, self._drift_ms(drift_cm) / 1000
        both: Sequence[float] = (
            true.longitudinal_diffusion_cm2_per_s,
            true.transverse_diffusion_cm2_per_s,
        )
        return np.sqrt(2 * true.diffusion_scale * np.outer(seconds, both)) / true.pitch_cm


def _attenuation(drift_ms: np.ndarray, preset: Preset) -> np.ndarray:
    return np.exp(-np.minimum(drift_ms / preset.lifetime_ms, _MOST_LIFETIMES))


def _pulled(preset: Preset, pulls: Mapping[str, float]) -> Preset:
    values: dict[str, Any] = {}
    for name, pull in pulls.items():
        check_nuisance(name)
        if pull and not preset.sigmas.get(name):
            raise InputError(
                f"detector.pull.{name} would move nothing, as the preset gives {NUISANCES[name]} "
                f"no sigma. Set detector.sigma.{name}."
            )
        if pull:
            values[NUISANCES[name]] = preset.value_at(name, pull)
    try:
        return replace(preset, **values) if values else preset
    except InputError as error:
        words = ", ".join(f"detector.pull.{name}={pull:g}" for name, pull in pulls.items() if pull)
        raise InputError(f"{words} is not a possible detector: {error}") from error
