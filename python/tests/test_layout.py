import copy
import dataclasses
import gc
import pickle

import pytest
import torch

import blksp as bs
from blksp._runtime import handles
from support import S, as_layout, assert_equal, random_layout


@pytest.mark.parametrize(
    ("limit", "value"), [("MOST_RECENT_HANDLES", 2), ("MOST_RECENT_BYTES", 999)]
)
def test_unused_layouts_leave_but_those_in_a_layout_cache_stay(monkeypatch, limit, value):
    monkeypatch.setattr(handles, limit, value)
    cache = {}
    bs.ops.is_row_striped_layout(bs.Layout.full((1, 7, 5), 4), cache)
    keys = [bs.Layout.full((1, 7, columns), 4).key for columns in range(5, 12)]
    gc.collect()
    assert bs.Layout.from_key(keys[0]).shape == (1, 7, 5)
    assert bs.Layout.from_key(keys[-1]).shape == (1, 7, 11)
    with pytest.raises(ValueError, match="alive"):
        bs.Layout.from_key(keys[1])
    assert bs.Layout.full((1, 7, 6), 4).key == keys[1]


def test_counting_does_not_use_the_layouts_dtype(device):
    layout = torch.ones(1, 256, 256, dtype=torch.float16, device=device)
    assert as_layout(layout).block_count == 65536


def test_a_layout_is_an_immutable_value():
    mask = random_layout("cpu", 2, 3, 4)
    layout, original = bs.Layout.from_mask(mask, S, (2, 33, 64)), mask.clone()
    mask.zero_()
    assert (layout.shape, layout.grid) == ((2, 33, 64), (2, 3, 4))
    assert layout.compressed_shape == (int(original.sum()), S, S)
    assert_equal(layout.to_mask(), original)
    with pytest.raises(dataclasses.FrozenInstanceError):
        layout.block_size = 32
    same = [
        bs.Layout.from_bsr(*layout.to_bsr(), layout.shape, S),
        pickle.loads(pickle.dumps(layout)),
        copy.deepcopy(layout),
        layout.transpose().transpose(),
    ]
    assert {*same} == {layout}
    assert all(other.handle is layout.handle for other in same)
    assert layout != as_layout(original)


def test_layouts_as_sets():
    a, b = random_layout("cpu", 2, 4, 4), random_layout("cpu", 2, 4, 4)
    assert as_layout(a) | as_layout(b) == as_layout(a | b)
    assert as_layout(a) & as_layout(b) == as_layout(a & b)
    assert as_layout(a) - as_layout(b) == as_layout(a & ~b)
    assert as_layout(a) @ as_layout(b) == as_layout(a.float() @ b.float() > 0)
    with pytest.raises(TypeError, match="must be a Layout"):
        as_layout(a) | b


@pytest.mark.parametrize(
    ("offsets", "columns", "message"),
    [
        ([0, 1], [0], "must have 3"),
        ([0, 1, 2], [0, -1], r"column_indices\[1\] is -1"),
        ([0, 1, 2], [0, 2**32], "must fit in int32"),
        ([0, 2, 2], [1, 1], "ascend"),
    ],
)
def test_bad_bsr_arrays(offsets, columns, message):
    with pytest.raises(ValueError, match=message):
        bs.Layout.from_bsr(torch.tensor(offsets), torch.tensor(columns), (1, 32, 32), S)
