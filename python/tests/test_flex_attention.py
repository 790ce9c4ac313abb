"""bs.flex_attention against dense attention.

Each new pair of functions takes PoCL a quarter of a minute. So most tests share one pair, which
chooses among all the variants by a captured tensor, and a full run also compiles each by itself.
"""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention import flex_attention as flex

import blksp as bs
from support import assert_close, assert_equal, assert_matches, dense_attention

BATCH, HEADS, TOKENS, FEATURES, BLOCK = 2, 4, 120, 16, 16
MASKS = ["causal", "prefix", "document", "dilated", "image", "video"]
SCORES = ["alibi", "soft_cap", "relative"]


def near(query, key, sides, reach):
    """In a row-major grid whose last axes have `sides`."""
    result = query >= 0
    for side in reversed(sides):
        result = result & ((query % side - key % side).abs() <= reach)
        query, key = query // side, key // side
    return result & ((query - key).abs() <= reach)


class Variants:
    def __init__(self, device, mask="causal", score="alibi"):
        self.choice = torch.tensor([MASKS.index(mask), SCORES.index(score)], device=device)
        self.prefixes = torch.tensor([40, 7], device=device)
        self.documents = (torch.rand(BATCH, TOKENS, device=device) < 0.03).cumsum(1)
        self.slopes = torch.rand(HEADS, device=device) / 20
        self.table = torch.randn(HEADS, 17, device=device)

    def masks(self, batch, query, key):
        return [
            query >= key,
            (query >= key) | (key < self.prefixes[batch]),
            self.documents[batch, query] == self.documents[batch, key],
            ((query - key).abs() < 40) & ((query - key) % 3 == 0),
            near(query, key, [10], 2),
            near(query, key, [4, 5], 1),
        ]

    def scores(self, score, head, distance, slopes, table):
        return [
            score - slopes[head] * distance,
            2 * torch.tanh(score / 2),
            score + table[head, distance.clamp(-8, 8) + 8],
        ]

    def choose(self, which, results):
        chosen, choice = results[0], self.choice[which]
        for n in range(1, len(results)):
            chosen = torch.where(choice == n, results[n], chosen)
        return chosen

    def mask_mod(self, batch, head, query, key):
        return self.choose(0, self.masks(batch, query, key))

    def score_mod(self, slopes, table):
        return lambda s, b, h, q, k: self.choose(1, self.scores(s, h, q - k, slopes, table))


def dense(q, k, v, score_mod, mask_mod, scale=FEATURES**-0.5, where=None):
    """`where` may change the mask of elements."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    extents = [torch.arange(n, device=q.device) for n in (*q.shape[:3], k.shape[2])]
    indices = torch.meshgrid(*extents, indexing="ij")
    products = q @ k.mT * scale
    added = score_mod(products, *indices) - products
    visible = mask_mod(*indices)
    return dense_attention(q, k, v, where(visible) if where else visible, scale, added)


@pytest.fixture
def inputs(device):
    return [torch.randn(BATCH, n, TOKENS, FEATURES, device=device) for n in (HEADS, 2, 2)]


def block_mask(mask_mod, device, size=BLOCK, make=bs.create_block_mask):
    return make(
        lambda b, h, q, k: mask_mod(b, h, q, k),
        BATCH,
        None,
        TOKENS,
        TOKENS,
        device=device,
        BLOCK_SIZE=size,
    )


def check(inputs, variants, mask, score_mod=None, **reference):
    score_mod = score_mod or variants.score_mod

    def own(q, k, v, *tensors):
        o, lse = bs.flex_attention(q, k, v, score_mod(*tensors), mask, None, True, True)
        return torch.cat([o, lse[..., None]], -1)

    def expected(q, k, v, *tensors):
        o, lse = dense(q, k, v, score_mod(*tensors), mask.mask_mod, **reference)
        return torch.cat([o, lse[..., None]], -1)

    assert_matches(own, expected, *inputs, variants.slopes, variants.table)


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("mask", MASKS)
def test_variants(device, inputs, mask, score):
    variants = Variants(device, mask, score)
    check(inputs, variants, block_mask(variants.mask_mod, device))


@pytest.mark.usefixtures("_full_run")
@pytest.mark.parametrize("n", range(len(MASKS)))
def test_each_variant_by_itself(device, inputs, n):
    variants = Variants(device)
    mask = block_mask(lambda b, h, q, k: variants.masks(b, q, k)[n], device)

    def score_mod(slopes, table):
        def modify(s, b, h, q, k):
            return variants.scores(s, h, q - k, slopes, table)[n % 3] + 0 * (
                slopes[h] + table[h, h]
            )

        return modify

    check(inputs, variants, mask, score_mod)


@pytest.mark.parametrize("size", [BLOCK, (32, 8), 24, 2048])
def test_pytorchs_own_block_mask(device, inputs, size):
    variants = Variants(device, "prefix", "relative")
    mask = block_mask(variants.mask_mod, device, size, flex.create_block_mask)
    check(inputs, variants, mask)
    if size != 2048:
        own = block_mask(variants.mask_mod, device, size)
        for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"):
            assert_equal(getattr(own, name), getattr(mask, name))


def test_the_lists_decide_where_the_mask_function_applies(device, inputs):
    """The last block of each row is full, the first is partial, and the rest are absent."""
    variants = Variants(device, "dilated")
    rows = -(-TOKENS // BLOCK)
    counts = torch.ones(1, 1, rows, dtype=torch.int32, device=device)
    partial = torch.arange(rows, dtype=torch.int32, device=device).repeat(1, 1, rows, 1)
    lists = counts, partial, counts, partial.flip(-1)
    mask = flex.BlockMask.from_kv_blocks(*lists, BLOCK, variants.mask_mod, (TOKENS, TOKENS))
    column = torch.arange(TOKENS, device=device) // BLOCK
    check(inputs, variants, mask, where=lambda seen: seen & (column == 0) | (column == rows - 1))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_repeated_calls_follow_lists_without_full_blocks(device, inputs, dtype):
    (q, k, v), rows = (x.detach() for x in inputs), -(-TOKENS // BLOCK)
    counts = torch.ones(rows, dtype=dtype, device=device)
    indices = torch.zeros(rows, rows, dtype=dtype, device=device)
    mask = flex.BlockMask.from_kv_blocks(counts, indices, None, None, BLOCK, None, (TOKENS, TOKENS))
    for column in (0, 1, 0, 1):
        mask.kv_indices.fill_(column)
        keys = slice(column * BLOCK, (column + 1) * BLOCK)
        found = bs.flex_attention(q, k, v, block_mask=mask, enable_gqa=True)
        assert_close(found, bs.attention(q, k[:, :, keys], v[:, :, keys]))


def test_without_functions(inputs):
    q, k, v = inputs
    found = bs.flex_attention(q, k[:1], v[:1], scale=0.1, enable_gqa=True)
    assert_equal(found, bs.attention(q, k[:1], v[:1], scale=0.1))


def test_under_the_compiler(device, inputs):
    variants = Variants(device, "document", "relative")
    mask = block_mask(variants.mask_mod, device)

    def layer(q, k, v, slopes, table):
        return bs.flex_attention(
            q, k, v, variants.score_mod(slopes, table * 2), mask, enable_gqa=True
        )

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, backend=counter, fullgraph=True)
    for choice in range(2):
        variants.choice[1] = 2 * choice
        leaves = [x.detach().requires_grad_() for x in (*inputs, variants.slopes, variants.table)]
        results = [function(*leaves) for function in (compiled, layer)]
        assert_equal(*results)
        found, wanted = (torch.autograd.grad(o.square().sum(), leaves) for o in results)
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair)
    assert counter.frame_count == 1


def test_bad_arguments(device, inputs):
    q, k, v = inputs
    with pytest.raises(ValueError, match="enable_gqa"):
        bs.flex_attention(q, k, v)
    mask = block_mask(flex.noop_mask, device, make=flex.create_block_mask)
    with pytest.raises(ValueError, match="made for 120 queries and 120 keys, but there are 9 and"):
        bs.flex_attention(k[:, :, :9], k, v, block_mask=mask)
    with pytest.raises(ValueError, match="blocks of 10, but needs multiples of 4"):
        bs.flex_attention(
            k, k, v, block_mask=block_mask(flex.noop_mask, device, 10, flex.create_block_mask)
        )
    of_key_heads = flex.create_block_mask(flex.noop_mask, 1, 2, TOKENS, TOKENS, device)
    with pytest.raises(ValueError, match="made for 2 heads, but must have 1 or query's 4"):
        bs.flex_attention(q, k, v, block_mask=of_key_heads, enable_gqa=True)
    elsewhere = torch.ones(HEADS, device="meta")
    with pytest.raises(ValueError, match="a captured tensor is on meta"):
        bs.flex_attention(k, k, v, lambda s, b, h, q, k: s + elsewhere[h])
