"""Resuming, with stored events in place of Geant4."""

import pytest

from lightning_uq.data import open_events
from lightning_uq.simulation import pieces
from tests.factories import assert_same_event


@pytest.fixture
def write(multi_events, tmp_path, monkeypatch):
    """Each piece is one event. It returns the numbers of the events that had to be made."""
    monkeypatch.setattr(pieces, "_PIECE_SECONDS", 0)
    monkeypatch.setattr(pieces, "_PIECE_SHARE", 0)

    def write(count, seed=0, stop_at=None):
        made = []

        def make(numbers):
            for number in numbers:
                if number == stop_at:
                    raise KeyboardInterrupt
                made.append(number)
                yield multi_events[10 * seed + number]

        pieces.write_resumably(tmp_path / "a.h5", count, make, {"generator": "multi", "seed": seed})
        expected = multi_events[10 * seed :][:count]
        for pair in zip(open_events(tmp_path / "a.h5"), expected, strict=True):
            assert_same_event(*pair)
        assert list(tmp_path.iterdir()) == [tmp_path / "a.h5"]
        return made

    with pytest.raises(KeyboardInterrupt):
        write(5, stop_at=3)
    assert not (tmp_path / "a.h5").exists()
    return write


@pytest.mark.parametrize(("count", "made"), [(5, [3, 4]), (2, [])])
def test_saved_events_are_not_made_again(write, count, made):
    assert write(count) == made


def test_another_seed_takes_none_of_them(write):
    assert write(2, seed=1) == [0, 1]


def test_a_damaged_piece_is_made_again(write, tmp_path):
    (piece,) = tmp_path.glob(".partial-a.h5/*/1.h5")
    piece.write_bytes(piece.read_bytes()[:3000])
    assert write(4) == [1, 2, 3]
