"""What only CUDA tensors have: streams, graphs, PyTorch's allocator and TF32."""

import collections
import contextlib
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import blksp as bs
from blksp._runtime import cuda_device, handles
from blksp._runtime.devices import device_for, is_nvidia
from blksp._runtime.torch_internals import empty_on_current_device
from support import (
    S,
    as_layout,
    assert_close,
    assert_equal,
    blocks,
    compress,
    expand,
    random_layout,
)

pytestmark = pytest.mark.skipif(
    not (torch.cuda.is_available() and is_nvidia(torch.device("cuda"))),
    reason="needs an NVIDIA GPU",
)

BUSY_CYCLES = 10**9  # About half a second.


class Model:
    """Products, returned layouts, indices, and attention with its scratch memory."""

    def __init__(self, has_caches=False):
        self.layout = random_layout("cuda", 2, 3, 4)
        self.idx = torch.randint(64, blocks(self.layout).shape, dtype=torch.int32, device="cuda")
        self.x = blocks(self.layout).requires_grad_()
        self.square = bs.layouting.build_sparsity_layout_matmul(
            self.layout, self.layout.mT.contiguous()
        )
        self.caches = collections.defaultdict(dict if has_caches else lambda: None)

    def step(self):
        x, layout, square, caches = self.x, self.layout, self.square, self.caches
        y, transposed = bs.ops.transpose(x, layout, S, caches[0])
        scores = bs.ops.matmul(x, layout, y, transposed, square, S, caches[1])
        scores = bs.ops.softmax(scores, square, S, caches[2])
        o = bs.ops.flash_attention(
            *(x, layout) * 3, square, S, None, None, None, scores, square, caches[3], layout
        )
        o = bs.ops.gather(o, layout, 2, self.idx, layout, S, caches[4])
        return torch.cat([o.detach(), *torch.autograd.grad(o.sin().sum(), x)])


@contextlib.contextmanager
def side_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield stream
    torch.cuda.current_stream().wait_stream(stream)


@pytest.mark.parametrize("form", ["cache", "Layout"])
def test_work_goes_to_the_current_stream_and_a_warm_call_does_not_wait(form):
    model = Model(has_caches=form == "cache")
    if form == "Layout":
        model.layout, model.square = as_layout(model.layout), as_layout(model.square)
    bs.utils.disable_validation()
    expected, values = model.step(), model.x.detach().clone()
    with side_stream() as stream:
        model.x = torch.zeros_like(values).requires_grad_()
        model.step()
        torch.cuda._sleep(BUSY_CYCLES * 4)
        model.x.detach().copy_(values)
        found = model.step()
        assert not stream.query()
    assert_close(found, expected)


def test_a_plain_call_waits_for_its_comparison_and_not_for_its_operation(monkeypatch):
    layout = random_layout("cuda", 2, 3, 4)
    x, flipped = blocks(layout), layout.flip(2)
    with side_stream() as stream:
        bs.ops.to_dense(x, layout, S)
        torch.cuda._sleep(BUSY_CYCLES // 4)
        layout.data.copy_(flipped)  # Still to come when the call begins.
        assert_equal(bs.ops.to_dense(x, layout, S), expand(x, flipped))

        call = cuda_device.CudaDevice.call

        def slow_call(*arguments):
            torch.cuda._sleep(BUSY_CYCLES)
            call(*arguments)

        bs.ops.to_dense(x, layout, S)
        monkeypatch.setattr(cuda_device.CudaDevice, "call", slow_call)
        found = bs.ops.to_dense(x, layout, S)
        assert not stream.query()
    assert_equal(found, expand(x, flipped))


class Chosen:
    """Each kind of attention whose blocks or pages only the device knows."""

    def __init__(self):
        self.q, self.k, self.v = (
            torch.randn(2, heads, 256, 64, dtype=torch.float16, device="cuda", requires_grad=True)
            for heads in (4, 2, 2)
        )
        self.indices, self.layout, self.table, self.lengths = self.draw()
        self.tokens = bs.Layout.full((8, 256, 64), 64)
        bs.ops.is_row_striped_layout(self.layout)  # The host has seen it.

    def draw(self):
        return (
            torch.randint(-1, 4, (2, 2, 4, 3), device="cuda"),
            random_layout("cuda", 8, 4, 4),
            torch.randperm(32, dtype=torch.int32, device="cuda").view(2, 16),
            torch.randint(1, 257, (2,), dtype=torch.int32, device="cuda"),
        )

    def change(self):
        held = self.indices, self.layout, self.table, self.lengths
        for tensor, values in zip(held, self.draw(), strict=True):
            tensor.data.copy_(values)
        self.q.detach().normal_()

    def step(self):
        q, k, v = self.q, self.k, self.v
        x = q.view(self.tokens.compressed_shape)
        trained = [
            bs.attention(q, k, v, bs.Selection(self.indices, block=(64, 64)), causal=True),
            bs.attention(q, k, v, bs.select_blocks(q, k, block=(64, 64), top=2)),
            bs.attention(q, k, v, self.layout, 64),
            bs.ops.flash_attention(
                *(x, self.tokens) * 3, self.layout, 64, sparsity_layout_o=self.tokens
            ),
        ]
        gradients = torch.autograd.grad(sum(o.float().sin().sum() for o in trained), (q, k, v))
        with torch.no_grad():
            pools = k.view(32, 2, 16, 64), v.view(32, 2, 16, 64)
            o = bs.attention(q[:, :, :1], *pools, page_table=self.table, key_lengths=self.lengths)
        return [result.detach() for result in (*trained, *gradients, o)]


def assert_all_close(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_close(*pair, 2**-8)  # Gradients in float16 are summed in any order.


@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_selections_and_pages_never_wait():
    model = Chosen()
    with side_stream() as stream:
        model.step()
        model.step()
        model.change()
        torch.cuda._sleep(BUSY_CYCLES * 4)  # For the library's waits, which PyTorch cannot see.
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = model.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not stream.query()
    assert_all_close(found, model.step())


def test_one_graph_serves_changing_selections_and_pages():
    model = Chosen()
    with side_stream():
        model.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = model.step()
    for _ in range(3):
        model.change()
        graph.replay()
        assert_all_close(found, model.step())


def test_a_layout_that_a_graph_writes():
    layout = random_layout("cuda", 2, 3, 4)
    x, graph = blocks(layout), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        layout.copy_(layout.flip(2))
    for _ in range(3):
        assert_equal(bs.ops.to_dense(x, layout, S), expand(x, layout))
        graph.replay()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_warm_layer_does_not_wait(is_compiled):
    layer = bs.nn.BlockSparseLinear(as_layout(random_layout("cuda", 1, 3, 4)), device="cuda")
    run = torch.compile(layer, fullgraph=True) if is_compiled else layer
    x = torch.randn(8, 64, device="cuda")
    with side_stream() as stream:
        for _ in range(3):
            run(x)
        torch.cuda._sleep(BUSY_CYCLES)
        found = run(x)
        assert not stream.query()
    assert_close(found, x @ layer.dense_weight().T + layer.bias)


def test_a_layer_in_compiled_cuda_graphs_loads_another_pattern():
    mask = random_layout("cuda", 1, 3, 4)
    layer, other = (
        bs.nn.BlockSparseLinear(as_layout(m), device="cuda") for m in (mask, mask.flip(1))
    )
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(2):
        for _ in range(3):
            x = torch.randn(8, 64, device="cuda")
            with torch.no_grad():
                assert_close(compiled(x), x @ layer.dense_weight().T + layer.bias)
        layer.load_state_dict(other.state_dict())


CHANGED_UNDER_A_GRAPH = """
import torch, blksp as bs
mask = torch.eye(2, dtype=torch.bool, device="cuda")[None].clone()
layer, other = (
    bs.nn.BlockSparseLinear(bs.Layout.from_mask(m, 16), device="cuda") for m in (mask, ~mask)
)
x, cache, graph = torch.randn(1, 32, 32, device="cuda"), {{}}, torch.cuda.CUDAGraph()
torch.set_grad_enabled(False)
expected = {call}
with torch.cuda.graph(graph):
    found = {call}
graph.replay()
print(torch.equal(found, expected), flush=True)
{change}
graph.replay()
torch.cuda.synchronize()
"""


@pytest.mark.parametrize(
    ("call", "change"),
    [
        ("bs.ops.to_sparse(x, mask, 16, cache)", "mask.data.logical_not_()"),
        ("layer(x)", "layer.load_state_dict(other.state_dict())"),
    ],
)
def test_a_graph_whose_pattern_has_changed_fails(call, change):
    """In a process of its own, which a failed assertion leaves without a usable GPU."""
    command = [sys.executable, "-c", CHANGED_UNDER_A_GRAPH.format(call=call, change=change)]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.stdout.startswith("True"), result.stderr
    assert result.returncode != 0
    assert "device-side assert" in result.stderr
    assert "has changed since this CUDA graph was captured" in result.stdout + result.stderr


WRITTEN_AT_A_KEPT_ADDRESS = """
import torch, blksp as bs
mask = torch.eye(2, dtype=torch.bool)[None]
layer, other = (
    bs.nn.BlockSparseLinear(bs.Layout.from_mask(m, 16), device="cuda") for m in (mask, ~mask)
)
x, graph = torch.randn(1, 32, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    layer.pattern.copy_(other.pattern)
print(torch.equal(layer(x), layer(x)), flush=True)
graph.replay()
layer(x).cpu()
"""


def test_a_write_at_a_kept_address_fails():
    command = [sys.executable, "-c", WRITTEN_AT_A_KEPT_ADDRESS]
    result = subprocess.run(command, text=True, capture_output=True)
    assert result.stdout.startswith("True"), result.stderr
    assert result.returncode != 0
    assert "through an address that was taken earlier" in result.stdout + result.stderr


def test_a_graph_outlives_its_layouts_and_the_plan_cache(monkeypatch):
    model = Model()
    with side_stream():
        model.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = model.step()
    model.x.detach().normal_()
    expected = model.step()

    model.layout = model.square = None
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)
    alive = [bs.Layout.full((batch, S, S), S) for batch in range(1, 300)]
    for layout in alive:
        x = torch.ones(layout.compressed_shape, device="cuda")
        bs.ops.matmul(x, layout, x, layout, layout, S)
    gc.collect()
    _litter = [torch.full((24,), 2, dtype=torch.uint8, device="cuda") for _ in range(2000)]
    graph.replay()
    assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_what_a_graph_cannot_capture():
    layout, q = random_layout("cuda", 2, 3, 4), torch.randn(1, 1, 32, 32, device="cuda")
    x, as_object = blocks(layout), as_layout(layout)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        with pytest.raises(RuntimeError, match="cannot capture"):
            bs.ops.to_dense(x, layout, S)
        with pytest.raises(RuntimeError, match="depends on the values"):
            bs.ops.adapt_layout(x, as_object, S, 32)
        with pytest.raises(RuntimeError, match="repeat one mask"):
            bs.attention(q, q, q, dropout=0.5)


def test_compiled_cuda_graphs():
    layout = bs.patterns.sliding_window(256, 64, 65, causal=True)

    def model(x):
        return bs.attention(x, x * 0.5, x.cos(), layout, causal=True).float().sin()

    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(2, 2, 256, 64, dtype=torch.float16, device="cuda", requires_grad=True)
        found, expected = compiled(x), model(x)
        assert_close(found, expected, 2**-9)
        assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (found, expected)), 2**-8)


def test_scratch_comes_from_pytorchs_allocator_and_so_does_its_failure(monkeypatch):
    layout = random_layout("cuda", 4, 32, 2)
    attended, x = torch.eye(32, device="cuda").repeat(4, 1, 1), blocks(layout)

    def attend():
        return bs.ops.flash_attention(*(x, layout) * 3, attended, S)

    def with_huge_scratch(shape, strides, dtype):
        return empty_on_current_device((2**50,) if dtype is torch.uint8 else shape, strides, dtype)

    expected = attend()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    attend()
    assert torch.cuda.max_memory_allocated() - before >= 4 * x.nbytes  # q, k and v pass through it.
    assert torch.cuda.memory_allocated() == before

    with monkeypatch.context() as patch:
        patch.setattr(cuda_device, "empty_on_current_device", with_huge_scratch)
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
            attend()
    assert_equal(attend(), expected)


def test_buffers_are_forgotten_beyond_their_limit(monkeypatch):
    monkeypatch.setattr(cuda_device, "MOST_BUFFERS", 3)
    layout = random_layout("cuda", 2, 3, 4)
    inputs = [blocks(layout) for _ in range(6)]
    for x in inputs * 2:
        assert_equal(bs.ops.to_dense(x, layout, S), expand(x, layout))
        assert len(device_for(x.device)._buffers) <= 3


def test_tf32_follows_pytorchs_setting():
    layout = torch.ones(1, 4, 4, dtype=torch.bool, device="cuda")
    x = blocks(layout, 64)
    exact = compress(expand(x, layout).double() @ expand(x, layout).double(), layout, 64)
    assert_close(bs.ops.matmul(x, layout, x, layout, layout, 64), exact, 2e-6)
    torch.set_float32_matmul_precision("high")
    try:
        error = (bs.ops.matmul(x, layout, x, layout, layout, 64) - exact).abs().max()
    finally:
        torch.set_float32_matmul_precision("highest")
    if torch.cuda.get_device_capability() >= (8, 0):
        assert 1e-4 < error / exact.abs().max() < 4e-3


def test_devices_must_agree():
    layout = random_layout("cpu", 2, 3, 3)
    x = blocks(layout).cuda()
    with pytest.raises(ValueError, match="same device"):
        bs.ops.to_dense(x, layout, S)
    with pytest.raises(ValueError, match="same device"):
        bs.ops.matmul(x, as_layout(layout), x.cpu(), layout, as_layout(layout), S)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    layout = random_layout("cuda:1", 2, 3, 4)
    x = blocks(layout)
    assert_equal(bs.ops.to_dense(x, layout, S), expand(x, layout))
    assert torch.cuda.current_device() == 0


def test_the_nvrtc_is_that_of_pytorchs_wheels():
    packages = Path(torch.__file__).resolve().parents[1]
    if not list(packages.glob("nvidia/*/lib/libnvrtc.so.*")):
        pytest.skip("this PyTorch brings no NVRTC")
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    if any(list(Path(folder).glob("libnvrtc.so*")) for folder in folders):
        pytest.skip("LD_LIBRARY_PATH has another NVRTC")
    bs.layouting.build_sparsity_layout(torch.ones(1, S, S, device="cuda"), S)
    mapped = Path("/proc/self/maps").read_text().split()
    assert {Path(path).parents[3] for path in mapped if "libnvrtc.so" in path} == {packages}
