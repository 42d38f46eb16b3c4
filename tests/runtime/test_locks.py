"""Locks, also on a file system that has no flock."""

import errno
import fcntl
import os
import socket

import pytest

from lightning_uq import InputError, TrialError
from lightning_uq.runtime.files import build_once, locks, sole_writer, stamp_of


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"])
def no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 0.4)


def as_left_by_another_host(lease):
    """The content of a lease, as if its holder had run elsewhere."""
    assert socket.gethostname() in lease.read_text()
    return lease.read_text().replace(socket.gethostname(), "elsewhere")


def test_a_holder_killed_on_another_host_is_replaced(tmp_path, no_flock, monkeypatch, caplog):
    monkeypatch.setattr(locks, "_QUIET_WAIT_SECONDS", 0.05)
    caplog.set_level("INFO", "lightning_uq")
    lease = tmp_path / ".locks" / "network.lease"
    with build_once(tmp_path / "network"):
        left = as_left_by_another_host(lease)
    (tmp_path / "network").rmdir()
    lease.write_text(left)
    with build_once(tmp_path / "network") as draft:
        (draft / "weights").write_text("whole")
    assert (tmp_path / "network" / "weights").read_text() == "whole"
    assert f"delete {lease}" in caplog.text


def test_a_holder_that_lost_its_lease_leaves_the_draft_to_the_next(tmp_path, no_flock):
    lease = tmp_path / ".locks" / "network.lease"
    with pytest.raises(TrialError, match="took over"), build_once(tmp_path / "network") as draft:  # noqa: PT012
        lease.unlink()
        lease.write_text("another process")
        (draft / "weights").write_text("half")
    assert not (tmp_path / "network").exists()
    assert (draft / "weights").exists()


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_second_writer_is_refused_while_the_first_lives(tmp_path, monkeypatch, has_flock):
    if not has_flock:
        monkeypatch.setattr(fcntl, "flock", lambda *_: os.close(-1))
        monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)
    with (
        sole_writer(tmp_path / "a.h5", None),
        sole_writer(tmp_path / "b.h5", None),
        pytest.raises(InputError, match=r"another command is writing .*a\.h5"),
        sole_writer(tmp_path / "a.h5", None),
    ):
        pass
    assert not list(tmp_path.iterdir())


def test_a_result_that_came_after_the_start_is_not_replaced(tmp_path):
    before = stamp_of(tmp_path / "a.h5")
    (tmp_path / "a.h5").touch()
    with pytest.raises(InputError, match="just written"), sole_writer(tmp_path / "a.h5", before):
        pass


def test_only_the_drafts_of_the_same_output_are_cleared(tmp_path):
    for name in ("a.h5", "a.h5-2"):
        (tmp_path / f".partial-{name}-12345678").mkdir()
        (tmp_path / f".partial-{name}-12345678" / name).touch()
    with sole_writer(tmp_path / "a.h5", None):
        assert [path.name for path in tmp_path.glob(".partial-*")] == [".partial-a.h5-2-12345678"]
