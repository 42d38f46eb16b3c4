"""b-tagging with the DL1 network, the second data set of Dong's talk, as a task of one's own.

    python examples/btagging.py fit --config btagging method=mc_dropout
    python examples/btagging.py duq runs/btagging/btagging-mc_dropout-seed0-*

It uses mock jets, whose results say nothing of ATLAS, unless `data.path` names HDF5 files with a
`jets` table. Then also name the network's inputs, as in `jets.inputs=[pt,abs_eta,SV1_masssvx]`.
"""

import sys
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np
from torch import nn

from lightning_uq import InputError
from lightning_uq.cli import main
from lightning_uq.tasks import ArrayTask, Items, register_task

# The truth codes of light, charm and bottom jets. Any other jet, such as a tau's, is not scored.
FLAVOURS = (0, 4, 5)
WIDTHS = (256, 128, 60, 48, 36, 24, 12, 6)
# Only these stand-ins for low-level taggers depend on a mock jet's flavour.
MOCK_INPUTS = ("pt", "abs_eta", *(f"MockTagger_p{each}" for each in ("u", "c", "b", "tau")))


@dataclass
class JetConfig:
    inputs: list[str] = field(default_factory=lambda: list(MOCK_INPUTS))
    label: str = "HadronConeExclTruthLabelID"
    pt: str = "pt"  # in MeV


@dataclass
class DL1Config:
    dropout: float = 0.2


@register_task
class BTagging(ArrayTask):
    task = "btagging"
    classes = ("light", "c", "b")
    sections: ClassVar = {"jets": JetConfig, "model": DL1Config}
    variable = "Jet pT (GeV)"
    defaults: ClassVar = {
        "data.batch_size": 256,
        "data.val_fraction": 0.1,
        "trainer.max_epochs": 10,
        "duq.items": 3000,
        "duq.signal": "b",
        "duq.fractions": [0.92, 0.08],
        "duq.efficiencies": [0.85, 0.77, 0.7, 0.6],
        "duq.edges": [10, 20, 30, 45, 60, 75, 100, 250],
    }
    pattern = "*.h5"
    example_name = "mock jets from atlas-ftag-tools, which are random numbers and not ATLAS data"

    @classmethod
    def read(cls, path: Path, config: Any) -> Items:
        with h5py.File(path, "r", locking=False) as file:
            if not isinstance(file.get("jets"), h5py.Dataset):
                raise InputError(f"it has no table called jets, only {', '.join(file)}")
            return jet_items(file["jets"], config.jets)

    @classmethod
    def example(cls, config: Any) -> Items:
        from ftag.mock import mock_jets

        return jet_items(mock_jets(40_000), config.jets)

    def build_network(self) -> nn.Module:
        inputs, rate = len(self.config.jets.inputs), self.config.model.dropout
        layers: list[nn.Module] = [nn.BatchNorm1d(inputs)]
        for depth, (before, after) in enumerate(pairwise((inputs, *WIDTHS))):
            dropout = nn.Dropout(rate if depth else rate / 2)
            layers += [nn.Linear(before, after), nn.BatchNorm1d(after), nn.ReLU(), dropout]
        return nn.Sequential(*layers, nn.Linear(WIDTHS[-1], len(self.classes)))


def jet_items(jets: Any, config: JetConfig) -> Items:
    columns = jets.dtype.names or ()
    if lacking := [name for name in (*config.inputs, config.pt) if name not in columns]:
        raise InputError(
            f"the jets have no {lacking[0]}. Set jets.inputs and jets.pt from: {', '.join(columns)}"
        )
    # ATLAS leaves a variable NaN where its algorithm found nothing, such as no vertex.
    inputs = np.nan_to_num(np.column_stack([jets[name] for name in config.inputs]), posinf=np.inf)
    label = None
    if config.label in columns:
        label = np.select([jets[config.label] == code for code in FLAVOURS], range(3), -1)
    return Items(inputs, label, variable=jets[config.pt] / 1000)


if __name__ == "__main__":
    sys.exit(main())
