import h5py
import pytest

from lightning_uq import InputError
from lightning_uq.data import open_events, write_events
from tests.factories import event_of, line


@pytest.fixture
def folder(tmp_path):
    for name, sizes in {"a.h5": [1, 2], "b.h5": [], "deep/C.HDF5": [3], ".hidden.h5": [9]}.items():
        write_events(tmp_path / name, [event_of(line((0, 0, 0), (1, 0, 0), n)) for n in sizes])
    (tmp_path / "a_points.npy").write_bytes(b"sidecar")
    return tmp_path


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        (["."], [1, 2, 3]),
        (["a*"], [1, 2]),
        (["deep", "b.h5", "a.h5"], [3, 1, 2]),
        (["a.h5", "deep/../a.h5", "*.h5"], [1, 2]),
    ],
)
def test_files_folders_globs_and_lists(folder, names, sizes):
    assert [len(event) for event in open_events([folder / name for name in names])] == sizes


def test_the_format_comes_from_the_content(folder):
    assert len(open_events((folder / "a.h5").rename(folder / "[events].root"))) == 2


def test_missing_and_foreign_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"holds no \.h5"):
        open_events(tmp_path)
    with pytest.raises(InputError, match=r"absent\.h5: no such file"):
        open_events(tmp_path / "absent.h5")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["jets"] = [1]
    with pytest.raises(InputError, match="It holds: jets"):
        open_events(tmp_path / "other.h5")
