from copy import deepcopy

import pytest
import torch

from lightning_uq.networks.resnet import ResNet, ResNetConfig
from lightning_uq.networks.uresnet import UResNet, UResNetConfig
from lightning_uq.sparse import layers
from tests.extras import needs
from tests.sparse.engines import ALL, OURS, assert_close_in_scale, scattered, tensor_on

NUMBA = ("numba", "cpu")
each_network = pytest.mark.parametrize(
    ("kind", "settings"),
    [(ResNet, {}), (ResNet, {"pooling": "attention"}), (UResNet, {"head_norm": True})],
)


def build(kind, **settings):
    torch.manual_seed(0)
    config = (ResNetConfig if kind is ResNet else UResNetConfig)(
        **{"depth": 3, "filters": 4} | settings
    )
    return kind(5, config).eval()


@pytest.fixture
def two_threads():
    """On one thread, torch's float32 sums are longer, and their rounding nears the bound."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@needs("MinkowskiEngine")
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("engine", OURS)
@pytest.mark.parametrize("kind", [ResNet, UResNet])
def test_whole_networks_agree_with_minkowski_engine(multi_events, engine, kind):
    # Batch norm over only a few images magnifies any engine's float32 rounding past the bound.
    events = multi_events[:8]
    depth, voxels = (2, 30) if engine == ("triton", "cpu") else (5, 1500)
    # Slope 1, since a sign flip at the kink moves a gradient more than any rounding.
    network = build(kind, slope=1, dropout=0, depth=depth).train()
    coords = torch.cat([torch.from_numpy(event.coords[:voxels]) for event in events]) - 400
    energy = torch.cat([torch.from_numpy(event.energy[:voxels, None]) for event in events])
    image = torch.repeat_interleave(torch.tensor([min(len(event), voxels) for event in events]))
    results = []
    for each, dtype in ((engine, torch.float32), (("minkowski", "cpu"), torch.float64)):
        copy = deepcopy(network).to(each[1], dtype)
        logits = copy(tensor_on(each, coords, image, energy.to(dtype), images=len(events)))
        kernels = [p for name, p in copy.named_parameters() if name.endswith("kernel")]
        results.append([logits, *torch.autograd.grad(logits.square().sum(), kernels)])
    for ours, theirs in zip(*results, strict=True):
        assert_close_in_scale(ours, theirs)


@needs("MinkowskiEngine")
def test_weights_load_into_minkowski_engines_own_layers():
    from lightning_uq.sparse.engines.minkowski import me

    ours = torch.nn.ModuleList(
        [
            layers.Convolution(2, 3),
            layers.DownConvolution(3, 4),
            layers.NormActivation(4, torch.nn.Identity(), eps=1e-5, momentum=0.1),
            layers.UpConvolution(4, 5),
            layers.Linear(5, 2),
        ]
    )
    theirs = torch.nn.Sequential(
        me.MinkowskiConvolution(2, 3, 3, dimension=3),
        me.MinkowskiConvolution(3, 4, 2, 2, dimension=3),
        me.MinkowskiBatchNorm(4),
        me.MinkowskiConvolutionTranspose(4, 5, 2, 2, dimension=3),
        me.MinkowskiLinear(5, 2),
    )
    theirs.load_state_dict(ours.state_dict())
    (coords, image), values = scattered(100), torch.randn(100, 2)
    images = tensor_on(NUMBA, coords, image, values)
    same, down, norm, up, linear = ours
    output = linear(up(norm(down(same(images.features, images.sites), images.sites)), images.sites))
    expected = theirs(me.SparseTensor(values, torch.column_stack([image, coords]).int())).F
    assert_close_in_scale(output[images.site_of_voxel], expected)


@pytest.mark.parametrize("engine", [each for each in ALL if each.values[0] != ("triton", "cpu")])
@each_network
def test_an_image_gets_the_same_answer_in_any_batch(engine, kind, settings):
    network, sizes = build(kind, **settings).to(engine[1]), [40, 0, 1, 25, 30, 9, 0, 60, 0]
    clouds = [scattered(size, images=1, seed=size)[0] for size in sizes]
    energies = [torch.rand(size, 1) for size in sizes]
    image = torch.repeat_interleave(torch.tensor(sizes))
    together = network(tensor_on(engine, torch.cat(clouds), image, torch.cat(energies), images=9))
    alone = [
        network(tensor_on(engine, cloud, torch.zeros(len(cloud)), energy, images=1))
        for cloud, energy in zip(clouds, energies, strict=True)
    ]
    assert len(together) == (9 if kind is ResNet else sum(sizes))
    assert_close_in_scale(together, torch.cat(alone))


def test_voxels_come_back_in_the_callers_order_and_repeats_add_up():
    network, (coords, image), energy = build(UResNet), scattered(80), torch.rand(80, 1)
    whole = network(tensor_on(NUMBA, coords, image, energy))
    rows = torch.cat([torch.randperm(80), torch.randperm(80)])
    halves = network(tensor_on(NUMBA, coords[rows], image[rows], energy[rows] / 2))
    torch.testing.assert_close(halves, whole[rows])
    assert len(whole.unique(dim=0)) == 80


def test_levels_stop_widening_at_max_growth():
    network = build(UResNet, depth=5, max_growth=3)
    assert [level[0].conv2.kernel.shape[2] for level in network.encoder] == [4, 8, 12, 12, 12]


def test_attention_is_a_softmax_weighted_mean_within_each_image():
    pool, (coords, image) = build(ResNet, pooling="attention").pools[0], scattered(60, images=2)
    images = tensor_on(NUMBA, coords, image, torch.randn(60, 4))
    *_, attended = pool(images.features, images.sites, 2)
    for number, row in enumerate(attended):
        own = pool.norm(images.features[images.sites.event == number])
        weights, values = pool.gates(own).softmax(dim=0), pool.values(own).view(len(own), 4, -1)
        torch.testing.assert_close(row, torch.einsum("vh,vhc->hc", weights, values).flatten())


@each_network
@pytest.mark.parametrize("voxels", [0, 1])
def test_a_batch_of_at_most_one_voxel_trains(kind, settings, voxels):
    network = build(kind, **settings).train()
    network(tensor_on(NUMBA, *scattered(voxels), torch.ones(voxels, 1))).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert all(buffer.isfinite().all() for buffer in network.buffers())


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_independent_and_seeded(rate):
    dropout, ones = layers.Dropout(rate), torch.ones(100_001, 3, requires_grad=True)
    torch.manual_seed(0)
    first, second = dropout(ones), dropout(ones)
    torch.manual_seed(0)
    assert torch.equal(dropout(ones), first)
    assert torch.equal(torch.autograd.grad(first.sum(), ones)[0], first)
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    masks = torch.cat([first, second], dim=1).detach()
    torch.testing.assert_close(masks.mean(dim=0), torch.ones(6), rtol=0, atol=0.015)
    torch.testing.assert_close(masks.T.corrcoef(), torch.eye(6), rtol=0, atol=0.015)
    assert dropout.eval()(ones) is ones
