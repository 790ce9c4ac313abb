import pytest
import torch

import blksp as bs
from support import (
    S,
    as_layout,
    assert_equal,
    assert_matches,
    blocks,
    compress,
    expand,
    layout_of,
    random_layout,
)


def test_to_sparse_and_to_dense(device):
    layout = random_layout(device, 2, 3, 4)
    x = torch.randn(2, 48, 64, device=device)
    y = assert_matches(lambda x: bs.ops.to_sparse(x, layout, S), lambda x: compress(x, layout), x)
    z = assert_matches(
        lambda y: bs.ops.to_dense(y, layout, S, 7), lambda y: expand(y, layout, 7), y
    )
    assert (type(y), type(z)) == (bs.BlksprsTensor, torch.Tensor)


def test_strided_and_offset_data(device):
    layout = random_layout(device, 2, 3, 4)
    dense = torch.randn(2, 65, 48, device=device)[:, 1:].mT
    assert_equal(bs.ops.to_sparse(dense, layout, S), compress(dense, layout))
    x = blocks(layout).mT
    assert_equal(bs.ops.to_dense(x, layout, S), expand(x, layout))


def test_a_lazily_negated_view_is_resolved(device):
    layout = random_layout(device, 2, 3, 4)
    x = torch.randn(2, 48, 64, dtype=torch.complex64, device=device).conj().imag
    assert_equal(bs.ops.to_sparse(x, layout, S), compress(x, layout))


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        (torch.float16, -torch.inf),
        (torch.bfloat16, torch.nan),
        (torch.float64, 0.1),
        (torch.bool, True),
        (torch.uint8, 255),
        (torch.int8, -128),
        (torch.int16, 2.9),
        (torch.int32, -(2**31)),
        (torch.int64, 2**63 - 1),
        (torch.int64, 0x7FF0000000000001),  # The bits of a signalling NaN.
    ],
)
def test_every_dtype_survives_a_round_trip(device, dtype, fill):
    layout = random_layout(device, 2, 3, 4)
    x = blocks(layout, dtype=dtype)
    dense = bs.ops.to_dense(x, layout, S, fill)
    assert_equal(dense, expand(x, layout, fill))
    assert_equal(bs.ops.to_sparse(dense, layout, S), x)


@pytest.mark.parametrize(("dtype", "fill"), [(torch.float16, 1e10), (torch.uint8, 256)])
def test_a_fill_that_overflows(device, dtype, fill):
    layout = random_layout(device, 2, 3, 4)
    with pytest.raises(RuntimeError, match="overflow"):
        bs.ops.to_dense(blocks(layout, dtype=dtype), layout, S, fill)


def test_single_full_blocks_share_their_storage(device):
    layout = layout_of(device, [[1]], [[1]])
    x = blocks(layout)
    y = bs.ops.to_sparse(x, layout, S)
    z = bs.ops.to_dense(y, layout, S)
    assert x.data_ptr() == y.data_ptr() == z.data_ptr()
    assert (type(x), type(y), type(z)) == (torch.Tensor, bs.BlksprsTensor, torch.Tensor)


@pytest.mark.parametrize("grid", [(0, 2, 2), (1, 2, 0), (1, 0, 2), (2, 2, 2)])
def test_layouts_without_blocks(device, grid):
    layout = torch.zeros(grid, dtype=torch.bool, device=device)
    x = torch.randn(grid[0], grid[1] * S, grid[2] * S, device=device, requires_grad=True)
    y = bs.ops.to_sparse_row_striped(x, layout, S)
    z = bs.ops.to_dense_row_striped(y, layout, S, 3)
    z.sum().backward()
    assert y.shape == (0, S, S)
    assert_equal(z, torch.full_like(x, 3))
    assert_equal(x.grad, torch.zeros_like(x))


def test_row_striped_layouts(device):
    striped, other = layout_of(device, [[1, 1], [0, 0]]), layout_of(device, [[1, 0], [0, 0]])
    assert bs.ops.is_row_striped_layout(striped) is True
    assert bs.ops.is_row_striped_layout(other) is False
    x = torch.randn(1, 32, 32, device=device)
    assert_equal(bs.ops.to_sparse_row_striped(x, striped, S), compress(x, striped))
    with pytest.raises(ValueError, match="row-striped"):
        bs.ops.to_sparse_row_striped(x, other, S)
    with pytest.raises(ValueError, match="row-striped"):
        bs.ops.to_dense_row_striped(blocks(other), other, S)


def test_ragged_edges(device):
    mask = layout_of(device, [[1, 0, 1], [0, 1, 1]])
    layout = bs.Layout.from_mask(mask, S, (1, 20, 36))
    x = torch.randn(1, 20, 36, device=device)
    y = bs.ops.to_sparse(x, layout, S)
    assert_equal(y, compress(torch.nn.functional.pad(x, (0, 12, 0, 12)), mask))
    assert_equal(bs.ops.to_dense(y, layout, S), expand(y, mask)[:, :20, :36])


def test_coarsening_pads_and_passes_every_gradient(device):
    layout = layout_of(device, [[1, 0, 0], [0, 1, 0], [0, 0, 1]])
    target = layout_of(device, [[1, 0], [0, 1]])

    def reference(x):
        return compress(torch.nn.functional.pad(expand(x, layout), (0, S, 0, S)), target, 32)

    x = blocks(layout)
    assert_matches(lambda x: bs.ops.adapt_layout(x, layout, S, 32)[0], reference, x)
    y, found = bs.ops.adapt_layout(x, layout, S, 32)
    assert_equal(found, target)
    assert_equal(bs.ops.to_dense(y, found, 32), expand(y, target))


def test_refining_onto_a_given_layout(device):
    layout, target = random_layout(device, 2, 2, 2), random_layout(device, 2, 4, 4)
    assert_matches(
        lambda x: bs.ops.adapt_layout(x, layout, 32, S, target)[0],
        lambda x: compress(expand(x, layout), target),
        blocks(layout, 32),
    )


def test_the_default_target_drops_stored_zeros_and_that_of_the_layout_does_not(device):
    mask = layout_of(device, [[1, 1]])
    x = blocks(mask, 32)
    x[1] = 0
    expected = layout_of(device, [[1, 1, 0, 0], [1, 1, 0, 0]])
    assert_equal(bs.ops.adapt_layout(x, mask, 32, S)[1], expected)
    assert_equal(bs.layouting.build_sparsity_layout_adaption(x, mask, 32, S), expected)
    layout = as_layout(mask, 32)
    assert bs.ops.adapt_layout(x, layout, 32, S, layout.adapt(S))[0].shape[0] == 8
    assert bs.ops.adapt_layout(x, mask, 32, 32, mask)[0].data_ptr() == x.data_ptr()


def test_a_returned_layout_is_a_plain_tensor(device):
    mask = random_layout(device, 2, 3, 4)
    x, given = blocks(mask), bs.BlksprsTensor.wrap(mask)
    for target in (None, given):
        found = bs.ops.adapt_layout(x, given, S, S, target)[1]
        assert type(found) is torch.Tensor
        assert_equal(found, mask)
