import pytest
import torch

import blksp as bs
from support import S, assert_close, distances, grouped_attention, random_layout, selected_pairs

PAGE, KEYS, LENGTHS = 8, 48, [43, 9, 48]


class Cache:
    """Three sequences in shuffled pages. All that is unused holds NaN, or is no page."""

    def __init__(self, device):
        self.k, self.v = torch.randn(2, 3, 2, KEYS, 32, device=device)
        self.lengths = torch.tensor(LENGTHS, dtype=torch.int32, device=device)
        self.is_filled = torch.arange(KEYS, device=device) < self.lengths[:, None]
        order = torch.randperm(3 * KEYS // PAGE, device=device)
        self.table = order.view(3, -1).int().masked_fill(~self.is_filled[:, ::PAGE], -5)
        self.pools = []
        for x in (self.k, self.v):
            slots = x.transpose(1, 2).masked_fill(~self.is_filled[..., None, None], torch.nan)
            self.pools.append(slots.reshape(-1, PAGE, 2, 32)[order.argsort()].transpose(1, 2))

    def attend(self, q, *arguments, **options):
        paging = {"page_table": self.table, "key_lengths": self.lengths}
        return bs.attention(q, *self.pools, *arguments, **paging, **options)

    def reference(self, q, visible=True):
        return grouped_attention(q, self.k, self.v, self.is_filled[:, None, None] & visible)


@pytest.fixture
def cache(device):
    return Cache(device)


@pytest.fixture
def q(device):
    return torch.randn(3, 4, 1, 32, device=device)


def test_decoding(cache, q):
    assert_close(cache.attend(q), cache.reference(q))
    cache.table = cache.table.long()
    assert_close(cache.attend(q), cache.reference(q))


def test_a_long_table_costs_a_selection_no_scratch(device):
    """Anything kept for each of its 2^27 key blocks would pass the limit of the lists."""
    q, pool = torch.randn(16, 32, 1, S, device=device), torch.randn(1, 8, S, S, device=device)
    table = torch.zeros(2**18, dtype=torch.int32, device=device).expand(16, -1)
    indices = torch.randint(2**18, (16, 32, 1, 1), device=device)
    o = bs.attention(q, pool, pool, bs.Selection(indices, (1, S)), page_table=table)
    page = pool.expand(16, -1, -1, -1)
    assert_close(
        o, grouped_attention(q, page, page, torch.ones(1, 1, 1, S, dtype=torch.bool, device=device))
    )


def test_blocks_count_the_keys_of_a_sequence(device, cache, q):
    selection = bs.Selection(torch.randint(-1, 3, (3, 2, 1, 2), device=device), (1, S))
    assert_close(cache.attend(q, selection), cache.reference(q, selected_pairs(selection, 1, KEYS)))
    layout = random_layout(device, 3, 1, 1, 3)
    visible = layout.repeat_interleave(S, 3)
    assert_close(cache.attend(q, layout, S), cache.reference(q, visible))


def test_packed_queries_mix_prefill_and_decoding(device, cache):
    starts, q = [0, 20, 21, 26], torch.randn(1, 4, 26, 32, device=device)
    o = cache.attend(q, query_documents=torch.tensor(starts, device=device), causal=True)
    for sequence, length in enumerate(LENGTHS):
        own = slice(*starts[sequence : sequence + 2])
        k, v = (x[sequence, None, :, :length] for x in (cache.k, cache.v))
        visible = distances(own.stop - own.start, length, device)[None, None] >= 0
        assert_close(o[:, :, own], grouped_attention(q[:, :, own], k, v, visible))


def test_a_compiled_step_serves_a_growing_cache(cache, q):
    torch.compiler.reset()
    step = torch.compile(cache.attend, backend="aot_eager", fullgraph=True)
    step(q)
    with torch.compiler.set_stance("fail_on_recompile"):
        for length in (1, 2):
            cache.lengths.fill_(length)
            assert_close(step(q), cache.reference(q, torch.arange(KEYS).to(q.device) < length))


def test_there_is_no_gradient(cache, q):
    q.requires_grad_()
    with pytest.raises(NotImplementedError, match="page_table has no gradient"):
        cache.attend(q)
    with torch.no_grad():
        assert_close(cache.attend(q), cache.reference(q))


def test_a_used_entry_that_is_no_page(device, cache, q):
    page = int(cache.table[1, 1])
    cache.table[1, 1] = 18
    if device.type == "cuda":  # No call waits, so the next one raises.
        assert cache.attend(q).isnan().flatten(1).all(1).tolist() == [False, True, False]
    with pytest.raises(ValueError, match=r"page_table holds 18 at \(1, 1\), but .* must be a page"):
        cache.attend(q)
    cache.table[1, 1] = page
    assert_close(cache.attend(q), cache.reference(q))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda table: table.float(), TypeError, "page_table is torch.float32"),
        (lambda table: table[0], ValueError, "exactly 2 dimensions"),
        (lambda table: table[:2], ValueError, "page_table"),
    ],
)
def test_bad_tables(cache, q, change, error, message):
    cache.table = change(cache.table)
    with pytest.raises(error, match=message):
        cache.attend(q)
