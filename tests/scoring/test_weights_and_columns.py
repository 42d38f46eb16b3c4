import h5py
import numpy as np
import pytest
from sklearn.metrics import accuracy_score, log_loss

from lightning_uq import InputError
from lightning_uq.scoring import arrays, score
from lightning_uq.scoring.scores import open_predictions
from tests.metrics.reference import synthetic


def save(path, probs, **columns):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update({"probs": probs} | columns)
    elif path.suffix == ".npz":
        np.savez(path, probs=probs, **columns)
    else:
        columns |= dict(zip("abcde", np.transpose(probs), strict=False))
        table = np.column_stack(list(columns.values()))
        np.savetxt(path, table, "%.17g", ",", header=",".join(columns), comments="")
    return path


def read(tmp_path, text):
    (tmp_path / "theirs.csv").write_text(text)
    with open_predictions(tmp_path / "theirs.csv") as source:
        (block,) = source.blocks
        return source.classes, block


@pytest.mark.parametrize("suffix", ["h5", "npz", "csv"])
def test_weights_ids_and_variables_are_read(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 640)
    probs, label = synthetic(600, "calibrated", seed=1)
    rng, event = np.random.default_rng(0), np.arange(600) // 3
    weights = rng.exponential(size=200)
    # No two of the three ids name an event.
    ids = {"run": event // 50, "subrun": event // 10 % 5, "event_id": event % 10}
    ids["particle_id"] = np.arange(600) % 3
    variables = {"ke": rng.random(600), "costheta": rng.uniform(-1, 1, 600)}
    path = tmp_path / f"theirs.{suffix}"
    found = score(save(path, probs, label=label, weight=weights[event], **ids, **variables))
    by_weight = {"sample_weight": weights[event]}
    assert found["accuracy"] == pytest.approx(accuracy_score(label, probs.argmax(1), **by_weight))
    assert found["nll"] == pytest.approx(log_loss(label, probs, **by_weight))
    assert found["effective_events"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert found["effective_items"] == pytest.approx(3 * found["effective_events"])
    with open_predictions(path) as source:
        columns = [block.ids | block.variables for block in source.blocks]
    assert sorted(source.variables) == sorted(variables)
    for name, values in (ids | variables).items():
        np.testing.assert_array_equal(np.concatenate([each[name] for each in columns]), values)


@pytest.mark.parametrize(("suffix", "place"), [("npz", "row 1"), ("csv", "line 3")])
@pytest.mark.parametrize("weight", [-0.5, np.nan, np.inf, 1e200])
def test_a_bad_weight_is_named(tmp_path, suffix, place, weight):
    path = save(tmp_path / f"theirs.{suffix}", np.eye(2), label=[0, 1], weight=[1, weight])
    with pytest.raises(InputError, match=rf"theirs\.{suffix}: {place}: weight is"):
        score(path)


def test_a_row_of_no_weight_is_absent(tmp_path):
    path = tmp_path / "theirs.npz"
    found = score(save(path, np.eye(2), label=[0, 0], weight=[2, 0]))
    assert (found["items"], found["unlabelled"], found["accuracy"]) == (1, 0, 1)
    with pytest.raises(InputError, match="a weight above 0"):
        score(save(path, np.eye(2), label=[0, 0], weight=[0, 0]))


def test_another_name_for_a_weight_is_not_passed_over(tmp_path, caplog):
    score(save(tmp_path / "theirs.npz", np.eye(2), label=[0, 0], cv_wgt=[2, 1]))
    assert "'cv_wgt' is not used as the weight" in caplog.text


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("label,cat,ke,dog\n0,.9,.35,.1\n1,.2,.5,.8\n", {"ke": [0.35, 0.5]}),
        ("label;ke;cat;dog\n0;1,5;0,9;0,1\n1;;0,2;0,8\n", {"ke": [1.5, np.nan]}),
        ("label,tpc,cat,dog\n0,east,.9,.1\n1,west,.2,.8\n", {"tpc": ["east", "west"]}),
        ("label,p_cat,p_dog,p_t\n0,.9,.1,310\n1,.2,.8,95\n", {"p_t": [310, 95]}),
        ("label,out,p_cat,p_dog\n0,0,.9,.1\n1,0,.2,.8\n", {"out": [0, 0]}),
        ("label,a,b,cat,dog\ncat,0,1,.9,.1\ndog,1,0,.2,.8\n", {"a": [0, 1], "b": [1, 0]}),
    ],
)
def test_columns_beside_the_classes_are_variables(tmp_path, text, variables):
    classes, block = read(tmp_path, text)
    assert (classes, block.probs.tolist()) == (["cat", "dog"], [[0.9, 0.1], [0.2, 0.8]])
    np.testing.assert_equal(block.variables, {k: np.array(v) for k, v in variables.items()})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,a,b,cat,dog\n0,0,1,.9,.11\n1,1,0,.2,.8\n", "ambiguous which columns"),
        ("label,ke,out,cat,dog\n0,7,0,.9,.1\n1,9,0,.2,.8\n", "ambiguous which columns"),
        ("label,weight,event_weight,cat,dog\n0,1,2,.9,.1\n", "both 'weight' and 'event_weight'"),
        ('label,weight,cat,dog\n0,"1,250",.9,.1\n', "line 2: weight is '1,250', .* thousands"),
        ("label,weight,cat,dog\n0,,.9,.1\n", "line 2: weight is ''"),
    ],
)
def test_doubtful_columns_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(("suffix", "start"), [("root", b"root\0"), ("parquet", b"PAR1")])
def test_the_formats_that_only_predict_has_are_refused_with_the_cure(tmp_path, suffix, start):
    (path := tmp_path / f"answers.{suffix}").write_bytes(start + bytes(100))
    with pytest.raises(InputError, match="Save the table as CSV"):
        score(path)
