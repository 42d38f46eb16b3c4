from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.data import PARTICLE_CLASSES
from lightning_uq.experiment.selection.sources import load_selection
from lightning_uq.selection.definition import PACKAGED, Count, Selection
from lightning_uq.selection.topology import has_topology, thresholds, topology_probability


def brute_force(selection, probs, over):
    """Go through every class of every particle, over and under its threshold."""
    total = 0
    for case in product(product(range(5), (True, False)), repeat=len(probs)):
        found = Counter(PARTICLE_CLASSES[kind] for kind, is_over in case if is_over)
        if all(
            c.min <= found[name] <= (99 if c.max is None else c.max)
            for name, c in selection.primaries.items()
        ):
            chance = 1
            for row, (kind, is_over) in enumerate(case):
                chance *= probs[row][kind] * (over[row][kind] if is_over else 1 - over[row][kind])
            total += chance
    return total


counts = st.builds(
    lambda least, more: Count(least, None if more is None else least + more),
    st.integers(0, 2),
    st.none() | st.integers(0, 2),
)


@given(st.dictionaries(st.sampled_from(PARTICLE_CLASSES), counts, min_size=1), st.integers(0, 999))
def test_the_probability_equals_enumeration_for_any_counts(primaries, seed):
    rng, selection = np.random.default_rng(seed), Selection(primaries)
    interaction = rng.permutation([-1, 0, 2, 2, 3, 3, 3])
    probs, over = rng.dirichlet(np.ones(5), (1, 7)), rng.random((7, 5))
    found = topology_probability(selection, PARTICLE_CLASSES, interaction, probs, over, 4)
    rows = [interaction == number for number in range(4)]
    expected = [brute_force(selection, probs[0, r].tolist(), over[r].tolist()) for r in rows]
    np.testing.assert_allclose(found[0], expected, rtol=1e-10)


@pytest.mark.parametrize("name", PACKAGED)
def test_each_member_is_summed_by_itself_and_certain_classes_give_the_arg_max(name):
    rng, selection = np.random.default_rng(0), load_selection(name.upper())
    probs, energy = rng.dirichlet(np.ones(5), (2, 4)), rng.uniform(0, 300, (4, 5))
    over = energy >= thresholds(selection, PARTICLE_CLASSES)
    found = topology_probability(selection, PARTICLE_CLASSES, np.zeros(4, int), probs, over, 1)
    assert found[:, 0] == pytest.approx([brute_force(selection, p, 1 * over) for p in probs])

    interaction, label = np.arange(600) // 3, rng.choice(5, 600, p=[0.1, 0.2, 0.2, 0.1, 0.4])
    energy = rng.uniform(0, 300, (600, 5))
    over = energy >= thresholds(selection, PARTICLE_CLASSES)
    certain = np.eye(5)[label][None]
    found = topology_probability(selection, PARTICLE_CLASSES, interaction, certain, over, 200)
    own = energy[np.arange(600), label]
    assert found.any()
    assert (
        found[0] == has_topology(selection, PARTICLE_CLASSES, interaction, label, own, 200)
    ).all()


@pytest.mark.parametrize(
    ("name", "particles", "passes"),
    [
        ("1muNp", [(2, 143.425), (4, 50), (4, 90), (3, 24.9)], True),
        ("1muNp", [(2, 143.4), (4, 50)], False),
        ("1muNp", [(2, 200), (4, 50), (0, 25)], False),
        ("1mu1p", [(2, 200), (4, 50), (4, 90)], False),
        ("1mu1p", [(2, 200), (4, 49), (4, 90)], True),
        ("numu_inclusive", [(2, 200), (3, 90), (0, 90)], True),
        ("numu_inclusive", [(2, 200), (2, 200)], False),
        ("1eNp", [(1, 25), (4, 50), (2, 100)], True),
        ("1eNp", [(1, 25)], False),
    ],
)
def test_the_packaged_selections_by_hand(name, particles, passes):
    label, energy = np.array(particles).T
    together = np.zeros(len(label), int)
    assert (
        has_topology(load_selection(name), PARTICLE_CLASSES, together, label, energy, 1) == passes
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variable: muon_energy", "the selection is empty"),
        ("primaries: {muon: {min: 0}}", "the selection is empty"),
        ("primaries: {moun: 1}", "unknown class 'primaries.moun'. Did you mean 'muon'"),
        ("primaries: {muon: {count: 1, min: 1}}", "either `count`"),
        ("primaries: {muon: {min: 2, max: 1}}", "nothing can pass"),
        ("primaries: {muon: 1.5}", "muon.count must be a whole number"),
        ("primaries: {muon: {count: 1, threshold: 50 MeV}}", "threshold must be a number"),
        ("primaries: {muon: {max: 99}, pion: {max: 99}}", "over 1,000 combinations"),
        ("primaries: [muon]", "must hold entries"),
        ("primaries: {muon: 1}\nbins: [2, 1]", "rising edges"),
        ("primaries: {muon: 1}\nbins: [0, .inf]", "bins must be a number"),
        ("primaries: {muon: 1}\nvariable: __import__('os')", "unknown variable"),
        ("primaries: {muon: 1}\nfiducial: 25", "true or false"),
        ("primaries: {muon: 1}\nparticle_cuts: {entropy: {}}", "needs a `min`"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=f"mine.yaml: .*{message}"):
        load_selection(tmp_path / "mine.yaml")
