import torch
from torch import nn

from lightning_uq.sparse.layers import NormActivation


def test_a_norm_that_lightning_converts_to_sync_is_called():
    norm = NormActivation(3, nn.Identity(), eps=1e-4, momentum=0.1)
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(norm)
    norm.bn.register_forward_hook(lambda _, __, output: output + 5)
    normed = norm(torch.randn(8, 3, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(normed.mean(dim=0), torch.full((3,), 5.0))
