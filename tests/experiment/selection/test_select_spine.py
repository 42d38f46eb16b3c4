"""Files made by SPINE's own writer, with results worked by hand."""

import json

import numpy as np
import pandas
import pyhf
import pytest
import uproot
from spine.data import (
    ObjectList,
    RecoInteraction,
    RecoParticle,
    RunInfo,
    TruthInteraction,
    TruthParticle,
)
from spine.io.write import HDF5Writer

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.experiment import select

QUIET = ["wandb.mode=disabled", "report.enabled=false"]
MASSES = {2: 105.658, 3: 139.57, 4: 938.272, 5: 493.677}
# For each primary: its true class and energy, its scores, and its energy by range as each track.
MUON = 2, 300, [0, 0, 0.9, 0.1, 0, 0], [250, 270, 600, 450]
PROTON = 4, 80, [0, 0, 0.1, 0.1, 0.7, 0.1], [30, 24, 80, 60]
PION = 3, 200, [0, 0, 0.8, 0.2, 0, 0], [190, 200, 400, 300]
MISSED = 2, 300, [0, 0, 0.2, 0.8, 0, 0], [300, 320, 600, 450]
SIGNAL, BACKGROUND, LOST = [MUON, PROTON], [PION, PROTON], [MISSED, PROTON]


def match(number, overlap=1):
    return {"match_ids": np.int32([number]), "match_overlaps": np.float32([overlap])}


def products(interactions):
    """Truth is numbered backwards, so that only the matches can pair the two."""
    found = {name: [] for name in ("reco_particles", "truth_particles")}
    for number, primaries in enumerate(interactions):
        for pid, energy, scores, by_range in primaries:
            row, per_pid = len(found["reco_particles"]), np.float32([np.nan, np.nan, *by_range])
            common = {"is_primary": True, "shape": 1, "is_contained": True}
            best = int(np.argmax(scores))
            found["reco_particles"].append(
                RecoParticle(
                    **common | match(50 - row),
                    **{"id": row, "interaction_id": number, "pid": best, "length": float(energy)},
                    **{"pid_scores": np.float32(scores), "calo_ke": 0.9 * energy},
                    **{"csda_ke_per_pid": per_pid, "csda_ke": float(per_pid[best])},
                )
            )
            pdg = {2: 13, 3: 211, 4: 2212, 5: 321}[pid]
            total = energy + MASSES[pid]
            momentum = np.float32([0, 0, np.sqrt(total**2 - MASSES[pid] ** 2)])
            found["truth_particles"].append(
                TruthParticle(
                    **common,
                    **{"id": 50 - row, "interaction_id": 9 - number, "pid": pid, "pdg_code": pdg},
                    **{"energy_init": total, "momentum": momentum},
                )
            )
    numbers = range(len(interactions))
    found["reco_interactions"] = [
        RecoInteraction(id=n, is_fiducial=n == 0, **match(9 - n)) for n in numbers
    ]
    found["truth_interactions"] = [TruthInteraction(id=9 - n, is_fiducial=n == 0) for n in numbers]
    return found


def write(path, events, layout=2, *, numbers=None, leave_out=(), **columns):
    empty = {"reco_particles": RecoParticle(), "truth_particles": TruthParticle()}
    empty |= {"reco_interactions": RecoInteraction(), "truth_interactions": TruthInteraction()}
    events = [each if isinstance(each, dict) else products(each) for each in events]
    batch = {name: [ObjectList(each[name], empty[name]) for each in events] for name in empty}
    batch["run_info"] = [RunInfo(run=7, subrun=1, event=n) for n in numbers or range(len(events))]
    batch = {name: each for name, each in batch.items() if not name.startswith(leave_out)}
    writer = HDF5Writer(str(path), overwrite=True, format_version=layout)
    writer(batch | columns | {"index": list(range(len(events)))})
    writer.finalize()
    writer.close()
    return path


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("spine") / "nominal.h5"
    return write(path, [[SIGNAL]] * 20 + [[BACKGROUND]] * 4)


@pytest.fixture
def run(tmp_path):
    def selected(source, *words, selection="1muNp", files=()):
        return select(source, selection, files, [*QUIET, *words], output=tmp_path / "out")

    return selected


@pytest.mark.parametrize("layout", [1, 2])
def test_every_output_by_hand(tmp_path, capsys, layout):
    events = [[SIGNAL, BACKGROUND], [], [LOST, [PROTON]], [SIGNAL]]
    path, out = write(tmp_path / "s.h5", events, layout, weight=[1.0, 1, 2, 3]), tmp_path / "out"
    assert main(["select", str(path), "1muNp", "--output", str(out), *QUIET, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    probability = [0.9 * 0.7, 0.8 * 0.7, 0.2 * 0.7, 0, 0.9 * 0.7]
    expected = {"interactions": 5, "signal": 6, "selected": 5, "efficiency": 4 / 6, "purity": 0.8}
    expected["expected"] = np.dot(probability, [1, 1, 2, 2, 3])
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert found["yields"] == [1, 4, 0, 0]
    assert np.array(found["covariance"]["total"])[:2, :2].tolist() == [[1, 1], [1, 10]]
    assert "275–400, 400–1000" in " ".join(found["notes"])

    table = pandas.read_csv(out / "interactions.csv")
    assert table["probability"].tolist() == pytest.approx(probability)
    assert table["event_id"].tolist() == [0, 0, 2, 2, 3]
    assert table["signal"].tolist() == [1, 0, 1, 0, 1]
    assert table["arg_max"].tolist() == table["selected"].tolist() == [1, 1, 0, 0, 1]
    with uproot.open(out / "selection.root") as file:
        assert file["signal"].values().tolist() == [0, 4, 0, 0]
        assert file["selected"].variances().tolist() == [1, 10, 0, 0]
        assert file["selected"].axis().edges().tolist() == found["bins"]
        assert file["covariance_total"].values().tolist() == found["covariance"]["total"]
    workspace = pyhf.Workspace(json.loads((out / "workspace.json").read_text()))
    assert workspace.observations["selection"] == [1, 4]


def test_files_scale_to_an_exposure_and_data_are_fitted(sample, run, tmp_path):
    more = write(tmp_path / "background.h5", [[BACKGROUND]] * 2)
    data = write(tmp_path / "data.h5", [[SIGNAL]] * 15 + [[BACKGROUND]] * 7, leave_out=("truth",))
    words = ["select.exposure=1e20", "select.file_exposures=[2e20,4e19]", f"select.observed={data}"]
    found = run(sample, *words, files=[more])
    assert (found["signal"], found["yields"][:2]) == (10, [7, 10])
    assert found["covariance"]["statistical"][0][0] == 4 * 0.5**2 + 2 * 2.5**2
    assert found["signal_strength"]["value"] == pytest.approx(1.5, abs=1e-3)

    alone = run(data)
    assert (alone["selected"], alone["signal"], alone["efficiency"]) == (22, None, None)
    assert not (tmp_path / "out/workspace.json").exists()
    with pytest.raises(InputError, match="some of these files have truth"):
        run(sample, files=[data])
    with pytest.raises(InputError, match="one for each file"):
        run(sample, "select.exposure=1", "select.file_exposures=[1,2]")


def test_variations_are_matched_by_event_in_any_order(sample, run, tmp_path):
    events = [[BACKGROUND]] * 4 + [[LOST]] * 10 + [[SIGNAL]] * 10
    up = write(tmp_path / "up.h5", events, numbers=list(range(24))[::-1])
    found = run(
        sample,
        f"variation.gain.up={up}",
        f"variation.gain.down={sample}",
        f"variation.same={sample}",
    )
    # Ten events are lost, and their noise is 10 of the 100 that their square is.
    assert found["covariance"]["gain"][1][1] == pytest.approx(90 / 2)
    assert found["efficiency_budget"]["gain"] == pytest.approx(45**0.5 / 20)
    assert not np.any(found["covariance"]["same"])
    assert found["covariance"]["total"][1][1] == pytest.approx(65)
    for word, message in [("total=x", "Use another name"), ("a.down=x", r"needs variation\.a\.up")]:
        with pytest.raises(InputError, match=message):
            run(sample, f"variation.{word}")


def test_flags_cuts_pieces_and_cosmic_rays(run, tmp_path):
    split, cosmic, kaon = products([SIGNAL, SIGNAL]), products([SIGNAL]), (5, 90, *PROTON[2:])
    split["truth_interactions"][0].nu_id = 0
    vars(split["reco_interactions"][0]).update(match(9, 0.3))
    vars(split["reco_interactions"][1]).update(match(9, 0.6))
    path = write(tmp_path / "s.h5", [split, cosmic, [[MUON, kaon]]])
    assert run(path)["signal"] == 1
    assert pandas.read_csv(tmp_path / "out/interactions.csv")["signal"].tolist() == [0, 1, 0, 0]

    mine = tmp_path / "mine.yaml"
    mine.write_text("primaries: {muon: 1}\nfiducial: yes\nparticle_cuts: {length: {min: 85}}")
    found = run(path, selection=mine)
    assert found["selected"] == 1
    assert found["expected"] == pytest.approx(3 * (0.9 * 0.9 + 0.1 * 0.1))
    mine.write_text("primaries: {kaon: 1}")
    found = run(write(path, [[[MUON, kaon]]]), selection=mine)
    assert (found["signal"], found["expected"]) == pytest.approx((1, 0.1))
    assert (found["selected"], found["purity"]) == (0, None)
    assert "Nothing is selected" in " ".join(found["notes"])
    assert not (tmp_path / "out/workspace.json").exists()


def test_held_out_files_recalibrate_and_a_prior_needs_them(sample, run, tmp_path):
    assert run(sample)["expected"] == pytest.approx(20 * 0.63 + 4 * 0.56)
    other = write(tmp_path / "other.h5", [[SIGNAL]] * 25 + [[BACKGROUND]] * 5)
    assert run(sample, f"select.held_out={other}")["expected"] == pytest.approx(20, abs=1)
    with pytest.raises(InputError, match=r"select\.held_out"):
        run(sample, "prior.shares=estimate")


def test_wrong_files_are_refused_and_nothing_is_lost(sample, small_store, run, tmp_path):
    for path, message in [
        (small_store, "no reconstructed interactions"),
        (write(tmp_path / "a.h5", [[SIGNAL]], leave_out=("reco_int",)), "no reco_interactions"),
        (write(tmp_path / "b.h5", [[], []]), "there are no interactions in"),
        (write(tmp_path / "c.h5", [[SIGNAL]], weight=[-1.0]), "event 0: weight is -1"),
        (write(tmp_path / "d.h5", [[[(2, 9, [0, 0, 3, 1, 0, 0], [1] * 4)]]]), "add up to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            run(path)
    (tmp_path / "out/workspace.json").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        run(sample)
    assert (tmp_path / "out/workspace.json").read_text() == "mine"
