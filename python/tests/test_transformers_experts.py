"""experts_implementation="blksp" against eager models."""

import pytest
import torch

from support import assert_close, assert_equal

pytest.importorskip("transformers")

from blksp.transformers import _experts
from tiny_models import assert_trains_alike, batch, generate, twins

# The settings, and whether the whole layer is one call.
MODELS = {
    "mixtral": ({}, True),
    "aria_text": ({"moe_num_experts": 4, "hidden_act": "gelu_pytorch_tanh"}, True),  # Transposed.
    "gpt_oss": ({}, False),  # Interleaved and transposed, with biases and a gate of its own.
    "nemotron_h": ({"n_routed_experts": 4, "layers_block_type": ["full_attention", "moe"]}, False),
    "ergo": ({}, False),  # With a norm after each expert.
}


def models_of(device, kind):
    model, twin = twins(device, kind, ours="experts", **MODELS[kind][0])
    for name, parameter in twin.named_parameters():
        if name.endswith("proj_bias"):  # They start as zeros.
            parameter.data.normal_()
    model.load_state_dict(twin.state_dict())
    return model, twin


@pytest.mark.parametrize("kind", MODELS)
def test_training_and_generation(device, monkeypatch, kind):
    used = set()
    for name in ("experts", "grouped_matmul"):
        function = getattr(_experts, name)
        monkeypatch.setattr(_experts, name, lambda *x, f=function: used.add(f.__name__) or f(*x))
    models, inputs = models_of(device, kind), batch(device)
    assert_trains_alike(*models, inputs)
    assert_close(*(generate(model, inputs, steps=2)[1] for model in models))
    assert used == {"experts" if MODELS[kind][1] else "grouped_matmul"}


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_experts_of_another_rank_are_skipped(device, kind):
    layer, twin = (model.model.layers[0].mlp.experts for model in models_of(device, kind))
    x, index = torch.randn(63, 64, device=device), torch.randint(6, (63, 2), device=device)
    weights = torch.rand(63, 2, device=device, requires_grad=True)
    found = layer(x, index, weights)
    assert_close(found, twin(x, index.clamp_max(3), weights * (index < 4)))
    assert_equal(torch.autograd.grad(found.sum(), weights)[0] == 0, index >= 4)


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_a_layer_compiles_to_one_graph(device, kind):
    layer, twin = (model.model.layers[0].mlp.experts for model in models_of(device, kind))
    inputs = torch.randn(63, 64), torch.rand(63, 4).argsort()[:, :2], torch.rand(63, 2)
    inputs = [x.to(device) for x in inputs]
    assert_close(torch.compile(layer, backend="eager", fullgraph=True)(*inputs), twin(*inputs))
