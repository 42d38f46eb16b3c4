import json

import h5py
import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import precision_score, recall_score

from benchmarks.known_truth import failures as known_truth
from benchmarks.known_truth._models import Model
from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.results.failures import bins, breakdown
from lightning_uq.scoring import arrays, score
from tests.report.synthetic import draw


@pytest.fixture
def columns():
    logits, label, event = draw(200, seed=0, items=3)
    rng = np.random.default_rng(1)
    probs, ke = softmax(logits, axis=1), rng.exponential(200, 600)
    ke[::20], label[::31] = np.nan, -1
    ids = {"run": 9000 + event // 100, "event": event % 100, "particle": np.tile([4, 5, 6], 200)}
    weight = rng.integers(0, 4, 200)[event]
    return {"probs": probs, "label": label, "ke": ke, "weight": weight, **ids}


def saved(folder, **columns):
    np.savez(folder / "theirs.npz", **columns)
    return folder / "theirs.npz"


def frame_of(columns):
    frame = pandas.DataFrame({name: each for name, each in columns.items() if each.ndim == 1})
    frame["predicted"], frame["confidence"] = columns["probs"].argmax(1), columns["probs"].max(1)
    frame["covered"] = columns["probs"][frame.index, frame.label] > 0.2
    return frame[(frame.label >= 0) & (frame.weight > 0)]


def totals(rows):
    return {row["bin"]: row["items"] for row in rows if row["class"] == "(all)"}


def test_bins_equal_pandas_and_scikit_learn(columns, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 3 * 250)
    monkeypatch.setattr(breakdown, "_ROWS_AT_A_TIME", 200)
    path = saved(tmp_path, **columns, prediction_set=columns["probs"] > 0.2)
    rows = pandas.DataFrame(score(path, by={"ke": [20, 100, 400]})["by"]["ke"]).set_index("bin")
    frame, names = frame_of(columns), ["< 20", "[20, 100)", "[100, 400]", "> 400"]
    cut = pandas.cut(frame.ke, [0, 20, 100, 400, np.inf], labels=names).astype(object)
    parts = dict(list(frame.groupby(cut.fillna("(missing)")))) | {"(all)": frame}
    assert list(rows.index.unique()) == [*names, "(missing)", "(all)"]
    for name, part in parts.items():
        found, answers = rows.loc[name], (part.label, part.predicted)
        options = {"average": None, "sample_weight": part.weight}
        purity = precision_score(*answers, **options)
        assert list(found.accuracy[:3]) == pytest.approx(recall_score(*answers, **options))
        assert list(found.purity[:3]) == pytest.approx(purity)
        for label in range(3):
            true, chosen = part[part.label == label], part[part.predicted == label]
            stated = np.average(chosen.confidence, weights=chosen.weight)
            row, weight = found.iloc[label], true.groupby(["run", "event"]).weight.mean()
            assert row.overconfidence == pytest.approx(stated - purity[label])
            assert row.coverage == pytest.approx(np.average(true.covered, weights=true.weight))
            assert row.effective_events == pytest.approx(weight.sum() ** 2 / (weight**2).sum())


def test_whole_weights_give_the_bins_and_figures_of_repeated_rows(columns, tmp_path):
    weighted = score(saved(tmp_path, **columns), by="KE")["by"]["KE"]
    weight = columns.pop("weight")
    copies = {name: each.repeat(weight, axis=0) for name, each in columns.items()}
    repeated = score(saved(tmp_path, **copies), by="ke")["by"]["ke"]
    assert len(totals(weighted)) == 7
    for name in ("bin", "summed_weight", "accuracy", "overconfidence"):
        assert [row[name] for row in weighted] == pytest.approx([row[name] for row in repeated])


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=13, max_size=60, unique=True))
def test_default_bins_hold_every_value_between_their_edges(values):
    binning = bins.Binning("x", None)
    numbers = binning.add("x", np.array(values), np.ones(len(values)))
    found = binning.bins()
    for value, place in zip(values, binning.index(numbers), strict=True):
        assert not found[place].is_optional
        assert found[place].low <= value <= found[place].high
    assert len({each.name for each in found}) == len(found)


def test_default_bins_are_even_in_a_long_sorted_file(monkeypatch):
    monkeypatch.setattr(bins, "_MOST_SAMPLED", 500)
    binning, values = bins.Binning("x", None), np.linspace(0, 1000, 20_000)
    for part in np.array_split(values, 37):
        binning.add("x", part, np.ones(len(part)))
    assert [each.high for each in binning.bins()[1:-2]] == [200, 400, 600, 800, 1000]


def test_text_booleans_and_gaps_are_bins(tmp_path):
    text = (
        "label,a,b,Mode,inside\na,.9,.1,QE,True\nb,.9,.1,DIS,False\nb,.2,.8,,True\na,.7,.3,QE,True"
    )
    (tmp_path / "theirs.csv").write_text(text)
    found = score(tmp_path / "theirs.csv", by=["Mode", "inside"])
    assert totals(found["by"]["Mode"]) == {"DIS": 1, "QE": 2, "(missing)": 1, "(all)": 4}
    assert totals(found["by"]["inside"]) == {"False": 1, "True": 3, "(all)": 4}
    first = found["by"]["Mode"][0]
    assert (first["accuracy"], first["purity"], first["purity_error"]) == (None, 0, None)
    assert first["note"] == "none true, too few predicted"
    assert [(each["place"], each["mode"]) for each in found["mistakes"]] == [("line 3", "DIS")]
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file.update(probs=np.eye(2)[[0, 1, 1]], label=[0, 0, 1], mode=["QE", "RES", "QE"])
        file.update(contained=[1, -1, 0], x=np.float32([0.7, 0.7, 0.1]))
    found = score(tmp_path / "theirs.h5", by=["mode", "containment", "x=0,0.5,0.7,1"])["by"]
    assert totals(found["mode"]) == {"QE": 2, "RES": 1, "(all)": 3}
    assert totals(found["containment"]) == {"0": 1, "1": 1, "(missing)": 1, "(all)": 3}
    assert totals(found["x"]) == {"[0, 0.5)": 1, "[0.5, 0.7)": 0, "[0.7, 1]": 2, "(all)": 3}
    assert [row["bin"] for row in found["x"] if row["note"] == "empty"] == ["[0.5, 0.7)"]


def test_a_calibrated_model_is_off_only_in_bins_of_what_it_cannot_see(tmp_path):
    logits, label, _ = draw(20_000, seed=0, items=1)
    variables = {"seen": logits[:, 0], "true_a": label == 0}
    path = saved(tmp_path, probs=softmax(logits, axis=1), label=label, **variables)
    seen, true = (
        np.array(
            [
                row["overconfidence"] / row["overconfidence_error"]
                for row in rows
                if row["overconfidence_error"]
            ]
        )
        for rows in score(path, by=list(variables))["by"].values()
    )
    assert np.abs(seen).max() < 3.5
    of_classes, overall = np.abs(true.reshape(3, 4)[:2, :3]), np.abs(true[-4:])
    assert of_classes.min() > 10 > 3.5 > overall.max()


def test_mistakes_are_the_most_confident_with_their_ids(columns, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 3 * 250)
    words = ["score", str(saved(tmp_path, **columns)), "--mistakes", "7"]
    assert main([*words, "--json", "--output", str(tmp_path / "out")]) == 0
    frame, names = frame_of(columns), ["run", "event", "particle", "label", "predicted"]
    expected = frame[frame.label != frame.predicted].nlargest(7, "confidence")[names].to_numpy()
    listed = pandas.DataFrame(json.loads(capsys.readouterr().out)["mistakes"])
    for found in (listed, pandas.read_csv(tmp_path / "out/mistakes.csv")):
        np.testing.assert_array_equal(found[names].astype(int), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "kee"}, "theirs.npz.*The columns are: event, ke, name, particle, run, weight"),
        ({"by": "ke=5,1"}, "rising numbers"),
        ({"by": "ke=0,nan"}, "rising numbers"),
        ({"by": ["ke", "ke=0,1"]}, "twice"),
        ({"by": "name"}, "over 30 different texts"),
        ({"by": "name=0,1"}, "holds text"),
        ({"mistakes": -1}, "from 0 to 10,000"),
        ({"output": "bins.csv"}, "is a folder"),
    ],
)
def test_bad_requests_are_named(columns, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        score(saved(tmp_path, **columns, name=np.arange(600).astype(str)), **options)


@pytest.mark.slow
def test_errors_cover_the_truth_with_weighted_events_of_many_items():
    found = pandas.DataFrame(known_truth.covered(Model(1.5, 1.5), 600, True, n) for n in range(50))
    assert list(found.mean()) == pytest.approx([0.68] * 3, abs=0.07)
