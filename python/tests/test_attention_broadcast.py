"""The layout, the mask and the bias each broadcast over sequences and heads on their own."""

import pickle

import pytest
import torch

import blksp as bs
from support import (
    S,
    assert_close,
    assert_equal,
    assert_matches,
    blocks,
    dense_attention,
    expand,
    random_layout,
)

TOKENS = 2 * S
EVERY_PAIR = torch.tensor(True)


def inputs(device, batch, heads):
    return torch.randn(3, batch, heads, TOKENS, S, device=device)


def by_elements(layout):
    return layout.repeat_interleave(S, -2).repeat_interleave(S, -1)


def by_query_heads(x, heads=4):
    return x.repeat_interleave(heads // x.shape[1], 1)


@pytest.mark.parametrize(
    "grid", [(4, 1, 2, 2), (1, 4, 2, 2), (1, 2, 2, 2), (4, 2, 2, 2), (4, 4, 2, 2), (4, 1, 1, 2)]
)
def test_layouts_of_four_dimensions(device, grid):
    q, k, v = inputs(device, 4, 4)
    layout = random_layout(device, *grid)
    visible = by_query_heads(by_elements(layout.expand(-1, -1, 2, 2)))
    assert_matches(
        lambda q, k, v: bs.attention(q, k, v, layout, S),
        lambda q, k, v: dense_attention(q, by_query_heads(k), by_query_heads(v), visible)[0],
        *(q, k[:, :2], v[:, :2]),
    )


@pytest.mark.parametrize(
    "shape", [(1, 4, 32, 32), (4, 1, 1, 32), (4, 2, 32, 1), (1, 1, 32, 32), (32,), (1, 1, 32)]
)
def test_a_padding_mask_beside_a_bias(device, shape):
    q, k, v = inputs(device, 4, 4)
    k, v = k[:, :2], v[:, :2]
    lengths = torch.tensor([32, 20, 5, 31], device=device)
    mask = (torch.arange(TOKENS, device=device) >= lengths[:, None])[:, None, None]

    def reference(bias):
        added = by_query_heads(bias) if bias.dim() == 4 else bias
        tokens = (x.double() for x in (q, by_query_heads(k), by_query_heads(v)))
        return dense_attention(*tokens, ~mask, bias=added)[0]

    assert_matches(
        lambda bias: bs.attention(q, k, v, mask=mask, bias=bias),
        reference,
        torch.randn(shape, device=device),
    )


@pytest.mark.parametrize("outer", [(4, 1), (1, 4), (1, 2), (4, 2)])
def test_a_compressed_bias_with_heads(device, outer):
    q, k, v = inputs(device, 4, 4)
    k, v = k[:, :2], v[:, :2]
    layout = random_layout(device, *outer, 2, 2)

    def reference(bias):
        added = by_query_heads(expand(bias, layout.flatten(0, 1)).unflatten(0, outer))
        tokens = (x.double() for x in (q, by_query_heads(k), by_query_heads(v)))
        return dense_attention(*tokens, EVERY_PAIR.to(device), bias=added)[0]

    assert_matches(
        lambda bias: bs.attention(q, k, v, block_size=S, bias=bias, bias_layout=layout),
        reference,
        blocks(layout),
    )


@pytest.mark.parametrize("batches", [(3, 1, 1), (1, 3, 3), (3, 3, 1)])
def test_tokens_with_a_batch_of_one(device, batches):
    assert_matches(
        bs.attention,
        lambda q, k, v: dense_attention(q, k, v, EVERY_PAIR.to(device))[0],
        *(x[:batch] for x, batch in zip(inputs(device, 3, 2), batches, strict=True)),
    )


def test_documents_are_for_each_sequence_also_after_other_steps(device):
    q, k, v = inputs(device, 2, 2)
    layout = bs.patterns.documents(TOKENS, S, [[0, S, TOKENS], [0, TOKENS, TOKENS]])
    expected = dense_attention(q, k, v, by_elements(layout.to_mask(device))[:, None])[0]
    full = bs.Layout.full((1, TOKENS, TOKENS), S)
    for same in (
        layout,
        layout & full,
        layout.transpose(),
        layout @ layout,
        layout.adapt(8).adapt(S),
        pickle.loads(pickle.dumps(layout)),
        bs.Layout.from_mask(layout.to_mask()[:, None], S),
    ):
        assert same.heads == 1
        assert_close(bs.attention(q, k, v, same), expected)
    assert layout == bs.Layout.from_mask(layout.to_mask(), S)
    with pytest.raises(ValueError, match="a has 1 heads and b has 2"):
        layout & layout.with_heads(2)
    with pytest.raises(ValueError, match="batch of 2, but it must be 1 or q's, 3"):
        bs.attention(*inputs(device, 3, 2), layout)


@pytest.mark.parametrize("name", ["layout", "mask", "bias"])
def test_three_dimensions_must_say_what_they_mean(device, name):
    q, k, v = inputs(device, 2, 2)
    given = {
        "layout": random_layout(device, 2, 2, 2),
        "mask": torch.rand(2, TOKENS, TOKENS, device=device) < 0.5,
        "bias": torch.randn(2, TOKENS, TOKENS, device=device),
    }[name]

    def attend(operand, **options):
        return bs.attention(q, k, v, block_size=S, **{name: operand}, **options)

    with pytest.raises(ValueError, match=r"\(2, 1, queries, keys\).*\(1, 2, queries, keys\)"):
        attend(given)
    assert_equal(attend(given, per_batch=True), attend(given[:, None]))
    assert_equal(attend(given, per_batch=False), attend(given[None]))
    assert not torch.equal(attend(given[:, None]), attend(given[None]))
