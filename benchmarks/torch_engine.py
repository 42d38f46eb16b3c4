"""The torch engine against one product for each offset under plain autograd, as in release 0.3.

    python -m benchmarks.torch_engine [--device cuda] [--events 8] [--rounds 3]

Memory and time are those of `--device`. Operations and waits are counted on the tests' stand-in
accelerator, and so need no GPU. A step is the maps, the forward pass and the backward pass.
"""

import argparse

import torch
from tabulate import tabulate
from torch import Tensor

from benchmarks.sparse_engines import NETWORKS, Case, median_seconds
from lightning_uq.experiment.training.costs import Cost, Meter
from lightning_uq.sparse.engines.pairs import PairedSites, Pairs
from lightning_uq.sparse.keys import distinct, pack
from lightning_uq.sparse.tensor import SparseTensor
from tests.accelerator import stand_in

HEADINGS = "Step ms", "Inference ms", "Peak MB", "Operations", "With views", "Waits"


class PerOffsetSites(PairedSites):
    @staticmethod
    def _apply(features: Tensor, kernel: Tensor, kernel_map: Pairs) -> Tensor:
        gathered = features.index_select(0, kernel_map.inputs)
        by_offset = gathered.split(kernel_map.starts.diff().tolist())
        products = torch.cat([rows @ w for rows, w in zip(by_offset, kernel, strict=True)])
        output = features.new_zeros(kernel_map.output_rows, kernel.shape[2])
        return output.index_add(0, kernel_map.outputs, products)


class PerOffsetCase(Case):
    def images(self) -> SparseTensor:
        keys, rows = distinct(pack(self.image, self.coords))
        features = self.energy.new_zeros(len(keys), 1).index_add(0, rows, self.energy[:, None])
        return SparseTensor(features, PerOffsetSites(keys), self.events, rows)


def peak_megabytes(case: Case) -> float:
    cost = Cost()
    with Meter(case.network, cost).step():
        case.step()
    case.network.zero_grad()
    return cost.peak_bytes / 1e6


def counts(case: Case) -> tuple[int, int, int]:
    with stand_in.recording() as record:
        case.network.train()(case.images()).square().mean().backward()
    operations = record.operations.total()
    return operations, operations + record.views, record.waits.total()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--events", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # torch has one accelerator at a time, so a real GPU goes without the counts.
    if is_counted := options.device == "cpu":
        stand_in.install()
    kinds = {"per offset": PerOffsetCase, "torch": Case}
    for network in NETWORKS:
        cases = {n: k(network, "torch", options.events, options.device) for n, k in kinds.items()}
        step = median_seconds({name: case.step for name, case in cases.items()}, options.rounds)
        infer = median_seconds({name: case.infer for name, case in cases.items()}, options.rounds)
        rows = {n: [1e3 * step[n], 1e3 * infer[n], peak_megabytes(c)] for n, c in cases.items()}
        for name, kind in kinds.items() if is_counted else ():
            rows[name] += counts(kind(network, "torch", options.events, stand_in.NAME))
        rows["ratio"] = [new / old for old, new in zip(*rows.values(), strict=True)]
        table = [[name, *values] for name, values in rows.items()]
        print(tabulate(table, [network, *HEADINGS], floatfmt=".4g"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
