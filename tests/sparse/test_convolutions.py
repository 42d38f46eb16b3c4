import os
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv3d, conv_transpose3d
from torch.utils.data import DataLoader

from lightning_uq import InputError
from lightning_uq.sparse import engines
from lightning_uq.sparse.tensor import sparse_tensor
from tests.sparse.engines import ALL, OURS, assert_close_in_scale, scattered, tensor_on


def kernels_of(widths, seed=0):
    a, b, c, d = widths
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(*s, generator=generator) for s in ((27, a, b), (8, b, c), (27, c, c), (8, c, d))
    ]


def sparse_chain(images, same, down, coarse, up):
    """All three kinds of convolution, and one on the coarser level."""
    sites = images.sites
    hidden = sites.down(sites.convolve(images.features, same), down)
    return sites.up(sites.coarser.convolve(hidden, coarse), up)[images.site_of_voxel]


def dense_chain(coords, image, values, same, down, coarse, up):
    x, y, z = (coords + 4).T
    grid = values.new_zeros(2, 10, 10, 10, values.shape[1]).index_put((image, z, y, x), values)
    lit = values.new_zeros(2, 1, 10, 10, 10)
    lit[image, 0, z, y, x] = 1
    coarse_lit = torch.nn.functional.max_pool3d(lit, 2)

    def weight(kernel, size):
        return kernel.reshape(size, size, size, *kernel.shape[1:]).permute(4, 3, 0, 1, 2)

    hidden = conv3d(grid.permute(0, 4, 1, 2, 3), weight(same, 3), padding=1) * lit
    hidden = conv3d(hidden, weight(down, 2), stride=2)
    hidden = conv3d(hidden, weight(coarse, 3), padding=1) * coarse_lit
    return conv_transpose3d(hidden, weight(up, 2).transpose(0, 1), stride=2)[image, :, z, y, x]


def with_gradients(function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = function(*inputs)
    weights = torch.linspace(-1, 2, output.numel()).view(output.shape).to(output)
    return [output, *torch.autograd.grad((output * weights).sum(), inputs)]


def run_sparse(engine, coords, image, values, kernels):
    def chain(values, *kernels):
        moved = [kernel.to(engine[1]) for kernel in kernels]
        return sparse_chain(tensor_on(engine, coords, image, values), *moved)

    return with_gradients(chain, values, *kernels)


def check_against_dense(engine, voxels, widths, seed):
    coords, image = scattered(voxels, seed=seed)
    values, kernels = torch.randn(voxels, widths[0]), kernels_of(widths, seed)
    exact = [each.double() for each in (values, *kernels)]
    dense = with_gradients(lambda *inputs: dense_chain(coords, image, *inputs), *exact)
    for ours, theirs in zip(run_sparse(engine, coords, image, values, kernels), dense, strict=True):
        assert_close_in_scale(ours, theirs)


@pytest.mark.parametrize("engine", ALL)
@pytest.mark.parametrize(
    ("voxels", "widths"), [(90, (3, 16, 35, 5)), (1, (1, 2, 3, 1)), (0, (2, 2, 2, 2))]
)
def test_outputs_and_gradients_equal_dense_convolutions(engine, voxels, widths):
    check_against_dense(engine, voxels, widths, seed=0)


@settings(max_examples=25)
@given(st.integers(1, 432), st.tuples(*[st.integers(1, 40)] * 4))
def test_numba_at_any_width_and_density(voxels, widths):
    check_against_dense(("numba", "cpu"), voxels, widths, seed=voxels)


@pytest.mark.parametrize("widths", [(32, 64, 80, 112), (96, 48, 144, 16)])
def test_numba_with_every_shape_of_block(widths):
    check_against_dense(("numba", "cpu"), 150, widths, seed=1)


@settings(max_examples=15)
@given(st.integers(1, 432), st.tuples(*[st.integers(1, 20)] * 4))
def test_torch_with_each_offset_split_into_blocks(voxels, widths):
    with patch("lightning_uq.sparse.engines.torch.maps._MOST_UNSPLIT", 0):
        check_against_dense(("torch", "cpu"), voxels, widths, seed=voxels)


@pytest.mark.parametrize("levels", [1, 3, 12])
def test_torch_gives_the_same_however_many_levels_were_announced(levels):
    coords, image = (each.repeat_interleave(2, dim=0) for each in scattered(300, width=20))
    values, kernels, found = torch.rand(600, 2), kernels_of((2, 2, 2, 2)), []
    for name in ("torch", "numba"):
        images = tensor_on((name, "cpu"), coords, image, values, levels=levels)
        features, sites = images.features, images.sites
        for _ in range(3):
            features, sites = sites.down(features, kernels[1]), sites.coarser
        found.append(sites.convolve(features, kernels[0]))
    assert_close_in_scale(*found)


@pytest.mark.parametrize(("precision", "error"), [(torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
def test_torch_follows_autocast(monkeypatch, precision, error):
    monkeypatch.setattr("lightning_uq.sparse.engines.torch.maps._MOST_UNSPLIT", 0)
    (coords, image), engine = scattered(300), ("torch", "cpu")
    values, kernels = torch.randn(300, 3), [each / 4 for each in kernels_of((3, 8, 8, 5))]

    def chain(values, *kernels):
        with torch.autocast("cpu", precision):
            return sparse_chain(tensor_on(engine, coords, image, values), *kernels)

    mixed = with_gradients(chain, values, *kernels)
    exact = with_gradients(lambda *inputs: dense_chain(coords, image, *inputs), values, *kernels)
    assert [each.dtype for each in mixed] == [precision] + [torch.float32] * 5
    for ours, theirs in zip(mixed, exact, strict=True):
        assert_close_in_scale(ours.float(), theirs, error)


def test_torch_keeps_no_gathered_rows_for_the_backward_pass():
    images, kept = tensor_on(("torch", "cpu"), *scattered(400), torch.ones(400, 4)), []
    kernel = torch.ones(27, 4, 4, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()), lambda t: t):
        images.sites.convolve(images.features, kernel)
    assert kept == [400 * 4, 27 * 4 * 4]


def test_the_reference_engine_passes_gradcheck():
    coords, image = scattered(12, width=3)
    inputs = [
        each.double().requires_grad_() for each in (torch.randn(12, 2), *kernels_of((2, 1, 2, 1)))
    ]
    assert torch.autograd.gradcheck(
        lambda values, *kernels: sparse_chain(
            tensor_on(("torch", "cpu"), coords, image, values), *kernels
        ),
        inputs,
    )


@pytest.mark.parametrize("engine", OURS)
def test_voxels_at_opposite_limits_are_not_neighbours(engine):
    coords = torch.tensor([[0, 0, 32767], [0, 1, -32767], [32767] * 3, [-32767] * 3])
    images = tensor_on(engine, coords, torch.tensor([0, 0, 0, 1]), torch.ones(4, 1))
    ones = [torch.ones(offsets, 1, 1, device=engine[1]) for offsets in (27, 8, 27, 8)]
    assert sparse_chain(images, *ones).flatten().tolist() == [1, 1, 1, 1]
    with pytest.raises(InputError, match="coordinates within"):
        tensor_on(engine, coords - 1, torch.zeros(4), torch.ones(4, 1))


def large_case(engine):
    coords, image = scattered(9000, width=24)
    values = torch.randn(9000, 7, generator=torch.Generator().manual_seed(0))
    return run_sparse(engine, coords, image, values, kernels_of((7, 32, 20, 16)))


def test_numba_repeats_bit_for_bit_at_any_thread_count():
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 2):
            torch.set_num_threads(threads)
            results.append(large_case(("numba", "cpu")))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[:2], results[1:], rtol=0, atol=0)
    for ours, theirs in zip(results[0], large_case(("torch", "cpu")), strict=True):
        assert_close_in_scale(ours, theirs)


@pytest.mark.slow
def test_numba_compiled_for_a_plain_processor_with_the_avx512_block_sizes(tmp_path):
    script = (
        "from lightning_uq.sparse.engines.numba import kernels, products\n"
        "from tests.sparse.test_convolutions import check_against_dense\n"
        "products.BLOCKS = products.AVX512_BLOCKS\n"
        "kernels._WIDEST_PRODUCT, kernels._WIDEST_OUTER_PRODUCT = map(len, products.BLOCKS)\n"
        "check_against_dense(('numba', 'cpu'), 200, (3, 16, 35, 5), 0)\n"
        "check_against_dense(('numba', 'cpu'), 200, (32, 64, 80, 112), 0)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


def test_dataloader_workers_survive_the_parallel_kernels():
    large_case(("numba", "cpu"))
    assert [int(each) for each in DataLoader(range(3), num_workers=2)] == [0, 1, 2]


@pytest.mark.parametrize("engine", OURS)
def test_unchecked_kernels_refuse_features_of_other_sites(engine):
    images = tensor_on(engine, *scattered(50), torch.ones(50, 2))
    with pytest.raises(ValueError, match="do not fit"):
        images.sites.convolve(images.features[:10], torch.ones(27, 2, 2, device=engine[1]))


def test_auto_is_numba_on_the_cpu_and_torch_on_a_gpu():
    chosen = [engines.engine_for("auto", torch.device(name)).__name__ for name in ("cpu", "cuda")]
    assert [name.rpartition(".")[2] for name in chosen] == ["numba", "torch"]
    with pytest.raises(InputError, match="cannot run on cuda"):
        engines.engine_for("numba", torch.device("cuda"))


def test_an_absent_engine_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(engines, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="make minkowski"):
        sparse_tensor(*scattered(1), torch.ones(1, 1), images=2, engine="minkowski")
