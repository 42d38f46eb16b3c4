"""The engines that can run here, each with the device to try it on."""

import pytest
import torch

from lightning_uq.sparse.tensor import sparse_tensor
from tests.extras import needs

GPU = torch.cuda.is_available()


OURS = [
    pytest.param(("torch", "cpu"), id="torch"),
    pytest.param(("numba", "cpu"), id="numba"),
    pytest.param(("triton", "cuda" if GPU else "cpu"), id="triton", marks=needs("triton")),
    *[pytest.param(("torch", "cuda"), id="torch-cuda")] * GPU,
]
ALL = [*OURS, pytest.param(("minkowski", "cpu"), id="minkowski", marks=needs("MinkowskiEngine"))]


def scattered(voxels, *, width=6, images=2, seed=0):
    """Distinct voxels around the origin in no order: their coordinates, and their images."""
    cells = torch.randperm(images * width**3, generator=torch.Generator().manual_seed(seed))
    image, *coords = torch.unravel_index(cells[:voxels], (images, width, width, width))
    return torch.stack(coords, dim=1) - width // 2 + width // 2 % 2, image


def tensor_on(engine, coords, image, values, images=2, levels=2):
    name, device = engine
    moved = (each.to(device) for each in (coords, image, values))
    return sparse_tensor(*moved, images=images, engine=name, levels=levels)


def assert_close_in_scale(ours, theirs, tolerance=1e-5):
    scale = float(theirs.detach().abs().max()) if theirs.numel() else 0
    torch.testing.assert_close(
        ours.cpu(), theirs.cpu().to(ours.dtype), rtol=0, atol=tolerance * scale
    )
