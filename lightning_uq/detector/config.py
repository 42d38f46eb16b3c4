"""The `detector` section of the config."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from lightning_uq.data.loading.fingerprint import digest_of
from lightning_uq.detector.preset import NUISANCES, RECOMBINATION_MODELS, Preset, load_preset
from lightning_uq.detector.response import CALIBRATION_NUISANCES, Response
from lightning_uq.errors import InputError, nearest
from lightning_uq.runtime.settings import (
    MAX_SEED,
    at_least,
    between,
    check,
    choice,
    in_effect,
    optional,
    validated_field,
)

IDEAL = "ideal"
_ARGUMENTS: dict[str, Callable[[str], Any]] = {
    "preset": str,
    "uncorrected_lifetime_ms": float,
    "true_recombination": str.lower,
    "smearing": float,
    "seed": int,
    "apply": lambda text: {"true": True, "false": False}[text.lower()],
}


def _pull() -> Any:
    return optional(validated_field(0.0, lambda pull: abs(pull) <= 1000, "from -1000 to 1000 σ"))


@dataclass
class Pulls:
    gain: float = _pull()
    lifetime: float = _pull()
    recombination: float = _pull()
    diffusion: float = _pull()
    noise: float = _pull()
    threshold: float = _pull()
    dead_channels: float = _pull()


@dataclass
class Sigmas:
    """Errors to use in place of the preset's, each in the unit of its value there."""

    gain: float | None = optional(at_least(None, 0))
    lifetime: float | None = optional(at_least(None, 0))
    recombination: float | None = optional(at_least(None, 0))
    diffusion: float | None = optional(at_least(None, 0))
    noise: float | None = optional(at_least(None, 0))
    threshold: float | None = optional(at_least(None, 0))
    dead_channels: float | None = optional(at_least(None, 0))


@dataclass
class DetectorConfig:
    preset: str = optional(field(default=IDEAL))
    # The preset's name, then its content, so that a run does not depend on the file.
    preset_values: list[str] | None = optional(field(default=None))
    pull: Pulls = field(default_factory=Pulls)
    sigma: Sigmas = field(default_factory=Sigmas)
    uncorrected_lifetime_ms: float | None = optional(
        validated_field(None, lambda time: time >= 0.05, "at least 0.05 ms")
    )
    true_recombination: str | None = optional(choice(None, *RECOMBINATION_MODELS))
    smearing: float = optional(between(0.0, 0, 1))
    seed: int = optional(between(0, 0, MAX_SEED))
    apply: bool | None = optional(field(default=None))
    vary: float = optional(validated_field(0.0, lambda x: 0 <= x <= 100, "from 0 to 100 σ"))
    copies: int | None = optional(between(2, 1, 1000))
    draws: int = optional(
        validated_field(0, lambda n: n == 0 or 2 <= n <= 200, "0 for none, or from 2 to 200")
    )

    @property
    def is_ideal(self) -> bool:
        return self.preset.lower() == IDEAL

    @classmethod
    def from_arguments(cls, settings: Iterable[str]) -> Self:
        """Parse arguments such as `detector.pull.gain=1`, for commands that have no config."""
        config = cls()
        places: dict[str, tuple[Any, str, Callable[[str], Any]]] = {
            f"detector.{name}": (config, name, kind) for name, kind in _ARGUMENTS.items()
        }
        for part in ("pull", "sigma"):
            places |= {f"detector.{part}.{n}": (getattr(config, part), n, float) for n in NUISANCES}
        for key, _, text in (setting.partition("=") for setting in settings):
            if key.lower() not in places:
                raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, places)}'?")
            section, name, kind = places[key.lower()]
            try:
                setattr(section, name, kind(text.strip()))
            except (KeyError, ValueError):
                raise InputError(f"{key} cannot be '{text}'") from None
        for section, prefix in ((config, ""), (config.pull, "pull."), (config.sigma, "sigma.")):
            check(section, f"detector.{prefix}")
        config.settle()
        return config

    def response(self) -> Response | None:
        """Return the detector with its pulls, or None for the ideal one."""
        if self.is_ideal:
            return None
        preset = self._preset()
        return Response(
            replace(preset, sigmas={**preset.sigmas, **in_effect(self.sigma)}),
            in_effect(self.pull),
            uncorrected_lifetime_ms=self.uncorrected_lifetime_ms,
            true_recombination=self.true_recombination,
            smearing=self.smearing,
            seed=self.seed,
        )

    def conditions(self) -> dict[str, Any]:
        """Return the settings that say which detector this is, apart from defaults, by key."""
        if self.is_ideal:
            return {}
        own = in_effect(replace(self, preset=Path(self.preset).name.lower()))
        names = ("preset", "uncorrected_lifetime_ms", "true_recombination", "smearing", "seed")
        values = {name: own[name] for name in names if name in own}
        values |= {f"pull.{name}": pull for name, pull in own["pull"].items()}
        values |= {"apply": False} if self.apply is False else {}
        return {f"detector.{name}": value for name, value in values.items()}

    def mixture(self) -> dict[str, Any]:
        """Return the settings that determine what robust training draws, by key."""
        if not self.vary or not (response := self.response()):
            return {}
        sigmas = {f"sigma.{name}": response.preset.sigmas[name] for name in response.nuisances}
        values = {"vary": self.vary, "copies": self.copies, **sigmas}
        return {f"detector.{name}": value for name, value in values.items()}

    def mixture_labels(self) -> dict[str, Any]:
        """Return as few settings as tell this training from others of the preset, for a report."""
        if self.is_ideal:
            return {}
        labels: dict[str, Any] = {"vary": self.vary}
        if self.vary:
            labels |= {f"sigma.{name}": sigma for name, sigma in in_effect(self.sigma).items()}
            labels |= {} if self.copies == DetectorConfig.copies else {"copies": self.copies}
            # A user may have changed the errors in a file since another run.
            if Path(self.preset).suffix:
                labels["errors"] = digest_of(dict(self._preset().sigmas))[:6]
        return {f"detector.{name}": value for name, value in labels.items()}

    def settle(self) -> None:
        """Refuse what makes no sense, and store the preset's content in `preset_values`."""
        if self.is_ideal:
            self.preset, self.preset_values = IDEAL, None
            self._check_unused()
            return
        try:
            flat = self._preset().flat()
        except InputError as error:
            raise InputError(f"detector.preset: {error}") from error
        self.preset_values = [self.preset, *(f"{key}={value}" for key, value in flat.items())]
        response = self.response()
        assert response
        if self.apply is False:
            response.check_recalibrates()
        names = response.nuisances
        names = tuple(n for n in names if self.apply is not False or n in CALIBRATION_NUISANCES)
        for key in ("vary", "draws"):
            if getattr(self, key) and not names:
                raise InputError(f"detector.{key} needs a preset in which a nuisance has a sigma")
        for name in names if self.vary else ():
            try:
                response.pulled(**{name: self.vary}).pulled(**{name: -2 * self.vary})
            except InputError as error:
                raise InputError(
                    f"detector.vary={self.vary:g} is too wide, since {error} "
                    f"Lower it, or detector.sigma.{name}."
                ) from error

    def _preset(self) -> Preset:
        if not self.preset_values or self.preset_values[0] != self.preset:
            return load_preset(self.preset)
        pairs = (each.partition("=") for each in self.preset_values[1:])
        return Preset.from_flat({key: value for key, _, value in pairs})

    def _check_unused(self) -> None:
        own = in_effect(replace(self, apply=None, copies=DetectorConfig.copies))
        keys = [name for name, value in own.items() if not isinstance(value, dict)]
        keys += [f"{part}.{name}" for part in ("pull", "sigma") for name in own[part]]
        if keys:
            raise InputError(
                f"detector.{keys[0]} needs a detector, and detector.preset is {IDEAL}. "
                "Set it to icarus, sbnd, dune_nd or a YAML file."
            )
