import json

import h5py
import numpy as np
import pytest

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.scoring import arrays, score
from tests.metrics.reference import reference_metrics, synthetic

CLEAN = "label,cat,dog\n0,0.9,0.1\n1,0.25,0.75\n1,0.6,0.4\n-1,0.5,0.5\n"
QUOTED = b'label,a,b,notes\n0,.7,.3,"5 cm\n'


def save(path, probs, label):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update({"probs": probs, "label": label})
    elif path.suffix == ".npz":
        np.savez_compressed(path, probs=probs, label=label)
    else:
        header = ",".join(["label", *(f"p{n}" for n in range(np.shape(probs)[1]))])
        np.savetxt(path, np.column_stack([label, probs]), delimiter=",", header=header, comments="")
    return path


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("suffix", ["h5", "npz", "csv"])
def test_every_format_gives_the_reference_metrics(tmp_path, capsys, monkeypatch, suffix, order):
    monkeypatch.setattr(arrays, "BLOCK_VALUES", 640)
    probs, label = synthetic(1000, "overconfident", seed=1)
    label[:100] = -1
    path = save(tmp_path / f"theirs.{suffix}", np.asarray(probs, order=order), label)
    assert main(["score", str(path), "--json"]) == 0
    expected = reference_metrics(probs[100:], label[100:]) | {"items": 900, "unlabelled": 100}
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("suffix", "place"), [("h5", "row 2"), ("npz", "row 2"), ("csv", "line 4")]
)
@pytest.mark.parametrize(
    ("probs", "label", "cause"),
    [
        ([2.5, -1.5], 0, "apply softmax"),
        ([0.9, 0.9], 0, "not 1.8"),
        ([70, 30], 0, "not percentages"),
        ([np.nan, 1], -1, "NaN"),
        ([0.5, 0.5], 2, "label is 2"),
        ([0.5, 0.5], 0.5, "label is 0.5"),
    ],
)
def test_a_bad_row_is_named(tmp_path, suffix, place, probs, label, cause):
    path = save(tmp_path / f"theirs.{suffix}", [[1, 0], [0, 1], probs], [0, 1, label])
    with pytest.raises(InputError, match=rf"theirs\.{suffix}: {place}: .*{cause}"):
        score(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        "Scores by true label\n\n" + CLEAN.replace("\n", "\n,,\n"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , ").replace("0.9", "90%"),
        ",p_cat,p_dog,label\n0,.9,.1,Cat\n1,.25,.75,dog\n2,.6,.4,dog\n",
        "p1,p0,label\n.1,.9,0\n.75,.25,1\np1,p0,label\n.4,.6,1\n",
        "run,subrun,label,cat,dog\n0,0,0,.9,.1\n0,0,1,.25,.75\n0,0,1,.6,.4\n",
        "label,22,-11\n22,.9,.1\n-11,.25,.75\n-11.0,.6,.4\n",
        "label,p1,p2,p3\n1,.9,.1,0\n2,.25,.75,0\n2,.6,.4,0\n",
        "label,notes,cat,dog\n0,checked,.9,.1\n1,,.25,.75\n1,odd,.6,.4\n",
        'label,cat,dog,notes\n0,.9,.1,"long,\nand bent"\n1,.25,.75,2" gap\n1,.6,.4,"5 cm" wide',
        "#,label,cat,dog\n1,0,.9,.1\n2,1,.25,.75\n3,1,.6,.4\n",
        "# by label, then class\n" + CLEAN,
        "My scores\n\n# " + CLEAN,
        CLEAN.replace("label", '"# label"'),
    ],
    ids=range(18),
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "theirs.csv").write_bytes(text.encode())
    found = score(tmp_path / "theirs.csv")
    assert (found["items"], found["accuracy"], found["auroc"]) == pytest.approx((3, 2 / 3, 1))
    assert found["nll"] == pytest.approx(-np.log(0.9 * 0.75 * 0.4) / 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("label", "truth").encode(), "no header with a 'label'"),
        (CLEAN.replace("dog", "cat").encode(), "'cat' is there twice"),
        (CLEAN.replace(",0.75", "").encode(), "line 3 has 2 cells"),
        (CLEAN.replace("0.75", "n/a").encode(), "line 3: dog is 'n/a'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"label,cat,dog\n", "none of its 0 rows"),
        (b"label,score\n1,0.9\n", "1 columns of probabilities"),
        (b"job,label,cat,dog\n0,0,.9,.1\n0,1,.2,.8\n", "'job' is the same in every row"),
        (b"label,p1,p2\n0,.9,.1\n1,.2,.8\n", "label is 0, but .* named 1, 2"),
        (b"label,tpc,cat,dog\n0,east,.9,.3\n", "tpc is 'east', .* p_<class>"),
        (QUOTED + b"1,.2,.8,\n" * 3, "line 2 opens a quote"),
        (QUOTED + b'1,.2,.8,7 cm"\n1,.2,.8,\n', "line 2 opens a quote"),
        (QUOTED + b"1,.2,.8,\n" * 20_000, "line 2 opens a quote"),
        (b"label,p_a,score_a,p_b\n0,.9,.8,.2\n", "ambiguous: 'p_a' and 'score_a'"),
    ],
    ids=range(14),
)
def test_a_faulty_table_is_explained(tmp_path, content, message):
    (tmp_path / "theirs.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        score(tmp_path / "theirs.csv")


@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("header", ["label,a,b", "label a b", "By label, in order\nlabel, a, b"])
def test_the_headers_of_savetxt(tmp_path, header, delimiter):
    rows = [[0, 0.9, 0.1], [1, 0.25, 0.75], [1, 0.6, 0.4]]
    np.savetxt(tmp_path / "theirs.txt", rows, delimiter=delimiter, header=header, footer="the end")
    found = score(tmp_path / "theirs.txt")
    assert (found["items"], found["nll"]) == pytest.approx((3, -np.log(0.9 * 0.75 * 0.4) / 3))


def test_two_arrays_of_labels_are_ambiguous(tmp_path):
    np.savez(tmp_path / "theirs.npz", probs=np.eye(2), label=[0, 1], labels=[1, 0])
    with pytest.raises(InputError, match="both 'label' and 'labels'"):
        score(tmp_path / "theirs.npz")


def test_objects_are_not_unpickled(tmp_path):
    with pytest.raises(InputError, match="not plain numbers"):
        score(save(tmp_path / "theirs.npz", np.array([[{}, {}]]), [0]))
