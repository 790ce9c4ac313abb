import pytest
import torch
from torch.utils.checkpoint import checkpoint

import blksp as bs
from support import (
    S,
    assert_close,
    assert_equal,
    assert_matches,
    blocks,
    dense_attention,
    distances,
    element_mask,
    expand,
    random_layout,
)

BATCH, HEADS, QUERIES, KEYS, FEATURES = 2, 4, 40, 56, 32


@pytest.fixture
def inputs(device):
    """The tokens lie before the heads in memory, as after a projection."""
    return [
        torch.randn(BATCH, tokens, HEADS, FEATURES, device=device).transpose(1, 2)
        for tokens in (QUERIES, KEYS, KEYS)
    ]


def for_each_slice(pairs, per_batch=False):
    """From 1, shared or all matrices to (batch, heads, queries, keys), cutting the overhang."""
    cut = pairs[:, :QUERIES, :KEYS]
    if len(pairs) == BATCH * HEADS:
        return cut.unflatten(0, (BATCH, HEADS))
    return cut[:, None] if per_batch else cut[None]


@pytest.mark.parametrize(("count", "per_batch"), [(1, False), (4, False), (2, True), (8, False)])
def test_layouts_with_ragged_edges(device, inputs, count, per_batch):
    layout = random_layout(device, count, 3, 4)
    visible = for_each_slice(element_mask(layout), per_batch)
    o = assert_matches(
        lambda q, k, v: bs.attention(q, k, v, layout, S, per_batch=per_batch),
        lambda q, k, v: dense_attention(q, k, v, visible)[0],
        *inputs,
    )
    assert o.transpose(1, 2).is_contiguous()
    as_object = bs.Layout.from_mask(layout, S, (count, QUERIES, KEYS))
    # A GPU's layout tensor is a selection, which may get other tiles.
    assert_same = assert_close if device.type == "cuda" else assert_equal
    assert_same(bs.attention(*inputs, as_object, per_batch=per_batch), o)


def test_grouped_heads_with_a_window_a_cap_and_sinks(device, inputs):
    distance = distances(QUERIES, KEYS, device)
    visible = (distance >= 0) & ((distance < 9) | (torch.arange(KEYS, device=device) < 2))
    options = {"scale": 0.2, "soft_cap": 1.5}

    def function(q, k, v, sinks):
        o, lse = bs.attention(
            q, k, v, causal=True, window=9, sink_tokens=2, sinks=sinks, return_lse=True, **options
        )
        return torch.cat([o, lse[..., None]], -1)

    def reference(q, k, v, sinks):
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        o, lse = dense_attention(q, k, v, visible, sinks=sinks, **options)
        return torch.cat([o, lse[..., None]], -1)

    q, k, v = inputs
    assert_matches(function, reference, q, k[:, :2], v[:, :2], torch.randn(HEADS, device=device))


def test_a_gradient_through_the_log_sum_exp_alone(device, inputs):
    q, k, v = inputs
    visible = torch.tensor(True, device=device)
    assert_matches(
        lambda q, k: bs.attention(q, k, v, return_lse=True)[1],
        lambda q, k: dense_attention(q, k, v.double(), visible)[1],
        q,
        k,
    )


def test_lengths(device, inputs):
    queries = torch.tensor([2**40, 11], device=device)
    keys = torch.tensor([30, 56], dtype=torch.uint8, device=device)
    visible = (torch.arange(QUERIES, device=device)[:, None] < queries[:, None, None, None]) & (
        torch.arange(KEYS, device=device) < keys[:, None, None, None]
    )
    o = bs.attention(*inputs, query_lengths=queries, key_lengths=keys)
    assert_close(o, dense_attention(*inputs, visible)[0])


def test_left_padding(device, inputs):
    q, k, v = (x[:, :, :QUERIES] for x in inputs)
    valid = torch.tensor([[0, QUERIES], [19, QUERIES]], device=device)
    options = {"causal": True, "window": 5, "sink_tokens": 2}
    o = bs.attention(q, k, v, query_lengths=valid, key_lengths=valid, **options)
    for i, first in enumerate((0, 19)):
        unpadded = bs.attention(*(x[i : i + 1, :, first:] for x in (q, k, v)), **options)
        assert_close(o[i, :, first:], unpadded[0])
        assert not o[i, :, :first].any()


@pytest.mark.parametrize("shape", [(2, 0, 8, 16), (0, 2, 8, 16), (2, 2, 0, 16)])
def test_lengths_of_empty_tensors(device, shape):
    q = torch.randn(shape, device=device, requires_grad=True)
    lengths = torch.full(shape[:1], 8, device=device)
    bs.attention(q, q, q, key_lengths=lengths).sum().backward()
    assert q.grad.shape == shape


def test_documents(device, inputs):
    queries, keys = torch.tensor([[0, 25, 40], [0, 10, 56]], device=device)
    in_first = torch.arange(KEYS, device=device)
    visible = (in_first[:QUERIES, None] < 25) == (in_first < 10)
    o = bs.attention(*inputs, query_documents=queries, key_documents=keys)
    assert_close(o, dense_attention(*inputs, visible)[0])


@pytest.mark.parametrize(("count", "per_batch"), [(1, False), (4, False), (2, True), (8, True)])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_shared_bias_gets_the_sum_of_its_gradients(
    device, inputs, is_compressed, count, per_batch
):
    mask = torch.rand(QUERIES, KEYS, device=device) < 0.3
    layout = random_layout(device, count, 3, 4) if is_compressed else None
    bias = torch.randn(count, QUERIES, KEYS, device=device)
    if is_compressed:
        ragged = bs.Layout.from_mask(layout, S, bias.shape)
        bias = blocks(layout) * (bs.ops.to_sparse(bias, ragged, S) != 0)

    def function(bias):
        options = {"mask": mask, "bias": bias, "bias_layout": layout, "per_batch": per_batch}
        return bs.attention(*inputs, block_size=S, **options)

    def reference(bias):
        dense = for_each_slice(expand(bias, layout) if is_compressed else bias, per_batch)
        return dense_attention(*(x.double() for x in inputs), ~mask, bias=dense)[0]

    assert_matches(function, reference, bias)


def test_relative_terms(device, inputs):
    queries = torch.arange(KEYS - QUERIES, KEYS, device=device).expand(1, BATCH * HEADS, -1)
    keys = torch.arange(KEYS, device=device).expand(1, BATCH * HEADS, -1)
    rows = (distances(QUERIES, KEYS, device).clamp(-2, 3) + 2).expand(BATCH, HEADS, -1, -1)
    embeddings = torch.randn(HEADS, 6, FEATURES, device=device) / 4
    o = bs.attention(*inputs, relative=bs.RelativeTerms(queries, keys, embeddings, [(-2, 3)]))
    bias = (inputs[0] @ embeddings.mT).gather(3, rows)
    assert_close(o, dense_attention(*inputs, rows >= 0, bias=bias)[0])


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_tensor_scale(device, inputs, is_relative):
    places = [torch.arange(KEYS - n, KEYS, device=device) for n in (QUERIES, KEYS)]
    rows = (distances(QUERIES, KEYS, device).clamp(-2, 3) + 2).expand(BATCH, HEADS, -1, -1)
    embeddings = torch.randn(HEADS, 6, FEATURES, device=device) / 4
    terms = bs.RelativeTerms(
        *(x.expand(1, BATCH * HEADS, -1) for x in places), embeddings, [(-2, 3)]
    )

    def function(q, k, v, scale):
        return bs.attention(q, k, v, scale=scale, relative=terms if is_relative else None)

    def reference(q, k, v, scale):
        bias = (q @ embeddings.double().mT).gather(3, rows) if is_relative else 0
        return dense_attention(q, k, v, rows >= 0, scale, bias)[0]

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    scale = torch.tensor(0.3, device=device)
    assert_matches(function if is_relative else compiled, reference, *inputs, scale)


def test_a_tensor_scale_is_not_rounded_and_ignores_padding(device, inputs):
    """Each product of q and the scale is exact in bfloat16, though neither of them is."""
    exact, k, v = (x.bfloat16().float() for x in inputs)
    scale = torch.tensor(0.25 + 2**-10, device=device, requires_grad=True)
    q = exact / scale.detach()
    q[:, :, 30:] = torch.nan
    options = {"query_lengths": torch.full((BATCH,), 30, device=device)}
    with torch.autocast(device.type, torch.bfloat16):
        o = bs.attention(q, k, v, scale=scale, **options)
        expected = bs.attention(exact.requires_grad_(), k, v, scale=1.0, **options)
    assert_equal(o, expected)
    found, grad_q = torch.autograd.grad(o.sum() + expected.sum(), (scale, exact))
    assert_close(found, (grad_q.double() * q).nansum())


def test_dropout_follows_the_seed_and_its_gradient_the_mask(device):
    q, k = torch.randn(2, 1, 2, FEATURES, FEATURES, device=device)
    v = torch.eye(FEATURES, device=device).repeat(1, 2, 1, 1).requires_grad_()

    def probabilities(seed):
        torch.manual_seed(seed)
        return checkpoint(bs.attention, q, k, v, dropout=0.25, use_reentrant=False)

    kept = probabilities(1)
    assert 0.2 < (kept == 0).float().mean() < 0.3
    assert_close(kept, (q @ k.mT * FEATURES**-0.5).softmax(-1) * (kept != 0) / 0.75)
    assert_close(torch.autograd.grad(kept.sum(), v)[0], kept.mT @ torch.ones_like(kept))
    assert_equal(probabilities(1), kept)
    assert not torch.equal(probabilities(2), kept)


def test_autocast(device, inputs):
    visible = distances(QUERIES, KEYS, device) >= 0

    def function(q, k, v):
        with torch.autocast(device.type, torch.bfloat16):
            return bs.attention(q, k, v, causal=True)

    rounded = [x.bfloat16().float() for x in inputs]
    # The result, the probabilities and the gradients of the scores are each rounded to 8 bits.
    o = assert_matches(
        function, lambda *x: dense_attention(*x, visible)[0], *rounded, tolerance=3 * 2**-8
    )
    assert o.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"layout": torch.ones(1, 3, 4)}, ValueError, "block_size must be given"),
        ({"layout": torch.ones(1, 3, 3), "block_size": S}, ValueError, "4 block columns"),
        ({"layout": torch.ones(3, 3, 4), "block_size": S}, ValueError, "batch of 3"),
        ({"layout": bs.patterns.causal(40, S)}, ValueError, "one for each key"),
        ({"mask": torch.ones(40, 56)}, ValueError, "mask's dtype is not supported"),
        ({"mask_layout": bs.patterns.causal((40, 56), S)}, ValueError, "provided together"),
        ({"bias": torch.ones(1, 2, 4, 40, 56)}, ValueError, "exactly 4 dimensions"),
        ({"bias": torch.ones(4, 2, 40, 56)}, ValueError, "batch of 4"),
        ({"bias": torch.ones(2, 3, 40, 56)}, ValueError, "3 heads"),
        ({"layout": torch.ones(8, 1, 3, 4), "block_size": S}, ValueError, "batch of 8"),
        ({"layout": torch.ones(1, 3, 4), "block_size": 12}, ValueError, "^block_size is 12"),
        ({"layout": bs.patterns.causal(40, S), "block_size": 1.5}, TypeError, "^block_size is 1.5"),
        ({"scale": torch.ones(2)}, ValueError, "must have one element"),
        ({"window": -1}, ValueError, "window is -1"),
        ({"dropout": 1}, ValueError, "dropout is 1"),
        ({"key_lengths": torch.ones(2)}, TypeError, "integral"),
    ],
)
def test_bad_options(device, inputs, options, error, message):
    moved = {key: x.to(device) if torch.is_tensor(x) else x for key, x in options.items()}
    with pytest.raises(error, match=message):
        bs.attention(*inputs, **moved)
