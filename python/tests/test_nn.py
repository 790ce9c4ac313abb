import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import blksp as bs
from support import (
    S,
    assert_close,
    assert_equal,
    compress,
    element_mask,
    expand,
    layout_of,
    random_layout,
)


@pytest.mark.parametrize(("inputs", "outputs", "has_bias"), [(64, 48, True), (52, 36, False)])
def test_a_pruned_layer_trains_as_its_dense_twin(device, inputs, outputs, has_bias):
    mask = random_layout(device, 1, 3, 4)
    dense = torch.nn.Linear(inputs, outputs, has_bias, device)
    prune.custom_from_mask(dense, "weight", element_mask(mask)[0, :outputs, :inputs])
    sparse = bs.nn.BlockSparseLinear.from_linear(dense, S)
    assert_equal(sparse.layout.to_mask(device), mask)
    assert_equal(sparse.dense_weight(), dense.weight)

    x = torch.randn(2, 5, inputs, device=device, requires_grad=True)
    results = []
    for module in (sparse, dense):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        module(x).sin().sum().backward()
        optimizer.step()
        results.append((module(x), torch.autograd.grad(module(x).sum(), x)[0], module(x[0, 0])))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_a_new_module_has_no_overhang(device):
    module = bs.nn.BlockSparseLinear(bs.Layout.full((1, 20, 36), S), device=device)
    assert module.weight.count_nonzero() == 20 * 36
    assert module.weight.abs().max() <= 36**-0.5
    with pytest.raises(ValueError, match="must end in 36 features"):
        module(torch.zeros(3, 20, device=device))


def pruned(layer):
    prune.l1_unstructured(layer, "weight", 0.5)
    prune.l1_unstructured(layer, "weight", 0.2)
    return prune.l1_unstructured(layer, "bias", 0.5)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


def parametrized(layer):
    for name in ("weight", "bias"):
        parametrize.register_parametrization(layer, name, Doubled())
    return layer


def conv1d(layer):
    kind = pytest.importorskip("transformers.pytorch_utils").Conv1D
    return pruned(kind(layer.out_features, layer.in_features).to(layer.weight.device))


each_dense_layer = pytest.mark.parametrize(
    "dress",
    [
        pruned,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrized,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        conv1d,
    ],
)


def after_a_step(dress, device):
    torch.manual_seed(1)
    layer, x = dress(nn.Linear(64, 32, device=device)), torch.randn(S, 64, device=device)
    layer(x).sin().sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    layer.zero_grad()
    return layer, x


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@each_dense_layer
def test_a_copy_has_what_the_next_call_would_use(device, dress):
    dense, x = after_a_step(dress, device)
    state = copy.deepcopy(dense.state_dict())
    sparse = bs.nn.BlockSparseLinear.from_linear(dense, S)
    torch.testing.assert_close(dense.state_dict(), state, rtol=0, atol=0)
    with torch.no_grad():
        assert_close(sparse(x), dense(x))
        sparse = bs.nn.BlockSparseLinear.from_linear(dense, S)
    assert (sparse.weight.requires_grad, sparse.bias.requires_grad) == (True, True)

    for name, parameter in dense.named_parameters():
        parameter.requires_grad_("bias" in name)
    sparse = bs.nn.BlockSparseLinear.from_linear(dense, S)
    assert (sparse.weight.requires_grad, sparse.bias.requires_grad) == (False, True)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.usefixtures("waits")
@each_dense_layer
def test_an_applied_layer_trains_as_if_it_were_called(device, dress):
    (applied, x), (called, _) = (after_a_step(dress, device) for _ in range(2))
    layout = layout_of(device, [[1, 1, 0, 1]])
    for _ in range(2):
        y, target = bs.utils.apply_torch_linear(compress(x[None], layout), layout, S, applied)
        found, expected = expand(y, target)[0], called(x * element_mask(layout)[0])
        assert_close(found, expected)
        for layer, result in ((applied, found), (called, expected)):
            layer.zero_grad()
            result.sin().mean().backward()
            torch.optim.SGD(layer.parameters(), lr=1).step()
        layout.data.copy_(layout.flip(2))  # The next call runs twice, but must iterate once.
    torch.testing.assert_close(applied.state_dict(), called.state_dict())


def test_a_pruned_layer_is_applied_in_compiled_code(device):
    dense, x = after_a_step(pruned, device)
    layout = bs.Layout.full((1, S, 64), S)
    apply = torch.compile(
        lambda x: bs.ops.to_dense(*bs.utils.apply_torch_linear(x, layout, S, dense), S),
        backend="aot_eager",
        fullgraph=True,
    )
    assert_close(apply(bs.ops.to_sparse(x[None], layout, S))[0], dense(x))


def test_layers_that_may_compute_something_else_are_refused():
    class Conv1D(nn.Module):
        weight, bias = torch.ones(S, S), None

    class Scaled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked, layout = nn.Linear(S, S), bs.Layout.full((1, S, S), S)
    hooked.register_forward_pre_hook(lambda layer, inputs: None)
    assert_equal(bs.nn.BlockSparseLinear.from_linear(hooked, S).dense_weight(), hooked.weight)
    del hooked.weight
    hooked.weight = torch.ones(S, S)
    for layer in (Conv1D(), Scaled(S, S), hooked, None):
        message = "may be stale" if layer is hooked else "must have the forward of"
        with pytest.raises(TypeError, match=message):
            bs.nn.BlockSparseLinear.from_linear(layer, S)
        with pytest.raises(TypeError, match=message):
            bs.utils.apply_torch_linear(torch.ones(1, S, S), layout, S, layer)
