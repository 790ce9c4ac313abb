"""PyTorch's own operations may leave anything in the overhang of a ragged tensor."""

import pytest
import torch

import blksp as bs
from support import S, assert_equal, plain

SIDE = 40
LAYOUT = bs.Layout.from_mask(
    torch.tensor([[[1, 0, 1], [0, 1, 1], [1, 1, 1]]] * 2, dtype=torch.bool), S, (2, SIDE, SIDE)
)
WHOLE = bs.Layout.full((2, 64, 64), 32)


def linear(x):
    torch.manual_seed(0)
    return bs.utils.apply_torch_linear(x, LAYOUT, S, torch.nn.Linear(SIDE, 24).to(x.device))


def row_wise(x):
    """Each row gets the mean of all, so that rows of overhang would show."""
    y = bs.utils.apply_function_applicable_row_wise(x, LAYOUT, S, lambda rows: rows + rows.mean())
    return y, LAYOUT


# Each gives its result, and that one's layout.
CALLS = {
    "matmul": lambda x: (bs.ops.matmul(x, LAYOUT, x, LAYOUT, LAYOUT, S), LAYOUT),
    "linear": linear,
    "softmax": lambda x: (bs.ops.softmax(x, LAYOUT, S), LAYOUT),
    "transpose": lambda x: bs.ops.transpose(x, LAYOUT, S),
    "repeat_interleave": lambda x: bs.ops.repeat_interleave(x, LAYOUT, 2, S),
    "adapt_to_itself": lambda x: bs.ops.adapt_layout(x, LAYOUT, S, S, LAYOUT),
    "adapt_to_whole_blocks": lambda x: bs.ops.adapt_layout(x, LAYOUT, S, 32, WHOLE),
    "row_wise_add": lambda x: (bs.ops.misc.row_wise_add(x, LAYOUT, x.new_ones(6, S, 1), S), LAYOUT),
    "row_wise_function": row_wise,
}


def overhang(layout, device):
    return (
        plain(bs.ops.to_sparse(torch.ones(layout.shape, device=device), layout, layout.block_size))
        == 0
    )


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_no_result_or_gradient_depends_on_it(device, call):
    clean = plain(bs.ops.to_sparse(torch.randn(LAYOUT.shape, device=device), LAYOUT, S))
    found = []
    for garbage in (0, torch.nan):
        x = clean.masked_fill(overhang(LAYOUT, device), garbage).requires_grad_()
        y, layout = call(x)
        beyond = overhang(layout, device)
        (grad,) = torch.autograd.grad(y, x, plain(y).cos().masked_fill(beyond, garbage))
        assert not y[beyond].any()
        assert not grad[overhang(LAYOUT, device)].any()
        found.append((y, grad))
    for dirty, expected in zip(*found, strict=True):
        assert_equal(dirty, expected)


def test_it_makes_no_block_present(device):
    x = overhang(LAYOUT, device).float()
    assert bs.layouting.build_sparsity_layout_adaption(x, LAYOUT, S, S).block_count == 0
