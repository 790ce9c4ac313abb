"""Infinities, huge scores and malformed lengths."""

import pytest
import torch

import blksp as bs
from support import assert_close, assert_equal

DTYPES = {torch.float32: 2e-5, torch.bfloat16: 3 * 2**-8}


def results(function, *inputs):
    """The output and the gradients, for a fixed gradient of the output."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    o = function(*leaves)
    grad = torch.randn(o.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(o)
    return o, *torch.autograd.grad(o, leaves, grad)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spoilt", range(3))
def test_an_infinity_stays_in_its_document(device, dtype, spoilt):
    inputs = torch.randn(3, 1, 2, 200, 64, device=device).to(dtype)
    starts = torch.tensor([0, 40, 90, 200], device=device)

    def attend(q, k, v):
        return bs.attention(q, k, v, causal=True, query_documents=starts)

    clean = results(attend, *inputs)
    inputs[spoilt, :, :, 41, 0] = torch.inf
    found = results(attend, *inputs)
    assert not all(x[:, :, 40:90].isfinite().all() for x in found)
    others = [*range(40), *range(90, 200)]
    for x, expected in zip(found, clean, strict=True):
        assert_close(x[:, :, others], expected[:, :, others], DTYPES[dtype])


def test_a_document_with_an_infinity_gets_no_nan_from_the_next(device):
    inputs = torch.randn(3, 1, 1, 32, 16, device=device)
    starts = torch.tensor([0, 10, 32], device=device)

    def attend(q, k, v):
        return bs.attention(q, k, v, query_documents=starts)

    clean = attend(*inputs)[:, :, :10]
    inputs[2, :, :, 3, 2], inputs[2, :, :, 20, 5] = torch.inf, torch.nan
    clean[..., 2] = torch.inf
    assert_close(attend(*inputs)[:, :, :10], clean)


def dense_in_f32(q, k, v, bias=0):
    return (q.float() @ k.float().mT * q.shape[-1] ** -0.5 + bias).softmax(-1) @ v.float()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("cover", [-1e9, torch.finfo(torch.float32).min])
def test_left_padding_by_a_finite_bias(device, dtype, cover):
    inputs = torch.randn(3, 1, 2, 48, 32, device=device).to(dtype)
    visible = torch.ones(48, 48, dtype=torch.bool, device=device).tril()
    visible[:, :5] = False
    bias = torch.zeros(48, 48, device=device).masked_fill(~visible, cover)
    found = results(lambda q, k, v, bias: bs.attention(q, k, v, bias=bias), *inputs, bias)
    for x, expected in zip(found, results(dense_in_f32, *inputs, bias), strict=True):
        assert_close(x, expected, DTYPES[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("queries", [1, 200])
def test_scores_near_1e10(device, dtype, queries):
    q, k, v = torch.randn(3, 1, 2, 700, 64, device=device)
    inputs = [x.to(dtype) for x in (q[:, :, :queries] * 1e5, k * 1e5, v)]
    found = results(bs.attention, *inputs)
    for x, expected in zip(found, results(dense_in_f32, *inputs), strict=True):
        assert_close(x, expected, DTYPES[dtype])


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("key_lengths", [5, -2], "key_lengths holds -2 at 1, but a length must not be negative"),
        ("query_lengths", [5, -(2**40)], "query_lengths holds -2147483648 or less at 1"),
        ("query_documents", [[0, 16, 32], [16, 32, 32]], r"holds 16 at \(1, 0\).*begin at 0"),
        ("query_documents", [[0, 16, 32], [0, 32, 16]], r"holds 16 at \(1, 2\).*never decrease"),
    ],
)
def test_malformed_lengths_and_documents(device, name, values, message):
    q = torch.randn(2, 2, 32, 16, device=device)
    bounds = torch.tensor(values, device=device)
    sound = bs.attention(q[:1], q[:1], q[:1], **{name: bounds[:1]})
    if device.type == "cuda":  # No call waits, so the next one raises.
        o = bs.attention(q, q, q, **{name: bounds})
        assert o[1].isnan().all()
        assert_equal(o[:1], sound)
    with pytest.raises(ValueError, match=message):
        bs.attention(q, q, q, **{name: bounds})
    assert_equal(bs.attention(q[:1], q[:1], q[:1], **{name: bounds[:1]}), sound)
