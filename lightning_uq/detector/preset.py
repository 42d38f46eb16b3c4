"""A detector's nominal values and their errors, and the YAML files that hold them."""

import math
import os
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from lightning_uq.errors import InputError, nearest
from lightning_uq.runtime.files.yaml_files import locate, read_yaml
from lightning_uq.runtime.settings import Rule, validate

# Each nuisance, and the value of a preset that it moves.
NUISANCES = {
    "gain": "gain",
    "lifetime": "lifetime_ms",
    "recombination": "recombination_b",
    "diffusion": "diffusion_scale",
    "noise": "noise_electrons",
    "threshold": "threshold_electrons",
    "dead_channels": "dead_fraction",
}
RECOMBINATION_MODELS = ("box", "birks")

_FOLDER = "conf/detectors"
_SIGMA = ".sigma"


def _number(low: float, high: float, unit: str, default: Any = MISSING) -> Any:
    rule = Rule(lambda value: low <= value <= high, f"from {low:g} to {high:g} {unit}")
    return field(default=default, metadata={"rule": rule, "unit": unit})


def _word(*choices: str) -> Any:
    rule = Rule(choices.__contains__, " or ".join(choices), choices)
    return field(metadata={"rule": rule})


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A detector. Charge drifts along x, in volumes that alternate in direction to fill the image.

    Attributes:
        pitch_cm: The size of the events' voxels.
        anode_cm: The x of one anode, from the image's low corner.
        drift_cm: The distance from an anode to the cathodes on either side.
        recombination_a: The box model's α, or Birks' A.
        recombination_b: The box model's β, or Birks' k.
        diffusion_scale: Multiplies both diffusion coefficients.
        gain: Multiplies the collected charge. The calibration divides by the nominal one.
        noise_electrons: The standard deviation of the noise on a voxel that charge reaches.
        readout: A channel of `wires` sees one z of a drift volume, and of `pixels` one y and z.
        sigmas: For each of `NUISANCES` that has one, its error, in the unit of its value.
    """

    pitch_cm: float = _number(0.01, 10, "cm", 0.3)
    anode_cm: float = _number(-1e5, 1e5, "cm", 0.0)
    drift_cm: float = _number(1, 2000, "cm")
    field_kv_per_cm: float = _number(0.05, 5, "kV/cm")
    drift_speed_mm_per_us: float = _number(0.1, 10, "mm/µs")
    density_g_per_cm3: float = _number(1, 2, "g/cm³", 1.396)
    recombination_model: str = _word(*RECOMBINATION_MODELS)
    recombination_a: float = _number(0.5, 1, "(no unit)")
    recombination_b: float = _number(0.001, 1, "(kV/cm)(g/cm²)/MeV")
    lifetime_ms: float = _number(0.05, math.inf, "ms")
    longitudinal_diffusion_cm2_per_s: float = _number(0, 100, "cm²/s")
    transverse_diffusion_cm2_per_s: float = _number(0, 100, "cm²/s")
    diffusion_scale: float = _number(0, 10, "(a factor)", 1.0)
    gain: float = _number(0.1, 10, "(a factor)", 1.0)
    noise_electrons: float = _number(0, 1e5, "electrons")
    threshold_electrons: float = _number(0, 1e6, "electrons")
    readout: str = _word("wires", "pixels")
    dead_fraction: float = _number(0, 0.9, "(a share of the channels)", 0.0)
    sigmas: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, setting in _SETTINGS.items():
            validate(name, getattr(self, name), setting)
        for nuisance, sigma in self.sigmas.items():
            check_nuisance(nuisance)
            if not 0 <= sigma < math.inf:
                name = NUISANCES[nuisance]
                unit = _SETTINGS[name].metadata["unit"]
                raise InputError(f"the sigma of {name} must be 0 or more {unit}, not {sigma}")
        if self.recombination_model == "box" and self.recombination_a + self.quenching() <= 1:
            raise InputError(
                f"recombination_a = {self.recombination_a:g} and recombination_b = "
                f"{self.recombination_b:g} (kV/cm)(g/cm²)/MeV leave no charge at 1 MeV/cm in the "
                "box model. Usual values are 0.93 and 0.21."
            )

    def quenching(self) -> float:
        """Return `recombination_b` over the density and the field, in cm/MeV."""
        return self.recombination_b / (self.density_g_per_cm3 * self.field_kv_per_cm)

    def value_at(self, nuisance: str, pull: float) -> float:
        """Return a nuisance's value at a pull. The lifetime moves evenly in its inverse.

        That inverse, the rate of attachment, is what an experiment measures.
        """
        nominal, sigma = getattr(self, NUISANCES[nuisance]), self.sigmas.get(nuisance, 0)
        if nuisance != "lifetime":
            # Rounding must not take a value that is exactly at its limit past it.
            return round(nominal + pull * sigma, 12)
        rate = round(1 - pull * sigma / nominal, 12)
        return nominal / rate if rate else math.inf

    def flat(self) -> dict[str, Any]:
        """Return the values by name, and each error as `NAME.sigma`."""
        errors = {NUISANCES[name] + _SIGMA: sigma for name, sigma in self.sigmas.items()}
        return {name: getattr(self, name) for name in _SETTINGS} | errors

    @classmethod
    def from_flat(cls, flat: Mapping[str, Any]) -> Self:
        """Build a preset from what `flat` gives. Numbers may be text."""
        nuisance_of = {name + _SIGMA: nuisance for nuisance, name in NUISANCES.items()}
        values, sigmas = {}, {}
        for key, text in flat.items():
            if key in nuisance_of:
                sigmas[nuisance_of[key]] = _parsed(key, text)
            elif key in _SETTINGS:
                values[key] = _parsed(key, text)
            elif key.removesuffix(_SIGMA) in _SETTINGS:
                raise InputError(
                    f"{key.removesuffix(_SIGMA)} takes no sigma. Only these do: "
                    f"{', '.join(NUISANCES.values())}."
                )
            else:
                raise InputError(f"unknown key '{key}'. Did you mean '{nearest(key, _SETTINGS)}'?")
        needed = [name for name, setting in _SETTINGS.items() if setting.default is MISSING]
        if missing := [name for name in needed if name not in values]:
            raise InputError(
                f"it lacks {', '.join(missing)}. Give them, or add `based_on: icarus`."
            )
        return cls(**values, sigmas=sigmas)


_SETTINGS = {each.name: each for each in fields(Preset) if each.name != "sigmas"}


def check_nuisance(name: str) -> None:
    if name not in NUISANCES:
        raise InputError(f"'{name}' is not a nuisance. They are {', '.join(NUISANCES)}.")


def load_preset(name: str | os.PathLike[str]) -> Preset:
    """Read `icarus`, `sbnd` or `dune_nd`, or a YAML file of the same form."""
    path = locate(name, _FOLDER)
    content = read_yaml(path)
    try:
        base = content.pop("based_on", None)
        # A base has no base of its own, so no chain of files can loop.
        inherited = {} if base is None else _flat(read_yaml(_base_path(base, path)))
        return Preset.from_flat(inherited | _flat(content))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _base_path(base: Any, path: Path) -> Path:
    beside = path.parent / str(base)
    return beside if beside.is_file() else locate(str(base), _FOLDER)


def _flat(content: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten entries that are a bare value, or a mapping of `value`, `sigma` and `source`."""
    if "based_on" in content:
        raise InputError("based_on must name a preset that has no based_on of its own")
    flat: dict[str, Any] = {}
    for name, entry in content.items():
        entry = entry if isinstance(entry, dict) else {"value": entry}
        if others := entry.keys() - {"value", "sigma", "source"}:
            raise InputError(f"{name} has '{min(others)}', but takes only value, sigma and source")
        keys = {"value": name, "sigma": name + _SIGMA}
        flat |= {key: entry[part] for part, key in keys.items() if part in entry}
    return flat


def _parsed(key: str, text: Any) -> Any:
    setting = _SETTINGS[key.removesuffix(_SIGMA)]
    if "unit" not in setting.metadata:
        return str(text).strip().lower()
    try:
        # YAML spells infinity with a dot.
        return float(str(text).lower().replace(".inf", "inf"))
    except ValueError:
        raise InputError(
            f"{key} must be a bare number such as 1.5, in {setting.metadata['unit']}, "
            f"not {text!r:.40}"
        ) from None
