"""Blocks that are oblong, or no power of 2. One shape of matrix keeps the kernels few."""

import pickle

import pytest
import torch

import blksp as bs
from support import assert_close, assert_equal, assert_matches, plain, random_layout

SIZE = (2, 5)
SHAPE = (1, 11, 23)


def layout_and_mask(device):
    grid = random_layout(device, 1, 6, 5)
    mask = grid.repeat_interleave(2, 1).repeat_interleave(5, 2)[:, :11, :23]
    return bs.Layout.from_mask(grid, SIZE, SHAPE), mask


def test_layouts():
    layout, mask = layout_and_mask("cpu")
    assert (layout.block_size, layout.grid) == (SIZE, (1, 6, 5))
    assert layout.compressed_shape == (layout.block_count, 2, 5)
    assert layout.transpose().block_size == (5, 2)
    assert_equal(layout.adapt(1).to_mask(), mask)
    assert bs.Layout.from_bsr(*layout.to_bsr(), SHAPE, [2, 5]) == layout
    assert pickle.loads(pickle.dumps(layout)) == layout
    assert bs.Layout.full(SHAPE, (3, 3)).block_size == 3
    assert bs.Layout.full((1, 6, 6), (2, 3)) != bs.Layout.full((1, 6, 6), (3, 2))
    for size in (0, 48, (64, 32), (0, 3), (2, 3, 4)):
        with pytest.raises(ValueError, match="block_size is"):
            bs.Layout.full(SHAPE, size)
    with pytest.raises(TypeError, match="must be an integer"):
        bs.Layout.full(SHAPE, (2, 2.5))


def test_conversions_and_their_gradients(device):
    layout, mask = layout_and_mask(device)

    def tour(dense):
        x, own = bs.ops.transpose(bs.ops.to_sparse(dense, layout, SIZE), layout, SIZE)
        x, own = bs.ops.adapt_layout(x, own, (5, 2), 16, own.adapt(16))
        x, own = bs.ops.adapt_layout(x, own, 16, 3, own.adapt(3))
        return bs.ops.to_dense(x, own, 3)

    dense = torch.randn(SHAPE, device=device)
    assert_matches(tour, lambda dense: (dense * mask).mT, dense, tolerance=0)
    _, found = bs.ops.adapt_layout(bs.ops.to_sparse(dense, layout, SIZE), layout, SIZE, 1)
    assert_equal(found.to_mask(device), mask)


def test_products_and_their_gradients(device):
    layout, mask = layout_and_mask(device)
    assert_matches(
        lambda a, b: bs.matmul(bs.ops.to_sparse(a, layout, SIZE), b, layout),
        lambda a, b: (a * mask)[0] @ b,
        torch.randn(SHAPE, device=device),
        torch.randn(23, 3, device=device),
    )


def test_a_sampled_product_with_an_epilogue(device):
    layout, mask = layout_and_mask(device)

    def sampled(a, b, bias):
        product = bs.matmul(a, b, layout_out=layout, bias=bias, activation="silu")
        return bs.ops.to_dense(product, layout, SIZE)

    inputs = [torch.randn(shape, device=device) for shape in ((11, 3), (3, 23), (23,))]
    assert_matches(
        sampled, lambda a, b, bias: torch.nn.functional.silu(a @ b + bias) * mask, *inputs
    )


def test_a_layer(device):
    _, mask = layout_and_mask(device)
    dense = torch.nn.Linear(23, 11, device=device)
    dense.weight.data *= mask[0]
    layer = bs.nn.BlockSparseLinear.from_linear(dense, SIZE)
    assert_equal(layer.dense_weight(), dense.weight)
    x = torch.randn(3, 23, device=device)
    assert_close(layer(x), dense(x))
    layer.prune(0.2)
    assert layer.weight.shape == (6, 2, 5)
    model = torch.nn.Sequential(dense)
    bs.nn.load_sparse(model, torch.nn.Sequential(layer).state_dict())
    assert_equal(model(x), layer(x))


def test_compiled_code_follows_a_changing_layout(device):
    def turn(dense, layout):
        x, own = bs.ops.transpose(bs.ops.to_sparse(dense, layout, SIZE), layout, SIZE)
        x, own = bs.ops.adapt_layout(x, own, own.block_size, (3, 2), own.adapt((3, 2)))
        return bs.ops.to_dense(x, own, own.block_size)

    compiled = torch.compile(turn, backend="aot_eager", fullgraph=True)
    dense = torch.randn(SHAPE, device=device)
    for _ in range(3):
        layout, mask = layout_and_mask(device)
        assert_equal(plain(compiled(dense, layout)), (dense * mask).mT)


@pytest.mark.parametrize("size", [3, (8, 4)])
def test_other_operations_name_adapt_layout(device, size):
    layout = bs.Layout.full((1, 24, 24), size)
    x = torch.zeros(layout.compressed_shape, device=device)
    dense = torch.zeros(1, 1, 24, 24, device=device)
    for call in (
        lambda: bs.ops.softmax(x, layout, size),
        lambda: bs.ops.misc.row_wise_sum(x, layout, size),
        lambda: bs.ops.repeat(x, layout, (1, 1, 1), size),
        lambda: bs.ops.matmul(x, layout, x, layout, layout, size),
        lambda: bs.matmul(x, x, layout, layout),
        lambda: bs.matmul(x, dense[0], layout, None, layout.to_mask(device)),
        lambda: bs.attention(dense, dense, dense, layout),
        lambda: layout @ layout,
    ):
        with pytest.raises(ValueError, match="adapt_layout"):
            call()
