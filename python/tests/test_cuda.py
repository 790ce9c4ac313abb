"""What only CUDA tensors have: streams, graphs, PyTorch's allocator and TF32."""

import contextlib
import gc
import os
from pathlib import Path

import pytest
import torch

import blksp as bs
from blksp._runtime import cuda_device, handles
from blksp._runtime.devices import device_for, is_nvidia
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

    def __init__(self):
        self.layout = random_layout("cuda", 2, 3, 4)
        self.idx = torch.randint(64, blocks(self.layout).shape, dtype=torch.int32, device="cuda")
        self.x = blocks(self.layout).requires_grad_()

    def step(self):
        x, layout = self.x, self.layout
        y, transposed = bs.ops.transpose(x, layout, S)
        square = bs.layouting.build_sparsity_layout_matmul(layout, transposed)
        scores = bs.ops.softmax(bs.ops.matmul(x, layout, y, transposed, square, S), square, S)
        o = bs.ops.flash_attention(
            *(x, layout) * 3, square, S, None, None, None, scores, square, {}, layout
        )
        o = bs.ops.gather(o, layout, 2, self.idx, layout, S)
        return torch.cat([o.detach(), *torch.autograd.grad(o.sin().sum(), x)])


@contextlib.contextmanager
def side_stream():
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield stream
    torch.cuda.current_stream().wait_stream(stream)


def test_work_goes_to_the_current_stream_and_a_warm_call_does_not_wait():
    model = Model()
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


def test_a_graph_outlives_its_layouts_and_the_plan_cache(monkeypatch):
    model = Model()
    with side_stream():
        model.step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = model.step()
    model.x.detach().normal_()
    expected = model.step()

    model.layout = None
    monkeypatch.setattr(handles, "MOST_RECENT_HANDLES", 1)
    alive = [bs.Layout.full((batch, S, S), S) for batch in range(1, 300)]
    for layout in alive:
        x = torch.ones(layout.compressed_shape, device="cuda")
        bs.ops.matmul(x, layout, x, layout, layout, S)
    gc.collect()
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

    expected = attend()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    attend()
    assert torch.cuda.max_memory_allocated() - before >= 4 * x.nbytes  # q, k and v pass through it.
    assert torch.cuda.memory_allocated() == before

    with monkeypatch.context() as patch:
        empty = torch.empty
        patch.setattr(torch, "empty", lambda size, **options: empty(2**50, **options))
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
