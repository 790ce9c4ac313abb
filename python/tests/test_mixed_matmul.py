"""`bs.matmul`, whose operands and result are each dense or compressed."""

import pytest
import torch

import blksp as bs
from support import (
    ACTIVATIONS,
    S,
    as_layout,
    assert_matches,
    blocks,
    compress,
    expand,
    random_layout,
)


def product(device, forms, batches, transposes=(False, False)):
    """`forms` has "d" or "c" for a, b and the result. Gives both functions, and the operands."""
    grids = [
        grid[::-1] if flag else grid
        for grid, flag in zip(((3, 4), (4, 2), (3, 2)), (*transposes, False), strict=True)
    ]
    masks = [random_layout(device, n, *grid) for n, grid in zip(batches, grids, strict=True)]
    masks = [mask if form == "c" else None for mask, form in zip(masks, forms, strict=True)]
    operands = [
        torch.randn(n, rows * S, columns * S, device=device) if mask is None else blocks(mask)
        for n, (rows, columns), mask in zip(batches[:2], grids, masks, strict=False)
    ]

    def reference(*operands):
        a, b = (x if m is None else expand(x, m) for x, m in zip(operands, masks, strict=False))
        c = (a.mT if transposes[0] else a) @ (b.mT if transposes[1] else b)
        return c if masks[2] is None else compress(c.expand(batches[2], -1, -1), masks[2])

    return lambda a, b: bs.matmul(a, b, *masks, *transposes), reference, *operands


def with_gradients(multiply):
    def function(a, b):
        c = multiply(a, b)
        found = torch.autograd.grad(c.square().sum(), (a, b), create_graph=True)
        return torch.cat([(x / x.detach().abs().max()).flatten() for x in (c, *found)])

    return function


@pytest.mark.parametrize(
    ("forms", "batches", "transposes"),
    [
        ("cdd", (1, 2, 2), (False, False)),
        ("dcd", (2, 1, 2), (False, True)),
        ("ddc", (1, 1, 2), (True, False)),
        ("ccd", (2, 2, 2), (True, True)),
        ("dcc", (1, 2, 2), (False, False)),
    ],
)
def test_two_derivatives(device, forms, batches, transposes):
    function, reference, a, b = product(device, forms, batches, transposes)
    assert type(function(a, b)) is (bs.BlksprsTensor if forms[2] == "c" else torch.Tensor)
    assert_matches(with_gradients(function), with_gradients(reference), a, b)


def test_a_strided_matrix_and_ragged_edges(device):
    mask = random_layout(device, 1, 3, 4)
    layout = bs.Layout.from_mask(mask, S, (1, 40, 50))
    assert_matches(
        lambda a, b: bs.matmul(a, b[::2, ::3], layout),
        lambda a, b: expand(a, mask)[0, :40, :50] @ b[::2, ::3],
        *(blocks(mask), torch.randn(100, 21, device=device)),
    )


def test_one_compiled_graph_serves_each_batch_under_autocast(device):
    mask = random_layout(device, 1, 3, 4)
    layout, b = as_layout(mask), blocks(mask).bfloat16().float()

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def function(a, b):
        with torch.autocast(device.type, torch.bfloat16):
            return bs.matmul(a, b, layout_b=layout)

    for batch, stance in ((2, "default"), (5, "fail_on_recompile")):
        a = torch.randn(batch, 32, 48, device=device).bfloat16().float()
        with torch.compiler.set_stance(stance):
            c = assert_matches(function, lambda a, b: a @ expand(b, mask), a, b, tolerance=2**-8)
        assert c.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transpose_b": True}, r"b is \(2, 32, 64\), but their inner"),
        ({"b": torch.ones(3, 64, 32)}, "batches unless one is 1"),
        ({"a": torch.ones(1, 2, 48, 64)}, "2 or 3 dimensions"),
        ({"b": torch.ones(2, 64, 32).double()}, "same dtype"),
        ({"layout_out": torch.ones(2, 5, 2)}, "layout_out has 5 block rows"),
        ({"layout_out": torch.ones(1, 3, 2)}, r"the result is \(2, 48, 32\)"),
        (
            {
                "b": torch.ones(2, 32, 32),
                "layout_b": torch.ones(1, 2, 1),
                "layout_out": bs.Layout.full((2, 48, 32), S),
            },
            "layout_b has blocks of 32 and layout_out of 16",
        ),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(ValueError, match=message):
        bs.matmul(**{"a": torch.ones(2, 48, 64), "b": torch.ones(2, 64, 32), **changes})


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_bias_and_an_activation(device, activation):
    mask, out = random_layout(device, 1, 3, 2), random_layout(device, 2, 2, 3)
    inputs = torch.randn(2, 32, 32, device=device), blocks(mask), torch.randn(48, device=device)

    def fused(x, w, bias):
        return bs.matmul(x, w, None, mask, out, transpose_b=True, bias=bias, activation=activation)

    def dense(x, w, bias):
        return compress(ACTIVATIONS[activation](x @ expand(w, mask).mT + bias), out)

    assert_matches(fused, dense, *inputs)


@pytest.mark.parametrize("activation", ["gelu", "silu"])
def test_the_epilogue_has_a_second_derivative(device, activation):
    def fused(a, b, bias):
        return bs.matmul(a, b, bias=bias, activation=activation)

    inputs = [torch.randn(shape, device=device).double() for shape in ((3, 2), (2, 4), (4,))]
    assert torch.autograd.gradgradcheck(fused, [x.requires_grad_() for x in inputs])
