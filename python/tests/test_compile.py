"""The custom ops, under torch.compile and the other users of PyTorch's dispatcher."""

import gc
import shutil
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import blksp as bs
from blksp._runtime import handles
from support import S, as_layout, assert_close, assert_equal, blocks, expand, plain, random_layout

ops, misc = bs.ops, bs.ops.misc


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield


def every_operation(dense, layout, idx, hidden, lengths, linear):
    x = ops.to_sparse(dense, layout, S)
    y, transposed = ops.transpose(x * 0.5, layout, S)
    square = bs.layouting.build_sparsity_layout_matmul(layout, transposed)
    scores = ops.softmax(ops.matmul(x, layout, y, transposed, square, S), square, S)
    x = ops.flash_attention(
        *(x, layout) * 3,
        *(square, S, None, hidden, square, scores, square),
        sparsity_layout_o=layout,
        causal_lengths=lengths,
    )
    x = misc.row_wise_sub(x, layout, misc.row_wise_max(x, layout, S)[0], S)
    x = misc.row_wise_add(x, layout, misc.row_wise_sum(x, layout, S, True)[0] / 64, S)
    x = x + misc.broadcast_sub(dense[:, :, 0], dense[:, 0], layout, S)
    x = ops.scatter_reduce(ops.gather(x, layout, 2, idx, layout, S), layout, 1, idx, layout, S)
    x = ops.adapt_layout(x, layout, S, S, layout)[0]
    x = bs.utils.apply_function_applicable_row_wise(x, layout, S, torch.tanh)
    x, layout = ops.merge(*ops.repeat_interleave(*ops.split(x, layout, 2, 2, S), 2, S), 2, 2, S)
    x, layout = bs.utils.apply_torch_linear(*ops.repeat(x, layout, (1, 2, 1), S), S, linear)
    return ops.to_dense(x, layout, S, 1.5)


def arguments_for(device, layout):
    mask = layout.to_mask(device) if isinstance(layout, bs.Layout) else layout
    dense = torch.randn(2, 48, 64, device=device, requires_grad=True)
    idx = torch.randint(48, blocks(mask).shape, dtype=torch.int32, device=device)
    hidden = (blocks(mask.float() @ mask.mT.float() > 0) > 1).float()
    lengths = torch.tensor([48, 20], device=device)
    return dense, layout, idx, hidden, lengths, torch.nn.Linear(64, 32, device=device)


def assert_compiles_alike(function, compiled, *arguments):
    results = compiled(*arguments), function(*arguments)
    assert type(results[0]) is type(results[1])
    assert_close(*results)
    assert_close(*(torch.autograd.grad(y.sin().sum(), arguments[0])[0] for y in results))


def test_layout_objects_are_constants_until_they_change_and_then_data(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(every_operation, backend=counter, fullgraph=True)
    layouts = [as_layout(random_layout(device, 2, 3, 4, density=n / 8)) for n in (3, 7, 5, 6)]
    first = layouts[0]
    assert len({layout.block_count for layout in layouts}) > 2
    for number, layout in enumerate([first, as_layout(first.to_mask()), *layouts[1:]]):
        assert_compiles_alike(every_operation, compiled, *arguments_for(device, layout))
        assert counter.frame_count == (1 if number < 2 else 2)

    arguments = arguments_for(device, first)
    arguments[2][0, 0, 0] = 64
    with pytest.raises(IndexError, match="holds 64"):
        compiled(*arguments)


def derived_layouts(a, b, tokens):
    by_head, wide = a.with_heads(2), ops.repeat(blocks_on(a), a, (1, 1, 2), S)[1]
    return [
        *(a.transpose(), a.adapt(32), a.union(b), b.intersection(by_head), a.difference(b)),
        *(by_head, b.with_heads(1), by_head.product(b.transpose()), wide),
        ops.repeat_interleave(blocks_on(a), by_head, 3, S)[1],
        ops.split(blocks_on(wide), wide, 2, 2, S)[1],
        ops.merge(blocks_on(a), by_head, 2, 1, S)[1],
        misc.row_wise_sum(blocks_on(a), by_head, S)[1],
        bs.Layout.full((2, tokens, 20), S),
        bs.patterns.documents(tokens, S, [[0, 5, tokens], [0, 20, tokens]]),
        bs.patterns.bigbird(tokens, S, 9, [0], 1, seed=2**64 - 1),
    ]


def described(layout):
    return layout.shape, layout.block_size, layout.block_count, layout.heads, layout.key


def blocks_on(layout):
    return torch.empty(layout.compressed_shape, device="meta")


def test_layouts_derived_in_compiled_code_are_right_and_stay_alive(monkeypatch):
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(derived_layouts, backend=counter, fullgraph=True, dynamic=True)
    for rows in (5, 6, 7):
        masks = [random_layout("cpu", batch, rows, 9) for batch in (2, 1)]
        found = compiled(*map(as_layout, masks), 10 * rows)
        gc.collect()
        found = [described(layout) for layout in found]
        wanted = derived_layouts(*map(as_layout, masks), 10 * rows)
        assert found == [described(layout) for layout in wanted]
    assert counter.frame_count == 1


class Windowed(torch.nn.Module):
    """It has a layout of its own, and makes another for each length."""

    def __init__(self, device):
        super().__init__()
        layout = as_layout(torch.tensor([[[1, 0], [1, 1]]]))
        self.linear, self.near = bs.nn.BlockSparseLinear(layout, device=device), None

    def forward(self, x):
        q = self.linear(x)
        layout = bs.patterns.sliding_window(q.shape[2], S, 20, causal=True)
        return bs.attention(q, q, q, layout.union(self.near) if self.near else layout, causal=True)


def test_a_new_length_and_pattern_in_each_step_compile_once_more(device, monkeypatch):
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)  # The backward must remake its layout.
    counter, model = CompileCounterWithBackend("aot_eager"), Windowed(device)
    compiled = torch.compile(model, backend=counter)
    for tokens in range(40, 160, 10):
        model.near = bs.patterns.bigbird(tokens, S, 1, [], 1)
        x = torch.randn(1, 2, tokens, 32, device=device, requires_grad=True)
        y = compiled(x)
        bs.Layout.full((1, tokens, 3), S)
        assert_close(y, model(x))
        assert_close(*(torch.autograd.grad(z.sin().sum(), x)[0] for z in (y, model(x))))
    assert counter.frame_count == 2


def test_a_layout_that_is_dropped_before_the_backward_is_an_error(device, monkeypatch):
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)
    compiled = torch.compile(lambda *x: ops.to_sparse(*x, S), backend="aot_eager", dynamic=True)
    x = torch.randn(2, 112, 144, device=device, requires_grad=True)
    for _ in range(2):  # The compiler itself may hold the first.
        y = compiled(x, as_layout(random_layout("cpu", 2, 7, 9)))
    as_layout(random_layout("cpu", 2, 7, 9))
    gc.collect()
    with pytest.raises(RuntimeError, match="keep a reference"):
        y.sum().backward()


def test_exported_programs_run_in_another_process(device, tmp_path):
    model, x = Windowed(device), torch.randn(1, 2, 70, 32, device=device)
    lengths = [{2: torch.export.Dim("tokens", min=2, max=4096)}]
    example = x[:, :, :40].contiguous()
    torch.export.save(
        torch.export.export(model, (example,), dynamic_shapes=lengths), tmp_path / "0.pt2"
    )
    torch.export.save(torch.export.export(model, (x,), strict=True), tmp_path / "1.pt2")
    torch.save(x, tmp_path / "x.pt")
    script = (
        "import torch, blksp; x = torch.load('x.pt'); "
        "torch.save([torch.export.load(f'{n}.pt2').module()(x) for n in range(2)], 'y.pt')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    for y in torch.load(tmp_path / "y.pt"):
        assert_close(y, model(x))


def test_compiled_code_follows_autocast_and_the_validation_switch(device):
    layout, cache = bs.Layout.full((2, S, S), S), {}
    x = torch.randn(2, S, S, device=device)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def function(x, lengths):
        arguments = *(ops.to_sparse(x, layout, S), layout) * 3, layout, S
        o = ops.flash_attention(*arguments, lut=cache, causal_lengths=lengths)
        return ops.to_dense(ops.matmul(o, layout, o, layout, layout, S), layout, S)

    too_long = torch.tensor([S, S + 1], device=device)
    with pytest.raises(ValueError, match="between zero and 16"):
        function(x, too_long)
    bs.utils.disable_validation()
    assert function(x, too_long).dtype == torch.float32
    assert cache["sparsity_layout_o"] == layout
    with torch.autocast(device.type, torch.bfloat16), torch.inference_mode():
        assert function(x, too_long).dtype == torch.bfloat16


@pytest.mark.usefixtures("waits")
def test_layout_tensors_break_the_graph_and_may_change(device):
    compiled = torch.compile(every_operation, backend="aot_eager")
    layout = random_layout(device, 2, 3, 4)
    for _ in range(2):
        assert_compiles_alike(every_operation, compiled, *arguments_for(device, layout))
        layout.data.copy_(layout.flip(2))


@pytest.mark.skipif(shutil.which("g++") is None, reason="Inductor needs a C++ compiler")
def test_inductor_on_a_model_with_a_changing_batch(device):
    dense = torch.nn.Linear(32, 64, device=device)
    dense.weight.data[:S, :S] = 0
    sparse, layout = bs.nn.BlockSparseLinear.from_linear(dense, S), bs.patterns.causal(48, S)

    def model(x):
        heads = sparse(x).unflatten(2, (2, 32)).transpose(1, 2)
        return bs.attention(heads, heads, heads, layout, causal=True).transpose(1, 2).flatten(2)

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for batch in (2, 3):
        x = torch.randn(batch, 48, 32, device=device, requires_grad=True)
        assert_compiles_alike(model, compiled, x)


def test_compressed_tensors_and_new_layouts_pass_in_and_out_of_a_graph(device):
    mask = random_layout(device, 2, 3, 4)
    x = bs.BlksprsTensor.wrap(blocks(mask))
    compiled = torch.compile(
        lambda x, layout: ops.transpose(x + 1, layout, S), backend="aot_eager", fullgraph=True
    )
    y, transposed = compiled(x, as_layout(mask))
    assert type(y) is bs.BlksprsTensor
    assert_equal(ops.to_dense(y, transposed, S), expand(x + 1, mask).mT)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "blksp":
            self.calls[op] = args
        return op(*args, **(kwargs or {}))


def test_each_custom_op_keeps_its_schema_and_its_fake_form(device):
    mask = random_layout(device, 2, 3, 4)
    layout = as_layout(mask)
    with Recorder() as recorder:
        every_operation(*arguments_for(device, layout)).sum().backward()
        ops.adapt_layout(blocks(mask), layout, S, 32, layout.adapt(32))
        bs.layouting.build_sparsity_layout(expand(blocks(mask), mask), S)
        bs.select_blocks(*torch.randn(2, 1, 2, 48, 32, device=device), block=(S, S), top=2)
        x, w = torch.randn(32, 32, device=device), torch.randn(2, 32, 32, device=device)
        ends, index = torch.tensor([9, 32], device=device), (x[:, :2] > 0).long()
        y = bs.grouped_matmul(bs.matmul(x, x, activation="relu"), w.requires_grad_(), ends)
        bs.experts(y, w, w, index, x[:, :2], gated=False).sum().backward()
        q = torch.randn(1, 2, 48, 32, device=device, requires_grad=True)
        causal = bs.create_block_mask(lambda b, h, i, j: i >= j, None, None, 48, 48, device, S)
        bs.flex_attention(q, q, q, block_mask=causal).sum().backward()
        torch.ops.blksp.derive("_full", "((1, 16, 16), 16)", [], "")
    registered = {name for name in dir(torch.ops.blksp) if not name.startswith(("_", "name"))}
    assert {op.__name__.split(".")[0] for op in recorder.calls} == registered
    for op, arguments in recorder.calls.items():
        detached = [plain(x) if torch.is_tensor(x) else x for x in arguments]
        torch.library.opcheck(op, detached, test_utils=("test_schema", "test_faketensor"))


def test_compiled_autograd_after_an_eager_forward(device):
    torch.compiler.reset()
    layer = bs.nn.BlockSparseLinear(as_layout(torch.ones(1, 2, 2).tril()), device=device)
    loss = layer(torch.randn(4, 2 * S, device=device)).sin().sum()
    (expected,) = torch.autograd.grad(loss, layer.weight, retain_graph=True)
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="eager")()
    assert_close(layer.weight.grad, expected)


def test_meta_tensors():
    layout = as_layout(random_layout("cpu", 2, 3, 4))
    x = torch.empty(2, 48, 64, device="meta", requires_grad=True)
    y = ops.softmax(ops.to_sparse(x, layout, S), layout, S)
    y.sum().backward()
    assert (y.shape, y.is_meta, x.grad.shape) == (layout.compressed_shape, True, x.shape)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_derivatives_that_do_not_exist_are_refused(device):
    layout = random_layout(device, 2, 3, 4)
    x = blocks(layout).requires_grad_()
    (grad,) = torch.autograd.grad(ops.softmax(x, layout, S).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="softmax_backward has no gradient"):
        grad.sum().backward()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        ops.softmax(forward_ad.make_dual(x.detach(), x.detach()), layout, S)
