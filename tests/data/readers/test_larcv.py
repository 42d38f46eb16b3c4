from functools import partial

import h5py
import pytest

from lightning_uq import InputError
from lightning_uq.data import Products, describe, open_events
from tests.data.readers.larcv_files import GRID, particles, write_larcv2, write_larcv3

A, B, C = (6, 0, 1), (0, 10, 2), (3, 4, 12)


def valued(*values):
    return [(*place, value) for place, value in zip((A, B, C), values, strict=False)]


@pytest.fixture(params=[write_larcv2, write_larcv3])
def write(request, tmp_path):
    return partial(request.param, tmp_path / "events.data")


def test_a_grid_that_is_not_a_cube_and_a_voxel_that_repeats(write):
    (event,) = open_events(write(sparse3d_data=[*valued(1, 2, 3), (*A, 4)]))
    assert event.coords.tolist() == [list(place) for place in (A, B, C, A)]
    assert (event.grid, event.energy.tolist(), event.semantic) == (GRID, [1, 2, 3, 4], None)


@pytest.mark.parametrize(
    ("product", "scheme", "classes"),
    [
        ("sparse3d_fivetypes", "auto", [1, 0, 2]),
        ("sparse3d_data_semantics", "auto", [0, 2, 4]),
        ("sparse3d_label", "OLD", [1, 0, 2]),
        ("sparse3d_fivetypes", "new", [0, 2, 4]),
    ],
)
def test_both_semantic_schemes_in_any_voxel_order(write, product, scheme, classes):
    path = write(sparse3d_data=valued(1, 1, 1), **{product: valued(0, 2, 4)[::-1]})
    (event,) = open_events(path, products=Products(semantic_scheme=scheme))
    assert event.semantic.tolist() == classes


def test_a_scheme_is_never_guessed(write):
    with pytest.raises(InputError, match=r"does not say what its codes mean.*semantic_scheme"):
        open_events(write(sparse3d_data=valued(1), sparse3d_label=valued(2)))


def test_a_doubt_about_products_is_named_and_can_be_settled(write):
    path = write(sparse3d_reco=valued(1), sparse3d_true=valued(2))
    with pytest.raises(InputError, match=r"could each be.*data\.products\.energy=sparse3d_reco"):
        open_events(path)
    with pytest.raises(InputError, match="Did you mean sparse3d_true"):
        open_events(path, products=Products(energy="sparse3d_treu"))
    assert open_events(path, products=Products(energy="true"))[0].energy.tolist() == [2]


def test_clusters_alone_give_the_image(write):
    path = write(
        cluster3d_mcst=[[(*A, 1), (*B, 2)], [(*B, 5)]], particle_mcst=particles([13, 2212])
    )
    (event,) = open_events(path)
    found = zip(map(tuple, event.coords.tolist()), event.energy, event.particle, strict=True)
    assert set(found) == {(A, 1, 0), (B, 7, 1)}
    assert describe(path)["tasks"] == ["single", "mpv"]


def test_a_shared_voxel_goes_to_the_particle_of_its_class_and_losses_are_counted(write):
    path = write(
        sparse3d_data=valued(9, 9),
        sparse3d_data_semantics=valued(1, 3, 1),
        cluster3d_mcst=[valued(9, 8, 1), [(*B, 1)], []],
        particle_mcst=particles([13, 11], shape=[1, 3]),
    )
    assert open_events(path)[0].particle.tolist() == [0, 1]
    assert describe(path)["notes"] == {
        "semantic labels were left out, as the image lacks their voxels": 1,
        "voxels are in several clusters, and were given to one": 1,
        "cluster voxels were left out, as the image lacks them": 1,
    }


def test_other_species_stay_unscored_and_secondaries_are_not_primary(write):
    truth = particles([321, 1000010030, -211], parent_trackid=[1, 1, 3])
    path = write(cluster3d_mcst=[[voxel] for voxel in valued(1, 1, 1)], particle_mcst=truth)
    found = open_events(path)[0].particles
    assert (found.pid.tolist(), found.primary.tolist()) == ([-1, -1, 3], [True, False, True])


@pytest.mark.parametrize("unset", [2**16 - 1, 2**63 - 1])
def test_a_particle_of_several_clusters_and_ids_that_are_unset(tmp_path, unset):
    path = write_larcv2(
        tmp_path / "events.root",
        sparse3d_pcluster=valued(1, 1, 1),
        cluster3d_pcluster=[[voxel] for voxel in valued(1, 1, 1)],
        particle_pcluster=particles(
            [11, 22, 13], group_id=[1, 1, unset], interaction_id=[4, 4, unset]
        ),
    )
    (event,) = open_events(path)
    assert event.particle.tolist() == [0, 0, 1]
    assert event.particles.pdg.tolist() == [22, 13]
    assert event.particles.interaction.tolist() == [4, -1]


@pytest.mark.parametrize(
    ("products", "message"),
    [
        ({"sparse3d_data": valued(1, float("nan"))}, "voxel 1 has energy nan"),
        ({"cluster3d_mcst": [valued(3), valued(-1)]}, "has energy -1"),
        ({"sparse3d_data": [(7, 11, 13, 1)]}, "outside"),
        ({"sparse3d_data": valued(1), "sparse3d_fivetypes": valued(9)}, "9 is not a semantic"),
        (
            {"cluster3d_mcst": [valued(1)], "particle_mcst": particles([13, 13])},
            "1 clusters do not match 2 particles",
        ),
    ],
)
def test_a_fault_names_the_file_entry_and_cause(write, products, message):
    with pytest.raises(InputError, match=rf"events\.data, entry 0: .*{message}"):
        open_events(write(**products))[0]


@pytest.mark.parametrize(("count", "message"), [(4 * 10**9, "past the limit"), (2, "which has 1")])
def test_a_count_is_checked_before_anything_is_allocated(tmp_path, count, message):
    path = write_larcv3(tmp_path / "events.h5", sparse3d_data=valued(1))
    with h5py.File(path, "r+") as file:
        file["Data/sparse3d_data_group/voxel_extents"][0] = (0, count)
    with pytest.raises(InputError, match=message):
        open_events(path)[0]
