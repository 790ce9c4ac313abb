import pytest
import torch

import blksp as bs
from support import S, as_layout, assert_equal, blocks, expand, layout_of, random_layout

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (BSR|invariant)")


@pytest.mark.parametrize("batch", [1, 2])
def test_pytorchs_format(device, batch):
    first = random_layout(device, 1, 3, 4)
    layout = torch.cat([first, first.flip(1, 2)])[:batch]
    x = blocks(layout)
    dense = expand(x, layout).squeeze(0)
    matrix = bs.bsr.to_torch_bsr(x, layout, S)
    assert matrix.values().data_ptr() == x.data_ptr()
    assert_equal(matrix.cpu().to_dense(), dense.cpu())
    for source in (matrix, dense.cpu().to_sparse_bsr((S, S)).to(device)):
        y, found = bs.bsr.from_torch_bsr(source)
        assert_equal(y, x)
        assert found == as_layout(layout)


@pytest.mark.parametrize(
    ("given", "kept"),
    [((3, 3), 3), ((2, 5), (2, 5)), ((48, 48), 16), ((128, 64), 64), ((40, 37), (20, 1))],
)
def test_blocks_of_any_shape(device, given, kept):
    mask = layout_of("cpu", [[1, 0, 1], [0, 0, 0], [0, 1, 1]], [[0, 1, 0], [1, 1, 1], [0, 0, 0]])
    elements = mask.repeat_interleave(given[0], 1).repeat_interleave(given[1], 2)
    dense = (torch.rand(elements.shape) + 1) * elements
    x, layout = bs.bsr.from_torch_bsr(dense.to_sparse_bsr(given).to(device))
    assert layout.block_size == kept
    assert x.numel() == elements.sum()
    assert_equal(bs.bsr.to_torch_bsr(x, layout, kept).cpu().to_dense(), dense)
    sparse = pytest.importorskip("scipy.sparse")
    x, layout = bs.bsr.from_scipy_bsr(sparse.bsr_array(dense[1].numpy(), blocksize=given), device)
    assert (bs.bsr.to_scipy_bsr(x, layout, kept).toarray() == dense[1].numpy()).all()


def test_what_pytorchs_format_cannot_hold():
    layout = layout_of("cpu", [[1, 1]], [[0, 1]])
    with pytest.raises(ValueError, match=r"have \[2, 1\] blocks"):
        bs.bsr.to_torch_bsr(blocks(layout), layout, S)
    with pytest.raises(TypeError, match="sparse_bsr"):
        bs.bsr.from_torch_bsr(torch.ones(32, 32))


def test_scipys_format(device):
    sparse = pytest.importorskip("scipy.sparse")
    data = torch.randn(4, S, S).numpy()
    unordered = sparse.bsr_array((data, [2, 0, 2, 1], [0, 3, 4]), shape=(32, 48))
    x, layout = bs.bsr.from_scipy_bsr(unordered, device)
    assert unordered.indices.tolist() == [2, 0, 2, 1]
    assert_equal(expand(x, layout.to_mask(device))[0].cpu(), torch.from_numpy(unordered.toarray()))
    assert (bs.bsr.to_scipy_bsr(x, layout, S).toarray() == unordered.toarray()).all()
    assert bs.bsr.to_scipy_bsr(x.bfloat16(), layout, S).dtype == "float32"
    with pytest.raises(TypeError, match="BSR"):
        bs.bsr.from_scipy_bsr(unordered.tocsr())
