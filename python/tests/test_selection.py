"""Attention over blocks that the host never reads."""

import pickle

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils import _pytree

import blksp as bs
from blksp._runtime import comparison
from support import (
    S,
    assert_close,
    assert_equal,
    assert_matches,
    distances,
    grouped_attention,
    random_layout,
    selected_pairs,
)

QUERIES, KEYS, COLUMNS = 40, 72, 5


@pytest.fixture
def inputs(device):
    """Two sequences, with four query heads over two key heads."""
    q = torch.randn(2, QUERIES, 4, 32, device=device).transpose(1, 2)
    return q, *torch.randn(2, 2, 2, KEYS, 32, device=device)


def random_indices(device, *shape, dtype=torch.int32):
    """Unsorted, with repeats, entries that are no block, and an empty row."""
    indices = torch.randint(-1, COLUMNS + 1, (*shape, 4), dtype=dtype)
    indices.view(-1, 4)[0] = torch.tensor([-1, COLUMNS, torch.iinfo(dtype).max, -7])
    return indices.to(device)


def assert_selects(selection, inputs, causal=False):
    visible = selected_pairs(selection, QUERIES, KEYS)
    if causal:
        visible = visible & (distances(QUERIES, KEYS, visible.device) >= 0)
    assert_matches(
        lambda q, k, v: bs.attention(q, k, v, selection, causal=causal),
        lambda q, k, v: grouped_attention(q, k, v, visible),
        *inputs,
    )


@pytest.mark.parametrize(
    ("lists", "block", "dtype"),
    [
        ((2, 4, 3), (S, S), torch.int32),
        ((1, 1, 2), (32, S), torch.int64),
        ((2, 2, QUERIES), (1, S), torch.int32),
    ],
)
def test_indices(device, inputs, lists, block, dtype):
    assert_selects(bs.Selection(random_indices(device, *lists, dtype=dtype), block), inputs, True)


def test_counts_and_partly_filled_key_blocks(device, inputs):
    counts = torch.randint(-1, 6, (2, 2, 3), device=device)
    key_counts = torch.tensor([S, 3, 0, 99, 5], dtype=torch.int32, device=device)
    indices = random_indices(device, 2, 2, 3)
    assert_selects(bs.Selection(indices, (S, S), counts, key_counts), inputs)


def test_a_strided_mask(device, inputs):
    mask = random_layout(device, 1, 2, COLUMNS, 2).mT
    assert_selects(bs.Selection.from_mask(mask, block=(32, S)), inputs)


def test_three_dimensions_follow_per_batch(device, inputs):
    q, k, v = inputs
    indices, counts = random_indices(device, 2, 3), torch.randint(5, (2, 3), device=device)
    for per_batch, axis in ((True, 1), (False, 0)):
        flat = bs.Selection(indices, (S, S), counts)
        whole = bs.Selection(indices.unsqueeze(axis), (S, S), counts.unsqueeze(axis))
        found = bs.attention(q[:, :2], k, v, flat, per_batch=per_batch)
        assert_close(found, grouped_attention(q[:, :2], k, v, selected_pairs(whole, QUERIES, KEYS)))


def test_indices_must_last_until_the_backward(device, inputs):
    q, k, v = inputs
    indices = random_indices(device, 2, 4, 3)
    o = bs.attention(q.requires_grad_(), k, v, bs.Selection(indices, (S, S)))
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        o.sum().backward()


def test_a_selection_is_a_container(device):
    indices, key_counts = random_indices(device, 2, 4, 3), torch.arange(COLUMNS, device=device)
    selection = bs.Selection(indices, [32, S], key_counts=key_counts)
    assert _pytree.tree_map(torch.numel, selection).key_counts == COLUMNS
    for same in (
        pickle.loads(pickle.dumps(selection)),
        _pytree.tree_map(torch.clone, selection),
        selection.to("cpu").to(device),
    ):
        assert (same.block, same.counts, same.mask) == ((32, S), None, None)
        assert_equal(same.indices, indices)
        assert_equal(same.key_counts, key_counts)
    assert selection.to("meta").key_counts.is_meta


@pytest.mark.usefixtures("waits")
def test_one_compiled_graph_serves_all_contents(device, inputs):
    def model(q, k, v, given, indices, layout):
        built = bs.Selection(indices, block=(S, S))
        chosen = bs.select_blocks(q, k, block=(S, S), top=2)
        selected = sum(bs.attention(q, k, v, selection) for selection in (given, built, chosen))
        return selected + bs.attention(q, k, v, layout, S)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for _ in range(3):
        q, k, v = (torch.randn_like(x).requires_grad_() for x in inputs)
        given = bs.Selection(random_indices(device, 2, 4, 3), (S, S))
        layout = random_layout(device, 2, 4, 3, COLUMNS)
        arguments = q, k, v, given, random_indices(device, 2, 4, 3), layout
        results = compiled(*arguments), model(*arguments)
        assert_close(*results)
        layout.logical_not_()
        assert_close(*(torch.autograd.grad(o.sin().sum(), k)[0] for o in results))
    assert counter.frame_count == 1


@pytest.mark.parametrize(
    ("grid", "dtype"), [((8, 3, COLUMNS), torch.bool), ((2, 1, 1, COLUMNS), torch.float16)]
)
def test_a_gpu_layout_tensor_is_a_selection(device, inputs, waits, grid, dtype):
    mask = random_layout(device, *grid)
    as_selection = bs.Selection.from_mask(mask.view(2, -1, *grid[-2:]), (S, S))
    visible = selected_pairs(as_selection, QUERIES, KEYS)
    layout = torch.zeros(grid, dtype=dtype, device=device)
    if layout.dim() == 3:
        bs.ops.is_row_striped_layout(layout)  # The host has seen it.

    def function(q, k, v):
        layout.data.copy_(mask * 2)
        o = bs.attention(q, k, v, layout=layout, block_size=S)
        layout.zero_()  # Before the backward.
        return o

    assert_matches(function, lambda q, k, v: grouped_attention(q, k, v, visible), *inputs)
    assert waits == []


@pytest.mark.parametrize(
    "layout",
    [
        torch.ones(3, COLUMNS),
        torch.ones(1, 3, 4),
        torch.ones(3, 1, 3, COLUMNS),
        torch.ones(2, 3, 3, COLUMNS),
        torch.ones(3, 3, COLUMNS),
        torch.ones(1, 3, COLUMNS, dtype=torch.complex64),
        torch.ones(1, COLUMNS, 3).mT,
    ],
)
def test_a_gpu_layout_tensor_is_refused_like_any_other(device, inputs, monkeypatch, layout):
    messages = set()
    for answer in (False, True):
        monkeypatch.setattr(comparison, "is_on_gpu", lambda tensor, answer=answer: answer)
        with pytest.raises(ValueError, match=r"^layout has") as caught:
            bs.attention(*inputs, layout.to(device), S)
        messages.add(str(caught.value))
    assert len(messages) == 1


INDICES = torch.zeros(2, 4, 3, 2, dtype=torch.int32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"indices": [[0]]}, TypeError, "indices is a list"),
        ({"indices": INDICES.float()}, ValueError, "indices's dtype is not supported"),
        ({"indices": INDICES[0, 0]}, ValueError, "exactly 4 dimensions"),
        ({"indices": INDICES[:, :, :2]}, ValueError, "2 rows"),
        ({"indices": INDICES[:, :3]}, ValueError, "3 heads"),
        ({"block": S}, TypeError, "must be a pair"),
        ({"block": (S, 1)}, ValueError, r"block\[1\] is 1"),
        ({"counts": INDICES}, ValueError, "counts has shape"),
        ({"key_counts": INDICES[0, 0, 0]}, ValueError, "key_counts"),
        ({"mask": INDICES.bool()}, ValueError, "neither indices nor counts"),
    ],
)
def test_bad_selections(device, inputs, options, error, message):
    given = {"indices": INDICES, "block": (S, S)} | options
    with pytest.raises(error, match=message):
        bs.attention(*inputs, bs.Selection(**given).to(device))


def test_a_block_size_must_be_the_selections(device, inputs):
    with pytest.raises(ValueError, match="but the block size given is"):
        bs.attention(*inputs, bs.Selection(INDICES.to(device), (S, S)), 2 * S)


def block_scores(q, k, block):
    """Of query heads that have a key head each."""
    means = [
        torch.stack([part.mean(2) for part in x.double().split(side, 2)], 2)
        for x, side in zip((q, k), block, strict=True)
    ]
    return means[0] @ means[1].mT


def test_select_the_top_blocks(inputs):
    q, k, _ = inputs
    selection = bs.select_blocks(q.requires_grad_(), k, block=(32, S), top=3)
    best = block_scores(q, k.repeat_interleave(2, 1), (32, S)).topk(3).indices
    assert_equal(selection.indices, best.sort().values.int())
    assert_selects(selection, inputs)


def test_select_a_share_of_the_mass_for_each_group(inputs):
    q, k, _ = inputs
    selection = bs.select_blocks(q, k, block=(S, S), mass=0.7, per_group=True, scale=4.0)
    shares = (4 * block_scores(q.unflatten(1, (2, 2)).mean(2), k, (S, S))).softmax(-1)
    ahead = (shares[..., None, :] * (shares[..., None, :] > shares[..., None])).sum(-1)
    expected = bs.Selection.from_mask(ahead < 0.7, (S, S))
    assert_equal(*(selected_pairs(each, QUERIES, KEYS) for each in (selection, expected)))
    assert_equal(selection.counts, expected.mask.sum(-1).int())


def test_select_sinks_and_local_blocks_within_the_lengths(device, inputs):
    q, k, _ = inputs
    lengths = torch.tensor([KEYS, QUERIES], device=device)
    options = {"causal": True, "sinks": 1, "local": 2, "key_lengths": lengths}
    indices = bs.select_blocks(q, k, (S, S), 3, **options).indices
    assert indices[:, 0].tolist() == [
        [[0, 1, 2], [0, 2, 3], [0, 3, 4]],
        [[0, -1, -1], [0, 1, -1], [0, 1, 2]],
    ]


@pytest.mark.parametrize("causal", [False, True])
def test_select_after_left_padding(device, inputs, causal):
    q, k, _ = inputs
    options = {"causal": causal, "sinks": 1, "local": 1}
    expected = bs.select_blocks(q, k, (S, S), 3, **options).indices
    padded = torch.cat([torch.full_like(k[:, :, : 2 * S], torch.nan), k], 2)
    valid = torch.tensor([[2 * S, 2 * S + KEYS]], device=device)
    found = bs.select_blocks(q, padded, (S, S), 3, key_lengths=valid, **options).indices
    assert_equal(found, torch.where(expected < 0, expected, expected + 2))


def test_select_by_the_valid_keys_of_a_first_block(device):
    q, k = torch.ones(1, 1, S, 8, device=device), torch.zeros(1, 1, 3 * S, 8, device=device)
    k[:, :, : S + 5], k[:, :, S + 5 : 2 * S] = torch.nan, 1
    valid = torch.tensor([[S + 5, 3 * S]], device=device)
    assert bs.select_blocks(q, k, (S, S), 1, key_lengths=valid).indices.item() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "top or mass"),
        ({"top": 0}, "top is 0"),
        ({"mass": 0.0}, "mass is 0"),
        ({"top": 2, "local": 2, "sinks": 1}, "top is 2"),
    ],
)
def test_bad_options_of_select_blocks(inputs, options, message):
    with pytest.raises(ValueError, match=message):
        bs.select_blocks(*inputs[:2], block=(S, S), **options)
