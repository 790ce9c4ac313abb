"""The custom ops, under torch.compile and the other users of PyTorch's dispatcher."""

import shutil

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import blksp as bs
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


def test_layout_objects_compile_to_one_graph_for_each_pattern(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(every_operation, backend=counter, fullgraph=True)
    first, second = (as_layout(random_layout(device, 2, 3, 4)) for _ in range(2))
    for layout in (first, second, as_layout(first.to_mask())):
        assert_compiles_alike(every_operation, compiled, *arguments_for(device, layout))
    assert counter.frame_count == 2

    arguments = arguments_for(device, first)
    arguments[2][0, 0, 0] = 64
    with pytest.raises(IndexError, match="holds 64"):
        compiled(*arguments)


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
    registered = {name for name in dir(torch.ops.blksp) if not name.startswith(("_", "name"))}
    assert {op.__name__.split(".")[0] for op in recorder.calls} == registered
    for op, arguments in recorder.calls.items():
        detached = [plain(x) if torch.is_tensor(x) else x for x in arguments]
        torch.library.opcheck(op, detached, test_utils=("test_schema", "test_faketensor"))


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
