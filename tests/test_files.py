import time
from concurrent.futures import ThreadPoolExecutor

from lightning_uq.files import build_once


def test_a_folder_asked_for_at_once_is_built_once_and_seen_whole(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "result").write_text("whole")

    def ask(_):
        build_once(tmp_path / "shared", build)
        return (tmp_path / "shared" / "result").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["whole"] * 4
    assert len(builds) == 1
