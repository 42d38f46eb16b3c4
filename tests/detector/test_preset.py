import re
from pathlib import Path

import pytest
import yaml

from lightning_uq import InputError
from lightning_uq.detector import NUISANCES, load_preset
from lightning_uq.experiment import load_config


@pytest.mark.parametrize("name", ["icarus", "sbnd", "dune_nd"])
def test_each_packaged_value_has_a_source_and_each_nuisance_a_sigma(name):
    content = yaml.safe_load(
        (Path(__file__).parents[2] / "conf" / "detectors" / f"{name}.yaml").read_text()
    )
    assert all(entry["source"] for entry in content.values())
    config = load_config("mpv", [f"detector.preset={name.upper()}", "detector.vary=3"])
    assert config.detector.response().nuisances == tuple(NUISANCES)
    assert config.detector.response().preset == load_preset(name)


def test_a_file_of_ones_own_changes_only_what_it_names(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("\ufeffBased_On: ICARUS\r\nlifetime_ms: {sigma: 1}\r\nreadout: Pixels\r\n")
    changed = load_preset(path).flat().items() - load_preset("icarus").flat().items()
    assert dict(changed) == {"lifetime_ms.sigma": 1, "readout": "pixels"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lifetime_ms: -3", "lifetime_ms must be from 0.05 to inf ms, not -3"),
        ("lifetime_ms: nan", "lifetime_ms must be from"),
        ("lifetime_ms: 3 ms", "lifetime_ms must be a bare number such as 1.5, in ms"),
        ("field_kv_per_cm: 500", "field_kv_per_cm must be from 0.05 to 5 kV/cm"),
        ("gain: {sigma: -1}", "the sigma of gain must be 0 or more"),
        ("drift_cm: {sigma: 1}", "drift_cm takes no sigma"),
        ("gain: {error: 1}", "gain has 'error'"),
        ("lifetime: 3", "Did you mean 'lifetime_ms'"),
        ("recombination_b: 0.01", "leave no charge at 1 MeV/cm"),
        ("pitch_cm: 0.03", "past the limit of 2"),
    ],
)
def test_an_impossible_value_is_refused_with_its_key_and_unit(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(f"based_on: icarus\n{text}\n")
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("mpv", [f"detector.preset={tmp_path / 'mine.yaml'}"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("pull.gain=1", "detector.pull.gain needs a detector"),
        ("vary=2", "detector.vary needs a detector"),
        ("preset=icarsu", "dune_nd, icarus, sbnd"),
        ("preset=icarus pull.noise=-11", "noise_electrons must be from 0 to 100000 electrons"),
        ("preset=icarus pull.lifetime=11", "detector.pull.lifetime=11 is not a possible"),
        ("preset=icarus pull.gain=nan", "detector.pull.gain must be from"),
        ("preset=icarus vary=6", "detector.vary=6 is too wide"),
        ("preset=icarus sigma.gain=0 pull.gain=1", "would move nothing"),
        ("preset=icarus apply=false pull.noise=1", "needs deposited energies"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_config("mpv", [f"detector.{each}" for each in settings.split()])
