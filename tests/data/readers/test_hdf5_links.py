"""HDF5 files whose data lies in other files, or behind a plugin filter."""

import hashlib
import shutil
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.data import open_events, write_events
from lightning_uq.data.loading.array_dataset import ArraySource
from lightning_uq.data.loading.fingerprint import identify
from lightning_uq.data.readers import open_files
from lightning_uq.data.readers.hdf5_links import linked_files
from lightning_uq.scoring import score
from tests.data.readers.larcv_files import write_larcv3
from tests.factories import event_of, line, write_pilarnet_m

PROBS, LABEL = np.array([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7], [0.6, 0.4]]), np.array([0, 1, 1, 1])


def event(energy):
    return event_of(line((0, 0, 0), (1, 0, 0), 1), energy=[energy], interaction=[0], primary=[1])


# For each format: how to write one voxel of some energy, and the dataset that holds it.
FORMATS = {
    "store": (lambda path, e: write_events(path, [event(e)]), "voxels"),
    "pilarnet_m": (lambda path, e: write_pilarnet_m(path, [event(e)]), "point"),
    "larcv3": (
        lambda path, e: write_larcv3(path, sparse3d_data=[(0, 0, 0, e)]),
        "Data/sparse3d_data_group/voxels",
    ),
}


def external_link(file, name, source):
    file[name] = h5py.ExternalLink(source.name, name)


def soft_link(file, name, source):
    file["elsewhere"] = h5py.ExternalLink(source.name, "/")
    file[name] = h5py.SoftLink(f"/elsewhere/{name}")


def virtual(file, name, source):
    with h5py.File(source) as other:
        layout = h5py.VirtualLayout(other[name].shape, other[name].dtype)
    layout[:] = h5py.VirtualSource(source.name, name, layout.shape)
    file.create_virtual_dataset(name, layout)


def link(path, name, source, how):
    with h5py.File(shutil.copy(source, path), "r+") as file:
        del file[name]
        how(file, name, source)
    return path


def predictions(path, label=LABEL):
    with h5py.File(path, "w") as file:
        file.update({"probs": PROBS, "label": label})
    return path


def sha256(path):
    return identify(open_files([path])[0], path.parent / "cache").sha256


@pytest.mark.parametrize("how", [external_link, soft_link, virtual])
@pytest.mark.parametrize("kind", FORMATS)
def test_identity_follows_what_is_read_and_a_lost_source_is_named(tmp_path, kind, how):
    (write, name), source = FORMATS[kind], tmp_path / "a" / "source.h5"
    source.parent.mkdir()
    write(source, 1)
    assert sha256(source) == hashlib.sha256(source.read_bytes()).hexdigest()
    before = sha256(link(tmp_path / "a" / "events.h5", name, source, how))
    moved = source.parent.rename(tmp_path / "b")
    assert sha256(moved / "events.h5") == before
    write(moved / "source.h5", 2)
    assert open_events(moved / "events.h5")[0].energy.tolist() == [2]
    assert sha256(moved / "events.h5") != before
    (moved / "source.h5").unlink()
    with pytest.raises(InputError, match=r"events\.h5: .*source\.h5, which is missing"):
        open_events(moved / "events.h5")


def test_a_symbolic_link_is_its_target_and_an_unread_link_does_not_count(tmp_path):
    for energy in (1, 2):
        write_events(target := tmp_path / f"{energy}.h5", [event(energy)])
        with h5py.File(target, "r+") as file:
            file["notes"] = h5py.ExternalLink("absent.h5", "/")
        (path := tmp_path / "latest.h5").unlink(missing_ok=True)
        path.symlink_to(target)
        assert open_events(path)[0].energy.tolist() == [energy]
        assert sha256(path) == hashlib.sha256(target.read_bytes()).hexdigest()


def test_external_storage_counts_and_must_be_whole(tmp_path):
    write_events(path := tmp_path / "events.h5", [event(1)])
    with h5py.File(path, "r+") as file:
        rows = file.pop("voxels")[:]
        file.create_dataset("voxels", data=rows, external=(raw := tmp_path / "voxels.bin"))
    before, rows["energy"] = sha256(path), 2
    raw.write_bytes(rows.tobytes())
    assert open_events(path)[0].energy.tolist() == [2]
    assert sha256(path) != before
    raw.write_bytes(rows.tobytes()[:6])
    with pytest.raises(InputError, match=r"voxels\.bin, which is cut short"):
        open_events(path)


@pytest.mark.parametrize("how", [external_link, virtual])
def test_predictions_whose_source_has_moved_are_refused(tmp_path, how):
    source = predictions(tmp_path / "source.h5")
    path = link(tmp_path / "all.h5", "label", source, how)
    outer = link(tmp_path / "outer.h5", "label", path, how)
    assert score(outer)["accuracy"] == 0.75
    source.rename(tmp_path / "moved.h5")
    for each in (path, outer):
        with pytest.raises(InputError, match=r"source\.h5, which is missing"):
            score(each)


def test_a_users_task_does_not_read_a_lost_source(tmp_path):
    path = link(tmp_path / "all.h5", "label", predictions(tmp_path / "source.h5"), virtual)
    (tmp_path / "source.h5").unlink()
    with pytest.raises(InputError, match=r"source\.h5, which is missing"):
        ArraySource(None, None, 2, [], "*.h5", "").open([path])


def test_a_virtual_dataset_with_holes_is_refused(tmp_path):
    path = link(tmp_path / "all.h5", "label", predictions(tmp_path / "source.h5"), virtual)
    predictions(tmp_path / "source.h5", LABEL[:3])
    with pytest.raises(InputError, match=r"source\.h5 now has shape \(3,\)"):
        score(path)
    with h5py.File(tmp_path / "source.h5", "w"), pytest.raises(InputError, match=r"source\.h5"):
        score(path)
    with pytest.raises(InputError, match="has no dataset 'label'"):
        score(path)

    predictions(tmp_path / "source.h5")
    layout = h5py.VirtualLayout((4,), int)
    layout[:3] = h5py.VirtualSource("source.h5", "label", (4,))[:3]
    with h5py.File(path, "r+") as file:
        del file["label"]
        file.create_virtual_dataset("label", layout)
    with pytest.raises(InputError, match="only 3 of its 4 values"):
        score(path)


@pytest.mark.parametrize("name", ["source.h5", "/no/such/folder/source.h5"])
@pytest.mark.parametrize("is_virtual", [False, True])
def test_a_source_is_found_where_hdf5_finds_it(tmp_path, monkeypatch, name, is_virtual):
    folders = [tmp_path / each for each in ("link", "working", "real")]
    for number, folder in enumerate(folders):
        folder.mkdir()
        predictions(folder / "source.h5", [number])
    with h5py.File(tmp_path / "real" / "all.h5", "w") as file:
        if is_virtual:
            layout = h5py.VirtualLayout((1,), int)
            layout[:] = h5py.VirtualSource(name, "label", (1,))
            file.create_virtual_dataset("label", layout, fillvalue=-1)
        else:
            file["label"] = h5py.ExternalLink(name, "label")
    (tmp_path / "link" / "all.h5").symlink_to(tmp_path / "real" / "all.h5")
    monkeypatch.chdir(tmp_path / "working")
    for _ in folders:
        with h5py.File(tmp_path / "link" / "all.h5", locking=False) as file:
            (found,) = linked_files(file, ["label"])
            assert found.parent == folders[file["label"][0]]
        found.unlink()


def test_a_numbered_series_of_sources(tmp_path):
    sources = [predictions(tmp_path / f"part{number}.h5") for number in range(2)]
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (4,), (4,))
    mappings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    mappings.set_virtual(space, b"part%b.h5", b"label", h5py.h5s.create_simple((4,)))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        h5py.h5d.create(file.id, b"label", h5py.h5t.NATIVE_INT64, space, dcpl=mappings)
    with h5py.File(tmp_path / "all.h5", locking=False) as file:
        assert linked_files(file, ["label"]) == sources
        assert file["label"][:].tolist() == [*LABEL, *LABEL]


def test_an_unknown_filter_is_not_called_damage(tmp_path):
    with h5py.File(predictions(tmp_path / "theirs.h5"), "r+") as file:
        del file["label"]
        label = file.create_dataset("label", (4,), int, compression=300, allow_unknown_filter=True)
        label.id.write_direct_chunk((0,), LABEL.tobytes())
    with pytest.raises(InputError, match="HDF5_PLUGIN_PATH"):
        score(tmp_path / "theirs.h5")


@pytest.mark.slow
def test_plugin_filters_are_read_in_a_process_that_has_not_imported_them(tmp_path):
    write_events(path := tmp_path / "events.h5", [event(3)] * 200)
    with h5py.File(path, "r+") as file:
        for name, compression in {
            "voxels": hdf5plugin.Zstd(),
            "events": hdf5plugin.Blosc(),
        }.items():
            file.create_dataset(name, data=file.pop(name)[:], compression=compression)
    code = f"from lightning_uq.data import open_events as o; print(o({str(path)!r})[199].energy)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[3.]"


@pytest.mark.parametrize("layout", [{"chunks": (2,)}, {}], ids=["half written", "never written"])
def test_predictions_that_a_killed_job_left_unwritten_are_refused(tmp_path, layout):
    with h5py.File(tmp_path / "p.h5", "w") as file:
        file["probs"] = np.tile([0.3, 0.7], (4, 1))
        file.create_dataset("label", (4,), "i8", **layout)
        if layout:
            file["label"][:2] = 1
    with pytest.raises(InputError, match="'/label' were never written"):
        score(tmp_path / "p.h5")
    with h5py.File(tmp_path / "p.h5", "a") as file:
        del file["label"]
        file.create_dataset("label", (4,), "i8", chunks=(2,), fillvalue=-1)[:2] = 1
    assert score(tmp_path / "p.h5")["items"] == 2
