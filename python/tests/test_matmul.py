import pytest
import torch
from torch.nn import functional

import blksp as bs
from blksp.ops import _linear
from support import (
    S,
    assert_close,
    assert_equal,
    assert_matches,
    blocks,
    compress,
    expand,
    layout_of,
    random_layout,
)


def product(device):
    lx, ly, lo = (random_layout(device, 2, *grid) for grid in ((3, 4), (4, 2), (3, 2)))

    def reference(x, y):
        return compress(expand(x, lx) @ expand(y, ly), lo)

    return lambda x, y: bs.ops.matmul(x, lx, y, ly, lo, S), reference, blocks(lx), blocks(ly)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2**-8), (torch.float64, 1e-13)]
)
def test_matmul(device, dtype, tolerance):
    function, reference, x, y = product(device)
    output = assert_matches(function, reference, x.to(dtype), y.to(dtype), tolerance=tolerance)
    assert (type(output), output.dtype) == (bs.BlksprsTensor, dtype)


def test_gradients_of_gradients(device):
    function, reference, x, y = product(device)

    def gradient_penalty(multiply):
        def penalty(x, y):
            found = torch.autograd.grad(multiply(x, y).square().sum(), (x, y), create_graph=True)
            return torch.cat(found)

        return penalty

    assert_matches(gradient_penalty(function), gradient_penalty(reference), x, y)


def test_only_one_input_needs_a_gradient(device):
    function, reference, x, y = product(device)
    assert_matches(lambda y: function(x, y), lambda y: reference(x.double(), y), y)


def test_nan_facing_an_absent_block_has_no_effect(device):
    lx, ly, lo = (
        layout_of(device, [[1, 1]]),
        layout_of(device, [[1], [0]]),
        layout_of(device, [[1]]),
    )
    x, y = blocks(lx), blocks(ly)
    x[1] = torch.nan
    assert_close(bs.ops.matmul(x, lx, y, ly, lo, S), x[:1] @ y)


def test_autocast_casts_products_alone(device):
    function, reference, x, y = product(device)
    layout = random_layout(device, 2, 3, 4)
    linear = torch.nn.Linear(64, 32, device=device)
    x.requires_grad_()
    with torch.autocast(device.type, torch.bfloat16):
        output = function(x, y.bfloat16())
        assert function(x.double(), y.double()).dtype == torch.float64
        assert bs.ops.to_dense(blocks(layout), layout, S).dtype == torch.float32
        assert bs.ops.softmax(blocks(layout), layout, S).dtype == torch.float32
        assert (
            bs.utils.apply_torch_linear(blocks(layout), layout, S, linear)[0].dtype == output.dtype
        )
        vectors = torch.randn(2, 48, device=device), torch.randn(2, 64, device=device)
        assert bs.ops.misc.broadcast_add(*vectors, layout, S).dtype == output.dtype
    assert output.dtype == torch.bfloat16
    assert_close(output, reference(x.bfloat16().double(), y.bfloat16().double()), 2**-8)
    output.sum().backward()
    assert x.grad.dtype == torch.float32


@pytest.mark.parametrize("has_bias", [False, True])
def test_apply_torch_linear(device, has_bias):
    layout = random_layout(device, 2, 3, 4)
    linear = torch.nn.Linear(64, 32, has_bias, device)
    target = (layout.any(2, keepdim=True) | has_bias).expand(2, 3, 2)
    x = blocks(layout).requires_grad_()
    y, found = bs.utils.apply_torch_linear(x, layout, S, linear)
    expected = compress(linear(expand(x, layout)), target)
    assert_equal(found, target)
    assert_close(y, expected)
    leaves = (x, *linear.parameters())
    gradients = (torch.autograd.grad(result.sin().sum(), leaves) for result in (y, expected))
    for actual, wanted in zip(*gradients, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize("compressed", ["weight", "x"])
def test_second_derivatives_of_linear(device, compressed):
    mask = layout_of(device, [[1, 0], [1, 1]])
    layout = bs.Layout.from_mask(mask, 4, (1, 7, 6))
    if compressed == "weight":
        layouts, shapes = (None, layout, None), ((3, 6), (3, 4, 4), (7,))
    else:
        layouts, shapes = (layout, None, bs.Layout.full((1, 7, 3), 4)), ((3, 4, 4), (3, 6), (3,))
    inputs = [torch.randn(s, dtype=torch.float64, device=device).requires_grad_() for s in shapes]

    def function(*inputs):
        return _linear.linear(*inputs, *layouts)

    # This takes each gradient alone, and the next all together.
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)

    def penalty(*inputs):
        found = torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=True)
        return sum(gradient.square().sum() for gradient in found)

    assert torch.autograd.gradcheck(penalty, inputs, fast_mode=True)


def test_the_cached_linear_reads_the_live_parameters(device):
    layout = torch.ones(2, 3, 4, dtype=torch.bool, device=device)
    linear, bias, cache = torch.nn.Linear(64, 32, device=device), torch.randn(32, device=device), {}
    x = blocks(layout)
    for _ in range(2):
        y, target = bs.utils.apply_torch_linear_cached(x, layout, S, linear, bias, cache)
        assert_close(expand(y, target), functional.linear(expand(x, layout), linear.weight, bias))
        y.sum().backward()
        linear.weight.data.mul_(2)
    assert linear.bias.grad is None


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_linear_layer_without_inputs_gives_its_bias(device):
    layout = torch.zeros(1, 2, 0, dtype=torch.bool, device=device)
    linear, bias = torch.nn.Linear(0, S, device=device), torch.randn(S, device=device)
    y, _ = bs.utils.apply_torch_linear(blocks(layout), layout, S, linear, bias)
    assert_equal(y, bias.expand(2, S, S))
