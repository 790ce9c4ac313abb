"""Compressed storage in plain PyTorch, and the comparison of a call with its dense twin.

Most tests use float32 in blocks of 16, since each other kernel costs PoCL seconds to compile.
"""

from functools import partial

import torch

import blksp as bs

S = 16
ACTIVATIONS = {
    None: torch.clone,
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}


def random_layout(device, *grid, density=0.6):
    """It has a present and an absent block, and an empty block row."""
    layout = torch.rand(grid) < density
    layout[0, 0, 0], layout[-1, -1] = True, False
    return layout.to(device)


def layout_of(device, *matrices):
    return torch.tensor(matrices, dtype=torch.bool, device=device)


def blocks(layout, size=S, dtype=torch.float32):
    shape = (int(layout.sum()), size, size)
    if dtype.is_floating_point:
        return torch.randn(shape, device=layout.device).to(dtype)
    return torch.randint(0, 100, shape, device=layout.device).to(dtype)


def compress(x, layout, size=S):
    batch, rows, columns = layout.shape
    return x.reshape(batch, rows, size, columns, size).transpose(2, 3)[layout.bool()]


def expand(x, layout, fill=0):
    (batch, rows, columns), size = layout.shape, x.shape[-1]
    grid = x.new_full((batch, rows, columns, size, size), fill).index_put((layout.bool(),), x)
    return grid.transpose(2, 3).reshape(batch, rows * size, columns * size)


def element_mask(layout, size=S):
    return layout.repeat_interleave(size, 1).repeat_interleave(size, 2)


def plain(x):
    return x.detach().as_subclass(torch.Tensor)


def assert_equal(actual, expected):
    torch.testing.assert_close(plain(actual), plain(expected), rtol=0, atol=0, equal_nan=True)


def assert_close(actual, expected, tolerance=2e-5):
    """The tolerance is relative to the largest expected magnitude, or to 1."""
    actual, expected = plain(actual).double(), plain(expected).double()
    finite = expected[expected.isfinite()]
    scale = max(1.0, float(finite.abs().max())) if finite.numel() else 1.0
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


def assert_matches(function, reference, *inputs, tolerance=2e-5):
    """Compares results and gradients. The reference gets the inputs in double precision."""
    own = [x.detach().requires_grad_() for x in inputs]
    twins = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = function(*own), reference(*twins)
    assert_close(actual, expected, tolerance)
    # Strided, as the gradient of a slice is.
    grad = torch.randn((*actual.shape, 2), device=actual.device).to(actual.dtype)[..., 0]
    found = torch.autograd.grad(actual, own, grad)
    wanted = torch.autograd.grad(expected, twins, grad.double())
    for x, gradient, twin in zip(own, found, wanted, strict=True):
        assert gradient.dtype == x.dtype
        assert_close(gradient, twin, tolerance)
    return actual


def as_layout(mask, size=S):
    return bs.Layout.from_mask(mask, size)


def dense_attention(q, k, v, visible, scale=None, bias=0, soft_cap=0, sinks=None):
    """The result and the log-sum-exp. A query that sees no key gives 0."""
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if soft_cap:
        scores = soft_cap * torch.tanh(scores / soft_cap)
    weights = (scores + bias).masked_fill(~visible, -torch.inf).exp()
    total = weights.sum(-1, keepdim=True) + (0 if sinks is None else sinks[:, None, None].exp())
    return weights / total.where(total > 0, 1) @ v, total[..., 0].log()


def grouped_attention(q, k, v, visible):
    """k, v and `visible` may have fewer heads than q."""
    k, v, visible = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v, visible))
    return dense_attention(q, k, v, visible)[0]


def selected_pairs(selection, queries, keys):
    """What a Selection lets attend, as bool: (batch, heads, queries, keys)."""
    indices, mask = selection.indices, selection.mask
    device = (indices if mask is None else mask).device
    height, width = selection.block
    key = torch.arange(keys, device=device)
    if mask is None:
        matches = indices[..., None] == key // width
        if selection.counts is not None:
            counted = torch.arange(indices.shape[-1], device=device) < selection.counts[..., None]
            matches &= counted[..., None]
        pairs = matches.any(-2)
    else:
        pairs = mask.expand(-1, -1, -(-queries // height), -1)[..., key // width]
    if selection.key_counts is not None:
        pairs = pairs & (key % width < selection.key_counts[key // width])
    return pairs.repeat_interleave(height, 2)[:, :, :queries]


def distances(queries, keys, device):
    """From each key to the query's own. The last query's own key is the last key."""
    own = torch.arange(queries, device=device) + keys - queries
    return own[:, None] - torch.arange(keys, device=device)
