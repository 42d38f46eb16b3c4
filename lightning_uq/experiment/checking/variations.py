"""A run's detector at any pulls: its preset's response, or for the ideal one, plain shifts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from lightning_uq.data.event import Event
from lightning_uq.data.shifts import DRIFT_MM_PER_MS, Shift
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.response import CALIBRATION_NUISANCES
from lightning_uq.errors import InputError
from lightning_uq.experiment.checking.sums import Geometry

# The ideal detector has no errors of its own. These are a share of the gain, a rate of attachment
# in 1/ms and Birks' constant in cm/MeV, each about the size of the `icarus` preset's σ.
IDEAL_SIGMAS = {"gain": 0.02, "lifetime": 1 / 30, "recombination": 0.004}
_POINTS = {"gain": (-12.0, -3.0, 3.0, 12.0), "lifetime": (-12.0, -3.0, 3.0)}
_USUAL_POINTS = (-3.0, 3.0)
_LEAST_MEV, _MOST_UNDONE = 1e-30, 100


class Variations:
    """The detector of a run.

    Args:
        config: The run's own `detector` section.
        width: The size in x of its images, in voxels, which the ideal detector drifts across.
        is_measured: Whether its events had been through a detector before it read them.
    """

    def __init__(self, config: DetectorConfig, width: int, is_measured: bool) -> None:
        self._response, self._is_measured = config.response(), is_measured or config.apply is False
        if response := self._response:
            preset = response.preset
            speed = 100 * preset.drift_speed_mm_per_us
            self.geometry = Geometry(preset.pitch_cm, preset.drift_cm, speed, response.drift_cm)
            movable = CALIBRATION_NUISANCES if self._is_measured else response.nuisances
            self.names = [name for name in response.nuisances if name in movable]
        else:
            pitch, speed = Shift.pitch_mm / 10, DRIFT_MM_PER_MS / 10
            self.geometry = Geometry(
                pitch, width * pitch, speed, lambda at: (at[:, 0] + 0.5) * pitch
            )
            self.names = list(IDEAL_SIGMAS)

    @property
    def measures_deposits(self) -> bool:
        return self._response is not None and not self._is_measured

    def points(self) -> list[tuple[str, float]]:
        """Return the nuisances and pulls at which to make templates."""
        wanted = [(n, pull) for n in self.names for pull in _POINTS.get(n, _USUAL_POINTS)]
        possible = dict.fromkeys((name, self.nearest_possible(name, pull)) for name, pull in wanted)
        return [(name, pull) for name, pull in possible if pull]

    def nearest_possible(self, name: str, pull: float) -> float:
        """Shorten a pull until it gives a detector that can be simulated."""
        while abs(pull) > 1e-3:
            try:
                self.at({name: pull})
            except InputError:
                pull *= 0.9
            else:
                return pull
        return 0.0

    def at(self, pulls: Mapping[str, float]) -> Callable[[Event], Event]:
        """Return what the detector does to the run's events, at these pulls."""
        if not self._response:
            return _shifted(*(sigma * pulls.get(name, 0) for name, sigma in IDEAL_SIGMAS.items()))
        response = self._response.pulled(**pulls)
        if self._is_measured:
            return lambda event: response(replace(event, is_measured=True))
        return response

    def in_words(self, name: str, pull: float) -> str:
        """Say what a pull means."""
        sigma = self._response.preset.sigmas[name] if self._response else IDEAL_SIGMAS[name]
        if name == "lifetime":
            nominal = self._response.preset.lifetime_ms if self._response else math.inf
            rate = -pull * (sigma / nominal**2 if self._response else sigma)
            if rate <= 0:
                return f"less loss than is corrected for, by {abs(rate):.2g} / ms"
            if nominal == math.inf:
                return f"a lifetime of {1 / rate:.3g} ms"
            return f"a lifetime of {1 / (1 / nominal + rate):.3g} ms, for the nominal {nominal:g}"
        if not self._response:
            return f"{pull * sigma:+.1%}" if name == "gain" else f"k = {pull * sigma:.2g} cm/MeV"
        value = self._response.preset.value_at(name, 0)
        return f"{pull * sigma / value:+.1%}" if value else f"{pull * sigma:+.3g}"


def _shifted(gain: float, less_attachment: float, birks: float) -> Callable[[Event], Event]:
    """Return the ideal detector's shifts. A pull of the sign that `Shift` lacks undoes one."""

    def loss(sign: int) -> Shift:
        rate, constant = max(-sign * less_attachment, 0), max(sign * birks, 0)
        return Shift(lifetime_ms=1 / rate if rate else None, recombination_cm_per_mev=constant)

    applied, undone = replace(loss(1), energy_scale=1 + gain), loss(-1)
    applied.check()

    def shifted(event: Event) -> Event:
        moved = applied(event)
        if not undone.strengths():
            return moved
        factor = event.energy / undone(event).energy.clip(min=_LEAST_MEV)
        return replace(moved, energy=moved.energy * factor.clip(max=_MOST_UNDONE))

    return shifted
