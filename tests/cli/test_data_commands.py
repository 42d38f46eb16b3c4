import json

import numpy as np
import pytest
from torch.utils.data import DataLoader

from lightning_uq.cli import main
from lightning_uq.data import open_events
from tests.data.readers.larcv_files import write_larcv2, write_larcv3
from tests.factories import write_pilarnet_m, write_rows

IMAGE = [(1, 2, 3, 0.5)]


def refused(tmp_path, capsys):
    """What both commands say of bad.h5."""
    path, said = str(tmp_path / "bad.h5"), set()
    for command in (["describe", path], ["prepare", path, "--output", str(tmp_path / "out.h5")]):
        assert main(command) == 2
        out, err = capsys.readouterr()
        assert (out, len(err.splitlines())) == ("", 1)
        assert path in err
        said.add(err)
    assert {each.name for each in tmp_path.iterdir()} <= {"bad.h5"}
    (message,) = said
    return message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"x,y,z\n1,2,3\n", "none of the formats"),
        (b"\x89HDF\r\n\x1a\n\0", "cut short"),
    ],
)
def test_a_file_that_is_not_data(tmp_path, capsys, content, cause):
    if content is not None:
        (tmp_path / "bad.h5").write_bytes(content)
    assert cause in refused(tmp_path, capsys)


@pytest.mark.parametrize("write", [write_larcv2, write_larcv3])
def test_truncated_and_2d_files(tmp_path, capsys, write):
    path = write(tmp_path / "bad.h5", sparse3d_data=IMAGE)
    path.write_bytes(path.read_bytes()[:-300])
    assert "truncated" in refused(tmp_path, capsys)
    write(path, sparse2d_data=IMAGE)
    assert "2D images only" in refused(tmp_path, capsys)


def test_a_fault_in_a_later_entry_leaves_no_output(tmp_path, capsys):
    points = [np.ones(8), np.full(8, -1)]
    write_rows(tmp_path / "bad.h5", point=points, cluster=[[1, 0, 0, 0, 1]] * 2)
    assert "entry 1: voxel 0 has energy -1" in refused(tmp_path, capsys)


def test_describe_prints_only_json_and_takes_product_names(tmp_path, capsys):
    path = write_larcv3(tmp_path / "a.h5", sparse3d_a=IMAGE, sparse3d_b=IMAGE * 3)
    assert main(["describe", str(path), "--json", "data.products.energy=b"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["format"], found["voxels"], found["energy"]) == ("larcv3", 3, 1.5)
    assert (found["grid"], found["tasks"], found["semantic"]) == ([7, 11, 13], [], None)


def test_prepare_replaces_only_its_own_output(multi_events, tmp_path, capsys):
    first, second = (str(write_pilarnet_m(tmp_path / n, multi_events[:3])) for n in "ab")
    store = str(tmp_path / "store.h5")
    assert main(["prepare", first, "--output", store]) == 0
    assert main(["prepare", first, second, "--output", store]) == 0
    assert len(open_events(store)) == 6
    assert main(["prepare", first, "--output", second]) == 2
    assert main(["prepare", store, "--output", store]) == 2
    assert [len(open_events(path)) for path in (second, store)] == [3, 6]


def test_open_files_are_safe_in_loader_workers(multi_events, small_store, tmp_path):
    paths = [
        write_larcv2(tmp_path / "a.root", sparse3d_data=IMAGE),
        write_larcv3(tmp_path / "b.h5", sparse3d_data=IMAGE * 2),
        write_pilarnet_m(tmp_path / "c.h5", multi_events[:9]),
        small_store,
    ]
    events = open_events(paths)
    sums = [event.energy.sum() for event in events]
    loader = DataLoader(events, batch_size=None, num_workers=2, collate_fn=lambda e: e.energy.sum())
    assert list(loader) == sums
