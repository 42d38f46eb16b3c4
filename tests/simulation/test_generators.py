from collections import Counter

import numpy as np
import pytest
from scipy import stats

from lightning_uq.simulation.generators import add_ood_particle, multi, single


def test_multi_follows_the_mpv_and_mpr_tables():
    rng = np.random.default_rng(0)
    sizes = set()
    for _ in range(500):
        primaries = multi(rng, 100)
        vertex = [each for each in primaries if each.interaction == 0]
        rain = primaries[len(vertex) :]
        species = Counter(abs(each.pdg) for each in vertex)
        sizes.add((len(vertex), len(rain)))
        assert species[11] + species[13] == 1
        assert max(species[111], species[211], species[2212] / 2) <= 2
        assert len({tuple(each.position) for each in primaries}) == 1 + len(rain)
        soft = [each.kinetic_energy for each in rain if each.pdg in (11, 22)]
        assert len(soft) <= 2
        assert all(50 <= energy <= 100 for energy in soft)
    assert sizes == {(v, r) for v in range(2, 7) for r in range(3, 7)}


def test_single_particles_are_balanced_and_isotropic():
    rng = np.random.default_rng(0)
    particles = [single(rng, 100)[0] for _ in range(3000)]
    species = Counter(abs(each.pdg) for each in particles)
    assert species.keys() == {22, 11, 13, 211, 2212}
    assert stats.chisquare(list(species.values())).pvalue > 0.001
    for cosines in np.transpose([each.direction for each in particles]):
        assert stats.kstest(cosines, stats.uniform(-1, 2).cdf).pvalue > 0.001


def test_a_pair_is_two_unlike_charged_particles_from_one_point_within_five_degrees():
    rng = np.random.default_rng(0)
    for _ in range(200):
        first, second = add_ood_particle(rng, single(rng, 100.0), "pair")
        assert len({abs(first.pdg), abs(second.pdg)} - {22}) == 2
        assert (first.position == second.position).all()
        assert np.linalg.norm(second.direction) == pytest.approx(1)
        assert first.direction @ second.direction >= np.cos(np.radians(5))
