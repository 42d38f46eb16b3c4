import torch

from lightning_uq.strategies.fitted import FittedTensors


def test_a_cast_keeps_float64_and_takes_the_rest_along():
    root = torch.tensor([1 / 3], dtype=torch.float64)
    source, fitted = FittedTensors(), FittedTensors()
    source.set({"a.root": root, "weights": torch.ones(2)})
    fitted.load_state_dict(source.state_dict())
    torch.nn.Sequential(fitted).double().to(torch.bfloat16)
    assert fitted.as_dict()["a.root"].item() == 1 / 3
    assert fitted.as_dict()["weights"].dtype == torch.bfloat16
    assert fitted.to("meta", torch.float16).as_dict()["a.root"].is_meta
