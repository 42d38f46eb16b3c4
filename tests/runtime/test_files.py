import time
from concurrent.futures import ThreadPoolExecutor

from lightning_uq.runtime.files import build_once


def test_a_folder_asked_for_at_once_is_built_once_and_seen_whole(tmp_path):
    builds = []

    def ask(_):
        with build_once(tmp_path / "shared") as draft:
            if draft:
                builds.append(draft)
                time.sleep(0.1)
                (draft / "result").write_text("whole")
        return (tmp_path / "shared" / "result").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(4))) == ["whole"] * 4
    assert len(builds) == 1
