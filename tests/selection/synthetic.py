"""Interactions with known truth, and a classifier of them that is calibrated by construction."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from lightning_uq.data import PARTICLE_CLASSES
from lightning_uq.selection.definition import Count, Selection
from lightning_uq.selection.interactions import (
    EventBlock,
    RecoInteractions,
    RecoParticles,
    TrueInteractions,
)

SHARES = np.array([0.1, 0.15, 0.25, 0.1, 0.4])
NONE = Count(0, 0, 25)
ONE_E_NP = Selection(
    {
        "photon": NONE,
        "electron": Count(1, 1, 25),
        "muon": Count(0, 0, 143),
        "pion": NONE,
        "proton": Count(1, None, 50),
    },
    bins=(0, 500, 900, 2000),
)


def block(events, seed, *, separation=3.5, shared=0.0, members=1, gain=1.0, blur=0.0, redraw=0):
    """Two interactions an event, of one to three primaries. The seed alone decides their truth.

    With `shared`, that share of the interactions look like other ones as a whole, which no
    particle's probabilities allow for. `gain` scales the measured energies, `blur` adds noise that
    the classifier does not expect, and `redraw` seeds that noise.
    """
    rng = np.random.default_rng(seed)
    event = np.repeat(np.arange(events), 2)
    interaction = np.repeat(np.arange(len(event)), rng.integers(1, 4, len(event)))
    count = len(interaction)
    label, energy = rng.choice(5, count, p=SHARES), rng.uniform(10, 600, count)
    is_disguised = (rng.random(len(event)) < shared)[interaction]
    look = np.where(is_disguised, rng.choice(5, count, p=SHARES), label)
    seen = separation * np.eye(5)[look] + rng.normal(size=(count, 5))
    seen = seen + blur * np.random.default_rng([seed, redraw]).normal(size=(members, count, 5))
    probs = softmax(separation * seen + np.log(SHARES), axis=2)
    particles = RecoParticles(
        event=event[interaction],
        interaction=interaction,
        probs=probs,
        predicted=probs.mean(axis=0).argmax(axis=1),
        energy=np.repeat(gain * energy[:, None], 5, axis=1),
        contained=np.ones(count, bool),
        label=label,
        true_energy=energy,
    )
    rows, none = np.arange(len(event)), np.full(events, -1)
    return EventBlock(
        classes=PARTICLE_CLASSES,
        ids={"file": 0 * none, "event": np.arange(events)}
        | dict.fromkeys(("run", "subrun", "event_id"), none),
        weight=np.ones(events),
        reco=RecoInteractions(event=event, id=rows % 2, flags={}, match=rows, particles=particles),
        truth=TrueInteractions(
            event=event, flags={}, interaction=interaction, label=label, energy=energy
        ),
    )


def thinned(scored, keep, seed):
    """Give a weight of 0 to all but a share `keep` of the events that have signal."""
    lot = np.random.default_rng([seed, 9]).random(len(scored.weight))
    return replace(scored, weight=scored.weight * ((scored.true_signal == 0) | (lot < keep)))
