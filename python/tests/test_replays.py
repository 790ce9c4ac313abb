"""A repeated call gives what a first call would, whether or not it is replayed."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from torch.autograd import forward_ad

import blksp as bs
from blksp import _replays
from blksp._runtime import handles
from blksp._runtime.device import Device
from support import S, as_layout, assert_equal, blocks, random_layout

TRIANGLE = as_layout(torch.ones(1, 2, 2).tril())


@pytest.fixture
def replays(monkeypatch):
    """Has an entry for each call that was replayed."""
    made, repeat = [], Device.repeat
    monkeypatch.setattr(_replays, "_known", {})
    monkeypatch.setattr(_replays, "_latest", {})
    monkeypatch.setattr(Device, "repeat", lambda *given: made.append(None) or repeat(*given))
    return made


def first_call(function, *arguments, **keywords):
    with patch.multiple(_replays, _known={}, _latest={}):
        return function(*arguments, **keywords)


def tokens(count=3):
    return [torch.randn(1, 2, 2 * S, 16) for _ in range(count)]


def attention(*arguments, **keywords):
    return bs.attention, (*tokens(), *arguments), keywords


def experts():
    weights = torch.randn(2, 32, 16), torch.randn(2, 16, 16)
    return (
        bs.experts,
        (torch.randn(5, 16), *weights, torch.randint(2, (5, 2)), torch.rand(5, 2)),
        {},
    )


def layer():
    module = bs.nn.BlockSparseLinear(TRIANGLE).requires_grad_(False)
    return module, (torch.randn(2, 3, 2 * S),), {}


def scores():
    a, b = torch.randn(2, 1, 2 * S, S)
    return bs.matmul, (a, b.mT), {"layout_out": TRIANGLE}


def fused_projection():
    return bs.attention, torch.randn(1, 2 * S, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(), {}


REPLAYED = {
    "layout": lambda: attention(TRIANGLE, causal=True),
    "lse": lambda: attention(return_lse=True),
    "selection": lambda: attention(bs.Selection(torch.randint(2, (1, 2, 2, 1)), (S, S))),
    "fused-projection": fused_projection,
    "sdpa": lambda: (bs.scaled_dot_product_attention, [x[0] for x in tokens()], {}),
    "experts": experts,
    "layer": layer,
    "scores": scores,
}
COMPUTED = {
    "dropout": lambda: attention(dropout=0.5),
    "tensor-scale": lambda: attention(scale=torch.rand(())),
    "tensor-flag": lambda: attention(causal=torch.rand(()) < 0.5),
    "long-lengths": lambda: attention(key_lengths=torch.randint(2 * S, (1,))),
    "layout-tensor": lambda: attention(torch.randint(2, (1, 2, 2)), S),
    "negated-view": lambda: (bs.attention, [x._neg_view() for x in tokens()], {}),
    "no-tokens": lambda: (bs.attention, [x[:, :, :0] for x in tokens()], {}),
    "all-dropped": lambda: (bs.scaled_dot_product_attention, tokens(), {"dropout_p": 1.0}),
}


@pytest.mark.parametrize("name", [*REPLAYED, *COMPUTED])
def test_each_call_has_its_own_result(device, replays, name):
    results = []
    for seed in range(5):
        with device:
            function, arguments, keywords = (REPLAYED | COMPUTED)[name]()
        torch.manual_seed(seed)
        expected = first_call(function, *arguments, **keywords)
        torch.manual_seed(seed)
        results.append((function(*arguments, **keywords), expected))
    assert len(replays) == (3 if name in REPLAYED else 0)
    for found, expected in results:  # Only now, since a later call may have overwritten them.
        assert type(found) is type(expected)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_stride=True)


def test_arguments_that_were_one_tensor_may_differ(device, replays):
    q, k, v = (x.to(device) for x in tokens())
    for arguments in [(q, q, q)] * 3 + [(q, k, k)] * 3 + [(q, k, v), (v, v, k), (k, k, k)]:
        assert_equal(bs.attention(*arguments), first_call(bs.attention, *arguments))
    assert len(replays) == 3


def test_a_recorded_call_still_follows_the_settings(device, replays):
    q = torch.randn(1, 2 * S, 2, 16, device=device).transpose(1, 2).requires_grad_()
    with torch.no_grad():
        for _ in range(3):
            bs.attention(q, q, q)
        with torch.autocast(device.type, torch.bfloat16):
            assert bs.attention(q, q, q).dtype == torch.bfloat16
        bs.utils.disable_contiguous()
        with pytest.raises(ValueError, match="must be contiguous"):
            bs.attention(q, q, q)
        bs.utils.enable_contiguous()
    assert bs.attention(q, q, q).requires_grad
    assert len(replays) == 1


@pytest.mark.parametrize("tf32", [False, True])
def test_a_record_is_for_one_precision(device, replays, monkeypatch, tf32):
    with device:
        _, (x, w_in, w_out, index, weights), _ = experts()
    for allowed in (tf32, tf32, tf32, not tf32):
        monkeypatch.setattr(
            _replays, "allows_tf32", lambda x, a=allowed: a and x.is_floating_point()
        )
        bs.experts(top_k_index=index, top_k_weights=weights, x=x, w_in=w_in, w_out=w_out)
    assert len(replays) == 1


def test_a_replay_within_a_transform_of_other_tensors(device, replays):
    q, k, v = (x.to(device) for x in tokens())
    expected = [bs.attention(q, k, v) for _ in range(2)][-1]
    scaled = torch.func.functionalize(lambda factor: bs.attention(q, k, v) * factor)
    assert_equal(scaled(q.new_ones(())), expected)
    assert len(replays) == 1


def test_a_recorded_layer_follows_its_pattern(device, replays):
    module = bs.nn.BlockSparseLinear(TRIANGLE, False, device).requires_grad_(False)
    x = torch.randn(3, 2 * S, device=device)
    before = [module(x) for _ in range(3)][-1]
    assert len(replays) == 1
    module.pattern.copy_(bs.nn.BlockSparseLinear(TRIANGLE.transpose()).pattern)
    assert_equal(module(x), first_call(module, x))
    assert not torch.equal(module(x), before)


def test_a_warm_layer_notices_each_change(device, replays):
    module = bs.nn.BlockSparseLinear(TRIANGLE, True, device).requires_grad_(False)
    x = torch.randn(2 * S, 2 * S, device=device)

    def warm():
        for _ in range(4):
            module(x)
        return module

    for other in (x[:3], x.T, x._neg_view(), x[None], x + 1):
        assert_equal(warm()(other), first_call(module, other))
    with pytest.raises(ValueError, match="same dtype"):
        warm()(x.half())
    assert warm()(x.clone().requires_grad_()).requires_grad
    warm()
    with torch.autocast(device.type, torch.bfloat16):
        assert module(x).dtype == torch.bfloat16
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        module(forward_ad.make_dual(x, x))
    warm().bias = None
    assert_equal(module(x), first_call(module, x))
    with torch.no_grad():
        module.requires_grad_()
        before = warm()(x)
    assert module(x).requires_grad
    with torch.no_grad():
        torch.nn.utils.parametrize.register_parametrization(module, "weight", torch.nn.Tanh())
        assert not torch.equal(module(x), before)


def test_a_record_keeps_nothing_alive(device, replays, monkeypatch):
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)
    mask = random_layout(device, 1, 7, 3)
    a, layout, b = blocks(mask), as_layout(mask), torch.randn(3 * S, S, device=device)
    results = [bs.matmul(a, b, layout) for _ in range(3)]
    assert len(replays) == 1
    watched = [weakref.ref(item) for item in (a, b, layout.handle, *results)]
    del a, b, layout, results
    bs.Layout.from_mask(torch.ones(1, 1, 1), S)
    gc.collect()
    assert [item() for item in watched] == [None] * len(watched)


def test_threads_share_a_record(device, replays):
    problems = [[x.to(device) for x in tokens()] for _ in range(24)]
    expected = [first_call(bs.attention, *problem) for problem in problems]
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda problem: bs.attention(*problem), problems))
    assert_equal(torch.cat(found), torch.cat(expected))
    assert replays


def test_signatures_are_forgotten_beyond_their_limit(device, replays, monkeypatch):
    monkeypatch.setattr(_replays, "MOST_SIGNATURES", 2)
    for scale in range(1, 5):
        bs.attention(*(x.to(device) for x in tokens()), scale=scale)
        assert len(_replays._known) <= 2
