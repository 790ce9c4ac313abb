"""bs.scaled_dot_product_attention against PyTorch's."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention as sdpa

import blksp as bs
from blksp.ops import _sdpa
from support import assert_close, assert_equal, assert_matches

FEATURES = 8


def tokens(device, *shapes):
    return [torch.randn(*shape, FEATURES, device=device) for shape in shapes]


def check(*inputs, **options):
    with sdpa_kernel(SDPBackend.MATH):
        assert_matches(
            lambda *tensors: bs.scaled_dot_product_attention(*tensors, **options),
            lambda *tensors: sdpa(*tensors, **options),
            *inputs,
        )


def blocky_mask(device, outer, queries, keys):
    """Has hidden, full and partial blocks of 128, and a row without keys."""
    kinds = torch.randint(3, (*outer, 3, 4), device=device)
    kinds[..., 0, :3] = torch.arange(3, device=device)
    shares = (kinds / 2).repeat_interleave(128, -1).repeat_interleave(128, -2)
    mask = torch.rand_like(shares) < shares
    mask[..., 200, :] = False
    return mask[..., :queries, :keys].contiguous()


@pytest.mark.parametrize(
    "shapes",
    [
        [(9,), (7,), (7,)],
        [(3, 9), (3, 7), (1, 7)],
        [(2, 1, 9), (1, 3, 7), (2, 3, 7)],
        [(2, 3, 9), (7,), (7,)],
        [(2, 3, 2, 9), (2, 1, 2, 7), (3, 2, 7)],
        [(2, 0, 9), (2, 0, 7), (2, 0, 7)],
    ],
)
def test_leading_dimensions(device, shapes):
    check(*tokens(device, *shapes), scale=0.3)


@pytest.mark.parametrize("value_heads", [2, 3])
def test_grouped_heads(device, value_heads):
    check(*tokens(device, (2, 6, 9), (2, 2, 7), (2, value_heads, 7)), enable_gqa=True)


@pytest.mark.parametrize(("queries", "keys"), [(20, 20), (1, 20), (7, 20), (20, 7)])
def test_causality_starts_at_the_first_key(device, queries, keys):
    q, k, v = tokens(device, (2, 2, queries), (2, 2, keys), (2, 2, keys))
    check(q, k, v, is_causal=True)
    mask = torch.rand(queries, keys, device=device) < 0.7
    both = bs.scaled_dot_product_attention(q, k, v, mask, is_causal=True)
    assert_close(both, sdpa(q, k, v, mask.tril()))


@pytest.mark.filterwarnings("ignore:Lower right causal bias")
@pytest.mark.parametrize(("queries", "keys"), [(20, 20), (7, 20), (20, 7)])
def test_causal_biases(device, queries, keys):
    q, k, v = tokens(device, (2, 2, queries), (2, 2, keys), (2, 2, keys))
    pairs = torch.ones(queries, keys, dtype=torch.bool, device=device)
    for make, diagonal in ((causal_upper_left, 0), (causal_lower_right, keys - queries)):
        found = bs.scaled_dot_product_attention(q, k, v, make(queries, keys))
        with sdpa_kernel(SDPBackend.MATH):
            assert_close(found, sdpa(q, k, v, pairs.tril(diagonal)))


def test_nested_tensors_are_refused():
    x = torch.nested.nested_tensor([torch.ones(n, 2, 8) for n in (3, 5)], layout=torch.jagged)
    for function in (bs.scaled_dot_product_attention, bs.flex_attention):
        with pytest.raises(NotImplementedError, match="query is a nested tensor"):
            function(*[x.transpose(1, 2)] * 3)


@pytest.mark.parametrize(
    "shape", [(9, 7), (1, 7), (9, 1), (2, 9, 7), (3, 1, 9, 7), (2, 1, 2, 1, 7)]
)
def test_masks_broadcast(device, shape):
    inputs = tokens(device, (2, 3, 2, 9), (2, 3, 2, 7), (2, 3, 2, 7))
    check(*inputs, attn_mask=torch.rand(shape, device=device) < 0.7)
    check(*inputs, torch.randn(shape, device=device))


@pytest.mark.parametrize(("outer", "keys"), [((), 400), ((2, 1), 389), ((2,), 512)])
def test_masks_with_hidden_blocks(device, outer, keys):
    inputs = tokens(device, (2, 2, 300), (2, 2, keys), (2, 2, keys))
    mask = blocky_mask(device, outer, 300, keys)
    check(*inputs, attn_mask=mask)
    check(*inputs, attn_mask=mask[..., :1, :].expand(2, 2, 300, keys))
    check(*inputs, torch.randn(mask.shape, device=device).masked_fill(~mask, -torch.inf))


@pytest.mark.parametrize("keys", [389, 400])
def test_the_blocks_that_are_found(device, keys):
    mask = blocky_mask(device, (2, 1), 300, keys)
    found = _sdpa._find_blocks(mask, 300, keys)
    blocks = [row.split(128, -1) for row in mask.split(128, -2)]
    for name, test in (("selection", torch.any), ("full_blocks", torch.all)):
        rows = [torch.stack([test(x.flatten(2), -1) for x in row], -1) for row in blocks]
        assert_equal(found[name], torch.stack(rows, -2))


def test_dropout(device):
    q = torch.zeros(1, 1, 64, FEATURES, device=device)
    v = torch.eye(64, device=device)[None, None]
    weights = bs.scaled_dot_product_attention(q, q, v, dropout_p=0.25)
    assert_close(weights[weights > 0], torch.full_like(weights[weights > 0], 1 / 48))
    assert 0.7 < (weights > 0).float().mean() < 0.8
    assert not bs.scaled_dot_product_attention(q, q, v, dropout_p=1.0).any()


def test_under_the_compiler(device):
    q, k, v = tokens(device, (2, 2, 300), (2, 2, 400), (2, 2, 400))
    mask = blocky_mask(device, (), 300, 400)
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *x: bs.scaled_dot_product_attention(*x), backend="eager", fullgraph=True
    )
    assert_close(compiled(q, k, v, mask), sdpa(q, k, v, mask))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": torch.ones(1, 2, 5, 8)}, "key has 2 heads and query has 4"),
        ({"key": torch.ones(1, 3, 5, 8), "enable_gqa": True}, "key has 3 heads"),
        ({"key": torch.ones(1, 4, 6, 8), "is_causal": True}, "key has 6 tokens and value 5"),
        ({"key": torch.ones(8)}, "at least 2 dimensions"),
        ({"attn_mask": torch.ones(5, 4)}, "must broadcast to"),
        ({"attn_mask": torch.ones(5, 5, dtype=torch.int32)}, "attn_mask's dtype"),
        ({"attn_mask": causal_lower_right(2, 5)}, "made for 2 queries and 5 keys"),
        ({"attn_mask": causal_upper_left(5, 5), "is_causal": True}, "takes only one"),
        ({"dropout_p": 1.5}, "dropout_p is 1.5"),
    ],
)
def test_bad_arguments(options, message):
    x = torch.ones(1, 4, 5, 8)
    with pytest.raises(ValueError, match=message):
        bs.scaled_dot_product_attention(**{"query": x, "key": x, "value": x, **options})
