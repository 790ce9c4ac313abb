"""grouped_matmul and experts, against loops over the experts in dense PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounterWithBackend
from torch.multiprocessing.reductions import StorageWeakRef

import blksp as bs
from blksp.ops import _experts
from support import ACTIVATIONS, assert_close, assert_equal, assert_matches


def dense_grouped(a, b, ends):
    group = torch.searchsorted(ends, torch.arange(len(a), device=a.device), right=True)
    return sum(a @ matrix * (group == e)[:, None] for e, matrix in enumerate(b))


def dense_experts(x, w_in, w_out, index, weights, activation="silu", gated=True, *biases, **order):
    bias_in, bias_out = biases or (x.new_zeros(len(w_in), 1),) * 2
    y = 0
    for e in range(len(w_in)):
        z = x @ w_in[e].T + bias_in[e]
        gate, up = (z[:, ::2], z[:, 1::2]) if order else z.chunk(2, 1) if gated else (z, 1)
        result = ACTIVATIONS[activation](gate) * up @ w_out[e].T + bias_out[e]
        y = y + result * (weights * (index == e)).sum(1, keepdim=True)
    return y


def layer(device, tokens=37, rows=40, dtype=torch.float32):
    """Expert 3 is never chosen, and -1 and 5 are no experts."""
    shapes = (tokens, 24), (5, rows, 24), (5, 24, 20), (tokens, 3)
    x, w_in, w_out, weights = (torch.randn(shape, device=device, dtype=dtype) for shape in shapes)
    index = torch.tensor([-1, 0, 1, 1, 2, 4, 5], device=device)[torch.randint(7, (tokens, 3))]
    return x, w_in / 5, w_out / 5, index, weights


@pytest.mark.parametrize("transposed", [False, True])
def test_grouped_matmul(device, transposed):
    ends = torch.tensor([0, 7, 7, 90, 91], device=device)
    a, b = torch.randn(100, 24, device=device), torch.randn(5, 24, 40, device=device)
    b = b.mT.contiguous().mT if transposed else b
    c = assert_matches(*(partial(f, ends=ends) for f in (bs.grouped_matmul, dense_grouped)), a, b)
    assert not c[91:].any()
    b.requires_grad_()
    assert torch.autograd.grad(bs.grouped_matmul(a, b, ends).sum(), b)[0].stride() == b.stride()


def test_grouped_matmul_has_a_second_derivative(device):
    a, b = (torch.randn(s, dtype=torch.float64, device=device) for s in ((6, 2), (3, 2, 3)))
    function = partial(bs.grouped_matmul, ends=torch.tensor([2, 2, 5], device=device))
    assert torch.autograd.gradgradcheck(function, (a.requires_grad_(), b.requires_grad_()))


@pytest.mark.parametrize("ends", [[4, 3], [-1, 3], [3, 9], [3, 2**32 + 4]])
def test_bad_ends_are_an_error(device, ends):
    a, b = torch.ones(8, 4, device=device), torch.ones(2, 4, 4, device=device)
    bad, good = (torch.tensor(values, device=device) for values in (ends, [4, 8]))
    if device.type == "cuda":
        assert bs.grouped_matmul(a, b, bad).isnan().all()
    with pytest.raises((ValueError, RuntimeError), match=r"ends holds .* in \[0, 8\]"):
        bs.grouped_matmul(a, b, good if device.type == "cuda" else bad)
    assert bs.grouped_matmul(a, b, good).eq(4).all()


@pytest.mark.parametrize(
    ("activation", "gated", "order"),
    [("silu", True, {}), ("gelu", False, {}), ("relu", True, {"interleaved": True})],
)
def test_experts_with_biases(device, activation, gated, order):
    x, w_in, w_out, index, weights = layer(device, rows=40 if gated else 20)
    biases = [torch.randn(w.shape[:2], device=device) for w in (w_in, w_out)]

    def call(function, x, w_in, w_out, weights, *biases):
        return function(x, w_in, w_out, index, weights, activation, gated, *biases, **order)

    functions = partial(call, bs.experts), partial(call, dense_experts)
    assert_matches(*functions, x, w_in, w_out.mT.contiguous().mT, weights, *biases)


def test_experts_under_autocast_with_f32_routing(device):
    x, w_in, w_out, index, weights = layer(device)

    def call(x, w_in, w_out, weights):
        with torch.autocast(device.type, torch.bfloat16):
            return bs.experts(x, w_in, w_out, index.int(), weights)

    def dense(x, w_in, w_out, weights):
        return dense_experts(x, w_in, w_out, index, weights)

    y = assert_matches(call, dense, x, w_in, w_out, weights, tolerance=2e-2)
    assert y.dtype == torch.bfloat16


def test_the_backward_keeps_the_preactivation_alone(device):
    arguments, kept = layer(device), []
    arguments[1].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        y = bs.experts(*arguments)
    new = [x for x in kept if not any(x.data_ptr() == own.data_ptr() for own in arguments)]
    assert [x.shape for x in new] == [(2, 37 * 3, 20)]
    y.mul_(2).sum().backward()  # So the result may change in place.
    assert not arguments[1].grad[3].any()


def test_one_graph_serves_every_routing_and_length(device):
    def model(x, w_in, w_out, index, weights):
        ends = F.one_hot(index[:, 0].clamp(0, 4), 5).sum(0).cumsum(0)
        return bs.grouped_matmul(bs.experts(x, w_in, w_out, index, weights), w_out, ends)

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for tokens in (37, 37, 50):
        arguments = layer(device, tokens)
        inputs = [x.requires_grad_() for x in arguments if x.is_floating_point()]
        results = compiled(*arguments), model(*arguments)
        assert_equal(*results)
        for pair in zip(*(torch.autograd.grad(y.sum(), inputs) for y in results), strict=True):
            assert_equal(*pair)
    assert counter.frame_count == 1


def test_a_program_exported_without_gradients_has_them(device):
    class Model(torch.nn.Module):
        def forward(self, x, *rest):
            return bs.matmul(bs.experts(x, *rest), x, transpose_b=True, activation="gelu")

    arguments = layer(device)
    exported = torch.export.export(Model(), arguments).module()
    x = arguments[0].requires_grad_()
    assert_close(*(torch.autograd.grad(f(*arguments).sum(), x)[0] for f in (exported, Model())))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": "swish"}, "activation is 'swish', but must be one of"),
        ({"gated": False}, r"w_in has shape \(5, 40, 24\), but must be \(5, 20, 24\).*ungated"),
        ({"gated": False, "interleaved": True}, "nothing to interleave"),
        ({"bias_out": torch.ones(5, 20)}, r"bias_out has shape \(5, 20\), but must be \(5, 24\)"),
        ({"bias_in": torch.ones(5, 40).double()}, "bias_in is torch.float64"),
        ({"x": torch.ones(2, 37, 24)}, "x has shape .* exactly 2 dimensions"),
        ({"top_k_index": torch.ones(37, 3)}, "top_k_index's dtype"),
        ({"top_k_weights": torch.ones(37, 2)}, r"top_k_weights has shape \(37, 2\)"),
    ],
)
def test_bad_arguments(change, message):
    names = "x", "w_in", "w_out", "top_k_index", "top_k_weights"
    with pytest.raises(ValueError, match=message):
        bs.experts(**dict(zip(names, layer("cpu"), strict=True)) | change)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_one_cuda_graph_serves_every_routing():
    arguments = layer("cuda")
    inputs = [x.requires_grad_() for x in arguments if x.is_floating_point()]

    def step():
        y = bs.experts(*arguments)
        return y.detach(), *torch.autograd.grad(y.square().sum(), inputs)

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for _ in range(3):
        arguments[3].copy_(layer("cuda")[3])
        graph.replay()
        for pair in zip(captured, step(), strict=True):
            assert_equal(*pair)


def test_the_preactivation_is_freed_before_the_gradient_of_w_in(device, monkeypatch):
    x, w_in, *rest = layer(device)
    y = bs.experts(x, w_in.requires_grad_(), *rest)
    kept = StorageWeakRef(y.grad_fn.saved_tensors[-1].untyped_storage())
    last_step, freed = _experts._experts_input_backward, []

    def watched(*arguments):
        freed.append(kept.expired())
        return last_step(*arguments)

    monkeypatch.setattr(_experts, "_experts_input_backward", watched)
    first, second = (torch.autograd.grad(y.sum(), w_in, retain_graph=r)[0] for r in (True, False))
    assert freed == [False, True]
    assert_equal(first, second)
