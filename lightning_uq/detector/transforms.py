"""The response as a config applies it to the events of files, and random draws of its pulls."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lightning_uq.data.event import Event, image_digest
from lightning_uq.detector.config import DetectorConfig
from lightning_uq.detector.response import CALIBRATION_NUISANCES, Response
from lightning_uq.errors import InputError

_WIDEST_DRAW = 3
# Apart from every key of a training draw.
_UNCERTAINTY_KEY = 2**32


@dataclass(frozen=True)
class DetectorTransform:
    """Applies a response to simulated events, and leaves out what a measured event already has.

    Attributes:
        response: The detector.
        apply: `detector.apply`. If it is None, an event that may be real data is refused.
    """

    response: Response
    apply: bool | None = None

    @classmethod
    def of(cls, config: DetectorConfig) -> Self | None:
        response = config.response()
        return cls(response, config.apply) if response else None

    @property
    def identity(self) -> Any:
        return [*self.response.identity, self.apply is False]

    def for_labelled(self) -> Self:
        """Return the transform for events whose labels show that they are simulated."""
        return replace(self, apply=self.apply is not False)

    def __call__(self, event: Event) -> Event:
        return self.response(self.checked(event))

    def under_draws(self, event: Event, count: int) -> Iterator[Event]:
        """Yield the event under Gaussian draws of all pulls, within ±3σ, with the same noise."""
        event = self.checked(event)
        rng = np.random.default_rng([self.response.seed, image_digest(event), _UNCERTAINTY_KEY])
        for _ in range(count):
            response = self.response
            for name in _movable(response, event):
                response = _pulled_at_random(response, name, rng)
            yield response(event)

    def checked(self, event: Event) -> Event:
        """Return the event, marked if `apply` says that it is measured, or refuse it."""
        if self.apply is False:
            return _as_measured(event)
        if event.is_measured and not self.response.is_nominal:
            raise InputError(
                "it has been through a detector already, so the response cannot be applied. "
                "To move only its calibration, set detector.apply=false."
            )
        if self.apply is None and not (event.is_measured or has_truth(event) or not len(event)):
            raise InputError(
                "it has no truth, so it may be real data, but this run simulates a detector "
                "(detector.preset). Set detector.apply=false if a detector has measured these "
                "events, or detector.apply=true if they are simulated energy deposits."
            )
        return event


@dataclass(frozen=True)
class DrawnDetector:
    """Measures each event with pulls, noise and dead channels of its own.

    The pulls are uniform, within `vary` σ of those of `centre`. They follow from `key` and the
    event's voxels alone. A share `unmoved` of the events gets `centre` itself.
    """

    centre: DetectorTransform
    vary: float
    key: tuple[int, ...]
    unmoved: float = 0

    @property
    def identity(self) -> Any:
        sigmas = dict(self.centre.response.preset.sigmas)
        return [self.centre.identity, sigmas, self.vary, self.key, self.unmoved]

    def __call__(self, event: Event) -> Event:
        event = self.centre.checked(event)
        return self.response_for(event)(event)

    def response_for(self, event: Event) -> Response:
        response = self.centre.response
        rng = np.random.default_rng([response.seed, image_digest(event), len(self.key), *self.key])
        if rng.random() < self.unmoved:
            return response
        pulls = {name: rng.uniform(-self.vary, self.vary) for name in _movable(response, event)}
        return replace(response.pulled(**pulls), seed=int(rng.integers(2**32)))


def transform_of_arguments(settings: Iterable[str]) -> Callable[[Event], Event] | None:
    """Return what `detector.*` arguments do to an event in `prepare` and `describe`."""
    config = DetectorConfig.from_arguments(settings)
    if transform := DetectorTransform.of(config):
        return transform.for_labelled()
    return _as_measured if config.apply is False else None


def _as_measured(event: Event) -> Event:
    return replace(event, is_measured=True)


def has_truth(event: Event) -> bool:
    """A reconstruction gives real data semantic classes and groups, but none of these."""
    has_classes = event.particles is not None and event.particles.pid is not None
    has_only_semantic = event.semantic is not None and event.particle is None
    return has_classes or has_only_semantic or event.path_length is not None


def _movable(response: Response, event: Event) -> list[str]:
    return [n for n in response.nuisances if not event.is_measured or n in CALIBRATION_NUISANCES]


def _pulled_at_random(response: Response, name: str, rng: np.random.Generator) -> Response:
    """Draw until the pull is within the range, and the detector is a possible one."""
    for pull in rng.normal(size=100).tolist():
        try:
            if abs(pull) <= _WIDEST_DRAW:
                return response.pulled(**{name: pull})
        except InputError:
            continue
    return response
