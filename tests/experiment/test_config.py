from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uq import InputError
from lightning_uq.experiment import load_config
from lightning_uq.experiment.config.loader import flat_settings, save_config


@pytest.mark.parametrize(
    ("override", "key", "value"),
    [
        ("seed=010", "seed", 10),
        ("optim.lr=1e-3", "optim.lr", 0.001),
        ("wandb.project=no", "wandb.project", "no"),
        ("output=1:30", "output", "1:30"),
        ("output=a=b c", "output", "a=b c"),
        ("output=runs/${task}-${seed}", "output", "runs/mpv-0"),
        ("wandb.entity=None", "wandb.entity", None),
        ("graph.shape=No", "graph.shape", False),
        ("Method=MC_Dropout", "method", "mc_dropout"),
        ("data.path=a*.h5", "data.path", ["a*.h5"]),
        ("data.path=[a.h5, 'b,c.h5']", "data.path", ["a.h5", "b,c.h5"]),
        ("ensemble.seeds=[3,1]", "ensemble.seeds", [3, 1]),
        ("trainer.precision=32", "trainer.precision", "32"),
        ("trainer.devices=[2]", "trainer.devices", "[2]"),
    ],
)
def test_an_override_means_what_was_typed_and_survives_saving(tmp_path, override, key, value):
    config = load_config("mpv", [override])
    assert flat_settings(config)[key] == value
    save_config(config, tmp_path / "config.yaml")
    assert asdict(load_config(tmp_path / "config.yaml")) == asdict(config)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.droput=0.2", "Did you mean 'model.dropout'"),
        ("lr=0.1", "Did you mean 'optim.lr'"),
        ("trainer.epochs=3", "Did you mean 'trainer.max_epochs'"),
        ("trainer.batch_size=3", "Did you mean 'data.batch_size'"),
        ("method=mcdropout", "Did you mean 'mc_dropout'"),
        ("method=edl_br,edl_mll", r"takes method=\[edl_br,edl_mll\]"),
        ("model.depth=2", "for task mpv. It is a setting of s.* and s"),
        ("model.head_norm=true", "a setting of segmentation"),
        ("task=mvp", "Did you mean 'mpv'"),
        ("seed=1.5", "seed must be a whole number"),
        ("seed=null", "seed must be a whole number"),
        ("seed=[0,1]", "Only `sweep` takes a list"),
        ("seed=-1", "seed must be from 0"),
        ("seed", "not key=value"),
        ("data.path=", "data.path has no value"),
        ("data.path=[[a]]", "data.path must be a list"),
        ("model=big", "model is a section"),
        ("graph.shape=2", "true or false"),
        ("optim.lr=nan", "above 0"),
        ("optim.lr=0,01", "must be a number"),
        ("model.dropout=1", "below 1"),
        ("ensemble.seeds=[1,1]", "different seeds"),
        ("trainer.devices=0", "trainer.devices"),
        ("output=${nowhere}", "output: .*nowhere"),
        ("method=mc_dropout model.dropout=0", "needs model.dropout above 0"),
        ("data.val_fraction=0.5 data.test_fraction=0.5", "less than 1"),
        ("ensemble.size=3 ensemble.seeds=[0,1]", "Set only one"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(overrides, message):
    with pytest.raises(InputError, match=message):
        load_config("mpv", overrides.split())


@pytest.mark.parametrize(
    "override",
    [
        "seed=" + "[" * 600 + "]" * 600,
        "seed=[" + "']',[" * 600 + "]" * 601,
        "output=" + "${" * 600 + "}" * 600,
        "trainer.callbacks=" + '{"a":' * 2000 + "1" + "}" * 2000,
        "trainer.logger" + ".a" * 2000 + "=1",
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused_as_it_was_typed(override):
    with pytest.raises(InputError, match="nested over 20 levels") as refusal:
        load_config("mpv", [override])
    assert override[:40] in str(refusal.value)
    assert len(str(refusal.value)) < 200


@given(
    st.sampled_from(list(flat_settings(load_config("mpv")))),
    st.text("01.-e[],{}$?: 'an", max_size=6),
)
def test_any_text_is_either_taken_or_refused_by_name(key, text):
    try:
        outcome = " ".join(flat_settings(load_config("mpv", [f"{key}={text}"])))
    except InputError as error:
        outcome = str(error)
    assert key in outcome


@pytest.mark.parametrize(
    "content",
    [
        b"seed: 010\nmodel:\n  dropout: 0.25\n",
        b"\xef\xbb\xbf# mine\r\n\r\nSeed: '10'\r\nMODEL: {Dropout: .25}\r\ndata:\r\n",
        "---\nseed: 10\nmodel.dropout: 25e-2\n".encode("utf-16"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "mine.yaml").write_bytes(content)
    config = load_config(tmp_path / "mine.yaml")
    assert (config.seed, config.model.dropout) == (10, 0.25)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "key: value"),
        ("seed:1", "space after each colon"),
        ("seed: 1\nSeed: 2", "'seed' is set twice.*line 2"),
        ("model.rounds: 1\nmodel: {rounds: 2}", "model.rounds is set twice"),
        ("model:\n\trounds: 1", "line 2"),
        ("optim: {rate: 1}", "unknown key 'optim.rate'"),
        ("seed: {}", "seed"),
        ("task:\u00a0mpv\nseed: 1", "no-break spaces"),
        ("seed: !!python/object/apply:os.getpid []", "whole number"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "over",
        ),
    ],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(InputError, match=rf"mine\.yaml.*{message}"):
        load_config(tmp_path / "mine.yaml")
