"""BlockSparseLinear's pattern: its buffer, checkpoints, compiled code and several ranks."""

import copy
import ctypes
import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
from torch import distributed, nn
from torch._dynamo.testing import CompileCounterWithBackend

import blksp as bs
from blksp._runtime import comparison
from blksp._runtime.torch_internals import is_marked_unwritten
from blksp.nn import BlockSparseLinear
from support import S, assert_close, assert_equal, expand, layout_of

SHAPE = (1, 30, 40)
MASKS = [layout_of("cpu", [[1, 0, 1], [0, 1, 0]]), layout_of("cpu", [[0, 1, 0], [1, 0, 1]])]


def in_binary(coordinates, digits=2):
    return (torch.as_tensor(coordinates).contiguous()[..., None] >> torch.arange(digits) & 1).bool()


PATTERNS = [in_binary(mask[0].nonzero()) for mask in MASKS]


def layer_of(number, device, shape=SHAPE, **options):
    return BlockSparseLinear(bs.Layout.from_mask(MASKS[number], S, shape), device=device, **options)


def assert_computes_with(number, layer, run=None):
    device = layer.weight.device
    x = torch.randn(4, 40, device=device)
    weight = expand(layer.weight, MASKS[number].to(device))[0, :30, :40]
    assert_close((run or layer)(x), x @ weight.T + layer.bias)


def assert_is_copy(layer, original):
    assert layer.layout == original.layout
    torch.testing.assert_close(layer.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert_computes_with(0, layer)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def through_safetensors(state):
    safetensors = pytest.importorskip("safetensors.torch")
    device = state["0.weight"].device
    return {name: x.to(device) for name, x in safetensors.load(safetensors.save(state)).items()}


def as_release_0_1(state):
    parameters = {name: state[name] for name in ("0.weight", "0.bias")}
    mask = torch.zeros_like(MASKS[0])
    mask[0][(state["0.pattern"].cpu() * torch.tensor([1, 2])).sum(2).unbind(1)] = True
    return parameters | {"0._extra_state": mask}


@pytest.mark.parametrize("store", [through_a_file, through_safetensors, as_release_0_1])
@pytest.mark.parametrize("way", ["copy", "assign", "to_empty"])
@pytest.mark.usefixtures("waits")
def test_the_pattern_is_loaded_with_the_weights(device, store, way):
    saved, loaded = layer_of(0, device), layer_of(1, device if way == "copy" else "meta")
    if way == "copy":
        assert_computes_with(1, loaded)
    if way == "to_empty":
        loaded.to_empty(device=device)
    state = store(nn.Sequential(saved).state_dict())
    names = list(state)
    nn.Sequential(loaded).load_state_dict(state, assign=way == "assign")
    assert list(state) == names
    assert_is_copy(loaded, saved)


@pytest.mark.usefixtures("waits")
def test_copies_have_a_pattern_of_their_own(device):
    layer = layer_of(0, device)
    assert_computes_with(0, layer)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_is_copy(twin, layer)
        twin.layout = layer_of(1, "meta").layout
        assert_computes_with(1, twin)
        assert_equal(twin.pattern.cpu(), PATTERNS[1])
    assert_computes_with(0, layer)
    with pytest.raises(ValueError, match="must be this module's"):
        layer.layout = bs.Layout.full((1, 32, 48), S)


def test_a_layer_pickled_by_release_0_1(device):
    layer = layer_of(0, device)
    state = vars(layer) | {"_buffers": {}}
    state["layout"] = state.pop("_layout")
    restored = BlockSparseLinear.__new__(BlockSparseLinear)
    restored.__setstate__(state)
    assert_is_copy(restored, layer)


def test_a_layer_keeps_its_pattern_without_memory(device):
    with torch.device("meta"):
        layer = layer_of(0, None)
    assert layer(torch.empty(4, 40, device="meta")).shape == (4, 30)
    layer.load_state_dict(layer.state_dict())
    for _ in range(2):
        layer.to_empty(device=device).reset_parameters()
        assert_equal(layer.pattern, PATTERNS[0].to(device))
        assert_computes_with(0, layer)

    layer.pattern.copy_(PATTERNS[1])
    weight, bias = layer.weight, layer.bias
    layer.to("meta")
    layer.weight, layer.bias = weight, bias
    assert_equal(layer.state_dict()["pattern"], PATTERNS[1].to(device))
    assert_computes_with(1, layer)


@pytest.mark.parametrize(
    ("own", "given", "message"),
    [
        (((1, 20, 20), S), ((1, 30, 30), S), r"\(30, 30\), but must have this module's \(20, 20\)"),
        (((1, 20, 32), S), ((1, 20, 30), S), r"\(20, 30\), but must have this module's \(20, 32\)"),
        (((1, 16, 16), S), ((1, 16, 16), 32), r"must have this module's \(1, 16, 16\)"),
        (((1, 32, 32), S), ((1, 32, 32), 32), r"must have this module's \(1, 16, 16\)"),
        (((1, 32, 32), 32), ((1, 32, 32), S), "in blocks of 32"),
    ],
)
def test_a_checkpoint_of_another_shape_is_refused_whole(own, given, message):
    layer, other = (BlockSparseLinear(bs.Layout.full(*form)) for form in (own, given))
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match=message):
        layer.load_state_dict(other.state_dict(), strict=False)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("store", [through_a_file, through_safetensors, as_release_0_1])
@pytest.mark.parametrize("assign", [False, True])
def test_another_number_of_blocks_loads(device, store, assign):
    saved, layer = layer_of(0, device), BlockSparseLinear(bs.Layout.full(SHAPE, S), device=device)
    weight, x = layer.weight, torch.randn(4, 40, device=device)
    earlier_loss = layer(x).sum()
    earlier_loss.backward()
    nn.Sequential(layer).load_state_dict(store(nn.Sequential(saved).state_dict()), assign=assign)
    assert_is_copy(layer, saved)
    assert (layer.weight is weight) != assign
    for module in (layer, saved):
        module(x).sum().backward()
    assert_equal(layer.weight.grad, saved.weight.grad)


def test_a_pattern_and_a_weight_that_disagree_are_refused(device):
    layer = BlockSparseLinear(bs.Layout.full(SHAPE, S), device=device)
    state = layer_of(0, device).state_dict()
    with pytest.raises(ValueError, match="has 3 blocks, but without weight it must have"):
        layer.load_state_dict({"pattern": state["pattern"]}, strict=False)
    with pytest.raises(ValueError, match="for a pattern of 6 blocks"):
        layer.load_state_dict({"weight": state["weight"]}, strict=False)
    layer.pattern = PATTERNS[0].to(device)
    with pytest.raises(ValueError, match="which has 3 blocks"):
        layer(torch.zeros(1, 40, device=device))


@pytest.mark.parametrize(
    "write",
    [
        lambda layer, new: layer.pattern.copy_(new),
        lambda layer, new: layer.pattern.data.copy_(new),
        lambda layer, new: torch.from_dlpack(layer.pattern).copy_(new),
        lambda layer, new: setattr(layer, "pattern", new),
        lambda layer, new: setattr(layer.pattern, "data", new),
    ],
)
@pytest.mark.parametrize("is_inference", [False, True])
def test_a_layer_waits_only_after_a_write_to_its_buffer(device, waits, write, is_inference):
    with torch.inference_mode(is_inference):
        layer = layer_of(0, device)
        for number in (0, 0, 1, 0):
            write(layer, PATTERNS[number].to(device, copy=True))
            address = layer.pattern.data_ptr()
            assert_computes_with(number, layer)
            waits.clear()
            assert_computes_with(number, layer)
            assert waits == []
            assert layer.pattern.data_ptr() == address


def test_a_buffer_on_the_cpu_is_compared_in_each_call():
    layer = layer_of(0, "cpu")
    alias = torch.from_dlpack(layer.pattern)
    assert_computes_with(0, layer)
    alias.copy_(PATTERNS[1])
    assert_computes_with(1, layer)


class CudaArray:
    """Keeps what CuPy and Numba do: the tensor, and its address."""

    def __init__(self, tensor):
        self.owner, self.address = tensor, tensor.data_ptr()


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "export", [torch.from_dlpack, lambda x: torch.from_dlpack(x.detach()), CudaArray]
)
def test_a_layer_follows_a_pointer_that_was_exported_earlier(device, waits, export, is_compiled):
    torch.compiler.reset()
    layer = layer_of(0, device)
    run = (
        torch.compile(layer.forward, backend="aot_eager", fullgraph=True) if is_compiled else layer
    )
    assert_computes_with(0, layer, run)
    alias = export(layer.pattern)
    for _ in range(2):
        assert_computes_with(0, layer, run)
    assert not is_marked_unwritten(layer.pattern)
    if isinstance(alias, torch.Tensor):
        alias.copy_(PATTERNS[1])
        if is_compiled:
            with pytest.raises(RuntimeError, match="overwritten"):
                assert_computes_with(1, layer, run)
        assert_computes_with(1, layer, run)
        alias.copy_(PATTERNS[0])
        assert_computes_with(0, layer)

    del alias
    state = layer.state_dict()  # It holds the buffer too, but no pointer.
    through_a_file(state)
    for _ in range(2):
        waits.clear()
        assert_computes_with(0, layer, run)
    assert waits == []


def write_at(address, pattern):
    ctypes.memmove(address, pattern.data_ptr(), pattern.nbytes)


def after_a_copy_in_place(layer):
    layer.pattern.copy_(PATTERNS[0])
    return layer


def after_a_load(layer):
    layer.load_state_dict(layer_of(0, "cpu").state_dict())
    return layer


@pytest.mark.parametrize("is_assigned", [False, True])
@pytest.mark.parametrize(
    "then",
    [
        lambda layer: layer,
        after_a_copy_in_place,
        after_a_load,
        copy.copy,
        lambda layer: torch.compile(layer.forward, backend="aot_eager", fullgraph=True),
    ],
)
def test_a_write_through_a_kept_address_is_never_unseen(waits, then, is_assigned):
    """The CPU raises at once what a GPU asserts."""
    torch.compiler.reset()
    layer = layer_of(0, "cpu")
    if is_assigned:
        layer.pattern = PATTERNS[0].clone()
    address = layer.pattern.data_ptr()
    run = then(layer)
    for _ in range(4):
        waits.clear()
        assert_computes_with(0, layer, run)
    assert waits == []
    write_at(address, PATTERNS[1])
    with pytest.raises(RuntimeError, match="through an address that was taken earlier"):
        assert_computes_with(1, layer, run)
    assert layer.layout == layer_of(1, "meta").layout
    assert_computes_with(1, layer)


@pytest.mark.usefixtures("waits")
def test_a_buffer_that_was_never_lent_costs_the_device_nothing(device, monkeypatch):
    monkeypatch.setattr(comparison, "assert_on_device", lambda *_: pytest.fail("it is checked"))
    saved = layer_of(0, device)
    state = through_a_file(nn.Sequential(saved).state_dict())
    models = [nn.Sequential(layer_of(1, device)) for _ in range(3)]
    models[0].load_state_dict(state)
    models[1].load_state_dict(state, assign=True)
    bs.nn.load_sparse(models[2], state)
    moved = layer_of(0, "meta").to_empty(device=device)
    moved.reset_parameters()
    for layer in (*(model[0] for model in models), moved, copy.deepcopy(saved)):
        for _ in range(2):
            assert_computes_with(0, layer)


@pytest.mark.usefixtures("waits")
def test_layers_whose_buffers_share_memory(device):
    layers = [layer_of(0, device) for _ in range(3)]
    memory = torch.stack([PATTERNS[0]] * 2).to(device)
    for layer, place in zip(layers, (0, 1, 1), strict=True):
        layer.pattern = memory[place]
        assert_computes_with(0, layer)
    memory.data[1] = PATTERNS[1]
    for layer, number in zip(layers, (0, 1, 1), strict=True):
        assert_computes_with(number, layer)


def test_under_capture_a_layer_asserts_its_pattern(monkeypatch):
    """The CPU runs at once what a graph would run in each replay."""
    layer = layer_of(0, "cpu")
    monkeypatch.setattr(comparison, "is_capturing", lambda tensor: True)
    assert_computes_with(0, layer)
    layer.pattern.copy_(PATTERNS[1])
    with pytest.raises(RuntimeError, match="changed since this CUDA graph"):
        layer(torch.zeros(1, 40))


def compared_by_a_graph(monkeypatch, layer):
    pairs = []
    with monkeypatch.context() as capture:
        capture.setattr(comparison, "is_capturing", lambda tensor: True)
        capture.setattr(comparison, "assert_in_graph", pairs.extend)
        layer(torch.zeros(1, 40))
    comparison.assert_in_graph(pairs)
    return pairs


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("mask", [MASKS[1], MASKS[0] & MASKS[1]], ids=["as-many", "no-blocks"])
def test_a_graph_notices_a_loaded_pattern(monkeypatch, mask, assign):
    layer = BlockSparseLinear(bs.Layout.from_mask(mask, S, SHAPE))
    pairs = compared_by_a_graph(monkeypatch, layer)
    layer.load_state_dict(layer_of(0, "cpu").state_dict(), assign=assign)
    assert_computes_with(0, layer)
    with pytest.raises(RuntimeError, match="changed since this CUDA graph"):
        comparison.assert_in_graph(pairs)


@pytest.mark.parametrize("way", ["prune", "load", "assign"])
def test_a_graph_notices_another_number_of_blocks(monkeypatch, way):
    layer = BlockSparseLinear(bs.Layout.full(SHAPE, S))
    pairs = compared_by_a_graph(monkeypatch, layer)
    if way == "prune":
        layer.prune(0.5)
    else:
        layer.load_state_dict(layer_of(0, "cpu").state_dict(), assign=way == "assign")
    assert layer.layout.block_count == 3
    with pytest.raises(RuntimeError, match="changed since this CUDA graph"):
        comparison.assert_in_graph(pairs)


def test_a_state_without_a_pattern_writes_none(device):
    layer = layer_of(0, device)
    with torch.inference_mode():
        frozen = copy.deepcopy(layer)
    frozen.load_state_dict({}, strict=False)
    with torch.inference_mode():
        assert_is_copy(frozen, layer)


def test_a_state_from_before_a_pruning_undoes_it(device):
    layer = layer_of(0, device)
    state = layer.state_dict()
    layer.prune(0.2)
    layer.load_state_dict(state)
    assert_computes_with(0, layer)


def test_a_layer_without_blocks(device, waits):
    empty = BlockSparseLinear(bs.Layout.from_mask(MASKS[0] & MASKS[1], S, SHAPE), device=device)
    layer = layer_of(0, device)
    layer.load_state_dict(empty.state_dict())
    waits.clear()
    assert_equal(layer(torch.ones(1, 40, device=device))[0], empty.bias)
    assert waits == []


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (in_binary([[0, 0], [0, 3]]), r"pattern\[1\] is \[0, 3\], but must lie in the 2 x 3 grid"),
        (in_binary([[0, 0], [0, 2], [2, 1]]), "must lie in"),
        (in_binary([[0, 0], [0, 2], [1, 2**32 + 1]], 33), "in binary"),
        (in_binary([[0, 2], [0, 2]]), r"pattern\[1\] is \[0, 2\] after \[0, 2\].* not repeat"),
        (in_binary([[0, 2], [0, 0], [1, 1]]), "must ascend"),
        (in_binary([[1, 0], [0, 2]]), "must ascend"),
        (PATTERNS[0].float(), "must have bool"),
        (MASKS[0][0], r"must be \(blocks, 2, digits\)"),
    ],
)
def test_bad_coordinates_are_refused(device, pattern, message):
    layer, bad = layer_of(0, device), pattern.to(device)
    before = copy.deepcopy(layer)
    with pytest.raises((TypeError, ValueError), match=message):
        layer.load_state_dict(layer_of(1, device).state_dict() | {"pattern": bad})
    assert_is_copy(layer, before)
    layer.pattern = bad
    with pytest.raises((TypeError, ValueError), match=message):
        layer(torch.zeros(1, 40, device=device))
    layer.load_state_dict(before.state_dict())
    assert_is_copy(layer, before)


@pytest.mark.parametrize("decay", [0.9, 0.9999])
def test_a_moving_average_of_the_buffers_keeps_the_pattern(device, decay):
    layout = bs.Layout.from_mask(torch.eye(256, dtype=torch.bool)[None], 4)
    layer, swa = BlockSparseLinear(layout, device=device), torch.optim.swa_utils
    average = swa.AveragedModel(
        layer, multi_avg_fn=swa.get_ema_multi_avg_fn(decay), use_buffers=True
    )
    for _ in range(3):
        average.update_parameters(layer)
    assert average.module.layout == layout


def test_nothing_has_the_size_of_the_grid(device):
    """A mask of this grid would take a terabyte."""
    side = 2**20
    features = 4 * side - 1

    def corner_layer(columns):
        offsets = torch.full((side + 1,), len(columns))
        offsets[0] = 0
        layout = bs.Layout.from_bsr(offsets, torch.tensor(columns), (1, features, features), 4)
        return BlockSparseLinear(layout, bias=False, device=device)

    saved, x = corner_layer([0, side - 1]), torch.ones(1, features, device=device)
    assert saved.weight.count_nonzero() == 16 + 12
    saved(x).sum().backward()
    assert_equal(saved.weight.grad[0], torch.ones(4, 4, device=device))
    state = through_a_file(nn.Sequential(saved).state_dict())
    assert_equal(state["0.pattern"].cpu(), in_binary([[0, 0], [0, side - 1]], 21))
    for load in (nn.Module.load_state_dict, bs.nn.load_sparse):
        model = nn.Sequential(corner_layer([1]))
        load(model, state)
        assert model[0].layout == saved.layout
    model[0].pattern[0, 1, :3] = True
    assert model[0].layout == corner_layer([7, side - 1]).layout
    assert_close(model(x)[0, :4], saved.weight.sum((0, 2)))


def test_compiled_code_follows_the_pattern_or_fails(device, waits):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda layer, x: layer(x), backend=counter, fullgraph=True)
    layer, twin = layer_of(0, device), layer_of(1, device)

    def check(number, module):
        assert_computes_with(number, module, lambda x: compiled(module, x))

    layer.pattern.data.copy_(PATTERNS[1])
    check(1, layer)
    check(1, twin)
    waits.clear()
    check(1, twin)
    assert (counter.frame_count, waits) == (1, [])

    layer.load_state_dict(layer_of(0, device).state_dict())
    check(0, layer)
    layer.pattern.data.copy_(PATTERNS[1])
    with pytest.raises(RuntimeError, match="overwritten after this code had been compiled"):
        check(1, layer)
    check(1, layer)
    assert counter.frame_count == 2


@pytest.mark.usefixtures("_one_rank")
def test_a_wrapper_checks_all_its_buffers_at_once(waits, monkeypatch):
    checks, check = [], comparison.assert_on_device
    monkeypatch.setattr(
        comparison, "assert_on_device", lambda *given: checks.append(len(given[0])) or check(*given)
    )
    model = nn.Sequential(*(layer_of(0, "cpu") for _ in range(4)))
    for layer in model[1:]:
        layer.register_forward_pre_hook(lambda _, inputs: nn.functional.pad(inputs[0], (0, 10)))
    address = model[3].pattern.data_ptr()
    wrapper, x = nn.parallel.DistributedDataParallel(model), torch.ones(4, 40)
    for _ in range(3):
        waits.clear()
        checks.clear()
        wrapper(x).sum().backward()
    assert (waits, checks) == ([4], [3])
    model(x)
    assert checks == [3, 1, 1, 1, 1]

    model[1].register_forward_hook(lambda *_: write_at(address, PATTERNS[1]))
    with pytest.raises(RuntimeError, match="through an address that was taken earlier"):
        wrapper(x)


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.filterwarnings("ignore:`broadcast_buffers` is deprecated")
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_only_a_wrapper_of_sparse_layers_has_its_join_hooked(duplicate):
    wrap = nn.parallel.DistributedDataParallel
    assert wrap(nn.Linear(2, 2)).join_hook.__code__.co_filename.startswith(torch.__path__[0])
    original = wrap(layer_of(0, "cpu"), broadcast_buffers=False)
    wrapper, reference = duplicate(original), weakref.ref(original)
    del original
    assert reference() is None
    for number in (0, 1):
        wrapper.module.load_state_dict(layer_of(number, "cpu").state_dict())
        with wrapper.join():
            wrapper(torch.ones(4, 40)).sum().backward()
    assert_computes_with(1, wrapper.module, wrapper)


def test_ranks_get_the_pattern_of_the_first(device):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run([*launcher, __file__, device.type], text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def run_as_a_rank(device):
    rank, waits, wait = distributed.get_rank(), [], comparison.Comparison.wait
    comparison.is_on_gpu = lambda tensor: True
    comparison.Comparison.wait = lambda self: waits.append(self) or wait(self)
    torch.manual_seed(rank)
    layers = layer_of(rank, device), layer_of(1 - rank, device)
    assert_computes_with(rank, layers[0])
    model = nn.Sequential(layers[0], nn.Linear(30, 40, device=device), layers[1])
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
    for _ in range(3):
        waits.clear()
        parallel(torch.randn(4, 40, device=device)).sin().sum().backward()
        optimizer.step()
    assert len(waits) == 1
    assert_computes_with(0, layers[0])
    assert_computes_with(1, layers[1])
    y = model(torch.ones(4, 40, device=device)).detach().cpu()
    first = y.clone()
    distributed.broadcast(first, 0)
    assert_equal(y, first)

    apart = nn.parallel.DistributedDataParallel(layer_of(rank, device), broadcast_buffers=False)
    with pytest.raises(RuntimeError, match="the ranks have different patterns"):
        apart(torch.ones(4, 40, device=device))
    model[2] = layer_of(rank, device)
    type(apart)._set_params_and_buffers_to_ignore_for_model(model, ["2.weight", "2.bias"])
    apart = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    apart(torch.ones(4, 40, device=device)).sum().backward()
    assert_computes_with(rank, model[2])

    def train_unevenly(wrapper):
        with wrapper.join():
            for _ in range(rank):
                wrapper(torch.ones(4, 40, device=device)).sum().backward()

    uneven = nn.parallel.DistributedDataParallel(layer_of(0, device), broadcast_buffers=False)
    train_unevenly(uneven)
    uneven.module.load_state_dict(layer_of(rank, device).state_dict())
    with pytest.raises(RuntimeError, match="the ranks have different patterns"):
        train_unevenly(uneven)

    # No rank starts a collective alone, which the next one of the wrapper would be paired with.
    x = torch.ones(4, 40, device=device)
    apart = nn.parallel.DistributedDataParallel(layer_of(0, device), broadcast_buffers=False)
    for _ in range(2):
        apart(x).sum().backward()
        if rank == 0:
            apart.module.load_state_dict(layer_of(0, device).state_dict())

    def change_alone():
        apart.module.load_state_dict(layer_of(1, device).state_dict())
        with pytest.raises(RuntimeError, match=r"different patterns.*wrap the model anew"):
            apart(x)
        apart.module.load_state_dict(layer_of(0, device).state_dict())

    if rank == 1:
        change_alone()
    apart(x).sum().backward()
    with apart.join():
        if rank == 1:
            change_alone()
            apart(x).sum().backward()

    model = layer_of(0, device)
    type(apart)._set_params_and_buffers_to_ignore_for_model(model, ["pattern"])
    apart = nn.parallel.DistributedDataParallel(model)
    apart(torch.ones(4, 40, device=device)).sum().backward()
    model.pattern.copy_(in_binary([[0, 0], [0, 1], [1, rank]]))
    with pytest.raises(RuntimeError, match="the ranks have different patterns"):
        apart(torch.ones(4, 40, device=device))

    # A collective of the program's own, which no version counter records.
    layer, mask = layer_of(rank, device), MASKS[rank].to(device)
    for source in (rank, 1):
        assert_computes_with(source, layer)
        assert_equal(bs.ops.to_dense(layer.weight, mask, S), expand(layer.weight, mask))
        distributed.broadcast(layer.pattern, 1)
        distributed.broadcast(mask, 1)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    run_as_a_rank(sys.argv[1])
    # The group must outlive DistributedDataParallel, which would join its threads under the GIL.
    gc.collect()
    distributed.destroy_process_group()
