"""What the outputs hold: the source's ids in each format, their warnings, and what made them."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import h5py
import numpy as np
import pandas
import pytest
import uproot

from lightning_uq import InputError, __version__
from lightning_uq.cli import main
from lightning_uq.data import PARTICLE_CLASSES, open_events, prepare, write_events
from lightning_uq.experiment import Run, calibrate, duq, evaluate, predict
from lightning_uq.results.prediction_formats import FORMATS, read_attributes
from tests import commands
from tests.data.readers.larcv_files import particles, write_larcv2, write_larcv3
from tests.factories import read_predictions, write_rows

BIG = 2**60 + 1
IDS = ["run", "subrun", "event_id", "particle_id"]
CLUSTERS = [[(1, 1, z, 2.0) for z in range(4)], [(5, y, 9, 7.0) for y in range(3)]]


def read_table(path):
    if path.suffix == ".csv":
        return pandas.read_csv(path, engine="pyarrow")
    if path.suffix == ".parquet":
        return pandas.read_parquet(path)
    if path.suffix == ".root":
        with uproot.open(path) as file:
            assert file["predictions"].classname == "TTree"
            return pandas.DataFrame(file["predictions"].arrays(library="np"))
    table = {}
    for name, values in read_predictions(path).items():
        if values.ndim == 2:
            table |= {f"{name}_{each}": values[:, n] for n, each in enumerate(PARTICLE_CLASSES)}
        elif name != "files":
            table[name] = values
    return pandas.DataFrame(table)


def with_ids(event, number):
    ids = BIG - np.arange(len(event.particles))
    truth = replace(event.particles, particle_id=ids, variables={"dedx": ids % 7 / 3})
    return replace(event, particles=truth, run=9000, subrun=number % 2, event_id=BIG + number // 2)


def write_container(kind, folder):
    """Two events of a muon (id 8, 8 MeV) and a proton (id 5, 21 MeV). Return their ids too."""
    numbers, table = [BIG + 1, BIG], np.concatenate(CLUSTERS)
    if kind.startswith("larcv"):
        write, truth = {"larcv2": write_larcv2, "larcv3": write_larcv3}[kind], particles([13, 2212])
        for number in numbers:
            write(
                folder / str(number),
                number,
                cluster3d_a=CLUSTERS,
                particle_a=truth | {"id": [8, 5]},
            )
    elif kind == "pilarnet_m":
        cluster = [[4, 8, 8, 0, 1, 2], [3, 5, 5, 0, 1, 4]]
        points, extra = np.pad(table, [(0, 0), (0, 4)]), np.full((2, 5), -1)
        write_rows(
            folder / "m.h5", point=[points] * 2, cluster=[cluster] * 2, cluster_extra=[extra] * 2
        )
        return {"event": [0, 1]}
    else:
        both = np.tile(table, (2, 1))
        labels = {
            "particle": ([8] * 4 + [5] * 3) * 2,
            "pid": ([2] * 4 + [4] * 3) * 2,
            "semantic": 1,
        }
        ids = {"run": 1, "subrun": 0, "event": np.repeat(numbers, 7)}
        np.savez(folder / "a.npz", coords=both[:, :3], energy=both[:, 3], **labels, **ids)
        if kind == "store":
            prepare(folder / "a.npz", folder / "a.h5")
            (folder / "a.npz").unlink()
    return {"run": 1, "subrun": 0, "event_id": numbers}


@pytest.mark.parametrize("kind", ["larcv2", "larcv3", "pilarnet_m", "npz", "store"])
def test_a_merge_on_the_ids_returns_every_row_rightly(trained, tmp_path, kind):
    (tmp_path / "in").mkdir()
    events = pandas.DataFrame(write_container(kind, tmp_path / "in"))
    truth = pandas.DataFrame({"particle_id": [8, 5], "pid": [2, 4], "deposited": [8.0, 21.0]})
    own = events.merge(truth, how="cross")
    assert predict(trained(), tmp_path / "in", tmp_path / "p.parquet") == 4
    keys = [*events, "particle_id"]
    merged = own.merge(read_table(tmp_path / "p.parquet"), on=keys, validate="one_to_one")
    assert len(merged) == 4
    assert merged["label"].tolist() == merged["pid"].tolist()
    assert merged["energy"].tolist() == pytest.approx(merged["deposited"].tolist())


@pytest.mark.slow
def test_every_format_has_the_same_table_and_attributes(trained, multi_events, tmp_path):
    run, paths = trained("method=mc_dropout"), [tmp_path / "bare.h5", tmp_path / "ids.h5"]
    write_events(paths[0], multi_events[100:101])
    write_events(paths[1], [replace(with_ids(multi_events[101], 0), weight=0.1)])
    write_events(tmp_path / "none.h5", [])
    for format in FORMATS:
        predict(run, tmp_path / "none.h5", tmp_path / f"p.{format}")
        assert read_table(tmp_path / f"p.{format}")["calibrated_probs_muon"].empty
        predict(run, paths, tmp_path / f"p.{format}")
    table, attributes = read_table(tmp_path / "p.h5"), read_attributes(tmp_path / "p.h5")
    by_file = table.groupby("file")[["event_id", "weight"]].first()
    assert by_file.to_dict("list") == {"event_id": [-1, BIG], "weight": [1, 0.1]}
    assert (attributes["version"], attributes["files"]) == (__version__, list(map(str, paths)))
    for format in FORMATS[1:]:
        found = read_table(tmp_path / f"p.{format}")
        pandas.testing.assert_frame_equal(found, table, check_like=True, check_exact=True)
        assert read_attributes(tmp_path / f"p.{format}") == attributes
    with pytest.raises(InputError, match="Make them agree"):
        predict(run, paths, tmp_path / "p.csv", format="root")


@pytest.mark.slow
def test_the_program_with_its_short_start_gives_the_same_file(trained, multi_events, tmp_path):
    run, events = trained("method=mc_dropout"), tmp_path / "a.h5"
    write_events(events, multi_events[100:101])
    rows = predict(run, events, tmp_path / "here.csv")
    output = commands.run("predict", run.path, events, "--output", tmp_path / "there.csv")
    assert f"Wrote {rows} rows" in output
    pandas.testing.assert_frame_equal(
        *(read_table(tmp_path / f"{n}.csv") for n in ("here", "there"))
    )


@pytest.mark.slow
def test_a_file_marks_untrained_kinds_and_carries_its_warnings(trained, multi_events, tmp_path):
    run, output = trained(), tmp_path / "p.h5"
    events = multi_events[100:110]
    for name, chosen in {"geometric": events, "more": multi_events[60:80]}.items():
        bare = [replace(e, particles=replace(e.particles, start=None, end=None)) for e in chosen]
        write_events(tmp_path / f"{name}.h5", bare)
    write_events(tmp_path / "like.h5", events)

    def verdict(name):
        predict(run, tmp_path / f"{name}.h5", output)
        found = read_attributes(output)
        return found["set_guaranteed"], "end points" in found["warnings"]

    assert verdict("like") == (True, False)
    rows = read_predictions(output)
    shape = np.array(
        [events[e].particles.shape[i] for e, i in zip(rows["event"], rows["item"], strict=True)]
    )
    assert set(shape[rows["valid"]]) == {0, 1}
    assert set(shape[~rows["valid"]]) == {2, 3}
    assert verdict("geometric") == (False, True)
    assert not evaluate(run, [f"data.path={tmp_path / 'geometric.h5'}"])["conformal"]["guaranteed"]
    # The guarantee is for events like those of the calibration, whatever trained the network.
    calibrate(run, [tmp_path / "more.h5"])
    found = [verdict(name) for name in ("geometric", "like", "more")]
    assert found == [(True, True), (False, False), (False, True)]


@pytest.mark.slow
def test_a_run_says_what_made_it_and_where_each_event_went(quick, multi_events, tmp_path):
    path = tmp_path / "ids.h5"
    write_events(path, map(with_ids, multi_events[:40], range(40)))
    words = ["fit", "--config", "mpv", *quick, f"data.path={path}", "trainer.max_epochs=1"]
    assert main(words) == 0
    (record_path,) = tmp_path.glob("out/*/run.json")
    record, run = json.loads(record_path.read_text()), Run(record_path.parent)
    assert record["command"].split() == ["lightning-uq", *words]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(record["date"])).days == 0
    assert record["commit"] is None or len(record["commit"]) == 40
    with h5py.File(run.path / "splits.h5") as file:
        splits = {
            part: {n: each[:] for n, each in file[part].items()}
            for part in record["data"]["events"]
        }
    assert sorted(np.concatenate([each["event"] for each in splits.values()])) == list(range(40))
    for part, columns in splits.items():
        assert len(columns["event"]) == record["data"]["events"][part]
        np.testing.assert_array_equal(columns["event_id"], BIG + columns["event"] // 2)

    duq(run, ["duq.passes=4", "duq.items=20"])
    events = open_events(path)
    for table in map(read_table, (run.path / "predictions.h5", run.path / "studies/duq_items.csv")):
        assert set(table["event"]) <= set(splits["test"]["event"])
        for row in table.head(20).itertuples():
            event = events[row.event]
            expected = [
                event.run,
                event.subrun,
                event.event_id,
                event.particles.particle_id[row.item],
            ]
            assert [getattr(row, name) for name in IDS] == expected
            assert row.dedx == event.particles.variables["dedx"][row.item]
            assert row.kinetic_energy == event.particles.kinetic_energy[row.item]
