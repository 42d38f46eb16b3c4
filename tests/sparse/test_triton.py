import os
import subprocess
import sys

import pytest
import torch

from tests.extras import needs
from tests.sparse.engines import GPU, assert_close_in_scale, scattered, tensor_on
from tests.sparse.test_convolutions import with_gradients

pytestmark = needs("triton")
ENGINE = ("triton", "cuda" if GPU else "cpu")


def convolved(engine, voxels, widths, precision=None):
    coords, image = scattered(voxels, width=14)
    torch.manual_seed(0)

    def convolve(values, kernel):
        images = tensor_on(engine, coords, image, values)
        with torch.autocast(engine[1], precision, enabled=precision is not None):
            output = images.sites.down(images.features, kernel.to(engine[1]))
        assert output.dtype == (precision or torch.float32)
        return output

    return with_gradients(convolve, torch.randn(voxels, widths[0]), torch.randn(8, *widths))


# The interpreter's bfloat16 products are wrong, so that type is checked only on a GPU.
@pytest.mark.parametrize(
    ("precision", "error"), [(torch.float16, 3e-3), *[(torch.bfloat16, 3e-2)] * GPU]
)
def test_mixed_precision(precision, error):
    exact = convolved(("torch", "cpu"), 200, (20, 70))
    for ours, theirs in zip(convolved(ENGINE, 200, (20, 70), precision), exact, strict=True):
        assert_close_in_scale(ours.float(), theirs, error)


def test_a_weight_gradient_summed_in_several_shares(monkeypatch):
    monkeypatch.setattr("lightning_uq.sparse.engines.triton._ROWS_PER_SHARE", 100)
    exact = convolved(("torch", "cpu"), 400, (3, 4))
    for ours, theirs in zip(convolved(ENGINE, 400, (3, 4)), exact, strict=True):
        assert_close_in_scale(ours, theirs)


def compile_kernels():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from lightning_uq.sparse.engines.triton import block_sizes, kernels

    sizes = block_sizes(27, 48, 80)
    for kernel in (kernels.convolve, kernels.weight_gradient):
        for capability, dtype in ((80, "fp32"), (80, "fp16"), (90, "fp32"), (90, "bf16")):
            result = dtype if kernel is kernels.convolve else "fp32"
            types = [f"*{dtype}", f"*{dtype}", "*i32", f"*{result}", "i32", *["constexpr"] * 6]
            source = ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), sizes)
            built = triton.compile(source, target=GPUTarget("cuda", capability, 32))
            assert built.asm["cubin"]
            assert ("mma" in built.asm["ptx"]) == (dtype != "fp32")


@pytest.mark.slow
def test_the_kernels_compile_for_a100_and_h100(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = "from tests.sparse.test_triton import compile_kernels; compile_kernels()"
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
